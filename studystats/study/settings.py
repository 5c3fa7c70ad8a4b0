"""The schema of study.toml: the part of a study that the researcher edits."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, override
from urllib.parse import urlsplit

from msgspec import Meta, field, structs

from studystats.common.documents import read_toml
from studystats.common.errors import InputError, check_format_version
from studystats.common.normalization import normalize_name
from studystats.common.settings_schema import (
    Constraint,
    Range,
    Rule,
    Section,
    TextList,
    is_number,
    parse_settings,
)
from studystats.study.forms.questions import Alternatives, AnyQuestion, Question
from studystats.study.sections.factors import DesignFactors, require_factors, require_levels
from studystats.study.sections.levels import AFTER_ANSWER, ASSISTANCE, UNAIDED
from studystats.study.sections.panel import Panel

STUDY_FORMAT = 1
# The number of cells grows with its square.
MAX_BLOCKS = 48
DIAGNOSIS, ESTIMATE, QUANTITY = "diagnosis", "estimate", "quantity"
# Each task's built-in explanations. Any other must name a picture, so the cases decide which are valid.
EXPLANATIONS = {
    DIAGNOSIS: ("findings", "maps", "none"),
    ESTIMATE: ("contribution", "example", "both", "group", "none"),
    QUANTITY: ("contribution", "none"),
}


@dataclass(frozen=True)
class Model:
    """What participants and the analysis need to know of the model.

    Attributes:
        diagnoses: The classes of a model that diagnoses.
        outcome: The outcome of a model that gives a risk, worded to follow "the risk of"; or the name of
            the quantity that it estimates.
        threshold: The percentage from which a risk is high.
        accuracy: The sentence that the condition `accuracy = ["told"]` shows.
        note: A text that is shown with the instructions.
        advice_accuracy: The fraction of all held-out cases, before any selection, whose advice is correct.
            It may be added to a study in progress.
        baseline: The risk in percent from which the contributions start. They are then in log-odds, must
            add up to each case's risk, and are drawn as a waterfall.
        researcher_note: A text about the model for the contact sheet. Participants never see it.
        range: The lowest and highest values of the quantity, if the model estimates one.
        unit: The quantity's unit.
        tolerance: The largest error, in `unit`, of an estimate that counts as correct.
    """

    diagnoses: tuple[str, ...] = ()
    outcome: str = ""
    threshold: float = 50.0
    accuracy: str = ""
    note: str = ""
    advice_accuracy: float | None = None
    baseline: float | None = None
    researcher_note: str = ""
    range: tuple[float, float] | None = None
    unit: str = ""
    tolerance: float | None = None


class _ModelSection(Section, frozen=True, kw_only=True):
    accuracy: str = ""
    note: str = ""
    advice_accuracy: Annotated[float, Meta(ge=0, le=1)] | None = None
    researcher_note: str = ""


class _DiagnosisModel(_ModelSection, frozen=True):
    diagnoses: Alternatives


class _EstimateModel(_ModelSection, frozen=True):
    outcome: str
    threshold: Annotated[
        float,
        Rule(
            "a number from 0.1 to 99.9, without quotes",
            lambda value: is_number(value) and 0.1 <= value <= 99.9,
            float,
        ),
    ] = 50.0
    baseline: Annotated[float, Meta(ge=0.001, le=99.999)] | None = None


class _QuantityModel(_ModelSection, frozen=True):
    outcome: str
    range: Range
    tolerance: Annotated[float, Constraint("must be above 0", lambda value: value > 0)]
    unit: str = ""


# The order of the factors determines that of the cells. Accuracy cannot vary within a participant, who
# would remember it.
class _DiagnosisConditions(DesignFactors, frozen=True):
    """The factors of a diagnosis.

    Attributes:
        explanation: Those that `cases.csv` has columns for, or `none`. By default a diagnosis has
            `findings`, a risk `contribution`, and a quantity `none`.
        first_diagnosis: For a diagnosis: `skipped`, or `asked` before the advice.
        accuracy: The model's accuracy is `hidden`, or `told`. It cannot vary within a participant.
        within: The factors of which each participant sees every level; by default `explanation`.
    """

    explanation: Annotated[TextList, require_levels(*EXPLANATIONS[DIAGNOSIS], allows_others=True)] = (
        "findings",
    )
    first_diagnosis: Annotated[TextList, require_levels("skipped", "asked")] = ("skipped",)
    accuracy: Annotated[TextList, require_levels("hidden", "told")] = ("hidden",)
    within: Annotated[TextList, require_factors("explanation", "first_diagnosis")] = ("explanation",)


class _EstimateConditions(DesignFactors, frozen=True):
    """The factors of a risk, beside those that a diagnosis has too.

    Attributes:
        advice: For a risk: `category`, or `risk` to add the percentage.
    """

    explanation: Annotated[TextList, require_levels(*EXPLANATIONS[ESTIMATE], allows_others=True)] = (
        "contribution",
    )
    advice: Annotated[TextList, require_levels("category", "risk")] = ("category",)
    accuracy: Annotated[TextList, require_levels("hidden", "told")] = ("hidden",)
    within: Annotated[TextList, require_factors("explanation", "advice")] = ("explanation",)


class _QuantityConditions(DesignFactors, frozen=True):
    explanation: Annotated[TextList, require_levels(*EXPLANATIONS[QUANTITY], allows_others=True)] = ("none",)
    accuracy: Annotated[TextList, require_levels("hidden", "told")] = ("hidden",)
    within: Annotated[TextList, require_factors("explanation")] = ("explanation",)


class Settings(Section, frozen=True, kw_only=True, tag_field="task"):
    """The content of study.toml. Each task is a subclass. docs/reference.md is generated from these texts.

    Attributes:
        task: `estimate` for a risk, `quantity` for another number, or `diagnosis`.
        title: The heading of every page.
        consent: The text to which participants agree.
        consent_version: Stored with each consent. A new text needs a new version.
        consent_items: Statements that each participant must tick.
        instructions: Shown before the first case. `{advice}` becomes sentences on when the advice comes.
        unaided_instructions: Required for an arm that never has advice.
        thanks: The text of the last page.
        markdown: Those texts are Markdown, without HTML or pictures. Otherwise they are plain.
        contact: Shown on every page.
        patient_data: `real`, or `simulated` if no case or example is a real person's.
        sharing_approved: Until it is true, real patients' data is only previewed.
        url: Where participants reach the server.
        open_link: One link admits anyone who has it.
        signups_per_hour: How many that link admits.
        cases_per_participant: A multiple of the number of conditions that each one sees.
        practice_cases: The names of the cases to practise on.
        washout_days: The interval between a crossover's two sessions.
        seed: The seed of the allocation and the order of cases.
        idle_minutes: After this, a participant's slot is offered again. They may still finish.
        labels: The text that pages show for a feature or finding, as in `bmi = "Body mass index"`.
        units: What follows a feature's bare numbers.
        conditions: The section that lists each factor's levels.
        model: The section that describes the model.
        questions: A section for each question.
        panel: The section for recruiting through a panel.
    """

    title: str
    patient_data: Literal["real", "simulated"] = "real"
    sharing_approved: bool = False
    url: Annotated[
        str,
        Rule(
            "an address such as https://study.example.org",
            lambda url: isinstance(url, str) and (not url.strip() or is_base_url(url.strip())),
            lambda url: url.strip().rstrip("/"),
        ),
    ] = ""
    open_link: bool = False
    signups_per_hour: Annotated[int, Meta(ge=1, le=100_000)] = 500
    idle_minutes: Annotated[float, Meta(ge=1, le=100_000)] = 30.0
    contact: str = ""
    consent: str
    consent_version: str = "1"
    consent_items: TextList = ()
    instructions: str
    unaided_instructions: str = ""
    thanks: str = ""
    markdown: bool = False
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    cases_per_participant: Annotated[int, Meta(ge=1, le=500)]
    practice_cases: TextList = ()
    washout_days: Annotated[float, Meta(ge=0, le=365)] | None = None
    panel: Panel | None = None
    conditions_section: _DiagnosisConditions | _EstimateConditions | _QuantityConditions
    model_section: _ModelSection
    labels: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    questions: tuple[AnyQuestion, ...] = ()

    @property
    def task(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def real_patients(self) -> bool:
        return self.patient_data == "real"

    @property
    def model(self) -> Model:
        return Model(**structs.asdict(self.model_section))

    @property
    def conditions(self) -> dict[str, tuple[str, ...]]:
        """The case-folded levels of each factor, without the design factors that study.toml omits."""
        keys = structs.asdict(self.conditions_section)
        factors = (
            key
            for key in keys
            if key != "within" and (keys[key] or key not in DesignFactors.__struct_fields__)
        )
        return {factor: tuple(map(str.casefold, keys[factor])) for factor in factors}

    @property
    def within(self) -> tuple[str, ...]:
        """The factors that vary between the blocks of a session."""
        names = set(map(normalize_name, self.conditions_section.within))
        names -= {ASSISTANCE} if self.is_crossover else set()
        return tuple(factor for factor in self.conditions if normalize_name(factor) in names)

    @property
    def block_count(self) -> int:
        """The number of blocks in a session."""
        return math.prod(len(self.conditions[factor]) for factor in self.within)

    @property
    def block_size(self) -> int:
        """The number of cases in a block."""
        return self.cases_per_participant // self.block_count

    @property
    def is_crossover(self) -> bool:
        """Whether each participant reads the same cases in two sessions, one with advice and one without."""
        return self.washout_days is not None

    @property
    def trial_count(self) -> int:
        """The number of a participant's trials, without practice."""
        return self.cases_per_participant * (2 if self.is_crossover else 1)

    @property
    def positive(self) -> str:
        """The diagnosis for which a high rating stands, if study.toml names one."""
        return "".join(question.positive for question in self.questions)

    @property
    def has_shared_link(self) -> bool:
        return self.open_link or self.panel is not None

    @property
    def consent_record(self) -> str:
        """All that a participant accepts under `consent_version`."""
        return "\n".join([self.consent, *(f"[x] {item}" for item in self.consent_items)])

    @property
    def varied(self) -> tuple[str, ...]:
        """The factors that have more than one level."""
        return tuple(factor for factor, levels in self.conditions.items() if len(levels) > 1)

    @property
    def shows_threshold(self) -> bool:
        """Whether participants are told `model.threshold`, and their estimates are scored at it."""
        return False

    def apply_labels[Value](self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Return `values`, which are keyed by feature or finding, with each key replaced by its label."""
        return {self.labels.get(name) or name: value for name, value in values.items()}

    @override
    def iter_errors(self) -> Iterator[tuple[str, str]]:
        if "told" in self.conditions["accuracy"] and not self.model.accuracy:
            yield "", "[model]: 'accuracy' must give the sentence that the condition 'told' shows"
        if len({normalize_name(question.name) for question in self.questions}) < len(self.questions):
            yield "", "two questions have the same name"
        if len({question.range for question in self.questions if question.name.startswith("trust:")}) > 1:
            yield "", "the trust questions are averaged, so they must share one range"
        blocks = self.block_count
        if blocks > MAX_BLOCKS:
            yield (
                "",
                f"[conditions]: 'within' gives {blocks:,} blocks, over the limit of {MAX_BLOCKS}: name fewer",
            )
        elif self.cases_per_participant % blocks:
            yield "cases_per_participant", f"must be a multiple of {blocks}: each sees {blocks} conditions"
        yield from self._iter_design_errors()
        for number, question in enumerate(self.questions, 1):
            errors = list(self._iter_question_errors(question))
            if question.only and not errors and not question.is_asked(self.combine_levels(self.conditions)):
                errors.append("'only' matches no case: an unaided one has no factor but 'time_limit'")
            yield from (("", f"[[questions]] {number}: {error}") for error in errors)

    def combine_levels(self, factors: Collection[str]) -> Iterator[dict[str, str]]:
        """Yield every combination of the levels of `factors`."""
        conditions = self.conditions
        for levels in itertools.product(*(conditions[factor] for factor in factors)):
            yield dict(zip(factors, levels, strict=True))

    def _iter_design_errors(self) -> Iterator[tuple[str, str]]:
        conditions = self.conditions
        assistance = conditions.get(ASSISTANCE, ())
        if self.is_crossover and len(assistance) < 2:
            yield (
                "washout_days",
                'makes a crossover, which needs assistance = ["unaided", "aided"] in [conditions]',
            )
        listed = set(map(normalize_name, conditions))
        for name in self.conditions_section.within:
            if normalize_name(name) not in listed:
                yield (
                    "",
                    f"[conditions]: 'within' names '{name}', which has no levels: list them, or remove it",
                )
        has_unaided_arm = len(assistance) > 1 and not (self.is_crossover or ASSISTANCE in self.within)
        if has_unaided_arm and not self.unaided_instructions:
            yield (
                "unaided_instructions",
                "is missing: give the arm without advice a text that does not promise any",
            )
        if self.unaided_instructions and not has_unaided_arm:
            yield (
                "unaided_instructions",
                f"is only for an arm that is {UNAIDED} throughout, and this study has none",
            )
        if "asked" in conditions.get("first_diagnosis", ()) and AFTER_ANSWER not in conditions.get(
            "timing", [AFTER_ANSWER]
        ):
            yield (
                "",
                f"[conditions]: 'first_diagnosis' needs a 'timing' of {AFTER_ANSWER}",
            )
        if "hidden" in conditions.get("model_confidence", ()) and "risk" in conditions.get("advice", ()):
            yield (
                "",
                """[conditions]: to hide 'model_confidence', set advice = ["category"]: a risk shows it""",
            )
        has_screening = any(question.prefix == "screening" for question in self.questions)
        if self.panel and has_screening and not any(self.panel.get_exit("screened")):
            yield (
                "",
                "[panel]: 'screened_url' or 'screened_code' is needed for those whom screening turns away",
            )
        if self.panel and self.washout_days and not any(self.panel.get_exit("session")):
            yield "", "[panel]: 'session_url' or 'session_code' is needed to end a crossover's first session"
        if self.panel and not self.washout_days and any(self.panel.get_exit("session")):
            yield "", "[panel]: 'session_url' and 'session_code' are only for a crossover: set 'washout_days'"

    def _iter_question_errors(self, question: Question) -> Iterator[str]:
        if (question.after_case or 0) > self.trial_count:
            yield f"'after_case' must be at most {self.trial_count}, the number of a participant's cases"
        diagnoses = self.model.diagnoses
        if question.positive and not (question.is_rating and question.positive in diagnoses):
            yield "'positive' is only for a rating, and names one of the diagnoses"
        if question.is_rating and len(diagnoses) > 2 and not question.positive:
            yield f"'positive' must say which diagnosis a high rating stands for: {', '.join(diagnoses)}"
        known = {normalize_name(factor): levels for factor, levels in self.conditions.items()}
        for factor, levels in question.only.items():
            if (known_levels := known.get(normalize_name(factor))) is None:
                yield f"'only' names '{factor}', but [conditions] has: {', '.join(self.conditions)}"
            elif not levels or not set(map(str.casefold, levels)) <= set(known_levels):
                yield f"'only.{factor}' takes one or more of: {', '.join(known_levels)}"


class _DiagnosisSettings(Settings, frozen=True, kw_only=True, tag=DIAGNOSIS):
    conditions_section: _DiagnosisConditions = field(name="conditions")
    model_section: _DiagnosisModel = field(name="model")


class _EstimateSettings(Settings, frozen=True, kw_only=True, tag=ESTIMATE):
    """The settings of a study of a risk.

    Attributes:
        show_threshold: Tell participants a risk's threshold, even if no condition shows the risk.
    """

    conditions_section: _EstimateConditions = field(name="conditions")
    model_section: _EstimateModel = field(name="model")
    show_threshold: bool = False

    @property
    @override
    def shows_threshold(self) -> bool:
        return self.show_threshold or "risk" in self.conditions["advice"]


class _QuantitySettings(Settings, frozen=True, kw_only=True, tag=QUANTITY):
    conditions_section: _QuantityConditions = field(name="conditions")
    model_section: _QuantityModel = field(name="model")


def read_settings(path: Path) -> Settings:
    """Read the study.toml at `path`, or raise one `InputError` that lists all its errors."""
    document = read_toml(path)
    if not isinstance(document.get("format"), int):
        raise InputError(f"{path} must begin with this line, without quotes: format = {STUDY_FORMAT}")
    check_format_version(path, document.pop("format"), STUDY_FORMAT)
    return parse_settings(document, _DiagnosisSettings | _EstimateSettings | _QuantitySettings, path)


def is_base_url(url: str) -> bool:
    """Return whether participants' links can begin with `url`."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.netloc) and not (parts.query or parts.fragment)
