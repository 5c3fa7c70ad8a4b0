"""The factors that every task has: whether and when advice comes, its confidence, and a time limit.

A factor that study.toml omits is absent from a trial's levels, so older studies keep their cells and seeds.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated

from studystats.common.normalization import normalize_name
from studystats.common.settings_schema import Constraint, Rule, Section, TextList
from studystats.study.sections.levels import AFTER_ANSWER, AIDED, ASSISTANCE, ON_REQUEST, UNAIDED, WITH_CASE

type Levels = Mapping[str, str]

UNLIMITED, MAX_SECONDS, MAX_TIME_LIMITS = "unlimited", 3_600, 12


def require_levels(*levels: str, allows_others: bool = False) -> Constraint:
    """Return the constraint that a factor has some of `levels`, or with `allows_others`, any."""
    return Constraint(
        f"takes one or more of: {', '.join(levels)}",
        lambda names: names and (allows_others or set(map(str.casefold, names)) <= set(levels)),
    )


def require_factors(*task_factors: str) -> Constraint:
    """Return the constraint that `within` names only `task_factors` and those of `DesignFactors`."""
    factors = (*task_factors, *DesignFactors.__struct_fields__)
    return Constraint(
        f"takes only: {', '.join(factors)}",
        lambda names: set(map(normalize_name, names)) <= set(map(normalize_name, factors)),
    )


def _parse_time_limits(value: object) -> tuple[str, ...]:
    """Return the levels that the TOML `value` lists, or none if one is invalid or repeated."""
    limits = value if isinstance(value, list) else [value]
    levels = {
        str(limit) if limit == UNLIMITED else f"{limit} s": None
        for limit in limits
        if limit == UNLIMITED or (type(limit) is int and 1 <= limit <= MAX_SECONDS)
    }
    return tuple(levels) if len(levels) == len(limits) <= MAX_TIME_LIMITS else ()


class DesignFactors(Section, frozen=True, kw_only=True):
    """Base class of each task's [conditions].

    Attributes:
        assistance: `aided`, or `unaided` for no advice.
        timing: The advice comes `after` a first page, `with` the case, or on `request`.
        model_confidence: `hidden`, which also removes a diagnosis head's bars, or `shown`.
        time_limit: `"unlimited"`, or whole seconds for each case.
    """

    assistance: Annotated[TextList, require_levels(UNAIDED, AIDED)] = ()
    timing: Annotated[TextList, require_levels(AFTER_ANSWER, WITH_CASE, ON_REQUEST)] = ()
    model_confidence: Annotated[TextList, require_levels("hidden", "shown")] = ()
    time_limit: Annotated[
        tuple[str, ...],
        Rule(
            f"whole seconds from 1 to {MAX_SECONDS:,} without quotes, or a list of at most {MAX_TIME_LIMITS} "
            f'limits such as ["{UNLIMITED}", 20]',
            lambda value: bool(_parse_time_limits(value)),
            _parse_time_limits,
        ),
    ] = ()


def is_aided(levels: Levels) -> bool:
    """Return whether a trial with `levels` shows or offers advice."""
    return levels.get(ASSISTANCE) != UNAIDED


def get_timing(levels: Levels) -> str | None:
    """Return when a trial with `levels` has its advice, or None if it has none."""
    return levels.get("timing", AFTER_ANSWER) if is_aided(levels) else None


def get_time_limit(levels: Levels) -> int | None:
    """Return the seconds that a trial with `levels` may take, or None if it has no limit."""
    level = levels.get("time_limit", UNLIMITED)
    return None if level == UNLIMITED else int(level.removesuffix(" s"))


def select_applicable(levels: Levels) -> Levels:
    """Return those of `levels` that affect their trial. An unaided trial has no explanation, for example."""
    if not is_aided(levels):
        return {factor: levels[factor] for factor in (ASSISTANCE, "time_limit") if factor in levels}
    has_first_page = get_timing(levels) == AFTER_ANSWER
    return {
        factor: level for factor, level in levels.items() if has_first_page or factor != "first_diagnosis"
    }


def match_levels(required: Mapping[str, Iterable[str]], levels: Levels) -> bool:
    """Return whether, for each factor in `required`, one of its levels applies in a trial with `levels`."""
    applicable = {normalize_name(factor): level for factor, level in select_applicable(levels).items()}
    return all(
        applicable.get(normalize_name(factor), "") in map(str.casefold, names)
        for factor, names in required.items()
    )
