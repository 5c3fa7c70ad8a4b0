"""Explanations as JSON and as CSV."""

import json
from collections.abc import Iterator, Mapping, Sequence

from gdm.explanation.explainer import OK, Explanation, Explanations, what_if
from gdm.explanation.sentences import contribution_sentence, example_sentence, group_sentence
from gdm.model.risk_model import Model
from studystats.common.documents import to_json
from studystats.common.files import StrPath
from studystats.common.tables import write_table

RESULTS_SIGNATURE = b"row,id,status,risk,category,threshold,baseline_risk,"


def build_case_record(model: Model, explanation: Explanation) -> dict[str, object]:
    """Return the JSON object of one `explanation` of `model`."""
    example, group = explanation.example, explanation.neighbours
    return {
        "status": explanation.status,
        "values": _convert_values(model, explanation.values),
        "risk": explanation.risk,
        "category": explanation.category,
        "threshold": explanation.threshold,
        "baseline_risk": explanation.baseline_risk,
        "contributions": explanation.contributions or None,
        "example": example
        and {
            "values": _convert_values(model, example.values),
            "gdm": example.gdm,
            "distance": example.distance,
        },
        "neighbours": group
        and {"count": group.count, "with_gdm": group.with_gdm, "share": group.share, "ci": group.ci},
    }


def iter_json(result: Explanations) -> Iterator[str]:
    """Yield the JSON of `result` in chunks, so that a large table is never one string in memory."""
    if result.cases.single:
        yield to_json(_build_single_record(result)) + "\n"
        return
    yield f'{{"model": {json.dumps(result.model.to_record())}, "cases": ['
    for row, explanation in enumerate(result):
        record = _get_row_identity(result, row) | build_case_record(result.model, explanation)
        yield (",\n" if row else "\n") + json.dumps(record, allow_nan=False)
    yield "\n]}\n"


def write_results(result: Explanations, path: StrPath) -> None:
    """Write a CSV file with a row for each case, with mode 0600.

    Args:
        result: The explained cases.
        path: The output file.
    """
    cases, record = result.cases, result.model.to_record()
    columns: dict[str, Sequence[object]] = {
        "row": list(map(cases.get_line, range(len(cases)))),
        "id": cases.ids or [None] * len(cases),
        **result.list_columns(),
        **{key: [record[key]] * len(cases) for key in ("population", "outcome_definition", "notice")},
    }
    write_table(path, list(columns), zip(*columns.values(), strict=True), private=True)


def _convert_values(model: Model, values: Mapping[str, float]) -> dict[str, object]:
    return {feature.name: feature.to_jsonable(values[feature.name]) for feature in model.features}


def _get_row_identity(result: Explanations, row: int) -> dict[str, object]:
    return {"row": result.cases.get_line(row), "id": result.cases.ids[row] if result.cases.ids else None}


def _build_single_record(result: Explanations) -> dict[str, object]:
    model, explanation = result.model, result[0]
    record = build_case_record(model, explanation)
    if explanation.status == OK:
        record["sentences"] = {
            "contributions": contribution_sentence(model, explanation),
            "example": example_sentence(model, explanation),
            "neighbours": group_sentence(model, explanation),
        }
        curves = what_if(model, explanation)
        record["what_if"] = {
            feature.name: {
                "values": list(map(feature.to_jsonable, curve.values.tolist())),
                "risk": curve.risk,
            }
            for feature, curve in zip(model.features, curves.values(), strict=True)
        }
    return record | {"model": model.to_record()}
