"""The interface that a task implements."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from studystats.study.cases import Case
from studystats.study.design.counterbalancing import Levels
from studystats.study.directory import Study
from studystats.study.forms.fields import Answer, Column, Field, Form
from studystats.study.forms.texts import format_text
from studystats.study.settings import Settings

# The key of the task's main field, on both pages of a case.
JUDGEMENT = "judgement"

# Takes a cell of the export from a case, its levels and the answer to its final page.
type CellGetter = Callable[[Case, Levels, Answer], object]


@dataclass(frozen=True)
class Task(ABC):
    """One kind of judgement. Each method takes a `case` and its `levels`.

    Attributes:
        study: The study that asks for it.
        legacy: Whether release 0.1.0 enrolled the first participant, so that its pages must be shown.
        labels_missing_values: Whether the contribution of a missing value is labelled as not recorded.
    """

    study: Study
    legacy: bool = False
    labels_missing_values: bool = True

    @property
    def settings(self) -> Settings:
        return self.study.settings

    @property
    def shown_threshold(self) -> float | None:
        """The percentage from which participants are told that a risk is high, if they are."""
        return self.settings.model.threshold if self.settings.shows_threshold and not self.legacy else None

    def list_pictures(self, case: Case, levels: Levels, *, final: bool) -> dict[str, Path]:
        """Return the pictures on the first or the `final` page, by the slot that names each in its URL."""
        material, explanation = case.material, levels["explanation"] if final else ""
        pictures = {"image": material.image, "explanation": material.find_picture(explanation)}
        if explanation == "maps":
            pictures |= {f"map-{index}": picture for index, picture in enumerate(material.maps.values())}
        return {slot: path for slot, path in pictures.items() if isinstance(path, Path)}

    def describe_patient(self, case: Case, urls: Mapping[str, str]) -> dict[str, object]:
        """Return the template's variables for the features, and for the pictures with `urls` by slot."""
        maps = {name: urls.get(f"map-{index}") for index, name in enumerate(case.material.maps)}
        return {
            "image": urls.get("image"),
            "picture": urls.get("explanation"),
            "maps": self.settings.apply_labels({name: url for name, url in maps.items() if url}),
            "features": case.material.features,
        }

    def describe_confidence(self, case: Case, levels: Levels) -> dict[str, object]:
        """Return the template's variables for the model's confidence, which a head's bars would also show."""
        level = levels.get("model_confidence")
        return {"confidence": case.material.model_confidence if level == "shown" else None} | (
            {"head": ""} if level == "hidden" else {}
        )

    def format_judgement(self, judgement: object) -> str:
        """Return the stored `judgement` as a participant reads it."""
        return str(judgement)

    def simulate_suspicion(self, form: Form) -> float:
        """Return the mean rating, from 0 to 1, of a simulated participant whose judgement is in `form`."""
        low, high = self.settings.model.range or (0, 100)
        return (float(form[JUDGEMENT]) - low) / (high - low)

    def format_feedback(self, case: Case) -> str:
        """Return the sentence that tells the truth of the practice `case`."""
        return format_text("feedback.truth", truth=self.format_judgement(case.truth))

    @abstractmethod
    def list_first_fields(self, case: Case, levels: Levels) -> list[Field]:
        """Return the fields of the page before the advice."""

    @abstractmethod
    def list_final_fields(self, case: Case, levels: Levels) -> list[Field]:
        """Return the fields of the page with the advice."""

    @abstractmethod
    def describe_advice(self, case: Case, levels: Levels, first: object) -> dict[str, object]:
        """Return the template's variables for the advice, and for the `first` judgement, which may be None.

        They must not depend on `case.truth`.
        """

    @abstractmethod
    def get_columns(self, case: Case, levels: Levels) -> dict[Column, CellGetter]:
        """Return the export's columns other than the fields': at least the advice and the truth."""

    @abstractmethod
    def get_scale(self) -> dict[str, object]:
        """Return the [scale] of the exported spec, which defines when an answer matches the truth."""

    @abstractmethod
    def simulate_forms(
        self, case: Case, levels: Levels, rng: random.Random, reliance: float
    ) -> Iterator[Form]:
        """Yield the first and the final form of a participant with `reliance`, drawn from `rng`.

        A field that a form omits simulates its own input.
        """
