"""study-stats and study-power beside R with lmerTest and coin."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import studystats
from benchmarks.harness import PEERS, REAL_DATA, Comparison, Timing, find_command, time_process
from studystats.common.tables import read_table, write_table
from studystats.planning.simulation import Assumptions, allocate_trials, simulate_outcomes

COLUMNS = ("participant", "case", "condition", "initial", "advice", "final", "truth")
ROSBACH = ("participant_id", "slide_nr", "TP", "EstB", "PredAI", "EstAI", "GT")
THRESHOLD = 25
PEER = "R with lmerTest and coin"


def write_simulated_table(path: Path, participant_count: int, case_count: int) -> Path:
    """Write percentage estimates to `path`, with grossly incorrect advice in a quarter of the cases."""
    trials, rng = allocate_trials(participant_count, case_count), np.random.default_rng(0)
    truth = rng.integers(5, 70, case_count)[trials.case]
    advice = np.where(trials.case % 4 == 0, np.where(truth < THRESHOLD, 60, 10), truth + 1)
    initial = np.clip(truth + simulate_outcomes(trials, Assumptions(0, 15), 1, rng)[0], 0, 100).round()
    weight = 0.45 + simulate_outcomes(trials, Assumptions(0.1), 1, rng)[0]
    final = np.clip(initial + weight * (advice - initial), 0, 100).round()
    write_table(path, COLUMNS, np.column_stack([*trials, initial, advice, final, truth]).astype(int).tolist())
    return path


def write_small_table(scratch_directory: Path) -> tuple[str, Path]:
    if REAL_DATA is None:
        return "560 simulated rows", write_simulated_table(scratch_directory / "small.csv", 28, 20)
    table = read_table(REAL_DATA / "studies" / "rosbach" / "samples.csv")
    write_table(scratch_directory / "small.csv", COLUMNS, zip(*map(table.get_cells, ROSBACH), strict=True))
    return "Rosbach's 560 rows", scratch_directory / "small.csv"


def time_study_stats(table: Path, run_count: int) -> Timing:
    return time_process(
        [find_command("study-stats"), table, "--threshold", THRESHOLD, "--json"], runs=run_count
    )


def time_r_peer(table: Path, run_count: int, *options: str) -> Timing:
    return time_process(["Rscript", PEERS / "study_stats.R", table, THRESHOLD, *options], runs=run_count)


def time_analyse(table: Path, threshold: float = THRESHOLD) -> Timing:
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        studystats.analyse(table, studystats.Spec(threshold=threshold))
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[1], seconds[0])


def write_random_study(path: Path, trials: np.ndarray, **columns: np.ndarray) -> Path:
    """Write risk estimates to `path`, for the participants, cases and conditions in the rows of `trials`."""
    participant, case, _ = trials
    rng, truth = np.random.default_rng(0), 100 * (case % 2)
    advice = np.where(case % 8 < 2, 100 - truth, truth)
    by_participant, by_case = (rng.normal(0, 1, codes.max() + 1)[codes] for codes in (participant, case))
    initial = np.clip(35 + 0.3 * truth + 8 * by_case + rng.normal(0, 15, len(case)), 5, 95)
    final = np.clip(initial + rng.normal(0.25 + 0.1 * by_participant, 0.15) * (advice - initial), 0, 100)
    rows = np.column_stack([*trials, initial, advice, final, truth, *columns.values()]).astype(int)
    write_table(path, [*COLUMNS, *columns], rows.tolist())
    return path


def compare_factorial_models(scratch_directory: Path) -> Iterator[Comparison]:
    """Time the whole analysis beside its exported R script, which repeats only the main models."""
    table = write_random_study(scratch_directory / "crossover.csv", np.indices((12, 40, 2)).reshape(3, -1))
    for outcome in ("weight_of_advice", "agreement"):
        output_directory = scratch_directory / outcome
        studystats.export(studystats.analyse(table, studystats.Spec(primary=outcome)), output_directory)
        script = ["Rscript", "-e", "setwd(commandArgs(TRUE)); source('analysis.R')", output_directory]
        yield Comparison(
            f"`study-stats --primary {outcome}`, 12 x 40 x 2 with interactions",
            time_process([find_command("study-stats"), table, "--primary", outcome, "--json"], runs=3),
            "its exported R script",
            time_process(script, runs=1),
            2,
        )


def time_irregular_inputs(scratch_directory: Path) -> Iterator[Comparison]:
    rng = np.random.default_rng(0)

    def assign_levels(shape: tuple[int, int], level_count: int, fraction: float = 1) -> np.ndarray:
        pairs = np.indices(shape).reshape(2, -1)
        trials = np.vstack([pairs, rng.integers(level_count, size=pairs.shape[1])])
        return trials[:, rng.random(pairs.shape[1]) < fraction]

    wide = assign_levels((30, 24), 2)
    further_columns = {f"measure:m{index}": rng.integers(1, 8, wide.shape[1]) for index in range(50)}
    further_columns |= {f"about:t{index}": rng.integers(1, 8, 30)[wide[0]] for index in range(50)}
    inputs = {
        "12 levels, 30 x 24": (assign_levels((30, 24), 12), {}),
        "5% of 300 x 200 trials": (assign_levels((300, 200), 2, 0.055), {}),
        "50 measures and 50 traits, 30 x 24": (wide, further_columns),
        "20 x 1,000 x 2 repeated readings": (np.indices((20, 1000, 2)).reshape(3, -1), {}),
    }
    for name, (trials, columns) in inputs.items():
        table = write_random_study(scratch_directory / "irregular.csv", trials, **columns)
        yield Comparison(
            f"`study-stats`, {name}", time_process([find_command("study-stats"), table, "--json"], runs=2)
        )


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    name, small = write_small_table(scratch_directory)
    yield Comparison(f"`study-stats`, {name}", time_study_stats(small, 4), PEER, time_r_peer(small, 2), 2)
    yield Comparison(f"`studystats.analyse`, {name}", time_analyse(small))

    size, simulations = ("--participants", 28, "--cases", 20, "--effect", 0.1), 100
    command = [find_command("study-power"), *size, "--simulations", simulations, "--no-sizes"]
    r_timing = time_process(["Rscript", PEERS / "study_power.R", *size[1::2], simulations], runs=1)
    yield Comparison(
        f"`study-power`, {simulations} studies of 28 x 20",
        time_process(command),
        "R with lmerTest",
        r_timing,
        10,
    )

    yield from compare_factorial_models(scratch_directory)
    yield from time_irregular_inputs(scratch_directory)

    large = write_simulated_table(scratch_directory / "large.csv", 2000, 50)
    # R needs minutes for all the models at this size, so it fits only two, and the ratio is a lower bound.
    partial_peer = f"{PEER}, fitting only 2 of the 26 models"
    yield Comparison(
        "`study-stats`, 100,000 rows",
        time_study_stats(large, 3),
        partial_peer,
        time_r_peer(large, 1, "main"),
        2,
    )
    yield Comparison(
        "`study-stats`, 1,000,000 rows",
        time_study_stats(write_simulated_table(scratch_directory / "huge.csv", 50_000, 20), 1),
    )
