"""The spec: how to read a response table, and the plan of its analysis."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal

from studystats.common.documents import read_toml
from studystats.common.errors import InputError, check_format_version
from studystats.common.files import StrPath
from studystats.common.normalization import normalize_name
from studystats.common.tables import HiddenRows
from studystats.study.spec_format import SPEC_FORMAT

Limits = tuple[float, float]
# The key of each field of `Spec` in the TOML file.
_KEY_PATHS = {
    **{
        key: key
        for key in ("title", "simulated", "columns", "values", "cases", "trials", "labels", "subgroups")
    },
    **{key: f"table.{key}" for key in ("layout", "question", "answer", "missing")},
    **{key: f"table.{key}" for key in ("sheet", "hidden_rows", "header_rows")},
    **{key: f"scale.{key}" for key in ("range", "threshold", "tolerance", "categories")},
    **{key: f"trust.{key}" for key in ("reverse", "statements")},
    **{
        key: f"analysis.{key}" for key in ("primary", "margins", "levels", "undefined_woa", "advice_accuracy")
    },
    **{f"exclude_{key}": f"exclude.{key}" for key in ("participants", "cases", "where")},
    **{key: f"readers.{key}" for key in ("positive", "covariance", "fixed")},
    **{key: f"analysis.{key}" for key in ("covariates", "models")},
    "contrasts": "contrasts",
    "researcher_note": "researcher_note",
    "trust_range": "trust.range",
    "min_seconds": "exclude.min_seconds",
}


@dataclass(frozen=True)
class TrialColumns:
    """One case in a wide table: `columns` maps roles to headers, and `values` maps others to constants."""

    columns: Mapping[str, str]
    values: Mapping[str, str]


@dataclass(frozen=True)
class Subgroup:
    """A split of the participants.

    Attributes:
        trait: The trait to split by, without "about:".
        cut: For a numeric trait, values >= `cut` are compared with the rest; if None, values > the median.
        groups: For a categorical trait, the labels of each group; if empty, each category is a group.
        within: Restricts the split to participants whose traits have these labels.
    """

    trait: str
    cut: float | None = None
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    within: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class PlannedContrast:
    """A weighted sum of a factorial model's cell means.

    Attributes:
        name: Its name in reports.
        weights: For each of some factors, the weights of its levels. A cell's weight is their product, and
            other factors are averaged over. The factor `advice_correct` has the levels "wrong" and "right".
        outcome: The outcome; by default the main one.
    """

    name: str
    weights: Mapping[str, Mapping[str, float]]
    outcome: str | None = None


def _record_keywords[Class: type[Any]](cls: Class) -> Class:
    """Make `explicit_fields` of the dataclass `cls` default to its keyword arguments that are not None."""
    initialize = cls.__init__

    @functools.wraps(initialize)
    def initialize_with_keywords(self: object, *args: Any, **kwargs: Any) -> None:
        keywords = frozenset(name for name, value in kwargs.items() if value is not None)
        initialize(self, *args, **{"explicit_fields": keywords} | kwargs)

    cls.__init__ = initialize_with_keywords
    return cls


@_record_keywords
@dataclass(frozen=True)
class Spec:
    """The settings of a spec, without its sections. templates/spec.toml explains each key.

    `explicit_fields` names the fields that were given, which override a study's even at their defaults.
    """

    title: str = ""
    simulated: bool = False
    layout: str = "long"
    sheet: str | None = None
    header_rows: int = 1
    question: str = "question"
    answer: str = "answer"
    missing: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    cases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    trials: tuple[TrialColumns, ...] = ()
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    range: Limits | None = None
    threshold: float | None = None
    tolerance: float | None = None
    categories: tuple[str, ...] = ()
    trust_range: Limits | None = None
    reverse: tuple[str, ...] = ()
    statements: Mapping[str, str] = field(default_factory=dict)
    primary: str | None = None
    margins: Mapping[str, float] = field(default_factory=dict)
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    undefined_woa: str = "trial"
    exclude_participants: tuple[str, ...] = ()
    exclude_cases: tuple[str, ...] = ()
    exclude_where: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    min_seconds: float | None = None
    subgroups: tuple[Subgroup, ...] = ()
    advice_accuracy: float | None = None
    hidden_rows: HiddenRows | None = None
    positive: str | None = None
    covariance: Literal["jackknife", "delong"] = "jackknife"
    fixed: Literal["none", "readers", "cases"] = "none"
    covariates: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    contrasts: tuple[PlannedContrast, ...] = ()
    researcher_note: str = ""
    explicit_fields: frozenset[str] = field(default=frozenset(), compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.threshold is not None and self.tolerance is not None:
            raise InputError("A threshold and a tolerance both define 'correct'. Give only one of them.")
        scale_values = [self.threshold, self.tolerance, *(self.range or ())]
        if self.categories and any(value is not None for value in scale_values):
            raise InputError("Categories have no range, threshold or tolerance. Give one kind of scale.")
        if (
            not all(value is None or math.isfinite(value) for value in scale_values)
            or (self.tolerance or 0) < 0
        ):
            raise InputError("The threshold must be a finite number, and the tolerance not negative.")
        if self.advice_accuracy is not None and not 0 <= self.advice_accuracy <= 1:
            raise InputError(f"advice_accuracy must be a fraction from 0 to 1, not {self.advice_accuracy:g}.")
        if invalid_outcomes := [name for name, margin in self.margins.items() if not 0 < margin < math.inf]:
            raise InputError(f"The margin of '{invalid_outcomes[0]}' must be a number above zero.")

    def merge_plan(self, plan: Spec) -> Spec:
        """Return this spec, overridden by every field of `plan` that is explicit or not the default."""
        defaults = Spec()
        changed_fields = {name for name in _KEY_PATHS if getattr(plan, name) != getattr(defaults, name)}
        names = changed_fields | plan.explicit_fields
        return self.with_overrides(**{name: getattr(plan, name) for name in names})

    def with_overrides(self, **overrides: Any) -> Spec:
        """Return this spec with the fields `overrides` replaced, and mappings such as `columns` merged.

        A new `threshold` or `tolerance` clears the other, since the two are mutually exclusive. The
        codes in `missing` are added to this spec's.
        """
        changes: dict[str, Any] = {
            name: {**getattr(self, name), **value} if isinstance(value, Mapping) else value
            for name, value in overrides.items()
        }
        if changes.get("missing"):
            changes["missing"] = tuple(dict.fromkeys([*self.missing, *changes["missing"]]))
        if {"threshold", "tolerance"} & changes.keys():
            changes = {"threshold": None, "tolerance": None} | changes
        return replace(self, **changes, explicit_fields=self.explicit_fields | set(overrides))


def read_spec(path: StrPath) -> Spec:
    """Read the spec file `path`, or raise one `InputError` that lists all its errors."""
    return parse_spec(read_toml(path), str(path))


def parse_spec(toml: Mapping[str, object], source: str = "The spec") -> Spec:
    """Validate the parsed `toml` against `SpecDocument`, naming `source` in errors."""
    # Imported here, since a table without a spec file needs neither msgspec nor the schema.
    from studystats.common.settings_schema import parse_settings
    from studystats.responses.specs.schema import SpecDocument

    # The version is checked first, since a later format's keys would be reported as unknown.
    for key, value in toml.items():
        if normalize_name(key) == "format" and type(value) is int:
            check_format_version(source, value, SPEC_FORMAT)
    document = parse_settings(toml, SpecDocument, source)
    values = {name: attrgetter(path)(document) for name, path in _KEY_PATHS.items()}
    given_paths = {normalize_name(key) for key in toml} | {
        normalize_name(f"{section}.{key}")
        for section, keys in toml.items()
        if isinstance(keys, Mapping)
        for key in keys
    }
    values |= {
        "layout": document.table.layout or ("wide" if document.trials else "long"),
        "sheet": document.table.sheet or None,
        "primary": document.analysis.primary or None,
        "trials": tuple(TrialColumns(trial.columns, trial.values) for trial in document.trials),
        "contrasts": tuple(
            PlannedContrast(contrast.name, contrast.weights, contrast.outcome or None)
            for contrast in document.contrasts
        ),
        "subgroups": tuple(
            Subgroup(
                trait=subgroup.trait.removeprefix("about:"),
                cut=None if isinstance(subgroup.split, str) else subgroup.split,
                groups=subgroup.groups,
                within=subgroup.within,
            )
            for subgroup in document.subgroups
        ),
    }
    explicit_fields = (name for name, path in _KEY_PATHS.items() if normalize_name(path) in given_paths)
    return Spec(**values, explicit_fields=frozenset(explicit_fields))
