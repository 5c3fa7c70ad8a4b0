"""The analysed table, and an R script that repeats the main analyses on it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import jinja2
import numpy as np

from studystats.analysis.changes import BEFORE_AND_AFTER
from studystats.analysis.contrasts import iter_contrasts
from studystats.analysis.factorial.results import FactorialModel
from studystats.analysis.factorial.variables import LEVEL_SUFFIX, Variables, make_identifier
from studystats.analysis.readers.readings import Readings
from studystats.analysis.results import Results
from studystats.analysis.verdicts import Comparison
from studystats.common.tables import to_csv
from studystats.reporting.readers.text import format_pair, get_reported_analysis
from studystats.responses.coding import Categories

TABLE_NAME, SCRIPT_NAME = "analysed.csv", "analysis.R"
READINGS_NAME = "readings.csv"


class _SingleModel(NamedTuple):
    """The model of `comparison`: the mean of `column`, or its difference between two `levels` of `factor`."""

    comparison: Comparison
    column: str
    factor: str = ""
    levels: tuple[int, ...] = ()


def _has_formula(model: str | None) -> bool:
    """Return whether `model` is one that lme4 can fit, which needs a random effect."""
    return model is not None and "|" in model


def _iter_single_models(
    results: Results, variables: Variables, columns: dict[str, list[object]]
) -> Iterator[_SingleModel]:
    """Yield the main comparisons of `results`, and add to `columns` the values that no outcome holds."""
    by_name = {comparison.name: comparison for comparison in results.comparisons}
    trials = variables.trials
    for contrast in iter_contrasts(trials, variables.outcomes, results.main, [], None):
        comparison = by_name.get(contrast.name)
        if contrast.per_participant or not (comparison and comparison.se and _has_formula(comparison.model)):
            continue
        # A comparison that is adjusted for covariates has a factorial model's formula.
        is_single = str(comparison.model).startswith("y ~ x +")
        if contrast.family in ("influence", BEFORE_AND_AFTER):
            column = make_identifier(f"tested {contrast.name}", columns)
            columns[column] = contrast.values.tolist()
            yield _SingleModel(comparison, column)
        elif contrast.family == "conditions" and contrast.column and is_single:
            labels = list(trials.factors[contrast.column])
            yield _SingleModel(
                comparison,
                variables.identifiers["outcome", contrast.outcome.name],
                variables.identifiers["factor", contrast.column],
                tuple(labels.index(label) + 1 for label in contrast.sides),
            )


def _build_columns(variables: Variables) -> dict[str, list[object]]:
    responses = variables.trials.responses
    columns: dict[str, list[object]] = {
        "participant": np.array(responses.participants, object)[responses.participant].tolist(),
        "case": np.array(responses.cases, object)[responses.case].tolist(),
    }
    for key, identifier in variables.identifiers.items():
        if isinstance(variable := variables.get_variable(*key), Categories):
            columns[identifier] = np.array([*variable.levels, None], object)[variable.codes].tolist()
            columns[identifier + LEVEL_SUFFIX] = [code + 1 or None for code in variable.codes.tolist()]
        else:
            columns[identifier] = variable.tolist()
    return columns


def _tabulate_readings(readings: Readings) -> str:
    """Return `readings` as CSV, with levels, readers and cases numbered from 1."""
    answers = {
        "rating": readings.readers.ratings,
        "decision": readings.readers.decisions,
        "model_rating": readings.model.ratings,
        "model_decision": readings.model.decisions,
    }
    is_read = np.any(
        [~np.isnan(x) for x in (answers["rating"], answers["decision"]) if x is not None], axis=0
    )
    # A case that nobody read gets an empty row, since the jackknife counts it.
    is_read[0, 0] |= ~is_read.any(axis=(0, 1))
    columns = dict(zip(("level", "reader", "case"), np.argwhere(is_read).T + 1, strict=True))
    for name, values in {"truth": readings.is_positive.astype(int), **answers}.items():
        if values is not None:
            columns[name] = np.broadcast_to(values, is_read.shape)[is_read]
    return to_csv(list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))


def _quote_string(text: str) -> str:
    """Return `text` as an R string literal in ASCII."""
    return '"' + re.sub(r'[^ -~]|["\\]', lambda match: f"\\U{{{max(ord(match[0]), 32):x}}}", text) + '"'


def _list_mean_weights(model: FactorialModel, levels: dict[str, str]) -> list[float]:
    """Return the weights on the cells of `model` that give its marginal mean at `levels`."""
    weights = np.ones(1)
    for factor, names in model.factors.items():
        weights = np.outer(weights, [levels.get(factor, name) == name for name in names]).ravel()
    return list((weights / weights.sum()).tolist())


def build_replication_files(results: Results) -> dict[str, str]:
    """Return the analysed tables of `results` and their R script, by file name; nothing without trials."""
    if not results.data.trials:
        return {}
    columns = _build_columns(variables := results.variables)
    single_models = list(_iter_single_models(results, variables, columns))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("studystats.reporting"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "quote": _quote_string,
        "vector": lambda values: (
            f"c({', '.join('NA' if value is None else f'{value:.10g}' for value in values)})"
        ),
    }
    readers = get_reported_analysis(results)
    script = environment.get_template(SCRIPT_NAME).render(
        table_name=TABLE_NAME,
        readings_name=READINGS_NAME,
        readers=readers,
        readings=results.readings,
        format_pair=format_pair,
        single_models=single_models,
        models=[model for model in results.models if _has_formula(model.formula)],
        identifiers=variables.identifiers,
        list_mean_weights=_list_mean_weights,
    )
    files = {TABLE_NAME: to_csv(list(columns), zip(*columns.values(), strict=True)), SCRIPT_NAME: script}
    if readers and results.readings:
        files[READINGS_NAME] = _tabulate_readings(results.readings)
    return files
