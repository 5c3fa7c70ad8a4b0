"""The reader of a user's own label table."""

import collections
import difflib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cxrjax.data.dataset import Dataset, LazySource
from cxrjax.data.labels import CHEXPERT_FINDINGS, NIH_FINDINGS, replace_findings_with_diagnoses
from cxrjax.data.readers import columns
from cxrjax.data.readers.columns import ROLES
from cxrjax.data.readers.image_files import locate_images, strip_image_suffix
from cxrjax.data.readers.merging import merge_rows
from studystats.common.errors import InputError, format_names
from studystats.common.normalization import EMPTY_CELLS, SPREADSHEET_ERRORS, normalize_name, parse_number
from studystats.common.tables import Table
from studystats.common.tables.missing_codes import detect_missing_codes

# A table with one of these stems takes its directory's name.
_GENERIC_STEMS = {"labels", "label", "data", "table"}
# A column with more distinct non-label numbers than this is a count, not a finding with typing errors.
_MAX_INVALID_NUMBERS = 2
_KNOWN_FINDINGS = [normalize_name(name) for name in (*CHEXPERT_FINDINGS, *NIH_FINDINGS)]
# A column follows from the diagnosis if that predicts it with at most this fraction of the errors of
# a constant prediction, which must make at least `_MIN_BASELINE_ERRORS`.
_MAX_RELATIVE_ERROR, _MIN_BASELINE_ERRORS = 0.1, 10


def read_image_table(table: Table, options: columns.ReadOptions) -> Dataset:
    """Return `read_label_table` of `table`, with its files found and each image's rows merged."""
    dataset, root = read_label_table(table, options), options.get_image_root(table)
    # A missing file of the table's own directory is an error, and not a reason to take a namesake.
    names = [
        name
        for name in dataset.images
        if name and (options.image_directory or strip_image_suffix(name) == name)
    ]
    paths, problems = locate_images(root, names)
    located = dict(zip(names, paths, strict=True))
    dataset = replace(
        dataset,
        source=LazySource([located.get(name, name) for name in dataset.images], root.joinpath),
        problems=(*dataset.problems, *problems),
    )
    readers = table.get_cells("reader") if "reader" in options.columns else None
    return merge_rows(dataset, readers, options.merge) if options.merge else dataset


def read_label_table(table: Table, options: columns.ReadOptions) -> Dataset:
    """Read `table`. Its findings are the columns that contain labels, and those that `options` names."""
    image_column, patient_column = _find_key_columns(table, options)
    role_columns = [table.find_column(role) for role in (*ROLES, *options.columns)]
    others = [column for column in table.columns if column not in role_columns]
    requested = table.require_columns(*options.findings or ())
    finding_names = [
        name for name in dict.fromkeys(others) if name in requested or _is_finding(table, name, options)
    ]
    class_names, diagnoses, diagnosis_problems = columns.read_diagnoses(table, options)
    if not (finding_names or class_names) or not set(requested) <= set(others):
        raise InputError(
            f"{table.source} needs a column of 1 and 0 for each finding, apart from {', '.join(ROLES)}. "
            f"Its other columns are: {', '.join(others) or 'none'}"
        )
    cells = {role: columns.get_optional_column(table, role) for role in ROLES}
    images = tuple(cell.replace("\\", "/") for cell in cells["image"])
    labels, problems = columns.read_findings(table, finding_names, options)
    if requested:
        # The other findings are kept for the proxy diagnosis, but their invalid cells are not errors.
        _, problems = columns.read_findings(table, requested, options)
    empty = (cell for cell in cells["image"] if cell.casefold() in EMPTY_CELLS or cell in SPREADSHEET_ERRORS)
    problems += columns.describe_errors(
        table, image_column, dict.fromkeys(empty, "is not allowed: name its file")
    )
    patients, patient_problems = (
        columns.read_patients(table, patient_column, options) if patient_column else (np.array(images), [])
    )
    split, split_problems = columns.read_split(table) if any(cells["split"]) else (None, [])
    conflicts = (
        [] if options.merge else _find_conflicting_rows(table, images, np.column_stack([labels, diagnoses]))
    )
    omitted = [column for column in others if column not in finding_names]
    notes = [f"Columns left out: {', '.join(omitted)}"] if omitted else []
    training_problems = () if requested else _find_derived_columns(finding_names, labels, diagnoses)
    path = Path(table.source).absolute()
    stem = path.name.partition(".")[0] if table.index is None else "dataframe"
    dataset = Dataset(
        name=(path.parent.name if stem.casefold() in _GENERIC_STEMS else stem) or "data",
        source=LazySource(images, path.parent.joinpath),
        images=images,
        patients=patients,
        finding_names=tuple(finding_names),
        findings=labels,
        class_names=class_names,
        diagnoses=diagnoses,
        split=split,
        attributes=columns.parse_attributes({name: cells[name] for name in ("age", "sex", "view")}, options),
        simulated=columns.is_simulated(table, options),
        notes=tuple(notes),
        problems=(*problems, *patient_problems, *split_problems, *diagnosis_problems, *conflicts),
        training_problems=training_problems,
    )
    if finding_names:
        return dataset
    return replace_findings_with_diagnoses(dataset).add_notes(
        "The data have no findings, so each diagnosis stands in for one: the model is a black box."
    )


def _find_key_columns(table: Table, options: columns.ReadOptions) -> tuple[str, str | None]:
    """Return the image column of `table`, and its patient column unless each image is its own patient."""
    image_column, patient_column = table.find_column("image"), table.find_column("patient")
    listed = f"It has: {format_names(table.columns)}"
    if not image_column:
        raise InputError(f"{table.source} has no column 'image'. Name it with --column image=NAME. {listed}")
    if patient_column and options.image_is_patient:
        raise InputError(f"{table.source} has patient ids. Leave out --image-is-patient.")
    if not (patient_column or options.image_is_patient):
        raise InputError(
            f"{table.source} has no column 'patient', which keeps one patient's images in one fold. Name it "
            "with --column patient=NAME. If there is none, give --image-is-patient: scores are then too high "
            f"if some patients have several images. {listed}"
        )
    return image_column, patient_column


def _is_finding(table: Table, name: str, options: columns.ReadOptions) -> bool:
    """Return whether most filled cells are labels, so that a typing error or a code drops no column."""
    column, counts = columns.validate_labels(table, name, options), collections.Counter(table.get_cells(name))
    if not (label_count := int(np.count_nonzero(~np.isnan(column.values)))):
        return False
    invalid = {cell: parse_number(cell) for cell in column.errors}
    if options.version > 1:
        numbers = np.array([0, 1, *invalid.values()], float)
        number_counts = np.array([label_count, label_count, *(counts[cell] for cell in invalid)])
        codes = detect_missing_codes(numbers, number_counts, is_rating=True)
        invalid = {} if codes.issuperset(invalid.values()) else invalid
    # "F" also parses as the label false.
    is_sex = {cell.casefold() for cell in counts} - EMPTY_CELLS in ({"f"}, {"f", "m"})
    return (
        normalize_name(name) not in ("nofinding", "nofindings")
        and not is_sex
        and sum(counts[cell] for cell in invalid) < label_count
        and sum(number is not None for number in invalid.values()) <= _MAX_INVALID_NUMBERS
    )


def _find_derived_columns(names: Sequence[str], labels: np.ndarray, diagnoses: np.ndarray) -> tuple[str, ...]:
    """Return a message if `diagnoses` determine a column of `labels` whose name is no known finding's.

    Such a column, like "admitted", would pass the diagnosis through the bottleneck.
    """

    def is_derived(name: str, column: np.ndarray) -> bool:
        is_labelled = (column >= 0) & (diagnoses >= 0)
        counts = np.zeros((diagnoses.max() + 1, 2), int)
        np.add.at(counts, (diagnoses[is_labelled], column[is_labelled]), 1)
        baseline_errors = counts.sum(axis=0).min()
        return (
            baseline_errors >= _MIN_BASELINE_ERRORS
            and counts.min(axis=1).sum() <= _MAX_RELATIVE_ERROR * baseline_errors
            and not difflib.get_close_matches(normalize_name(name), _KNOWN_FINDINGS, cutoff=0.75)
        )

    derived = [name for name, column in zip(names, labels.T, strict=True) if is_derived(name, column)]
    if len(derived) in (0, len(names)):
        return ()
    others = ",".join(name for name in names if name not in derived)
    return (
        f"the diagnosis determines {', '.join(map(repr, derived))}, which may be no finding of the image. "
        f'Name the findings, with or without that: --findings "{others}"',
    )


def _find_conflicting_rows(table: Table, images: Sequence[str], labels: np.ndarray) -> list[str]:
    """Return a message for each row that repeats one of `images` with different `labels`."""
    first_rows: dict[str, int] = {}
    return [
        f"{table.source}, {table.format_location(row)}: {image} has other labels in "
        f"{table.format_location(first)}. Keep one, or give --merge."
        for row, image in enumerate(images)
        if image and (first := first_rows.setdefault(image, row)) != row and any(labels[row] != labels[first])
    ]
