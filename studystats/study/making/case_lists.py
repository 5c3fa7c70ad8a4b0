"""The user's lists of cases to include in a study, or to exclude from it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from studystats.common.documents import MAX_DOCUMENT_BYTES
from studystats.common.errors import InputError, format_names
from studystats.common.files import StrPath, read_text
from studystats.common.normalization import normalize_id, normalize_name
from studystats.common.progress import Progress
from studystats.common.tables import read_table, unescape_formula
from studystats.study.making.selection import Candidate

KEY_COLUMNS = ("case", "source", "patient")
# In order of preference. A key's `case` is a pseudonym, so its `source` comes first.
_HEADERS = ("source", "case", "image", "id", "patient")
_MAX_TITLE_LINES = 10


def read_case_list(path: StrPath, *, by_patient: bool = False) -> list[str]:
    """Return the names in `path`, which has one on each line or is a table, such as a study's key.

    A table gives the first of `_HEADERS` that it has; or with `by_patient`, its patients where it has them.
    """
    lines = [line.strip() for line in read_text(path, limit=MAX_DOCUMENT_BYTES).splitlines()]
    rows = [re.split("[,;\t]", line.replace('"', "")) for line in lines[:_MAX_TITLE_LINES]]
    rows = [list(map(normalize_name, row)) for row in rows]
    header_index = next((index for index, row in enumerate(rows) if set(row) & set(_HEADERS)), -1)
    if header_index >= 0 and len(rows[header_index]) > 1:
        names = _read_name_column(path, by_patient=by_patient)
    else:
        names = [line.strip('"') for index, line in enumerate(lines) if index != header_index]
    if not any(names):
        raise InputError(f"{path} lists no case. Write one case, image or patient id on each line.")
    return [name for name in names if name]


def _read_name_column(path: StrPath, *, by_patient: bool) -> list[str]:
    table = read_table(path, expect=_HEADERS)
    headers = [header for header in _HEADERS if table.find_column(header)]
    if not headers:
        raise InputError(f"{path} needs one of the columns {', '.join(_HEADERS)}, or one name on each line.")
    names = table.get_cells(headers[0])
    preferred = table.get_cells("patient") if by_patient and "patient" in headers else names
    return [unescape_formula(first or second) for first, second in zip(preferred, names, strict=True)]


def apply_case_lists(
    candidates: Sequence[Candidate], include: Sequence[str], exclude: Sequence[str], progress: Progress
) -> list[list[int]]:
    """Return the indices of the `candidates` that each name in `include` matches, or else one list of all.

    A name matches a source, a source's file name with or without its suffix, or a patient. An exclusion takes
    every match, and an inclusion those of the first of these kinds that has any.

    Raises:
        InputError: A name in `include` matches no remaining candidate, or no name in `exclude` matches any.
    """
    matches: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(4)]
    for index, candidate in enumerate(candidates if include or exclude else ()):
        path = PurePosixPath(candidate.source.replace("\\", "/"))
        names = candidate.source, path.name, path.stem, candidate.patient or ""
        for indices_by_name, name in zip(matches, names, strict=True):
            indices_by_name[normalize_id(name)].append(index)

    def find_matches(name: str) -> list[list[int]]:
        return [indices for by_name in matches if (indices := by_name.get(normalize_id(name)))]

    excluded = {index for name in exclude for indices in find_matches(name) for index in indices}
    naming = f"Cases are named like '{candidates[0].source}'." if candidates else ""
    if exclude and not excluded:
        raise InputError(f"--exclude lists no eligible, held-out case or patient. {naming}")
    if exclude:
        unknown = [name for name in exclude if not find_matches(name)]
        progress.log_message(
            f"Left out {len(excluded):,} cases that --exclude lists."
            + f" These names match no eligible, held-out case: {format_names(unknown)}." * bool(unknown)
        )
    if not include:
        return [[index for index in range(len(candidates)) if index not in excluded]]
    included = {
        name: [index for indices in find_matches(name)[:1] for index in indices if index not in excluded]
        for name in include
    }
    if unknown := [name for name, indices in included.items() if not indices]:
        raise InputError(
            f"--include lists cases that are unknown, ineligible, excluded or not held out. {naming} "
            "Correct or remove:",
            unknown,
        )
    return list(included.values())
