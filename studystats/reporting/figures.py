"""The report's figures: interval plots, and those of the two papers."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from studystats.analysis.advice.published import UNRESTRICTED, PublishedTest
from studystats.analysis.descriptives import Rate, SampleSummary, TrustSummary
from studystats.analysis.factorial.contrasts import format_level
from studystats.analysis.factorial.results import FactorialModel
from studystats.analysis.outcomes import get_outcome
from studystats.analysis.results import Results
from studystats.analysis.verdicts import INCONCLUSIVE, Comparison
from studystats.common.html.figures import BLUE, GREY, PALETTE, create_figure, to_svg
from studystats.common.reports.elements import ReportFigure
from studystats.common.reports.flow import draw_flow_diagram
from studystats.reporting.paper.flow import list_flow_steps
from studystats.reporting.wording import collect_rates

MAX_ROWS = 60
_MAX_PANELS = 6
_WIDTH, _ROW_HEIGHT, _LABEL_WIDTH = 9.5, 0.3, 72
_BOX_LEGEND = "Boxes span the quartiles around the median, whiskers the range; the dot is the mean."


class _Interval(NamedTuple):
    label: str
    estimate: float
    ci: tuple[float, float]
    conclusive: bool = True
    margin: float | None = None


def build_figures(results: Results) -> dict[str, ReportFigure]:
    """Return every figure that `results` allows, by the stem of its exported file."""
    figures = {
        "flow": ReportFigure(
            "The flow of participants and trials.", draw_flow_diagram(list_flow_steps(results))
        ),
        "marginal-means": _plot_marginal_means(results.models),
        "comparisons": _plot_comparisons(results.comparisons),
        "rates": _plot_rates(collect_rates(results)),
        **_plot_weights(results),
        "first-estimates": _plot_boxes(
            "First estimates by case.", "first estimate", [results.first_estimates]
        ),
        **(_plot_trust(results.trust) if results.trust else {}),
        "preferences": _plot_preferences(results.preferences) if results.preferences else None,
    }
    return {name: figure for name, figure in figures.items() if figure}


def _wrap_label(label: str) -> str:
    return textwrap.fill(label, _LABEL_WIDTH, max_lines=2, placeholder=" ...")


def _plot_intervals(
    caption: str, panels: dict[str, list[_Interval]], *, is_proportion: bool = False
) -> ReportFigure:
    """Plot one panel of intervals for each of `panels`, whose keys are the axis labels."""
    panels = {axis: rows[:MAX_ROWS] for axis, rows in panels.items()}
    heights = [len(rows) + 0.4 for rows in panels.values()]
    with create_figure(_WIDTH, _ROW_HEIGHT * sum(heights) + 0.55 * len(panels)) as figure:
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (axis, rows) in zip(grid, panels.items(), strict=True):
            for position, row in enumerate(rows):
                colour, fill = (BLUE, BLUE) if row.conclusive else (GREY, "white")
                axes.plot(row.ci, [position, position], color=colour)
                axes.plot(row.estimate, position, "o", color=colour, markerfacecolor=fill)
            if is_proportion:
                axes.set_xlim(0, 1)
            else:
                axes.axvline(0, color=GREY, linewidth=0.8)
            if margin := rows[0].margin:
                axes.axvspan(-margin, margin, color=GREY, alpha=0.12, linewidth=0)
            axes.set_yticks(range(len(rows)), [_wrap_label(row.label) for row in rows])
            axes.set(ylim=(len(rows) - 0.3, -0.7), xlabel=axis)
        return ReportFigure(caption, to_svg(figure))


def _plot_comparisons(comparisons: list[Comparison]) -> ReportFigure | None:
    panels: dict[str, list[_Interval]] = {}
    for result in comparisons:
        if result.estimate is not None and result.ci:
            outcome = get_outcome(result.outcome)
            # Proportions share one panel, unless they need their own for a margin.
            is_pooled = result.is_proportion and not result.margin
            axis = "difference in the share of trials" if is_pooled else outcome.axis_label or outcome.label
            label = result.name.removeprefix(f"{axis.capitalize()}: ")
            row = _Interval(label, result.estimate, result.ci, result.verdict != INCONCLUSIVE, result.margin)
            panels.setdefault(axis, []).append(row)
    caption = "Estimates with 95% intervals. Filled points are conclusive after Holm's correction."
    shading = " Shading marks the equivalence margin." * any(result.margin for result in comparisons)
    return _plot_intervals(caption + shading, panels) if panels else None


def _plot_marginal_means(models: Sequence[FactorialModel]) -> ReportFigure | None:
    """Plot each of `models` with its first factor on the x axis, and a line for each cell of the others."""
    if not (models := [model for model in models if any(mean.ci for mean in model.means)][:_MAX_PANELS]):
        return None
    with create_figure(_WIDTH, 2.8 * len(models)) as figure:
        for axes, model in zip(figure.subplots(len(models), squeeze=False)[:, 0], models, strict=True):
            first, *others = model.factors
            lines: dict[str, list[tuple[int, float, float, float]]] = {}
            for mean in model.means:
                if mean.ci and mean.estimate is not None and len(mean.levels) == len(model.factors):
                    label = ", ".join(format_level(factor, mean.levels[factor]) for factor in others)
                    position = model.factors[first].index(mean.levels[first])
                    lines.setdefault(label, []).append((position, mean.estimate, *mean.ci))
            handles = []
            for index, points in enumerate(lines.values()):
                positions, estimates, low, high = np.transpose(points)
                positions += (index - (len(lines) - 1) / 2) * min(0.06, 0.5 / len(lines))
                handles += axes.plot(positions, estimates, "os^D"[index // len(PALETTE) % 4] + "-")
                axes.vlines(positions, low, high, color=handles[-1].get_color())
            levels = model.factors[first]
            axes.set_xticks(range(len(levels)), [textwrap.fill(level, 20, max_lines=2) for level in levels])
            axes.set(xlabel=first, ylabel=get_outcome(model.outcome).label, xlim=(-0.5, len(levels) - 0.5))
            if others:
                axes.legend(
                    handles[:12],
                    map(_wrap_label, list(lines)[:12]),
                    loc="center left",
                    bbox_to_anchor=(1, 0.5),
                )
        return ReportFigure("Estimated marginal means with 95% intervals.", to_svg(figure))


def _plot_rates(rates: dict[str, Rate]) -> ReportFigure | None:
    rows = [
        _Interval(name, rate.rate, rate.ci)
        for name, rate in rates.items()
        if rate.rate is not None and rate.ci
    ]
    caption = "Rates with 95% intervals."
    return _plot_intervals(caption, {"share of trials": rows}, is_proportion=True) if rows else None


def _plot_boxes(caption: str, axis: str, groups: Sequence[Sequence[SampleSummary]]) -> ReportFigure | None:
    """Plot a horizontal box for each non-empty summary in `groups`; return None if there is none."""
    rows = [
        (index, side, summary)
        for index, group in enumerate(groups)
        for side, summary in enumerate(group)
        if summary.n
    ]
    if not rows:
        return None
    caption += f" {_BOX_LEGEND}" + f" The first {MAX_ROWS} are shown." * (len(rows) > MAX_ROWS)
    rows, grouped = rows[:MAX_ROWS], len(groups) > 1
    positions = [position + 0.5 * index for position, (index, _, _) in enumerate(rows)]
    boxes = [
        {
            "mean": summary.mean,
            "whislo": summary.minimum,
            "q1": summary.lower_quartile,
            "med": summary.median,
            "q3": summary.upper_quartile,
            "whishi": summary.maximum,
        }
        for _, _, summary in rows
    ]
    with create_figure(_WIDTH, _ROW_HEIGHT * (positions[-1] + 1.4) + 0.5) as figure:
        axes = figure.subplots()
        artists = axes.bxp(
            boxes,
            positions,
            widths=0.6,
            orientation="horizontal",
            showfliers=False,
            showmeans=True,
            patch_artist=True,
            medianprops={"color": "black", "linewidth": 1.6},
            meanprops={"marker": ".", "markerfacecolor": "black", "markeredgecolor": "black"},
        )
        for box, (_, side, _) in zip(artists["boxes"], rows, strict=True):
            box.set_facecolor((PALETTE[side % 2 * 3 * grouped], 0.35))
        axes.set_yticks(positions, [_wrap_label(summary.name) for _, _, summary in rows])
        axes.set(ylim=(positions[-1] + 0.7, -0.7), xlabel=axis)
        if axis.endswith("weight of advice") and max(summary.maximum or 0 for _, _, summary in rows) > 3:
            axes.set_xlim(-0.05, 3)
            caption += " The axis stops at 3."
        return ReportFigure(caption, to_svg(figure))


def _label_sides(test: PublishedTest) -> list[SampleSummary]:
    """Return the sides of `test`, with the subsets that it is restricted to in their names."""
    restrictions = [name for name in (test.group, test.trials) if name != UNRESTRICTED]
    return [
        replace(side, name=", ".join(restrictions + [side.name] * (side.name != UNRESTRICTED)))
        for side in test.sides
    ]


def _plot_weights(results: Results) -> dict[str, ReportFigure | None]:
    published, axis = results.published, "absolute weight of advice"
    levels = [
        test.sides[0]
        for test in published.above_zero
        if test.trials == UNRESTRICTED or test.trials in results.weight_by_condition
    ]
    overall = [_label_sides(test) for test in published.correctness if test.group == UNRESTRICTED]
    by_trait = [_label_sides(test) for test in published.traits]
    within = [_label_sides(test) for test in published.conditions if test.group != UNRESTRICTED]
    return {
        "weight-by-condition": _plot_boxes(
            "Weight of advice by condition (GDM paper, Figure 5).", axis, [levels]
        ),
        "weight-by-correctness": _plot_boxes(
            "Correct and incorrect advice (GDM paper, Figure 6).", axis, overall
        ),
        "weight-by-trait": _plot_boxes("Subgroups compared (GDM paper, Figure 8).", axis, by_trait),
        "weight-in-subgroups": _plot_boxes(
            "Conditions within subgroups (GDM paper, Figure 9).", axis, within
        ),
    }


def _plot_trust(trust: TrustSummary) -> dict[str, ReportFigure | None]:
    return {
        "trust-questions": _plot_boxes(
            "Trust by question (X-ray paper, Figure 3a).", "score", [trust.questions]
        ),
        "trust-participants": _plot_boxes(
            "Trust by participant (X-ray paper, Figure 3b).", "score", [trust.participants]
        ),
    }


def _plot_preferences(preferences: dict[str, dict[str, int]]) -> ReportFigure:
    choices = list(next(iter(preferences.values())))
    with create_figure(_WIDTH, _ROW_HEIGHT * len(preferences) + 1.3) as figure:
        axes, start = figure.subplots(), np.zeros(len(preferences))
        for choice in choices:
            counts = [by_choice[choice] for by_choice in preferences.values()]
            bars = axes.barh(range(len(counts)), counts, left=start, edgecolor="white")
            axes.bar_label(bars, [f"{count or ''}" for count in counts], label_type="center", color="white")
            start = start + counts
        axes.set_yticks(range(len(preferences)), list(map(_wrap_label, preferences)))
        axes.set(xlabel="participants", ylim=(len(preferences) - 0.5, -0.5))
        axes.locator_params("x", integer=True)
        figure.legend(
            axes.patches[:: len(preferences)],
            map(_wrap_label, choices),
            loc="outside upper center",
            ncols=4,
        )
        return ReportFigure("Preferred explanation (GDM paper, Figure 7).", to_svg(figure))
