"""The paper's search for beta, with the choice made on validation patients rather than on the test folds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from cxrjax.data.dataset import Dataset
from cxrjax.evaluation.results import Headlines
from cxrjax.training.settings import Settings
from cxrjax.training.train import train
from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.html.display import add_display
from studystats.common.html.page import format_number
from studystats.common.tables import TableSource

_HEADLINE_NAMES = tuple(Headlines.__annotations__)


class BetaScores(Headlines):
    """The scores of the run in the directory `run`."""

    beta: float
    run: str


class NestedScores(Headlines):
    """The mean scores when each fold takes its one of `betas`: the best by validation diagnosis AUROC."""

    betas: list[float]


class SweepResult(TypedDict):
    runs: list[BetaScores]
    nested: NestedScores


def sweep_beta(
    betas: Sequence[float],
    data: TableSource | Dataset | None = None,
    out: StrPath | None = None,
    settings: Settings | None = None,
    **options: Any,
) -> SweepResult:
    """Train one run for each beta, on the same folds.

    Args:
        betas: Distinct weights of the finding loss.
        data: As for `train`.
        out: The parent of the run directories, beta-<value>. By default, runs/beta-sweep.
        settings: As for `train`; its `beta` is replaced.
        **options: The keyword arguments of `train`.
    """
    variants = {f"beta-{beta:g}": replace(settings or Settings(), beta=beta) for beta in betas}
    if len(variants) < len(betas):
        raise InputError("--beta lists a value twice.")
    parent = Path(out or "runs/beta-sweep")
    runs = [train(data, parent / name, variant, **options) for name, variant in variants.items()]
    aurocs = [[fold["validation_diagnosis_auroc"] or 0 for fold in run["folds"]] for run in runs]
    best_indices = np.argmax(aurocs, axis=0).tolist()
    best_folds = [_select_headlines(runs[best]["folds"][index]) for index, best in enumerate(best_indices)]
    means: Any = {
        name: np.array([fold[name] for fold in best_folds], float).mean().item() for name in _HEADLINE_NAMES
    }
    result: SweepResult = {
        "runs": [{"beta": run["beta"], "run": run["run"]} | _select_headlines(run) for run in runs],
        "nested": {"betas": [betas[index] for index in best_indices]} | means,
    }
    rows = {f"beta {run['beta']:g}": _select_headlines(run) for run in runs} | {"nested": means}
    return add_display(result, f"{len(runs)} values of beta; report the nested row", rows)


def format_sweep(result: SweepResult) -> str:
    """Return `result` as a table for the terminal."""

    def format_row(label: str, scores: Mapping[str, Any], remark: str) -> str:
        return (
            f"{label:<8}"
            + "".join(f"{format_number(scores[name]):>19}" for name in _HEADLINE_NAMES)
            + f"  {remark}"
        )

    chosen_betas = ", ".join(f"{beta:g}" for beta in result["nested"]["betas"])
    return "\n".join([
        f"{'beta':<8}" + "".join(f"{name:>19}" for name in _HEADLINE_NAMES),
        *(format_row(f"{run['beta']:g}", run, run["run"]) for run in result["runs"]),
        format_row("nested", result["nested"], f"the folds chose {chosen_betas}"),
        "Report the nested row: the best of the others is selected by its test scores, and so is optimistic.",
    ])  # fmt: skip


def _select_headlines(scores: Mapping[str, Any]) -> Any:
    return {name: scores[name] for name in _HEADLINE_NAMES}
