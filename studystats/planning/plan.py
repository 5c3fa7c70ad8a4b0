"""A planned study's size, design and test."""

import math
from dataclasses import dataclass, replace

from studystats.common.errors import InputError
from studystats.inference.pvalues import check_choice
from studystats.planning.simulation import Allocation

MAX_PARTICIPANTS = 2_000
MAX_CASES = 500
MAX_READER_STUDY_CASES = 10_000
MAX_CONDITIONS = 12


@dataclass(frozen=True)
class Plan:
    """A planned study and its test.

    Attributes:
        participants: The number of participants.
        cases: The number of cases.
        allocation: "within", "between-participants", "between-cases" or "crossover".
        cases_each: The number of cases per participant; all by default.
        margin: If given, the aim is to show equivalence within it, or in a reader study non-inferiority.
        comparisons: The size of the test's family. Holm's strictest step needs p < 0.05 / `comparisons`.
        conditions: The number of conditions that are allocated, of which two are compared.
        dropout: The fraction of the participants who will not be in the comparison.
    """

    participants: int
    cases: int
    allocation: Allocation = "within"
    cases_each: int | None = None
    margin: float | None = None
    comparisons: int = 1
    conditions: int = 2
    dropout: float = 0.0

    def __post_init__(self) -> None:
        check_choice("allocation", self.allocation, Allocation)
        if not (1 <= self.participants <= MAX_PARTICIPANTS and 1 <= self.cases <= MAX_READER_STUDY_CASES):
            raise InputError(
                f"A plan has 1 to {MAX_PARTICIPANTS:,} participants, and 1 to {MAX_CASES} cases or in a "
                f"reader study {MAX_READER_STUDY_CASES:,}."
            )
        if self.cases_each is not None and not 1 <= self.cases_each <= self.cases:
            raise InputError(f"Each participant can see 1 to {self.cases} of the {self.cases} cases.")
        if self.comparisons < 1 or not (self.margin is None or 0 < self.margin < math.inf):
            raise InputError("The number of comparisons and the margin must be above zero.")
        if not (2 <= self.conditions <= MAX_CONDITIONS and 0 <= self.dropout < 1):
            raise InputError(f"A plan has 2 to {MAX_CONDITIONS} conditions, and a dropout from 0 to below 1.")

    @property
    def analysed_count(self) -> int:
        """The number of participants after `dropout`."""
        return max(round(self.participants * (1 - self.dropout)), 1)

    def replace_size(self, participants: int, cases: int) -> Plan:
        """Return this plan with that many `participants` and `cases`."""
        cases_each = self.cases_each and min(self.cases_each, cases)
        return replace(self, participants=participants, cases=cases, cases_each=cases_each)


@dataclass(frozen=True)
class PowerEstimate:
    """The fraction `power` of `simulations` that reached the verdict, with its Monte Carlo 95% `ci`.

    The power of a reader study is computed, and has no simulations. `half_width` is the median half-width of
    the effect's interval. If the effect is not estimable from the design, `power` is 0 and `reason` says why.
    """

    power: float
    ci: tuple[float, float]
    half_width: float | None
    simulations: int
    reason: str | None = None
