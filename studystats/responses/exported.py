"""The design that a study's export carries in its own table, so that it can be read without its spec."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, format_names
from studystats.common.normalization import parse_number, parse_yes_no
from studystats.common.tables import Table
from studystats.responses.coding import Floats
from studystats.responses.scale import PERCENT_LIMITS, Scale
from studystats.responses.specs.spec import Spec
from studystats.study.spec_format import EXCLUSION_COLUMNS, LIST_SEPARATOR

DESIGN_COLUMNS = ("threshold", "advice_accuracy", "reverse_scored", "simulated")
# Any one suffices, since users delete columns before they share an export.
_EXPORT_SIGNATURES = (
    {"participant", "case", "order", "advice_correct"},
    {"seconds_first", "seconds_final", "consent_version"},
    {"advice_correct", "seconds_final"},
    {"advice_correct", "simulated"},
    {"threshold", "simulated"},
)
_SIMULATED_ID = re.compile(r"simulated-\d{4}")


def is_export(table: Table) -> bool:
    """Return whether `table` has columns that only `study-run export` writes together."""
    return any(names <= set(table.columns) for names in _EXPORT_SIGNATURES)


def merge_table_design(table: Table, spec: Spec) -> Spec:
    """Return the design in the constant columns and the flags of the export `table`, overridden by `spec`."""
    flags = {
        name: labels
        for name in EXCLUSION_COLUMNS
        if (labels := tuple(cell for cell in _get_distinct_cells(table, name) if parse_yes_no(cell)))
    }
    design: dict[str, Any] = {"exclude_where": flags}
    has_decision_rule = spec.threshold is not None or spec.tolerance is not None or spec.categories
    if not has_decision_rule and (threshold := _parse_constant(table, "threshold")) is not None:
        design |= {"threshold": threshold, "range": PERCENT_LIMITS}
    if spec.advice_accuracy is None:
        design["advice_accuracy"] = _parse_constant(table, "advice_accuracy")
    if reversed_items := _get_distinct_cells(table, "reverse_scored"):
        design["reverse"] = tuple(name for cell in reversed_items for name in cell.split(LIST_SEPARATOR))
    return Spec(**design).merge_plan(spec)


def is_rehearsal(table: Table, spec: Spec, participants: Sequence[str]) -> bool:
    """Return whether the export `table`, its `spec` or an id in `participants` shows simulated answers."""
    flags = set(map(parse_yes_no, _get_distinct_cells(table, "simulated")))
    return spec.simulated or flags == {1} or any(map(_SIMULATED_ID.fullmatch, participants))


def _get_distinct_cells(table: Table, name: str) -> list[str]:
    return sorted(set(table.get_cells(name)) - {""}) if name in table.columns else []


def _parse_constant(table: Table, name: str) -> float | None:
    """Return the one number in the column `name`, or None if the column is absent or empty."""
    cells = _get_distinct_cells(table, name)
    numbers = set(map(parse_number, cells))
    if len(numbers) > 1 or None in numbers:
        raise InputError(
            f"{table.source}: the column '{name}' must hold one number, not {format_names(cells)}. Analyse "
            f"each study separately, or state {name} in a spec."
        )
    return next(iter(numbers), None)


def reject_guessed_threshold(
    table: Table, spec: Spec, scale: Scale, values: Mapping[str, Floats], is_category: NDArray[np.bool_]
) -> None:
    """Raise `InputError` if the export `table` showed risks, and `spec` lacks the model's threshold.

    Args:
        table: An export. Those of release 0.1.0 have their threshold only in their spec.
        spec: The spec, merged with the design in `table`.
        scale: The inferred scale.
        values: The decoded values of each role.
        is_category: The mask of the trials whose advice was a category.
    """
    has_risks = (~np.isnan(values.get("advice", np.nan)) & ~is_category).any()
    if has_risks and spec.threshold is None and scale.threshold is not None:
        raise InputError(
            f"{table.source} is a study's export without its spec, and its column 'advice' holds risks. The "
            f"risk from which they are high is the model's threshold, which need not be {scale.threshold:g}. "
            "Give it with --threshold (it is in the study's study.toml), or put the exported .toml file "
            "beside the table."
        )
