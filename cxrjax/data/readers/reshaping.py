"""From other people's label sets to the columns of a label table: roles, lists of findings, directories.

A list of findings is separated by bars, semicolons or commas. `No Finding` and `normal` mean none, and an
empty cell is a blank. In a tree of class directories, directories of masks are skipped.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cxrjax.data.images.search import find_images
from cxrjax.data.labels import Merge
from cxrjax.data.readers.columns import ROLES, SPLITS, ReadOptions
from cxrjax.model.decision import find_normal_index
from studystats.common.errors import InputError, suggest_name
from studystats.common.files import is_file
from studystats.common.normalization import EMPTY_CELLS, normalize_name
from studystats.common.tables import Table, read_table

# These roles exist only through `--column` or a preset, since a column of that name may be free text.
_EXPLICIT_ROLES = ("findings", "reader")
MAX_LISTED_FINDINGS = 250
PRESET_COLUMNS = ("patientId", "Target", "ImageId", "EncodedPixels", "image_id", "class_name", "rad_id")


def reshape_table(table: Table, options: ReadOptions) -> tuple[Table, ReadOptions]:
    """Return `table` with a column for each role and finding, and `options` with its preset's defaults."""
    roles = {normalize_name(role): name for role, name in options.columns.items()}
    for role in roles.keys() - {*ROLES, *_EXPLICIT_ROLES}:
        known = (*ROLES, *_EXPLICIT_ROLES)
        raise InputError(
            f"--column takes the roles {', '.join(known)}, not '{role}'.{suggest_name(role, known)}"
        )
    table.require_columns(*roles.values())
    table, options, preset_roles = _apply_preset(table, options)
    roles = preset_roles | roles
    if not roles:
        return table, options
    cells = {role: table.get_cells(name) for role, name in roles.items()}
    replaced = {table.find_column(name) for name in (*roles, *roles.values())}
    others = [pair for pair in zip(table.columns, table.cells, strict=True) if pair[0] not in replaced]
    if (lists := cells.pop("findings", None)) is not None:
        others = [pair for pair in others if normalize_name(pair[0]) in ROLES]
        others += _expand_lists(lists, roles["findings"]).items()
    # Rows without a reader are one reader's boxes.
    default_merge: Merge | None = (
        "majority" if "reader" in roles else "any" if preset_roles or lists else None
    )
    table = _replace_columns(table, [*cells.items(), *others])
    return table, replace(options, columns=roles, merge=options.merge or default_merge)


def list_class_directories(directory: Path) -> Table | None:
    """Return the table of the images in `directory`/[SPLIT/]CLASS/; None without two such classes."""

    def list_children(parent: Path) -> list[Path]:
        return sorted(parent.glob("[!._]*/"))

    root = directory
    while len(children := list_children(root)) == 1 and not children[0].is_symlink():
        root = children[0]
    splits = [child for child in children if child.name.casefold() in SPLITS]
    classes = [child for parent in splits or [root] for child in list_children(parent)]
    try:
        rows = [
            (file.relative_to(directory).as_posix(), child.name, child.parent.name if splits else "")
            for child in classes
            for file in find_images([child])
            if not any("mask" in part.casefold() for part in file.relative_to(child.parent).parts[:-1])
        ]
    except InputError:
        return None
    if len({normalize_name(row[1]) for row in rows}) < 2:
        return None
    cells = tuple(zip(*rows, strict=True))
    return Table(str(directory / "labels"), ("image", "diagnosis", "split"), cells, range(1, len(rows) + 1))


def _apply_preset(table: Table, options: ReadOptions) -> tuple[Table, ReadOptions, dict[str, str]]:
    """Recognise RSNA's, SIIM's and VinDr's tables, and return each with its roles; else with no roles."""

    def has_columns(*names: str) -> bool:
        return all(map(table.find_column, names)) and not table.find_column("image")

    def replace_labels(image_column: str, labels: Mapping[str, Sequence[str]]) -> Table:
        kept = {normalize_name(name) for name in (image_column, *ROLES, *options.columns.values())}
        pairs = zip(table.columns, table.cells, strict=True)
        return _replace_columns(table, [*(x for x in pairs if normalize_name(x[0]) in kept), *labels.items()])

    directory = Path(table.source).absolute().parent
    if has_columns("patientId", "Target", "x", "width"):
        labels = {"Lung Opacity": table.get_cells("Target")}
        details = Path(table.source).with_name(
            Path(table.source).name.replace("train_labels", "detailed_class_info")
        )
        if details != Path(table.source) and is_file(details) and not table.find_column("diagnosis"):
            info = read_table(details, encoding=options.encoding)
            classes = dict(zip(info.get_cells("patientId"), info.get_cells("class"), strict=True))
            labels["diagnosis"] = [classes.get(image, "") for image in table.get_cells("patientId")]
        # Despite its name, patientId is another one for each image of a patient.
        return replace_labels("patientId", labels), options, {"image": "patientId"}
    if has_columns("ImageId", "EncodedPixels"):
        masks = [cell and str(int(cell != "-1")) for cell in table.get_cells("EncodedPixels")]
        return replace_labels("ImageId", {"Pneumothorax": masks}), options, {"image": "ImageId"}
    if has_columns("image_id", "class_name", "x_min") or has_columns("image_id", "Aortic enlargement"):
        if directory.name == "annotations" and not options.image_directory:
            options = replace(options, image_directory=directory.parent)
        roles = {"image": "image_id", "findings": "class_name", "reader": "rad_id"}
        return table, options, {role: name for role, name in roles.items() if table.find_column(name)}
    return table, options, {}


def _expand_lists(cells: Sequence[str], column: str) -> dict[str, list[str]]:
    """Return a column of 1 and 0 for each finding that `cells` list. An empty cell gives empty labels."""
    distinct = dict.fromkeys(cells)
    delimiter = next((mark for mark in "|;" if any(mark in cell for cell in distinct)), ",")
    spellings: dict[str, str] = {}
    keys: dict[str, set[str]] = {}
    for cell in (cell for cell in distinct if cell.casefold() not in EMPTY_CELLS):
        names = [name.strip(" '\"") for name in re.sub(r"^\[(.*)\]$", r"\1", cell).split(delimiter)]
        named = {normalize_name(name): name for name in names if name and find_normal_index((name,)) is None}
        spellings, keys[cell] = named | spellings, set(named)
        if len(spellings) > MAX_LISTED_FINDINGS:
            raise InputError(
                f"The column '{column}' lists more than {MAX_LISTED_FINDINGS} findings. "
                "It must have their names, separated by |, ; or a comma, and no free text."
            )
    return {
        spellings[key]: [("1" if key in keys[cell] else "0") if cell in keys else "" for cell in cells]
        for key in sorted(spellings)
    }


def _replace_columns(table: Table, columns: Sequence[tuple[str, Sequence[str]]]) -> Table:
    names, cells = zip(*columns, strict=True)
    return replace(table, columns=names, cells=cells, descriptions=())
