"""Each reader's ROC curves, and their change between levels."""

import math
import textwrap

import numpy as np

from studystats.analysis.readers.results import ReaderAnalysis
from studystats.analysis.results import Results
from studystats.common.html.figures import BLUE, GREY, PALETTE, RED, create_figure, to_svg
from studystats.common.html.phone_layout import PHONE_WIDTH
from studystats.common.reports.elements import ReportFigure
from studystats.reporting.readers.text import MEASURE_LABELS, format_level, get_reported_analysis

MAX_PANELS = 30
_WIDTH, _COLUMN_COUNT, _PHONE_COLUMN_COUNT, _LABEL_WIDTH = 9.5, 5, 3, 18
_LINE_STYLES = ("-", "--", ":", "-.")


def build_reader_figures(results: Results) -> dict[str, ReportFigure]:
    """Return the figures of the reader analysis of `results`, by the stem of their exported files."""
    if not (analysis := get_reported_analysis(results)) or not analysis.individuals:
        return {}
    levels = list(dict.fromkeys(mean.level for mean in analysis.means))
    figures = {"reader-changes": _plot_changes(analysis, levels)}
    return figures | ({"reader-roc": _plot_roc_curves(analysis, levels)} if analysis.auc else {})


def _plot_changes(analysis: ReaderAnalysis, levels: list[str]) -> ReportFigure:
    measures = list(dict.fromkeys(mean.measure for mean in analysis.means))
    results = {(result.reader, result.level): result for result in analysis.individuals}
    readers = dict.fromkeys(reader for reader, _ in results)
    with create_figure(min(_WIDTH, 2.6 * max(len(levels), 2) * len(measures)), 3.4) as figure:
        for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
            values = [
                [getattr(results.get((reader, level)), measure, None) for reader in readers]
                for level in levels
            ]
            axes.plot(np.array(values, float), "o-", color=GREY, alpha=0.8, linewidth=1, markersize=3)
            for mean in (mean for mean in analysis.means if mean.measure == measure):
                position = levels.index(mean.level) + 0.08
                axes.plot([position] * 2, mean.ci or [mean.estimate] * 2, color=BLUE, linewidth=2)
                axes.plot(position, mean.estimate, "s", color=BLUE)
            if measure in analysis.model:
                axes.axhline(analysis.model[measure], color=RED, linestyle="--", linewidth=1)
            labels = [textwrap.fill(level, _LABEL_WIDTH, max_lines=3) for level in levels]
            axes.set_xticks(range(len(levels)), labels, rotation=90 * (len(levels) * len(measures) > 6))
            axes.set(
                title=MEASURE_LABELS[measure], xlabel=analysis.factor[:40], xlim=(-0.4, len(levels) - 0.6)
            )
        caption = "Each reader's performance (grey), and the readers' mean with its 95% interval (blue)."
        return ReportFigure(
            caption + " The dashed line is the model alone." * bool(analysis.model), to_svg(figure)
        )


def _plot_roc_curves(analysis: ReaderAnalysis, levels: list[str], *, is_phone: bool = False) -> ReportFigure:
    width, column_count = (PHONE_WIDTH, _PHONE_COLUMN_COUNT) if is_phone else (_WIDTH, _COLUMN_COUNT)
    all_readers = list(dict.fromkeys(result.reader for result in analysis.individuals if result.roc))
    readers = all_readers[:MAX_PANELS]
    row_count = math.ceil(len(readers) / column_count)
    # One pair of axes holds all panels, since Matplotlib needs about 50 ms to lay out each further pair.
    with create_figure(
        width, 1.08 * width / column_count * row_count + 0.5 + 0.2 * len(levels) * is_phone
    ) as figure:
        axes, handles = figure.subplots(), {}
        origins = {
            reader: np.array([index % column_count, -(index // column_count)]) * (1.2, 1.35)
            for index, reader in enumerate(readers)
        }
        for reader, (x, y) in origins.items():
            axes.plot(
                x + np.array([0, 0, 1, 1, 0, 1]), y + np.array([0, 1, 1, 0, 0, 1]), color=GREY, linewidth=0.5
            )
            axes.text(x + 0.5, y + 1.04, f"Reader {reader}"[: _LABEL_WIDTH + 4 * (not is_phone)], ha="center")
            for dx, dy, text in ((-0.07, -0.1, "0"), (0.98, -0.1, "1"), (-0.07, 0.96, "1")):
                axes.text(x + dx, y + dy, text, ha="center", va="center", color=GREY)
        for result in analysis.individuals:
            if result.roc and result.reader in origins:
                index = levels.index(result.level)
                (handles[index],) = axes.plot(
                    *(origins[result.reader] + result.roc).T,
                    color=PALETTE[index % len(PALETTE)],
                    linestyle=_LINE_STYLES[index % len(_LINE_STYLES)],
                )
        axes.set(aspect="equal", xlim=(-0.15, 1.2 * column_count - 0.1))
        axes.set_axis_off()
        labels = [
            textwrap.fill(format_level(analysis, levels[index]), 32, max_lines=2) for index in sorted(handles)
        ]
        figure.legend(
            [handles[index] for index in sorted(handles)],
            labels,
            loc="outside lower center",
            ncols=1 if is_phone else 3,
        )
        caption = "Each reader's empirical ROC curve: sensitivity (up) against 1 - specificity (across)."
        omitted = f" These are the first {MAX_PANELS} readers." * (len(all_readers) > MAX_PANELS)
        svg = to_svg(figure, lambda: _plot_roc_curves(analysis, levels, is_phone=True).svg)
        return ReportFigure(caption + omitted, svg)
