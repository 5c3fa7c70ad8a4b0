"""`load_dataset`: selects the reader for a DATA argument, and applies the label policies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from cxrjax.data import labels
from cxrjax.data.dataset import DATA_VERSION, Dataset
from cxrjax.data.eligibility import select_eligible_images
from cxrjax.data.phantoms import phantoms
from cxrjax.data.readers import layouts, reshaping, tfds
from cxrjax.data.readers.columns import ROLES, ReadOptions
from cxrjax.data.readers.table import read_image_table
from studystats.common.errors import InputError, format_names
from studystats.common.files import StrPath, is_directory
from studystats.common.tables import (
    HiddenRows,
    TableSource,
    check_missing_columns,
    format_source,
    is_path,
    read_table,
)


def load_dataset(
    data: TableSource | None,
    *,
    findings: Sequence[str] | None = None,
    uncertain: labels.Uncertain = "zero",
    blank: labels.Blank | None = None,
    proxy_diagnosis: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
    hidden_rows: HiddenRows | None = None,
    missing: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    image_directory: StrPath | None = None,
    image_is_patient: bool = False,
    merge: labels.Merge | None = None,
    where: Sequence[str] = (),
    version: int = DATA_VERSION,
) -> Dataset:
    """Read a data set's labels. No image is opened, and invalid labels are listed in `problems`.

    Args:
        data: A label table; a directory that contains a public data set, a `labels.csv`, or a directory
            for each class; "tfds:NAME" for a prepared TFDS data set; or None for the simulated phantoms.
            A label table may be a DataFrame, whose image paths start from the working directory.
        findings: The findings to keep, in this order. By default, all.
        uncertain: What an uncertain label (-1) counts as. The paper uses zero.
        blank: What a blank label counts as. The default is zero in the public data sets; for another
            table with blanks it is required.
        proxy_diagnosis: Derive diagnoses from the findings by rule, for a data set that has none.
        encoding: The encoding of the label files; by default it is detected.
        sheet: The sheet of a workbook; by default the first.
        hidden_rows: Whether to "include" or "exclude" the rows that the sheet hides.
        missing: The values of `--missing`: "999" is a blank in every column but the patient's, and
            "Edema=9" in one.
        columns: The table's name of a column, by its role: `image`, `patient`, `diagnosis`, `split`, `age`,
            `sex`, `view`, `findings` (a delimited list of them) or `reader`.
        image_directory: The directory in or below which the images are. By default, the table's.
        image_is_patient: There are no patient ids, so treat each image as its own patient.
        merge: How many of the readers or rows of one image must mark a finding.
        where: The conditions that an image must meet, such as "age>=18" or "view=PA".
        version: The `data_version` of an earlier run, to open the data as that run did.
    """
    if uncertain not in get_args(labels.Uncertain) or blank not in (None, *get_args(labels.Blank)):
        raise InputError("--uncertain takes zero, one or ignore, and --blank takes zero or ignore.")
    if findings is not None and not findings:
        raise InputError("--findings names no finding.")
    if merge not in (None, *get_args(labels.Merge)):
        raise InputError("--merge takes any, majority or all.")
    if image_directory and not is_directory(image_directory):
        raise InputError(f"--image-directory: {image_directory} is not a directory.")
    root = Path(image_directory) if image_directory else None
    dataset, is_public = _read_dataset(
        data,
        ReadOptions(
            findings,
            encoding,
            sheet,
            hidden_rows,
            missing,
            version,
            columns or {},
            root,
            image_is_patient,
            merge,
        ),
    )
    dataset = replace(dataset, version=version)
    blank = blank or ("zero" if is_public else None)
    if not len(dataset):
        raise InputError(f"{format_source(data)} lists no images that can be used.")
    if proxy_diagnosis:
        dataset = labels.add_proxy_diagnoses(dataset, blank=blank)
    dataset = labels.resolve_labels(dataset, findings=findings, uncertain=uncertain, blank=blank)
    return select_eligible_images(dataset, where)


def resolve_data_name(data: StrPath | None) -> str | None:
    """Return the `data` argument of `load_dataset` in a form independent of the working directory."""
    if str(data).startswith(tfds.PREFIX):
        return f"{tfds.PREFIX}{tfds.locate_dataset(str(data).removeprefix(tfds.PREFIX))}"
    return None if data is None else str(Path(data).absolute())


def _read_dataset(data: TableSource | None, options: ReadOptions) -> tuple[Dataset, bool]:
    """Return the data set with unresolved labels, and whether it is public: blank then means absent."""
    is_tfds = is_path(data) and str(data).startswith(tfds.PREFIX)
    if (data is None or is_tfds) and (options.columns or options.image_directory or options.merge):
        raise InputError("--column, --image-directory and --merge apply only to a label table.")
    if data is None:
        return phantoms(), False
    if is_tfds:
        return tfds.read_tfds(str(data).removeprefix(tfds.PREFIX), options)
    source = layouts.find_label_table(Path(data)) if is_path(data) and is_directory(data) else data
    if source is None:
        return _read_class_directories(Path(str(data)), options), False
    table = read_table(
        source,
        expect=(*ROLES, *layouts.LAYOUT_COLUMNS, *reshaping.PRESET_COLUMNS, *options.columns.values()),
        encoding=options.encoding,
        sheet=options.sheet,
        hidden_rows=options.hidden_rows,
    )
    if not len(table):
        raise InputError(f"{table.source} has no rows under its header.")
    hidden_counts = dict(table.exclusions)
    table, options = reshaping.reshape_table(table, options)
    check_missing_columns(options.missing, table, ROLES)
    read_layout = layouts.get_layout_reader(table)
    if read_layout and (options.image_is_patient or options.merge):
        raise InputError(
            f"{table.source} has patient ids, and one row an image: drop --image-is-patient and --merge."
        )
    dataset = (read_layout or read_image_table)(table, options)
    return replace(dataset, exclusions=hidden_counts | dataset.exclusions), read_layout is not None


def _read_class_directories(directory: Path, options: ReadOptions) -> Dataset:
    if not (table := reshaping.list_class_directories(directory)):
        raise InputError(
            f"{directory} contains none of: labels.csv; the table of CXR-Eye, MIMIC-CXR-JPG, CheXpert, NIH, "
            "RSNA, SIIM or VinDr; a directory of images for each class. Name your label table instead."
        )
    if not options.image_is_patient:
        classes = format_names(sorted(set(table.get_cells("diagnosis"))))
        raise InputError(
            f"{directory} has no label table, and so no patient ids. If its directories ({classes}) are the "
            "classes, give --image-is-patient: scores are then too high if some patients have several "
            "images. Otherwise name a table."
        )
    return replace(read_image_table(table, replace(options, image_directory=None)), split_is_official=True)
