"""Explanations as text for the terminal."""

from collections.abc import Mapping, Sequence

from cxrjax.explain.explanation import FINDING_DECIMALS, MAX_DETAILED_IMAGES, Explanation
from cxrjax.explain.interventions import compute_max_change_count

SEEN_NOTICE = "The model was trained on this image, so its answer may be better than for a new one."


def format_explanations(cases: Sequence[Explanation]) -> str:
    """Return a paragraph for each of `cases` or, if they are many and have no detail, a line."""
    if len(cases) <= MAX_DETAILED_IMAGES or any(case.maps for case in cases):
        return "\n\n".join(map(_format_paragraph, cases))
    width = max(len(case.image) for case in cases)
    return "\n".join(f"{case.image:<{width}}  {_format_line(case)}" for case in cases)


def describe_counterfactual(case: Explanation) -> str:
    """Return a sentence on the changes of findings that would give `case` another diagnosis."""
    findings, counterfactual = case.findings or {}, case.counterfactual
    if counterfactual is None:
        count = compute_max_change_count(len(findings))
        return f"Setting up to {count} findings to absent or present does not change the diagnosis."
    changes = [
        f"{name} from {findings[name]:.0%} to {new:.0%}" for name, new in counterfactual.findings.items()
    ]
    return f"The smallest correction that gives {counterfactual.diagnosis} instead: {', '.join(changes)}."


def _sort_descending(values: Mapping[str, float]) -> list[tuple[str, float]]:
    return sorted(values.items(), key=lambda item: -item[1])


def _format_probabilities(probabilities: Mapping[str, float] | None) -> str:
    return ", ".join(f"{name} {value:.1%}" for name, value in _sort_descending(probabilities or {}))


def _format_line(case: Explanation) -> str:
    if case.findings is None:
        return f"no answer ({case.status})"
    findings = ", ".join(f"{name} {value:.2f}" for name, value in _sort_descending(case.findings)[:3])
    diagnosis = case.diagnosis and f"{case.diagnosis} ({_format_probabilities(case.probabilities)})"
    parts = [diagnosis, findings, case.decision_note, case.warning and f"warning: {case.warning}"]
    return "  |  ".join(filter(None, [*parts, "trained on this image" * bool(case.seen_in_training)]))


def _format_paragraph(case: Explanation) -> str:
    if case.findings is None:
        return f"{case.image}\n  No answer ({case.status})."
    lines = [f"Warning: {case.warning}."] if case.warning else []
    lines += [SEEN_NOTICE] if case.seen_in_training else []
    lines += [
        f"{title}: {prediction.diagnosis} ({_format_probabilities(prediction.probabilities)})"
        for title, prediction in (("Diagnosis", case), ("Before your corrections", case.uncorrected))
        if prediction and prediction.diagnosis
    ]
    if case.decision_note:
        lines.insert(len(lines) - bool(case.uncorrected), case.decision_note)
    lines += _format_finding_table(case, case.findings)
    lines.append(f"At or above their thresholds: {', '.join(case.present or ()) or 'no finding'}.")
    if case.contributions:
        lines += [
            f"With typical findings, {case.diagnosis} has {case.baseline:.1%}; the points add the rest.",
            describe_counterfactual(case),
        ]
    return "\n  ".join([case.image, *lines])


def _format_finding_table(case: Explanation, findings: dict[str, float]) -> list[str]:
    original = case.uncorrected.findings if case.uncorrected else findings
    columns = {"Probability": {name: f"{value:.{FINDING_DECIMALS}f}" for name, value in findings.items()}}
    if case.spread:
        columns["Folds' SD"] = {name: f"{value:.3f}" for name, value in case.spread.items()}
    if case.contributions:
        columns[f"Points to {case.diagnosis}"] = {
            name: f"{100 * value:+z.1f}" for name, value in case.contributions.items()
        }
    width = max(map(len, ["Finding", *findings]))
    rows = ["  ".join([f"{'Finding':<{width}}", *columns])]
    for name, value in _sort_descending(findings):
        cells = [f"{column[name]:>{len(title)}}" for title, column in columns.items()]
        remark = [f"set by you; the model says {original[name]:.{FINDING_DECIMALS}f}"] * (
            value != original[name]
        )
        rows.append("  ".join([f"{name:<{width}}", *cells, *remark]))
    return rows
