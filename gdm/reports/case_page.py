"""The page of one case, or of a table of cases."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from gdm.data.features import Feature
from gdm.explanation.explainer import OK, Explanations, what_if
from gdm.explanation.sentences import contribution_sentence, format_risk_and_threshold
from gdm.reports.case_view import WHAT_IF_CAUTION, CaseView
from studystats.common.errors import InputError
from studystats.common.files import StrPath, write_file
from studystats.common.html.page import render_page

MAX_PAGE_CASES = 5000


@dataclass(frozen=True)
class WhatIfPanel:
    """A what-if plot. Coordinates are from 0 to 100, with the origin at the bottom left."""

    feature: Feature
    points: list[tuple[float, float]]
    patient: tuple[float, float]
    ticks: list[tuple[float, str]]
    description: str


def check_page_size(case_count: int) -> None:
    """Raise `InputError` if `case_count` exceeds `MAX_PAGE_CASES`."""
    if case_count > MAX_PAGE_CASES:
        raise InputError(f"A page holds {MAX_PAGE_CASES:,} cases, not {case_count:,}. Use --csv or --json.")


def write_page(result: Explanations, path: StrPath, *, show_names: bool = False) -> None:
    """Write a self-contained HTML page, with mode 0600.

    Args:
        result: One case, which is shown in full, or up to 5,000, which are shown as a table.
        path: The output file.
        show_names: Whether to name the cases by their ids and to quote invalid cells, which may identify
            patients. By default a case is named by its row.
    """
    check_page_size(len(result))
    if not show_names:
        result = _remove_identifiers(result)
    page = _render_case(result) if result.cases.single and result.statuses[0] == OK else _render_table(result)
    write_file(path, page, private=True)


def _remove_identifiers(result: Explanations) -> Explanations:
    """Return `result` without ids, and without the text of invalid cells, which may be a shifted name."""
    cases, statuses = result.cases, list(result.statuses)
    for row in np.flatnonzero(np.isnan(cases.values).any(axis=1)):
        features = itertools.compress(result.model.features, np.isnan(cases.values[row]))
        statuses[row] = f"no valid value for {', '.join(feature.name for feature in features)}"
    return replace(result, cases=replace(cases, ids=None), statuses=statuses)


def _render_case(result: Explanations) -> str:
    explanation = result[0]
    view = CaseView(result.model, explanation)
    curves = what_if(result.model, explanation).values()
    max_risk = max(result.threshold, *(curve.risk.max() for curve in curves))
    axis_limit = min(1.0, (max_risk // 0.1 + 1) * 0.1)
    panels = []
    for feature, curve in zip(result.model.features, curves, strict=True):
        values, risks = curve.values.tolist(), curve.risk.tolist()
        is_number = feature.kind == "number"
        low, high = (values[0], values[-1]) if is_number else (values[0] - 0.5, values[-1] + 0.5)
        x_positions = [100 * (value - low) / (high - low or 1) for value in values]
        points = [(x, 100 * risk / axis_limit) for x, risk in zip(x_positions, risks, strict=True)]
        tick_indices = (0, -1) if is_number else range(len(values))
        ticks = [
            (x_positions[i], f"{values[i]:.4g}" if is_number else feature.format_value(values[i]))
            for i in tick_indices
        ]
        description = ", ".join(f"{risks[i]:.0%} at {feature.format_value(values[i])}" for i in tick_indices)
        patient = points[values.index(explanation.values[feature.name])]
        panels.append(WhatIfPanel(feature, points, patient, ticks, f"{feature.label}: {description}"))
    return render_page(
        "gdm.reports",
        "case.html",
        model=result.model,
        case=explanation,
        view=view,
        panels=panels,
        axis_limit=axis_limit,
        name=result.cases.ids[0] if result.cases.ids else "",
        caution=WHAT_IF_CAUTION,
    )


def _render_table(result: Explanations) -> str:
    rows = [
        {
            "name": result.cases.get_name(row),
            "case": case,
            "risk": "" if case.risk is None else format_risk_and_threshold(case.risk, case.threshold)[0],
            "sentence": contribution_sentence(result.model, case)
            if case.status == OK
            else f"No risk given: {case.status}.",
        }
        for row, case in enumerate(result)
    ]
    return render_page("gdm.reports", "cases.html", model=result.model, result=result, rows=rows)
