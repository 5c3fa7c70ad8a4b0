"""The readers of public data sets in their download layouts, which their tables' columns identify.

The table may be up to four directories below the one that is named. Only frontal views are used.

- CXR-Eye has 13 findings and 3 diagnoses. Its images are MIMIC-CXR's, as .dcm or .jpg, below the table's
  directory or in a `mimic-cxr*` directory beside it or its two parents.
- MIMIC-CXR-JPG has 13 findings, its images in `files/`, and its split in `-split.csv.gz`.
- CheXpert has 13 findings, and its images in `train/` and `valid/` or in the four batch directories.
  `valid.csv` is the test set.
- NIH has 14 findings, and its split in `train_val_list.txt` and `test_list.txt`.
- RSNA has Lung Opacity, and 3 diagnoses from `stage_2_detailed_class_info.csv`. SIIM-ACR has Pneumothorax.
  Their images, like NIH's, may be anywhere below the table's directory.
- VinDr-CXR has its own findings, by the readers' majority, and its images in `train/`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cxrjax.data.dataset import NO_DIAGNOSIS, Dataset, LazySource
from cxrjax.data.labels import CHEXPERT_FINDINGS, NIH_FINDINGS
from cxrjax.data.readers import columns
from cxrjax.data.readers.columns import ReadOptions
from cxrjax.data.readers.image_files import locate_images
from studystats.common.errors import InputError
from studystats.common.files import is_present, read_text
from studystats.common.normalization import normalize_name
from studystats.common.tables import Table, read_table

# This tuple and the next are in order of preference.
_TABLE_PATTERNS = (
    "master_sheet.csv", "mimic-cxr-2*-chexpert.csv*", "Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv",
    "sample_labels.csv", "labels.csv", "labels.xlsx", "stage_2_train_labels.csv", "train-rle.csv",
    "image_labels_train.csv", "train.csv", "valid.csv",
)  # fmt: skip
_MAX_SEARCH_DEPTH, _MAX_SEARCH_WIDTH = 5, 100
_MAX_LIST_BYTES = 64 * 2**20

# The columns that a user may add to a public table, where they replace the layout's.
_USER_COLUMNS = ("patient", "diagnosis", "split", "simulated")

LayoutReader = Callable[[Table, ReadOptions], Dataset]


def find_label_table(directory: Path) -> Path | None:
    """Search `directory` breadth-first for a label table, since archives unpack into subdirectories."""
    level = [directory]
    for _ in range(_MAX_SEARCH_DEPTH):
        matches = [[path for name in _TABLE_PATTERNS for path in sorted(node.glob(name))] for node in level]
        tables = [paths[0] for paths in matches if paths]
        if any(path.name == "master_sheet.csv" for path in tables):
            # MIMIC-CXR is there for its images.
            tables = [path for path in tables if not path.name.startswith("mimic-cxr")]
        if len(tables) > 1:
            raise InputError(f"{directory} contains several data sets. Name one:", map(str, tables))
        if tables:
            return tables[0]
        level = [child for node in level for child in sorted(node.glob("[!._]*/"))][:_MAX_SEARCH_WIDTH]
    return None


def get_layout_reader(table: Table) -> LayoutReader | None:
    """Return the reader of the public data set that `table` belongs to; None for a user's own table."""
    readers = (reader for reader, names in _LAYOUTS.items() if all(map(table.find_column, names)))
    return None if table.find_column("image") else next(readers, None)


def select_frontal_views(dataset: Dataset, is_frontal: Sequence[bool]) -> Dataset:
    """Return the rows of `dataset` where `is_frontal`, with a note of the number omitted."""
    return _select_with_note(dataset, is_frontal, "that are not marked as frontal views")


def parse_chexpert_patient(path: str) -> str:
    """Return the patient id in the image `path`: CheXpert has no column for it."""
    if not (match := re.search(r"patient\d+", path)):
        raise InputError(f"The CheXpert path '{path}' names no patient. Restore the original paths.")
    return match[0]


def _read_cxr_eye(table: Table, options: ReadOptions) -> Dataset:
    findings, problems = columns.read_findings(table, [f"{name}__chx" for name in CHEXPERT_FINDINGS], options)
    class_names = ("CHF", "normal", "pneumonia")
    class_labels, class_problems = columns.read_findings(table, class_names, options)
    counts = (class_labels == 1).sum(axis=1)
    conflicts = [
        f"{table.source}, {table.format_location(row)}: two diagnoses"
        for row in np.flatnonzero(counts > 1).tolist()
    ]
    ancestors = Path(table.source).absolute().parents[:3]
    mimic_directories = [path for parent in ancestors for path in sorted(parent.glob("mimic-cxr*/"))]
    dataset = _build_dataset(
        "cxr-eye",
        table,
        _locate_images(table, table.get_cells("path"), options, other_roots=mimic_directories),
        options,
        findings,
        {
            "age": columns.get_optional_column(table, "anchor_age"),
            "sex": columns.get_optional_column(table, "gender"),
        },
        problems + class_problems + conflicts,
    )
    diagnoses = np.where(counts == 1, (class_labels == 1).argmax(axis=1), NO_DIAGNOSIS)
    return _add_columns(
        replace(dataset, class_names=class_names, diagnoses=diagnoses), table, "patient_id", options
    )


def _read_mimic(table: Table, options: ReadOptions) -> Dataset:
    directory = Path(table.source).parent
    metadata_path, split_path = (
        min(directory.glob(f"mimic-cxr-2*-{name}.csv*"), default=None) for name in ("metadata", "split")
    )
    if not metadata_path:
        raise InputError(f"MIMIC-CXR-JPG needs mimic-cxr-2.0.0-metadata.csv.gz too. Put it in {directory}.")
    metadata = read_table(metadata_path, encoding=options.encoding)
    image_ids, patients, studies, views = map(
        metadata.get_cells, metadata.require_columns("dicom_id", "subject_id", "study_id", "ViewPosition")
    )
    study_findings, problems = columns.read_findings(table, CHEXPERT_FINDINGS, options)
    study_rows = {study: row for row, study in enumerate(table.get_cells("study_id"))}
    rows = np.array([study_rows.get(study, -1) for study in studies], np.intp)
    paths = [
        f"files/p{patient[:2]}/p{patient}/s{study}/{image_id}.jpg"
        for patient, study, image_id in zip(patients, studies, image_ids, strict=True)
    ]
    dataset = _build_dataset(
        "mimic-cxr",
        table,
        _locate_images(table, paths, options),
        options,
        study_findings[rows],
        {"view": views},
        problems,
    )
    if split_path:
        split_table = read_table(split_path, encoding=options.encoding)
        split, problems = columns.read_split(split_table)
        splits = dict(zip(split_table.get_cells("dicom_id"), split, strict=True))
        dataset = _attach_split(dataset, image_ids, splits, problems)
    dataset = _add_columns(dataset, table, "subject_id", options, rows)
    dataset = _select_with_note(dataset, (rows >= 0).tolist(), "whose study has no labels")
    return select_frontal_views(
        dataset, np.isin(dataset.attributes.get("view", [""] * len(dataset)), ("PA", "AP")).tolist()
    )


def _read_chexpert(table: Table, options: ReadOptions) -> Dataset:
    validation_path, tables = Path(table.source).with_name("valid.csv"), [table]
    if Path(table.source).name == "train.csv" and is_present(validation_path):
        tables.append(read_table(validation_path, encoding=options.encoding))

    def get_cells(name: str) -> list[str]:
        return [cell for part in tables for cell in columns.get_optional_column(part, name)]

    # Paths start with the name of the download's directory, which users rename.
    paths = [re.sub(r".*/(?=[^/]+/patient\d)", "", path.replace("\\", "/")) for path in get_cells("Path")]
    batch_directories = sorted(Path(table.source).absolute().parent.parent.glob("CheXpert*batch*/"))
    findings, problems = zip(
        *(columns.read_findings(part, CHEXPERT_FINDINGS, options) for part in tables), strict=True
    )
    dataset = _build_dataset(
        "chexpert",
        table,
        _locate_images(table, paths, options, key_length=3, other_roots=batch_directories),
        options,
        np.concatenate(findings),
        {"age": get_cells("Age"), "sex": get_cells("Sex"), "view": get_cells("AP/PA")},
        [problem for table_problems in problems for problem in table_problems],
    )
    if len(tables) > 1:
        dataset = replace(dataset, split=np.repeat(["train", "test"], [len(part) for part in tables]))
    cells = {name: get_cells(name) for name in _USER_COLUMNS if table.find_column(name)}
    if "split" in cells and any(cells["split"]) and len(tables) > 1 and not tables[1].find_column("split"):
        cells["split"][len(table) :] = ["test"] * len(tables[1])
    own_ids = get_cells("patient") if options.version > 1 else [""] * len(paths)
    cells["patient"] = [own or parse_chexpert_patient(path) for own, path in zip(own_ids, paths, strict=True)]
    lines = [line for part in tables for line in part.lines]
    merged = Table(" or ".join(part.source for part in tables), tuple(cells), tuple(cells.values()), lines)
    dataset = _add_columns(dataset, merged, "patient", options)
    return select_frontal_views(
        dataset, [cell.casefold() == "frontal" for cell in get_cells("Frontal/Lateral")]
    )


def _read_nih(table: Table, options: ReadOptions) -> Dataset:
    names, cells = table.get_cells("Image Index"), table.get_cells("Finding Labels")
    keys = [normalize_name(name) for name in NIH_FINDINGS]
    keys_by_cell = {cell: set(map(normalize_name, cell.split("|"))) for cell in dict.fromkeys(cells)}
    invalid = [cell for cell, present in keys_by_cell.items() if not present <= {*keys, "nofinding"}]
    labels_by_cell = {cell: [key in present for key in keys] for cell, present in keys_by_cell.items()}
    dataset = _build_dataset(
        "nih",
        table,
        _locate_images(table, names, options),
        options,
        np.array([labels_by_cell[cell] for cell in cells], np.int8).reshape(-1, len(keys)),
        {
            "age": columns.get_optional_column(table, "Patient Age"),
            "sex": columns.get_optional_column(table, table.find_column("Patient Gender") or "Patient Sex"),
            "view": columns.get_optional_column(table, "View Position"),
        },
        columns.describe_errors(
            table, "Finding Labels", dict.fromkeys(invalid, "is not a list of NIH's findings")
        ),
        NIH_FINDINGS,
    )
    directory = Path(table.source).parent
    lists = {"train": directory / "train_val_list.txt", "test": directory / "test_list.txt"}
    if all(map(is_present, lists.values())):
        splits = {
            name: split for split in lists for name in read_text(lists[split], limit=_MAX_LIST_BYTES).split()
        }
        dataset = _attach_split(dataset, names, splits, [])
    return _add_columns(dataset, table, "Patient ID", options)


def _build_dataset(
    name: str,
    table: Table,
    paths: Sequence[str],
    options: ReadOptions,
    findings: np.ndarray,
    attributes: Mapping[str, Sequence[str]],
    problems: Sequence[str],
    finding_names: tuple[str, ...] = CHEXPERT_FINDINGS,
) -> Dataset:
    """Return a data set without patients, diagnoses or a split. `paths` are relative to the image root."""
    return Dataset(
        name=name,
        source=LazySource(paths, options.get_image_root(table).joinpath),
        images=tuple(paths),
        patients=np.full(len(paths), ""),
        finding_names=finding_names,
        findings=findings,
        class_names=(),
        diagnoses=np.full(len(paths), NO_DIAGNOSIS),
        split_is_official=True,
        attributes=columns.parse_attributes(attributes, options),
        notes=(f"Read in the {name} layout.",),
        problems=tuple(problems),
    )


def _add_columns(
    dataset: Dataset,
    table: Table,
    patient_column: str,
    options: ReadOptions,
    rows: np.ndarray | slice = slice(None),
) -> Dataset:
    """Set the patients of `dataset` from `patient_column`, and apply the `_USER_COLUMNS` that `table` fills.

    `rows` has the row of `table` for each image.
    """
    names = [
        name
        for name in _USER_COLUMNS
        if options.version > 1 and any(columns.get_optional_column(table, name))
    ]
    patients, problems = columns.read_patients(
        table, "patient" if "patient" in names else patient_column, options
    )
    dataset = replace(
        dataset,
        patients=patients[rows],
        simulated="simulated" in names and columns.is_simulated(table, options),
    )
    if "diagnosis" in names:
        class_names, diagnoses, errors = columns.read_diagnoses(table, options)
        dataset, problems = (
            replace(dataset, class_names=class_names, diagnoses=diagnoses[rows]),
            problems + errors,
        )
    if "split" in names:
        split, errors = columns.read_split(table)
        dataset, problems = replace(dataset, split=split[rows], split_is_official=False), problems + errors
    attributes = {name: columns.get_optional_column(table, name) for name in ("age", "sex", "view")}
    parsed = {name: values[rows] for name, values in columns.parse_attributes(attributes, options).items()}
    return replace(dataset, attributes=parsed | dataset.attributes, problems=(*dataset.problems, *problems))


def _select_with_note(dataset: Dataset, mask: Sequence[bool], reason: str) -> Dataset:
    omitted_count = len(dataset) - sum(mask)
    return (
        dataset.exclude_rows(np.logical_not(mask), reason).add_notes(
            f"Left out {omitted_count:,} images {reason}."
        )
        if omitted_count
        else dataset
    )


def _attach_split(
    dataset: Dataset, image_ids: Sequence[str], splits: Mapping[str, str], problems: Sequence[str]
) -> Dataset:
    """Set `dataset.split` from `splits`, by image id, unless that omits one of `image_ids`."""
    if missing_count := sum(image_id not in splits for image_id in image_ids):
        return dataset.add_notes(f"The official split is not available: it lacks {missing_count:,} images.")
    split = np.array([splits[image_id] for image_id in image_ids])
    return replace(dataset, split=split, problems=(*dataset.problems, *problems))


def _locate_images(
    table: Table,
    paths: Sequence[str],
    options: ReadOptions,
    key_length: int = 1,
    other_roots: Sequence[Path] = (),
) -> list[str]:
    """Return the paths of `locate_images`. A public set's names are unique, so two matches are one image."""
    paths = [path.replace("\\", "/") for path in paths]
    return locate_images(
        options.get_image_root(table), paths, key_length=key_length, other_roots=other_roots
    )[0]


# Each reader, and the columns that identify its table.
_LAYOUTS: dict[LayoutReader, tuple[str, ...]] = {
    _read_cxr_eye: ("dicom_id", "path", "patient_id", "CHF"),
    _read_mimic: ("subject_id", "study_id", "Support Devices"),
    _read_chexpert: ("Path", "Frontal/Lateral"),
    _read_nih: ("Image Index", "Finding Labels"),
}
LAYOUT_COLUMNS = tuple(name for names in _LAYOUTS.values() for name in names)
