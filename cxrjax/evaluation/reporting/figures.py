"""The figures of the training and validation reports."""

import textwrap
from collections.abc import Mapping

from cxrjax.evaluation.reporting.sample import get_flow
from cxrjax.evaluation.results import CorrectionCurves, Evaluation, LabelRisk, RunMetrics
from cxrjax.model.decision import find_normal_index
from studystats.common.errors import format_count
from studystats.common.html.figures import create_figure, to_svg
from studystats.common.html.page import format_number
from studystats.common.reports.decision_curve import DECISION_CURVE_NOTE, draw_decision_curve
from studystats.common.reports.elements import ReportFigure

MAX_DECISION_CURVES = 3
# The observed fraction of a smaller calibration bin is mostly sampling noise.
MIN_BIN_COUNT = 10


def build_figures(results: Evaluation) -> dict[str, ReportFigure]:
    """Return the figures that `results` allows, by the stem of their files."""
    figures = {"calibration": _plot_calibration(results)}
    if curves := results["corrections"]:
        figures["corrections"] = _plot_corrections(curves)
    if risks := results.get("risks"):
        figures["decision-curves"] = _plot_decision_curves(
            risks["thresholds"], risks["classes"] or risks["findings"]
        )
    if flow := get_flow(results):
        figures["flow"] = flow.draw_diagram([format_count(results["patients"], "patient")])
    return figures


def plot_learning_curves(results: RunMetrics) -> ReportFigure:
    """Plot each fold's losses and validation AUROC in `results` by epoch."""
    with create_figure(9, 3) as figure:
        loss_axes, auroc_axes = figure.subplots(1, 2)
        for index, fold in enumerate(results["folds"]):
            for axes, key, style in (
                (loss_axes, "training_loss", "C0.-"),
                (loss_axes, "validation_loss", "C1.--"),
                (auroc_axes, "validation_auroc", "C1.--"),
            ):
                values = [epoch.get(key) for epoch in fold["history"]]
                label = None if index else key.split("_")[0].capitalize()
                axes.plot(range(1, len(values) + 1), values, style, linewidth=1, label=label)
        for axes, label in ((loss_axes, "Loss"), (auroc_axes, "Finding AUROC")):
            axes.set(xlabel="Epoch", ylabel=label)
            axes.locator_params("x", integer=True, min_n_ticks=1)
            axes.legend()
        return ReportFigure(
            "Loss and AUROC by epoch: one line for each fold, before calibration."
            + " The model is the mean of the weights over the second half."
            * bool(results["recipe"]["average"]),
            to_svg(figure),
        )


def _plot_calibration(results: Evaluation) -> ReportFigure:
    with create_figure(4.4, 3.4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for (name, bins), marker in zip(results["calibration"].items(), "os", strict=True):
            triples = zip(bins["predicted"], bins["observed"], bins["count"], strict=True)
            if points := [(x, y) for x, y, count in triples if count >= MIN_BIN_COUNT]:
                axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, label=name.capitalize())
                axes.legend()
        axes.set(xlabel="Predicted probability", ylabel="Observed share", xlim=(0, 1), ylim=(0, 1.02))
        return ReportFigure(
            "Ten equal bins, shown where they hold at least ten predictions. The calibration error is the "
            f"mean gap in those bins: {format_number(results['finding_ece'])}, averaged over the findings.",
            to_svg(figure),
        )


def _plot_corrections(curves: CorrectionCurves) -> ReportFigure:
    with create_figure(4.4, 3.4) as figure:
        axes = figure.subplots()
        for metric, color in (("accuracy", "C0"), ("balanced_accuracy", "C1")):
            for order, style in (("random", "-"), ("worst_first", "--")):
                label = f"{metric.capitalize()}, {order}".replace("_", " ")
                axes.plot(curves[order][metric], style, color=color, label=label)
        axes.set(xlabel="Findings corrected", ylim=(0, 1.02))
        axes.locator_params("x", integer=True)
        axes.legend(loc="lower right")
        return ReportFigure(
            "Findings are set to their labels one by one, in random order or the furthest from its label "
            "first, and the diagnosis is made again.",
            to_svg(figure),
        )


def _plot_decision_curves(thresholds: list[float], entries: Mapping[str, LabelRisk]) -> ReportFigure:
    """Plot the net benefit at `thresholds` of the commonest of `entries`, other than the normal class."""
    entries = dict(entries)
    if len(entries) > 1 and (normal_index := find_normal_index(tuple(entries))) is not None:
        del entries[list(entries)[normal_index]]
    names = sorted(entries, key=lambda name: -entries[name]["treat_all"][0])[:MAX_DECISION_CURVES]
    with create_figure(3 * len(names) + 1, 3.3) as figure:
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            entry = entries[name]
            draw_decision_curve(axes, thresholds, {"Model": entry["net_benefit"]}, entry["treat_all"])
            axes.set_title(textwrap.fill(name, 28, max_lines=2))
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        return ReportFigure(
            f"Decision curves. {DECISION_CURVE_NOTE}"
            + f" These are the {len(names)} commonest labels; the tables have all."
            * (len(entries) > len(names)),
            to_svg(figure),
        )
