"""Simulated response tables in the two papers' designs, and of a reader study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_present, reserve_output, write_file
from studystats.common.tables import write_table
from studystats.inference.pvalues import Floats, check_choice
from studystats.planning.roe_metz import RoeMetzVariances, simulate_ratings
from studystats.planning.simulation import Assumptions, TrialLayout, allocate_trials, simulate_outcomes

_SPECS = {
    "gdm": """format = 1
title = "Advice on the risk of gestational diabetes"
simulated = true

[scale]
range = [0, 100]
threshold = 50

[analysis]
primary = "weight_of_advice"
margins = { weight_of_advice = 0.1 }

[[subgroups]]
trait = "role"
groups = { obstetricians = ["obstetrician"] }

[[subgroups]]
trait = "years"

[[subgroups]]
trait = "preference"

[[subgroups]]
trait = "inclination"
split = 7
within = { role = "obstetrician" }
""",
    "xray": """format = 1
title = "Trust in a chest X-ray model"
simulated = true

[scale]
categories = ["normal", "CHF", "pneumonia"]

[trust]
range = [1, 5]

[analysis]
margins = { findings = 0.15 }
""",
    "readers": """format = 1
title = "Readers without and with a model"
simulated = true

[scale]
range = [1, 7]
threshold = 4

[analysis]
primary = "auc"
margins = { specificity = 0.1 }
levels = { condition = ["unaided", "aided"] }
""",
}
# Each finding's mean correction under a correct and under an incorrect prediction.
_CORRECTIONS = {
    "Atelectasis": (0.0, 0.0),
    "Cardiomegaly": (0.25, 0.25),
    "Edema": (0.0, -0.35),
    "Lung Opacity": (-0.2, -0.3),
    "Pleural Effusion": (0.0, 0.0),
}
_TRUST = {"understandability": 3.8, "competence": 3.0, "reliability": 3.6, "attachment": 2.9, "faith": 3.7}


def write_example(
    design: str, path: StrPath, *, participants: int = 24, cases: int | None = None, seed: int = 0
) -> None:
    """Write a simulated response table, and its spec beside it.

    Args:
        design: "gdm", "xray" or "readers".
        path: The CSV file to write. The spec has the same name with the suffix .toml.
        participants: The number of participants.
        cases: The number of cases; by default 12, or 60 for "readers".
        seed: The seed of the simulation.

    Raises:
        InputError: Either file exists, or `path` does not end in .csv.
    """
    check_choice("design", design, Literal["gdm", "xray", "readers"])
    table = Path(path)
    if table.suffix.lower() != ".csv":
        raise InputError(f"The example is written as CSV, so its name must end in .csv, unlike {table}.")
    for output_path in (table, table.with_suffix(".toml")):
        reserve_output(output_path)
        if is_present(output_path):
            raise InputError(f"{output_path} exists. Choose another name for the example.")
    cases = (60 if design == "readers" else 12) if cases is None else cases
    trials, rng = (
        allocate_trials(participants, cases, "crossover" if design == "readers" else "within"),
        np.random.default_rng(seed),
    )
    simulators = {
        "gdm": _simulate_gdm_columns,
        "xray": _simulate_xray_columns,
        "readers": _simulate_reader_columns,
    }
    columns: dict[str, ArrayLike] = {
        "participant": np.strings.add("P", (trials.participant + 1).astype(str)),
        "case": np.strings.add("C", (trials.case + 1).astype(str)),
        **simulators[design](trials, rng),
    }
    write_table(table, list(columns), zip(*(np.asarray(v).tolist() for v in columns.values()), strict=True))
    write_file(table.with_suffix(".toml"), _SPECS[design])


def _simulate_noise(trials: TrialLayout, rng: np.random.Generator, sd: float) -> Floats:
    return simulate_outcomes(trials, Assumptions(0, sd), 1, rng)[0]


def _simulate_gdm_columns(trials: TrialLayout, rng: np.random.Generator) -> dict[str, ArrayLike]:
    """The mean weight of advice is 0.4 with an example, and 0.6 with contributions."""
    participant, case, by_example = trials
    participant_count = participant.max() + 1

    def sample_trait(values: Sequence[object], probabilities: Sequence[float] | None = None) -> ArrayLike:
        return rng.choice(np.array(values), participant_count, p=probabilities)[participant]

    truth = 100 * (case % 2)
    advice = np.where(case % 3 == 2, 100 - truth, truth)
    initial = np.clip(np.rint((40 + truth / 5 + _simulate_noise(trials, rng, 20)) / 5) * 5, 0, 100)
    weight = np.clip(0.6 - 0.2 * by_example + _simulate_noise(trials, rng, 0.3), -0.2, 1)
    final = np.clip(initial + np.rint(weight * (advice - initial) / 5) * 5, 0, 100)
    return {
        "condition:explanation": np.where(by_example, "example", "contribution"),
        "initial": initial.astype(int),
        "advice": advice,
        "final": final.astype(int),
        "truth": truth,
        "about:role": sample_trait(["obstetrician", "midwife", "dietitian"], [0.6, 0.2, 0.2]),
        "about:years": sample_trait(range(3, 30)),
        "about:inclination": sample_trait(range(2, 11)),
        "about:preference": sample_trait(["contribution", "example", "both"], [0.4, 0.15, 0.45]),
    }


def _simulate_reader_columns(trials: TrialLayout, rng: np.random.Generator) -> dict[str, ArrayLike]:
    """The separation of the classes is 1.2 for unaided readers, 2 for aided ones, and 1.6 for the model."""
    participant, case, treated = trials
    is_positive = np.arange(case.max() + 1) % 2 == 1
    ratings = simulate_ratings((1.2, 2), int(participant.max()) + 1, is_positive, RoeMetzVariances(), rng)
    return {
        "condition": np.where(treated, "aided", "unaided"),
        "truth": is_positive[case].astype(int),
        "advice": rng.normal(1.6 * is_positive).round(2)[case],
        "rating": np.clip(np.rint(1.5 * ratings[treated.astype(int), participant, case] + 2.5), 1, 7).astype(
            int
        ),
    }


def _simulate_xray_columns(trials: TrialLayout, rng: np.random.Generator) -> dict[str, ArrayLike]:
    """The agreement rate is 0.75 for correct predictions, and 0.4 for incorrect ones."""
    participant, case, _ = trials
    diagnoses, wrong = np.array(["normal", "CHF", "pneumonia"]), case % 4 == 3
    agreed = _simulate_noise(trials, rng, 1) < np.where(wrong, -0.25, 0.67)
    advice = (case + wrong) % 3
    columns: dict[str, ArrayLike] = {
        "advice": diagnoses[advice],
        "truth": diagnoses[case % 3],
        "agreed": np.where(agreed, "yes", "no"),
        "final": diagnoses[np.where(agreed, advice, (advice + 2) % 3)],
    }
    for finding, corrections in _CORRECTIONS.items():
        model = rng.uniform(0.3, 0.7, case.max() + 1).round(2)[case]
        shift = (np.take(corrections, wrong) + _simulate_noise(trials, rng, 0.08)) * (
            rng.random(len(case)) < 0.6
        )
        columns |= {f"model:{finding}": model, f"user:{finding}": np.clip(model + shift, 0, 1).round(2)}
    intercepts = rng.normal(0, 0.7, participant.max() + 1)
    for factor, mean in _TRUST.items():
        rating = np.clip(np.rint(mean + intercepts + rng.normal(0, 0.6, len(intercepts))), 1, 5)
        columns[f"trust:{factor}"] = rating.astype(int)[participant]
    return columns
