"""The schema of a spec's TOML file. templates/spec.toml explains each key."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from studystats.common.normalization import normalize_name
from studystats.common.settings_schema import Range, Rule, Section, is_number
from studystats.responses.specs.roles import parse_role
from studystats.study.spec_format import SPEC_FORMAT

# A value that is compared with a table's cells, and so is converted to text.
Label = Annotated[
    str,
    Rule(
        "text or a number",
        lambda value: isinstance(value, str | int | float),
        lambda value: str(value).strip(),
        "",
    ),
]
Labels = tuple[Label, ...]
LabelsByName = dict[str, Labels]
LabelByRole = dict[Annotated[str, parse_role], Label]
Split = Annotated[
    float | str, Rule('"median" or a number', lambda value: value == "median" or is_number(value))
]


class TableSection(Section, frozen=True):
    layout: Literal["long", "wide", "questions"] | None = None
    sheet: str = ""
    hidden_rows: Literal["include", "exclude"] | None = None
    header_rows: Annotated[int, msgspec.Meta(ge=1, le=5)] = 1
    question: str = "question"
    answer: str = "answer"
    missing: Labels = ()


class TrialSection(Section, frozen=True):
    columns: LabelByRole = msgspec.field(default_factory=dict)
    values: LabelByRole = msgspec.field(default_factory=dict)


class ScaleSection(Section, frozen=True):
    range: Range | None = None
    threshold: float | None = None
    tolerance: float | None = None
    categories: Labels = ()


class TrustSection(Section, frozen=True):
    range: Range | None = None
    reverse: Labels = ()
    statements: dict[str, Label] = msgspec.field(default_factory=dict)


class AnalysisSection(Section, frozen=True):
    primary: str = ""
    margins: dict[str, float] = msgspec.field(default_factory=dict)
    levels: LabelsByName = msgspec.field(default_factory=dict)
    undefined_woa: Literal["trial", "participant"] = "trial"
    advice_accuracy: float | None = None
    covariates: Labels = ()
    models: Labels = ()


class ContrastSection(Section, frozen=True):
    name: str
    weights: dict[str, dict[str, float]]
    outcome: str = ""


class ReadersSection(Section, frozen=True):
    positive: Label | None = None
    covariance: Literal["jackknife", "delong"] = "jackknife"
    fixed: Literal["none", "readers", "cases"] = "none"


class ExcludeSection(Section, frozen=True):
    participants: Labels = ()
    cases: Labels = ()
    where: LabelsByName = msgspec.field(default_factory=dict)
    min_seconds: float | None = None


class SubgroupSection(Section, frozen=True):
    trait: str
    split: Split = "median"
    groups: LabelsByName = msgspec.field(default_factory=dict)
    within: LabelsByName = msgspec.field(default_factory=dict)


class SpecDocument(Section, frozen=True, kw_only=True):
    """Version 1 of the spec file."""

    format: Annotated[int, msgspec.Meta(ge=1, le=999)] = SPEC_FORMAT
    title: str = ""
    researcher_note: str = ""
    simulated: bool = False
    table: TableSection
    columns: LabelByRole = msgspec.field(default_factory=dict)
    values: LabelByRole = msgspec.field(default_factory=dict)
    cases: dict[str, LabelByRole] = msgspec.field(default_factory=dict)
    trials: tuple[TrialSection, ...] = ()
    labels: dict[str, dict[str, Label]] = msgspec.field(default_factory=dict)
    scale: ScaleSection
    trust: TrustSection
    analysis: AnalysisSection
    readers: ReadersSection
    exclude: ExcludeSection
    subgroups: tuple[SubgroupSection, ...] = ()
    contrasts: tuple[ContrastSection, ...] = ()

    def iter_errors(self) -> Iterator[tuple[str, str]]:
        if self.trials and self.table.layout not in (None, "wide"):
            yield "", """[table]: 'layout' must be "wide" when there are [[trials]]"""
        for key, names in (
            ("cases", self.cases),
            ("labels", self.labels),
            ("margins", self.analysis.margins),
        ):
            if len(set(map(normalize_name, names))) < len(names):
                yield "", f"[{key}]: a key is given twice, in two spellings"
