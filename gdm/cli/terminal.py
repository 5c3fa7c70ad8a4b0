"""Results as text for a terminal."""

import os
import sys
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from gdm.data.features import Feature
from gdm.explanation.explainer import OK, Curve, Explanation, Explanations, what_if
from gdm.explanation.sentences import format_risk_and_threshold, sort_by_contribution
from gdm.model.risk_model import Model
from gdm.reports.case_view import WHAT_IF_CAUTION, CaseView, ContributionBar
from studystats.common.errors import replace_control_characters

if TYPE_CHECKING:
    from gdm.reports.summary import PerformanceSummary

BAR_WIDTH = 10
WHAT_IF_POINT_COUNT = 6
MAX_UNANSWERED_SHOWN = 10
MAX_LINE_WIDTH = 100
_COLOURS = {"high": "red", "low": "blue"}


class _StyledText(str):
    """Text whose escape codes come from `click.style` and not from input, so they are not stripped."""


def format_case(model: Model, explanation: Explanation) -> str:
    """Format one `explanation` of `model`, with contribution bars."""
    if explanation.category is None:
        return _join_blocks(
            _wrap_paragraphs(f"No risk given: {explanation.status}."),
            _wrap_paragraphs(*model.list_statements()),
        )
    view = CaseView(model, explanation)
    category = click.style(explanation.category.upper(), fg=_COLOURS[explanation.category], bold=True)
    contribution_rows = [
        ["", "", f"{'lowers':>{BAR_WIDTH - 1}} | raises", "log-odds", "risk"],
        ["Baseline", "", "", "", f"{explanation.baseline_risk:.1%}"],
        *(
            [bar.label, bar.value, _format_bar(bar), f"{bar.log_odds:+z.2f}", f"{bar.risk:.1%}"]
            for bar in view.bars
        ),
    ]
    comparison = [("", "This patient", "Similar case"), *view.comparison]
    curves = what_if(model, explanation, points=WHAT_IF_POINT_COUNT)
    curve_rows = [
        [feature.label, _format_curve(feature, curves[feature.name], explanation.values[feature.name])]
        for feature in model.features
    ]
    return _join_blocks(
        f"Risk of gestational diabetes: {click.style(view.risk, bold=True)}, {category} ({view.verdict})",
        _wrap_paragraphs(*model.list_statements()),
        _format_section(
            "What moves her risk",
            _align_columns(contribution_rows, right_aligned=(3, 4)),
            _wrap_paragraphs(view.contribution_text),
        ),
        _format_section("A similar case", _align_columns(comparison), _wrap_paragraphs(view.example_text)),
        _format_section("Women like her", _wrap_paragraphs(view.group_text)),
        _format_section(
            "What if one value were different", _align_columns(curve_rows), _wrap_paragraphs(WHAT_IF_CAUTION)
        ),
        _wrap_paragraphs(view.accuracy_text),
    )


def format_table(result: Explanations, *, every_row: bool) -> str:
    """Format the category counts of `result`, after a line for each case if `every_row`."""
    answered, high = result.answered.sum(), result.high.sum()
    counts = (
        f"{len(result):,} cases: {high:,} at high risk ({result.threshold:.1%} or more), "
        f"{answered - high:,} at low risk, {len(result) - answered:,} with no answer."
    )
    if not every_row:
        return _join_blocks(
            counts, format_unanswered(result), _wrap_paragraphs(*result.model.list_statements())
        )
    rows = [["Case", "Risk", "Category", "Largest contribution"]]
    for row, case in enumerate(result):
        if case.risk is None or case.category is None:
            rows.append([result.cases.get_name(row), "", "none", case.status])
            continue
        feature = sort_by_contribution(result.model, case)[0]
        value = feature.format_value(case.values[feature.name])
        largest = f"{case.contributions[feature.name]:+z.2f}  {feature.label}: {value}"
        rows.append(
            [
                result.cases.get_name(row),
                format_risk_and_threshold(case.risk, case.threshold)[0],
                case.category,
                largest,
            ]
        )
    return _join_blocks(
        _align_columns(rows, right_aligned=(1,)), counts, _wrap_paragraphs(*result.model.list_statements())
    )


def format_unanswered(result: Explanations) -> str:
    """List the first `MAX_UNANSWERED_SHOWN` cases of `result` that have no risk, with their statuses."""
    rows = [row for row, status in enumerate(result.statuses) if status != OK]
    lines = [
        f"No risk given for {result.cases.get_name(row)}: {result.statuses[row]}."
        for row in rows[:MAX_UNANSWERED_SHOWN]
    ]
    ellipsis = [f"... and {len(rows) - MAX_UNANSWERED_SHOWN:,} more."] * (len(rows) > MAX_UNANSWERED_SHOWN)
    return "\n".join(map(_to_single_line, lines + ellipsis))


def format_summary(summary: PerformanceSummary) -> str:
    """Format the `summary` of a training or a validation."""
    return _join_blocks(
        _format_section(
            f"{summary.title}, with 95% intervals",
            _align_columns([["", *summary.performance], *summary.format_rows()]),
        ),
        _wrap_paragraphs(*summary.findings, *summary.notes),
        _wrap_paragraphs(*summary.model.list_statements()),
    )


def _format_bar(bar: ContributionBar) -> str:
    length = round(abs(bar.length) * BAR_WIDTH)
    if bar.log_odds > 0:
        return _StyledText(f"{'':{BAR_WIDTH}}|{click.style('█' * length, fg='red')}")
    return _StyledText(f"{'':{BAR_WIDTH - length}}{click.style('█' * length, fg='blue')}|")


def _format_curve(feature: Feature, curve: Curve, case_value: float) -> str:
    points = [
        (value, risk) for value, risk in zip(curve.values, curve.risk, strict=True) if value != case_value
    ]
    if feature.kind != "number":
        return ", ".join(f"{risk:.1%} if {feature.format_value(value)}" for value, risk in points)
    return f"{', '.join(f'{risk:.1%} at {value:g}' for value, risk in points)} {feature.unit}"


def _align_columns(rows: Sequence[Sequence[str]], right_aligned: Sequence[int] = ()) -> str:
    cells = [
        [cell if isinstance(cell, _StyledText) else _to_single_line(cell) for cell in row] for row in rows
    ]
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(*cells, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - len(click.unstyle(cell)))
        return padding + cell if index in right_aligned else cell + padding

    lines = ("  ".join(pad_cell(index, cell) for index, cell in enumerate(row)) for row in cells)
    return "\n".join(f"  {line}".rstrip() for line in lines)


def _to_single_line(text: str) -> str:
    return replace_control_characters(text).replace("\n", " ")


def _get_terminal_width() -> int:
    """Return $COLUMNS, else the terminal's width, else 0. shutil would import three compression libraries."""
    columns = os.environ.get("COLUMNS", "").strip()
    try:
        return (int(columns) if columns.isdecimal() else 0) or os.get_terminal_size().columns
    except OSError:
        return 0


def _wrap_paragraphs(*paragraphs: str) -> str:
    width = min(_get_terminal_width() or MAX_LINE_WIDTH, MAX_LINE_WIDTH)
    return "\n".join(textwrap.fill(_to_single_line(paragraph), width) for paragraph in paragraphs)


def _format_section(title: str, *parts: str) -> str:
    return "\n".join([click.style(title, bold=True), *parts])


def _join_blocks(*blocks: str) -> str:
    """Join the non-empty `blocks`, replacing characters that standard output's encoding lacks."""
    text, encoding = "\n\n".join(filter(None, blocks)), sys.stdout.encoding or "ascii"
    if not encoding.casefold().startswith("utf"):
        text = text.replace("█", "#").replace("×10⁹/L", "10^9/L")
    return text.encode(encoding, "replace").decode(encoding)
