"""The plan that a study directory implies.

Practice cases are excluded. The primary outcome and its margin come from responses.toml, and a study that
asks for a `rating` is planned on the AUC. If no factor varies, the first and the final answers are compared.
Other factors are assumed to add no variance, and trials without advice do not count towards a factor of the
advice.
"""

import math
from dataclasses import dataclass

from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.normalization import normalize_label, normalize_name
from studystats.planning.plan import Plan
from studystats.planning.simulation import Allocation
from studystats.responses.coding import BINARY_LABELS
from studystats.responses.loader import find_adjacent_spec
from studystats.responses.specs.roles import match_name
from studystats.responses.specs.spec import Spec, read_spec
from studystats.study.directory import read_study
from studystats.study.sections.levels import ASSISTANCE
from studystats.study.spec_format import PLAN_FILE

DEFAULT_PARTICIPANTS = 25


@dataclass(frozen=True)
class StudyPlan:
    """What a study directory says of its power analysis.

    Attributes:
        plan: Its cases, allocation and margin, for `DEFAULT_PARTICIPANTS`.
        comparison: What is compared, as a phrase.
        outcome: The primary outcome of its analysis plan; else "auc" if it asks for a rating; else None.
        prevalence: The fraction of positive cases, or None if no class is known to be positive.
    """

    plan: Plan
    comparison: str
    outcome: str | None
    prevalence: float | None


def read_study_plan(directory: StrPath, factor: str | None = None, outcome: str | None = None) -> StudyPlan:
    """Read the design of a study, as `study-power STUDY` does. Practice cases do not count.

    Args:
        directory: The study directory.
        factor: The factor whose levels are compared; by default the first that varies. If none does, the
            first and the final answers are compared.
        outcome: The outcome whose margin applies, in place of the primary one.
    """
    study = read_study(directory, require_files=False)
    settings, spec_path = study.settings, find_adjacent_spec(study.folder / PLAN_FILE)
    spec = read_spec(spec_path) if spec_path else Spec()
    cases = [case for case in study.cases.values() if case.name not in settings.practice_cases]
    factor = (
        match_name(factor, settings.varied, "varied factor") if factor else next(iter(settings.varied), None)
    )
    level_count = len(settings.conditions[factor]) if factor else 2
    allocation: Allocation = "within" if factor in settings.within else "between-participants"
    if factor is None or (factor == ASSISTANCE and settings.is_crossover):
        allocation = "crossover"
    cases_each, dropout = settings.cases_per_participant, 0.0
    # Of the other factors only the time limit applies without advice.
    if (
        ASSISTANCE in settings.varied
        and factor not in (ASSISTANCE, "time_limit")
        and not settings.is_crossover
    ):
        cases_each, dropout = (cases_each // 2, 0.0) if ASSISTANCE in settings.within else (cases_each, 0.5)
    has_rating = any(question.is_rating for question in settings.questions)
    outcome = outcome or spec.primary or ("auc" if has_rating else None)
    if factor is None and "asked" not in settings.conditions.get("first_diagnosis", ["asked"]):
        raise InputError(f"{directory} has one condition and no first answer, so it compares nothing.")
    margins = {normalize_name(name): margin for name, margin in spec.margins.items()}
    positive = spec.positive or settings.positive
    truths = [normalize_label(str(case.truth)) for case in cases]
    is_positive = [
        truth == normalize_label(positive) if positive else BINARY_LABELS.get(truth) for truth in truths
    ]
    if None in is_positive and len(set(truths)) == 2 and normalize_name(outcome or "") == "auc":
        # The AUC's variance is the same whichever class is positive.
        is_positive = [truth == truths[0] for truth in truths]
    plan = Plan(
        DEFAULT_PARTICIPANTS,
        len(cases),
        allocation,
        cases_each=cases_each if cases_each < len(cases) else None,
        margin=margins.get(normalize_name(outcome or "")),
        comparisons=math.comb(level_count, 2),
        conditions=level_count,
        dropout=dropout,
    )
    comparison = f"the levels of {factor}" if factor else "the first and the final answers"
    return StudyPlan(
        plan, comparison, outcome, None if None in is_positive else sum(map(bool, is_positive)) / len(cases)
    )
