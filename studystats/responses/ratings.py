"""Reader studies: the tables of MRMCaov and iMRMC, and the ratings for ROC analysis."""

import csv
import re
from dataclasses import replace

from studystats.common.errors import InputError
from studystats.common.files import StrPath, read_text
from studystats.common.normalization import YES_NO, normalize_name
from studystats.common.tables import Table
from studystats.responses.cells import CellsByRole
from studystats.responses.coding import CellDecoder, Floats, is_mostly_numeric
from studystats.responses.scale import Scale, decode_estimates
from studystats.responses.specs.roles import RATING_ROLES, find_role, get_role_prefix, is_answer_role
from studystats.responses.specs.spec import Spec

HEADER_ALIASES = {
    "participant": ("reader", "readerid"),
    "condition": ("treatment", "treatmentid", "modality", "modalityid"),
    "rating": ("score",),
}
IMRMC_COLUMNS = ("readerID", "caseID", "modalityID", "score")
MAX_IMRMC_BYTES = 50_000_000
_TRUTH_READERS = ("truth", "-1")


def read_imrmc_file(path: StrPath, encoding: str | None = None) -> Table:
    """Read the rows after "BEGIN DATA:" in the iMRMC file `path`, whose text has `encoding`."""
    lines = read_text(path, limit=MAX_IMRMC_BYTES, encoding=encoding).splitlines()
    start = next((index + 1 for index, line in enumerate(lines) if re.match(r"\W*BEGIN DATA", line)), None)
    if start is None:
        raise InputError(f"{path} is not an iMRMC file: it has no line 'BEGIN DATA:'.")
    rows = {
        number: [cell.strip() for cell in next(csv.reader([line[:10_000].replace("\t", ",")]))]
        for number, line in enumerate(lines[start:], start + 1)
        if line.strip(", \t")
    }
    invalid_rows = [f"row {number}" for number, row in rows.items() if len(row) < 4 or any(row[4:])]
    if invalid_rows or not rows:
        raise InputError(
            f"{path} needs rows of {', '.join(IMRMC_COLUMNS)} after 'BEGIN DATA:'.", invalid_rows
        )
    return Table(str(path), IMRMC_COLUMNS, tuple(zip(*rows.values(), strict=False))[:4], list(rows), ",")


def adapt_reader_table(table: Table, spec: Spec) -> tuple[Table, Spec]:
    """Give the `HEADER_ALIASES` of `table` their roles in `spec`, and move iMRMC's truth rows to a column.

    A table that has a participant and an answer other than a rating is unchanged, since its "treatment" or
    "score" may describe the patient.
    """
    headers = {role: name for name in table.columns if (role := find_role(name))} | dict(spec.columns)
    has_answer = any(is_answer_role(role) and role not in RATING_ROLES for role in headers)
    if spec.layout != "long" or (has_answer and "participant" in headers):
        return table, spec
    assigned_roles = {*map(get_role_prefix, [*headers, *spec.values]), *["rating"] * has_answer}
    for role in HEADER_ALIASES.keys() - assigned_roles:
        used_names = set(map(normalize_name, headers.values()))
        names = [
            name for name in table.columns if normalize_name(name) in {*HEADER_ALIASES[role]} - used_names
        ]
        if len(names) > 1:
            raise InputError(
                f"{table.source} has two columns for the role {role}: '{names[0]}' and '{names[1]}'. "
                f"Choose one with --column {role}=NAME."
            )
        if names:
            headers[role], spec = names[0], replace(spec, columns={**spec.columns, role: names[0]})
    if "truth" in headers or not {"participant", "case", "rating"} <= headers.keys():
        return table, spec
    return _move_truth_rows(table, *(headers[role] for role in ("participant", "case", "rating"))), spec


def _move_truth_rows(table: Table, reader_header: str, case_header: str, score_header: str) -> Table:
    """Return `table` with a column "truth" in place of the rows of the reader "truth" or "-1", if any."""
    cases, scores = table.get_cells(case_header), table.get_cells(score_header)
    truth_by_case: dict[str, str] = {}
    rows = []
    for row, reader in enumerate(table.get_cells(reader_header)):
        if reader.casefold() not in _TRUTH_READERS:
            rows.append(row)
        elif truth_by_case.setdefault(cases[row], scores[row]) != scores[row]:
            raise InputError(f"{table.source}, row {table.lines[row]}: case '{cases[row]}' has two truths.")
    if not truth_by_case:
        return table
    if missing_cases := sorted({cases[row] for row in rows} - truth_by_case.keys()):
        raise InputError(f"{table.source} has no truth row for these cases. Add one each:", missing_cases)
    cells = *table.cells, [truth_by_case[case] for case in cases]
    return replace(table, columns=(*table.columns, "truth"), cells=cells).select_rows(rows)


def decode_answers(decoder: CellDecoder, trials: CellsByRole, spec: Spec) -> tuple[Scale, dict[str, Floats]]:
    """Return the result of `decode_estimates` for `trials`, with the values of `RATING_ROLES` added.

    Where the ratings are the only answers, the range and threshold of `spec` are theirs, and the advice is
    the model's rating, "model_rating", on any scale.
    """
    columns = {role: trials[role] for role in RATING_ROLES if role in trials}
    if not columns or {"initial", "final", "agreed"} & trials.keys():
        scale, values = decode_estimates(decoder, trials, spec)
        limits, columns = (
            None,
            {role: cells for role, cells in columns.items() if is_mostly_numeric([cells], {})},
        )
    else:
        truth = {"truth": trials["truth"]} if "truth" in trials else {}
        scale, values = decode_estimates(decoder, truth, Spec(categories=spec.categories))
        limits = spec.range
        if truth:
            trials["truth"].merge_spellings().reduce_groups(trials["case"].codes - 1, decoder.source, "case")
        if "advice" in trials:
            values["model_rating"] = decoder.decode_numbers(trials["advice"], YES_NO)
            decoder.reject_codes([(trials["advice"], values["model_rating"])])
    values |= {role: decoder.decode_numbers(cells, YES_NO, limits) for role, cells in columns.items()}
    if limits is None and not decoder.is_export:
        decoder.reject_codes([(cells, values[role]) for role, cells in columns.items()])
    return scale, values
