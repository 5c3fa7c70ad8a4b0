"""False positives of interactions and of repeated readings: `python -m benchmarks.factorial_calibration`.

Latent scores follow Roe and Metz's model: a sum of independent normal effects of the reader, the case and
their combinations with each other and with the condition. The arguments select rows by a word of their names.
"""

import itertools
import sys
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.calibration import STUDY_COUNT, compute_rejection_rate, format_percentages
from studystats.inference.crossed import CrossedDesign
from studystats.inference.factorial import FactorialDesign
from studystats.inference.pvalues import Codes, Floats

SIZES = ((5, 50), (5, 200), (10, 50), (10, 200))
_CHUNK_SIZE = 500
_DIFFERENCE = np.array([-1.0, 1.0])
type Simulator = Callable[[int, int, int, np.random.Generator], Floats]


def simulate_scores(
    reader: Codes, case: Codes, condition: Codes, group: Codes, study_count: int, rng: np.random.Generator
) -> Floats:
    """Return null scores as (studies, trials). Readers' effects differ by `group`, a property of the case."""
    effects = (
        (0.03, (reader, group)),
        (0.03, (reader, group, condition)),
        (0.3, (case,)),
        (0.3, (case, condition)),
        (0.2, (reader, case)),
        (0.2, (reader, case, condition)),
    )
    scores = np.zeros((study_count, len(reader)))
    for variance, codes in effects:
        shape = [int(values.max()) + 1 for values in codes]
        scores += rng.normal(0, variance**0.5, (study_count, *shape))[:, *codes]
    return scores


def make_repeated_simulator(*, is_binary: bool, missing_fraction: float = 0) -> Simulator:
    """Return a simulator of p-values for two conditions, each reader reading each case in both."""

    def simulate_p_values(reader_count: int, case_count: int, count: int, rng: np.random.Generator) -> Floats:
        layout = np.indices((reader_count, case_count, 2)).reshape(3, -1)
        reader, case, condition = layout[:, rng.random(layout.shape[1]) >= missing_fraction]
        scores = simulate_scores(reader, case, condition, case % 2, count, rng)
        design = CrossedDesign(reader, case, condition == 1)
        return design.fit((scores < 0.75) * 1.0 if is_binary else scores).compute_p_values()

    return simulate_p_values


def make_interaction_simulator(*, is_binary: bool, is_repeated: bool, period: int = 4) -> Simulator:
    """Return a simulator of p-values for condition x advice, with wrong advice in one of `period` cases.

    A binary outcome has a rate of 90% with right advice and 50% with wrong, in both conditions.
    """

    def simulate_p_values(reader_count: int, case_count: int, count: int, rng: np.random.Generator) -> Floats:
        reader, case, condition = np.indices((reader_count, case_count, 1 + is_repeated)).reshape(3, -1)
        condition = condition if is_repeated else (reader + case // period) % 2
        is_right = (case % period > 0).astype(np.intp)
        scores = simulate_scores(reader, case, condition, is_right, count, rng)
        design = FactorialDesign(reader, case, {"condition": condition, "advice": is_right})
        fit = design.fit((scores < 1.32 * is_right) * 1.0 if is_binary else scores + is_right)
        return fit.estimate_contrast(np.outer(_DIFFERENCE, _DIFFERENCE)).compute_p_values()

    return simulate_p_values


SIMULATORS = {
    "repeated readings, numeric": make_repeated_simulator(is_binary=False),
    "repeated readings, binary": make_repeated_simulator(is_binary=True),
    "repeated readings, binary, 20% missing": make_repeated_simulator(is_binary=True, missing_fraction=0.2),
    "interaction, numeric": make_interaction_simulator(is_binary=False, is_repeated=False),
    "interaction, binary": make_interaction_simulator(is_binary=True, is_repeated=False),
    "interaction, binary, read twice": make_interaction_simulator(is_binary=True, is_repeated=True),
}


def iter_rows(words: list[str], study_count: int = STUDY_COUNT) -> Iterator[list[str]]:
    for name, simulate_p_values in SIMULATORS.items():
        if all(word in name for word in words):
            rates = []
            for size in SIZES:
                rng = np.random.default_rng([*size, len(name)])
                chunks = itertools.batched(range(study_count), _CHUNK_SIZE, strict=False)
                p_values = [simulate_p_values(*size, len(chunk), rng) for chunk in chunks]
                rates.append(compute_rejection_rate(np.concatenate(p_values)))
            yield [name, *format_percentages(*rates)]


if __name__ == "__main__":
    print(f"| False positives | {' | '.join('{} x {}'.format(*size) for size in SIZES)} |")
    print("|---" * (len(SIZES) + 1) + "|")
    for row in iter_rows(sys.argv[1:]):
        print(f"| {' | '.join(row)} |", flush=True)
