"""The reader analysis beside R, and on Roe-Metz simulations: `python -m benchmarks.readers [null] [power]`.

The simulations print the figures of docs/validation.md.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import ndtr

import studystats
from benchmarks.harness import PEERS, REAL_DATA, Comparison, Timing, find_command, time_process
from benchmarks.stats import time_analyse
from studystats.common.tables import Table, write_table
from studystats.inference.crossed import ALPHA
from studystats.inference.pvalues import Floats, Mask
from studystats.inference.readers.obuchowski_rockette import compare_levels
from studystats.inference.readers.performance import compute_auc
from studystats.planning.reader_power import ReaderAssumptions, estimate_reader_assumptions
from studystats.planning.roe_metz import RoeMetzVariances, simulate_ratings
from studystats.planning.simulation import allocate_trials
from studystats.responses.reader import parse_responses

COLUMNS = ("treatment", "reader", "case", "truth", "rating")
PEER = "Base R, leaving out each case in turn as MRMCaov does"
STUDY_COUNT = 4000
PILOT_COUNT = 30
SIZES = tuple(itertools.product((5, 10), (50, 200)))
# Roe and Metz's structures: high or low correlation of the data, then high or low variance of the readers.
CASE_VARIANCES = {"H": (0.3, 0.3, 0.2, 0.2), "L": (0.1, 0.1, 0.2, 0.6)}
READER_VARIANCES = {
    0.75: {"H": 0.011, "L": 0.0055},
    1.5: {"H": 0.03, "L": 0.0055},
    2.5: {"H": 0.056, "L": 0.0055},
}
OTHER_DESIGNS = (
    studystats.Plan(12, 120, "crossover", cases_each=40),
    studystats.Plan(12, 120, "within"),
    studystats.Plan(12, 120, "between-participants"),
    studystats.Plan(12, 120, "between-cases"),
    studystats.Plan(30, 20, "crossover"),
)


def make_truth(case_count: int) -> Mask:
    """Return a truth that is balanced under each allocation of `allocate_trials`."""
    return np.arange(case_count) % 4 < 2


def list_rows(ratings: Floats) -> list[list[float]]:
    """Return the rows of `COLUMNS` for `ratings`, as [levels, readers, cases]."""
    truth = make_truth(ratings.shape[-1])
    return [
        [*index, int(truth[index[2]]), round(float(ratings[index]), 4)] for index in np.ndindex(ratings.shape)
    ]


def simulate_rejection_rate(
    plan: studystats.Plan, separations: tuple[float, float], variances: RoeMetzVariances
) -> float:
    """Return the fraction of simulated studies with a significant difference in AUC."""
    truth, rng = make_truth(plan.cases), np.random.default_rng(0)
    trials = allocate_trials(plan.participants, plan.cases, plan.allocation, plan.cases_each)
    offsets = np.full((2, plan.participants, plan.cases), np.nan)
    offsets[trials.treated.astype(int), trials.participant, trials.case] = 0
    rejection_count = 0
    for _ in range(STUDY_COUNT):
        auc = compute_auc(
            simulate_ratings(separations, plan.participants, truth, variances, rng) + offsets, truth
        )
        effect = compare_levels([auc.select_entries(0), auc.select_entries(1)])[0, 1].compute_effect()
        rejection_count += effect.se > 0 and effect.compute_p_value() < ALPHA
    return rejection_count / STUDY_COUNT


def format_plan(plan: studystats.Plan) -> str:
    return f"{plan.participants} x {plan.cases}, {plan.allocation}" + f", {plan.cases_each} each" * bool(
        plan.cases_each
    )


def print_null_table() -> None:
    print(
        "| Structure, separation | " + " | ".join(f"{readers} x {cases}" for readers, cases in SIZES) + " |"
    )
    for data, reader, separation in itertools.product("HL", "HL", READER_VARIANCES):
        variances = RoeMetzVariances(*[READER_VARIANCES[separation][reader]] * 2, *CASE_VARIANCES[data])
        plans = (studystats.Plan(*size, "crossover") for size in SIZES)
        rates = (simulate_rejection_rate(plan, (separation, separation), variances) for plan in plans)
        print(
            f"| {data}{reader}, {separation} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |",
            flush=True,
        )
    for plan in (*OTHER_DESIGNS, *(studystats.Plan(count, 200, "crossover") for count in (2, 3, 4))):
        print(
            f"| {format_plan(plan)} | {simulate_rejection_rate(plan, (1.5, 1.5), RoeMetzVariances()):.1%} |",
            flush=True,
        )


def estimate_true_assumptions(
    separations: tuple[float, float], variances: RoeMetzVariances
) -> ReaderAssumptions:
    """Return the mean of the estimates from many pilots, which is nearly free of their sampling error."""
    rng, estimates = np.random.default_rng(1), []
    for _ in range(PILOT_COUNT):
        rows = list_rows(simulate_ratings(separations, 40, make_truth(300), variances, rng))
        cells = tuple(list(map(str, column)) for column in zip(*rows, strict=True))
        responses = parse_responses(Table("pilot", COLUMNS, cells, range(len(rows))), studystats.Spec())
        pilot = estimate_reader_assumptions(responses, 0, "auc")
        estimates.append([pilot.reader_sd**2, pilot.effect_sd**2, pilot.case_variance, *pilot.correlations])
    reader_variance, effect_variance, case_variance, r1, r2, r3 = np.mean(estimates, axis=0)
    first, second = ndtr(np.array(separations) / np.sqrt(2 + 2 * sum(variances[:2])))
    return ReaderAssumptions(
        second - first,
        "auc",
        first,
        0.5,
        reader_variance**0.5,
        effect_variance**0.5,
        (r1, r2, r3),
        case_variance,
    )


def print_power_table() -> None:
    print("| Structure | Plan | Computed | Simulated |")
    separations, plans = (
        (1.2, 1.8),
        [*(studystats.Plan(*size, "crossover") for size in SIZES), *OTHER_DESIGNS],
    )
    for data, reader in ("HH", "LL"):
        variances = RoeMetzVariances(*[READER_VARIANCES[1.5][reader]] * 2, *CASE_VARIANCES[data])
        assumed = estimate_true_assumptions(separations, variances)
        for plan in plans:
            computed, simulated = (
                studystats.power(plan, assumed).power,
                simulate_rejection_rate(plan, separations, variances),
            )
            print(f"| {data}{reader} | {format_plan(plan)} | {computed:.1%} | {simulated:.1%} |", flush=True)


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    large = scratch_directory / "readers.csv"
    ratings = simulate_ratings((1.2, 1.5), 20, make_truth(1000), RoeMetzVariances(), np.random.default_rng(0))
    write_table(large, COLUMNS, list_rows(ratings + 2))
    tables = {"Van Dyke's 5 x 114 x 2": REAL_DATA / "readers" / "van-dyke.csv"} if REAL_DATA else {}
    for name, table in (tables | {"20 readers x 1,000 cases x 2": large}).items():
        ours = time_process([find_command("study-stats"), table, "--threshold", 3, "--json"])
        peer = time_process(["Rscript", PEERS / "reader_study.R", table, 3], runs=2)
        yield Comparison(f"`study-stats`, {name}", ours, PEER, peer, 2)
        peer = Timing(json.loads(peer.output)["seconds"])
        yield Comparison(f"`analyse`, {name}", time_analyse(table, 3), "The same, after start-up", peer, 2)


if __name__ == "__main__":
    for table_name in sys.argv[1:] or ("null", "power"):
        {"null": print_null_table, "power": print_power_table}[table_name]()
