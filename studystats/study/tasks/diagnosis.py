"""Reading an image, and correcting the model's findings: Rong et al. (2022), section 3.2."""

import random
from collections.abc import Iterator, Mapping
from typing import override

from studystats.study.cases import Case
from studystats.study.design.counterbalancing import Levels
from studystats.study.forms.fields import (
    ChoiceField,
    Column,
    DetailField,
    Field,
    Form,
    SlidersField,
    TextField,
    draw_fraction,
)
from studystats.study.forms.texts import format_text
from studystats.study.tasks.base import JUDGEMENT, CellGetter, Task

OTHER = "other"
# Of a simulated participant.
UNAIDED_ACCURACY, SLIDER_MOVE_PROBABILITY = 0.7, 0.2


class DiagnosisTask(Task):
    """The judgement is one of `categories`, and is correct if it equals the truth."""

    @property
    def categories(self) -> tuple[str, ...]:
        """The model's diagnoses, followed by `OTHER` unless that is one of them."""
        diagnoses = self.settings.model.diagnoses
        return diagnoses if OTHER in map(str.casefold, diagnoses) else (*diagnoses, OTHER)

    @override
    def format_judgement(self, judgement: object) -> str:
        return (
            str(judgement) if judgement in self.settings.model.diagnoses else format_text("diagnosis.other")
        )

    def _list_other_fields(self, column_name: str) -> list[Field]:
        """Return the field that asks which diagnosis is meant by `OTHER` in the column `column_name`."""
        field = DetailField(
            name="other",
            label=format_text("field.optional", label=format_text("diagnosis.other_label")),
            required=False,
            choice_name=JUDGEMENT,
            choice_input=str([category.casefold() for category in self.categories].index(OTHER)),
            column=Column(f"{column_name}_other", f"The diagnosis that was typed if {column_name} is other"),
        )
        return [] if self.legacy else [field]

    @override
    def list_first_fields(self, case: Case, levels: Levels) -> list[Field]:
        judgement = ChoiceField(
            name=JUDGEMENT,
            label=format_text("diagnosis.first_label"),
            options=[(category, self.format_judgement(category)) for category in self.categories],
            column=Column("initial", "Diagnosis before the advice, where asked", "; ".join(self.categories)),
        )
        return (
            [judgement, *self._list_other_fields("initial")] if levels["first_diagnosis"] == "asked" else []
        )

    @override
    def list_final_fields(self, case: Case, levels: Levels) -> list[Field]:
        text_keys = dict.fromkeys(self.categories, "diagnosis.disagree") | {case.advice: "diagnosis.agree"}
        findings = _get_visible_findings(case, levels)
        sliders = SlidersField(
            name="findings", label=format_text("diagnosis.findings_label"), findings=findings
        )
        return [
            ChoiceField(
                name=JUDGEMENT,
                label=format_text("diagnosis.final_label"),
                options=[
                    (category, format_text(key, diagnosis=self.format_judgement(category)))
                    for category, key in text_keys.items()
                ],
                top_index=self.categories.index(case.advice),
                layout="pairs",
                column=Column("final", "Diagnosis after the advice", "; ".join(self.categories)),
            ),
            *self._list_other_fields("final"),
            *([sliders] if findings else []),
            TextField(
                name="comment",
                label=format_text("field.optional", label=format_text("diagnosis.comment_label")),
                required=False,
                column=Column("comment", "Comment on this case"),
            ),
        ]

    @override
    def describe_advice(self, case: Case, levels: Levels, first: object) -> dict[str, object]:
        return {"advice": case.advice, "first": first and self.format_judgement(first)}

    @override
    def get_columns(self, case: Case, levels: Levels) -> dict[Column, CellGetter]:
        diagnoses = "; ".join(self.settings.model.diagnoses)
        return {
            Column("advice", "The model's diagnosis", diagnoses): lambda case, *_: case.advice,
            Column("truth", "The true diagnosis", diagnoses): lambda case, *_: case.truth,
            Column("agreed", "Whether the participant agreed with the model", "yes; no"): (
                lambda case, _, final: final[JUDGEMENT] == case.advice if final else None
            ),
            **{
                Column(f"model:{name}", f"The model's probability of {name}", "0 to 1"): (
                    lambda case, *_, name=name: case.material.findings[name]  # type: ignore[misc]
                )
                for name in _get_visible_findings(case, levels)
            },
        }

    @override
    def get_scale(self) -> dict[str, object]:
        return {"categories": list(self.categories)}

    @override
    def simulate_forms(
        self, case: Case, levels: Levels, rng: random.Random, reliance: float
    ) -> Iterator[Form]:
        incorrect = [name for name in self.settings.model.diagnoses if name != case.truth]
        diagnosis = case.truth if rng.random() < UNAIDED_ACCURACY else rng.choice(incorrect)
        yield self._simulate_form(case, diagnosis, rng)
        yield self._simulate_form(case, case.advice if rng.random() < reliance else diagnosis, rng)

    @override
    def simulate_suspicion(self, form: Form) -> float:
        positive = self.settings.positive or self.settings.model.diagnoses[-1]
        return 0.75 if self.categories[int(form[JUDGEMENT])] == positive else 0.25

    def _simulate_form(self, case: Case, diagnosis: str, rng: random.Random) -> Form:
        form = {JUDGEMENT: str(self.categories.index(diagnosis))}
        for index, probability in enumerate(case.material.findings.values()):
            value = draw_fraction(rng, probability) if rng.random() < SLIDER_MOVE_PROBABILITY else probability
            form[f"finding-{index}"] = str(round(100 * value))
        return form


def _get_visible_findings(case: Case, levels: Levels) -> Mapping[str, float]:
    return case.material.findings if levels["explanation"] in ("findings", "maps") else {}
