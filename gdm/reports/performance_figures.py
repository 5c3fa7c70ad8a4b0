"""The figures of a training's or a validation's report."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from sklearn.metrics import precision_recall_curve, roc_curve

from gdm.data.cases import Cases
from gdm.explanation.explainer import explain_cases
from gdm.model.risk_model import Model
from gdm.reports.summary import PerformanceSummary
from studystats.common.html.figures import GREY, create_figure, to_svg
from studystats.common.reports.decision_curve import DECISION_CURVE_NOTE, draw_decision_curve
from studystats.common.reports.elements import ReportFigure
from studystats.inference.calibration import compute_calibration_curve, compute_net_benefit
from studystats.inference.proportions import compute_wilson_interval

BEESWARM_ROW_COUNT = 500
# Blue to red at one luminance. The middle of shap's own map is too dark for a dark page.
_VALUE_COLORS = LinearSegmentedColormap.from_list("values", ["#2f80e8", "#a763cf", "#ea4a42"])
_REFERENCE_STYLE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.8}


def build_figures(summary: PerformanceSummary) -> dict[str, ReportFigure]:
    """Return the flow diagram and the four curves of `summary`, by the stem of their files."""
    outcomes = summary.main_predictions.outcomes
    curves = {
        "roc": (_draw_roc, "ROC curve. The dot is the high-risk category."),
        "precision-recall": (
            _draw_precision_recall,
            "Precision and recall. The dashed line is the prevalence.",
        ),
        "calibration": (_draw_calibration, "Calibration, in groups of equal size, with 95% intervals."),
        "decision-curve": (_draw_net_benefit, f"Decision curve. {DECISION_CURVE_NOTE}"),
    }
    return {
        "flow": summary.sample.flow.draw_diagram(
            [f"{outcomes.sum():,} with GDM, {(~outcomes).sum():,} without"]
        ),
        **{
            name: ReportFigure(caption, _render_plot(draw, summary))
            for name, (draw, caption) in curves.items()
        },
    }


def _render_plot(draw: Callable[[Axes, PerformanceSummary], None], summary: PerformanceSummary) -> str:
    with create_figure(4.6, 3.6) as figure:
        axes = figure.subplots()
        draw(axes, summary)
        axes.legend()
        return to_svg(figure)


def _draw_roc(axes: Axes, summary: PerformanceSummary) -> None:
    for name, predictions in summary.predictions.items():
        (line,) = axes.plot(*roc_curve(predictions.outcomes, predictions.risk)[:2], label=name, linewidth=1.2)
        performance = summary.performance[name]
        axes.plot(1 - performance.specificity, performance.sensitivity, "o", color=line.get_color())
    axes.plot([0, 1], [0, 1], **_REFERENCE_STYLE)
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity")


def _draw_precision_recall(axes: Axes, summary: PerformanceSummary) -> None:
    for name, predictions in summary.predictions.items():
        precision, recall, _ = precision_recall_curve(predictions.outcomes, predictions.risk)
        axes.step(recall[:-1], precision[:-1], where="post", label=name, linewidth=1.2)
    axes.axhline(predictions.outcomes.mean(), **_REFERENCE_STYLE)
    axes.set(xlabel="Sensitivity", ylabel="Positive predictive value", ylim=(0, 1.02))


def _draw_calibration(axes: Axes, summary: PerformanceSummary) -> None:
    for name, predictions in summary.predictions.items():
        bin_count = int(np.clip(predictions.outcomes.sum() // 10, 3, 10))
        curve = compute_calibration_curve(predictions.outcomes, predictions.risk, bin_count, "quantile")
        intervals = list(map(compute_wilson_interval, curve.observed, curve.row_counts, strict=True))
        errors = np.abs(np.transpose(intervals) - curve.observed)
        axes.errorbar(
            curve.predicted, curve.observed, errors, fmt="o", markersize=4, elinewidth=0.8, label=name
        )
    axis_limit = min(1.0, max(axes.get_xlim()[1], axes.get_ylim()[1]))
    axes.plot([0, axis_limit], [0, axis_limit], **_REFERENCE_STYLE)
    axes.set(xlabel="Predicted risk", ylabel="Share with GDM", xlim=(0, axis_limit), ylim=(0, axis_limit))


def _draw_net_benefit(axes: Axes, summary: PerformanceSummary) -> None:
    main = summary.main_predictions
    prevalence = main.outcomes.mean()
    thresholds = np.linspace(0.001, min(0.95, max(3 * prevalence, 1.5 * summary.threshold)), 100)
    models = {
        name: compute_net_benefit(predictions.outcomes, predictions.risk, thresholds)
        for name, predictions in summary.predictions.items()
    }
    treat_all = compute_net_benefit(main.outcomes, np.ones(len(main.risk)), thresholds)
    draw_decision_curve(axes, thresholds, models, treat_all)


def plot_contributions(model: Model) -> ReportFigure:
    """Return shap's summary plot of a sample of the training rows of `model`."""
    import shap

    rows = np.random.default_rng(0).permutation(len(model.values))[:BEESWARM_ROW_COUNT]
    result = explain_cases(model, Cases(model.values[rows], [""] * len(rows)))
    # With one NaN, shap neither sorts the features nor spreads their dots.
    explained = result.to_shap()[result.answered]
    explained.display_data = None
    # A category's codes have no order, so its dots get no colour.
    explained.data[:, [feature.kind == "category" for feature in model.features]] = np.nan
    with create_figure(8, 1.3 + 0.45 * len(model.features)) as figure, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")
        axes = figure.subplots()
        shap.plots.beeswarm(
            explained, color=_VALUE_COLORS, max_display=None, ax=axes, show=False, plot_size=None, s=9
        )
        axes.set_xlabel("Contribution to the log-odds", fontsize="medium")
        axes.tick_params("both", labelsize="medium")
        return ReportFigure(
            "Exact Shapley values of the final model, against the whole cohort. Each dot is one of a sample "
            "of the training women.",
            to_svg(figure),
        )
