"""The warning on a model whose AUROC is not shown to exceed 0.5."""

from pathlib import Path

from cxrjax.evaluation.results import RunMetrics, Scores
from cxrjax.runs.directory import read_document
from cxrjax.runs.schema import METRICS_FILE
from studystats.common.errors import InputError
from studystats.common.reports.elements import format_bounds


def describe_chance_performance(scores: Scores) -> str:
    """Return a warning if the interval of the AUROC in `scores` reaches 0.5, and otherwise "".

    The AUROC is that of the diagnoses, or that of the findings if no image has a diagnosis.
    """
    kind = "diagnosis" if scores["diagnosed"] else "finding"
    ci = scores["ci"][f"{kind}_auroc"]
    if ci[0] is None or not ci[0] <= 0.5:
        return ""
    return (
        f"This model was not shown to be better than chance: the 95% interval of its held-out {kind} AUROC "
        f"is {format_bounds(ci)}."
    )


def read_chance_warning(run_directory: Path) -> str:
    """Return `describe_chance_performance` of the metrics in `run_directory`; "" if they are unreadable."""
    try:
        return describe_chance_performance(read_document(run_directory / METRICS_FILE, RunMetrics))
    except InputError:
        # Prediction needs only the model file, which may have been copied without the metrics.
        return ""
