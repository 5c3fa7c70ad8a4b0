"""Whether the findings' maps point at boxes: the pointing game of Zhang et al. (2016).

The baseline is how often the image's centre lies in a box. A training image gets the map of the fold that
held it out.
"""

from pathlib import Path
from typing import TypedDict

import numpy as np

from cxrjax.data.fingerprints import stack_fingerprints
from cxrjax.data.images.decoder import read_image_size
from cxrjax.data.readers.image_files import locate_images
from cxrjax.evaluation.metrics import estimate_rate
from cxrjax.evaluation.results import Rate
from cxrjax.runs.prediction import convert_digests, predict_images
from cxrjax.runs.provenance import load_provenance
from cxrjax.runs.run import Floats, Run, load_run
from studystats.common.documents import to_jsonable
from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.html.display import add_display
from studystats.common.html.page import format_number
from studystats.common.progress import SILENT, Progress
from studystats.common.reports.elements import format_bounds
from studystats.common.tables import ColumnSchema, Table, TableSource, is_path, read_table, validate_column

_BOX_COLUMNS = ("x", "y", "width", "height")
_MAX_SIDE = 100_000


class PointingScores(TypedDict):
    """Of `count` pairs of image and finding, how often a box contains the map's `peak`, and the `centre`."""

    count: int
    peak: Rate
    centre: Rate


class LocalizationResult(PointingScores):
    """The result of `score_maps`. `omitted_boxes` counts the rows that are not scored, by reason."""

    findings: dict[str, PointingScores]
    omitted_boxes: dict[str, int]


def score_maps(run: Run | StrPath, boxes: TableSource, *, progress: Progress = SILENT) -> LocalizationResult:
    """Measure how often the peak of a finding's map lies in one of its boxes. The baseline is the centre.

    An image of the run's own data gets the map of the fold that held it out, or is omitted if none did.

    Args:
        run: A run directory, or the loaded run.
        boxes: A table with the columns `image` (relative to it), `finding`, and `x`, `y`, `width` and
            `height`, in pixels of the image's file from its top left corner. A DataFrame's images are
            relative to the working directory.
        progress: Tracks the images done.
    """
    run = run if isinstance(run, Run) else load_run(run)
    provenance, root = load_provenance(run.path), Path(boxes).parent if is_path(boxes) else Path()
    table = read_table(boxes, expect=("image", "finding", *_BOX_COLUMNS))
    rectangles, findings = _read_rectangles(table), run.match_findings(table.get_cells("finding"))
    names, images = np.unique(table.get_cells("image"), return_inverse=True)
    paths, problems = locate_images(root, [name.replace("\\", "/") for name in names.tolist()])
    if problems:
        raise InputError(f"{table.source} names images ambiguously:", problems)
    files = [root / path for path in paths]
    held_out_folds = dict(zip(provenance.digests[provenance.rows], provenance.folds, strict=True))
    omitted = {"finding unknown to the run": findings.count(None), "no answer": 0, "seen in training": 0}
    trials = []
    for image, prediction in enumerate(predict_images(run, files, run_folds=True, progress=progress)):
        rows = [row for row in np.flatnonzero(images == image).tolist() if findings[row] is not None]
        if prediction.maps is None or prediction.fold_maps is None:
            omitted["no answer"] += len(rows)
            continue
        digests = convert_digests(
            [prediction.digest], [files[image]], run.backbone.image_size, provenance.data_version
        )
        fold = held_out_folds.get(digests[0])
        if (
            fold is None
            and provenance.has_seen_images(digests, stack_fingerprints([prediction.fingerprint]))[0]
        ):
            omitted["seen in training"] += len(rows)
            continue
        maps, size = (
            prediction.maps.mean(0) if fold is None else prediction.fold_maps[fold],
            read_image_size(files[image]),
        )
        if outside := [row for row in rows if (rectangles[row, :2] >= size).any()]:
            raise InputError(
                f"{table.source}, {table.format_location(outside[0])}: the box is outside its image of "
                f"{size[0]} x {size[1]} pixels. Give boxes in the pixels of that file."
            )
        for finding in {findings[row] for row in rows}:
            own = rectangles[[row for row in rows if findings[row] == finding]] / np.tile(size, 2)
            trials.append(
                (image, finding, *(is_inside(x, own) for x in (find_peak(maps[..., finding]), 0.5)))
            )
    omitted = {reason: count for reason, count in omitted.items() if count}
    if not trials:
        raise InputError(
            f"No box in {table.source} can be scored:", (f"{key}: {n:,}" for key, n in omitted.items())
        )
    results = np.array(trials, int)

    def summarize_trials(rows: np.ndarray) -> dict[str, object]:
        peak, centre = (estimate_rate(rows[:, column] == 1, rows[:, 0]) for column in (2, 3))
        return {"count": len(rows), "peak": peak, "centre": centre}

    finding_indices, by_finding = results[:, 1], {}
    for index in np.unique(finding_indices):
        by_finding[run.finding_names[index]] = summarize_trials(results[finding_indices == index])
    result = to_jsonable(summarize_trials(results) | {"findings": by_finding, "omitted_boxes": omitted})
    scores_by_label = {
        name: {"count": scores["count"], **{key: scores[key]["estimate"] for key in ("peak", "centre")}}
        for name, scores in {"All": result, **result["findings"]}.items()
    }
    return add_display(result, f"{len(results):,} pairs of image and finding", scores_by_label)


def format_localization(results: LocalizationResult) -> str:
    """Return `results` as a table for the terminal."""
    rows: dict[str, PointingScores] = {"All": results, **results["findings"]}
    width = max(map(len, rows))
    lines = [f"{'':<{width}}  Count  {'Peak in a box (95%)':<22}  Centre in a box"]
    for name, scores in rows.items():
        peak, centre = map(format_number, [scores["peak"]["estimate"], scores["centre"]["estimate"]])
        bounds = format_bounds(scores["peak"]["ci"])
        lines.append(f"{name:<{width}}  {scores['count']:>5,}  {peak} ({bounds})  {centre}")
    return "\n".join(lines + [f"Boxes left out, {key}: {n:,}" for key, n in results["omitted_boxes"].items()])


def find_peak(logits: Floats) -> Floats:
    """Return the x and y, from 0 to 1, of the centre of the largest cell in `logits` [height, width]."""
    return ((np.array(np.unravel_index(logits.argmax(), logits.shape)) + 0.5) / logits.shape)[::-1]


def is_inside(point: Floats | float, rectangles: Floats) -> bool:
    """Return whether `point` is in one of `rectangles`, whose columns are x, y, width and height."""
    offsets = point - rectangles[:, :2]
    return bool(((offsets >= 0) & (offsets <= rectangles[:, 2:])).all(1).any())


def _read_rectangles(table: Table) -> Floats:
    values, problems = [], []
    for name in table.require_columns("image", "finding", *_BOX_COLUMNS)[2:]:
        schema = ColumnSchema(name, range=(0, _MAX_SIDE), detect_codes=False)
        column = validate_column(cells := table.get_cells(name), schema, table)
        empty = dict.fromkeys(np.array(cells)[np.isnan(column.values)].tolist(), "is not a number of pixels")
        problems += table.format_errors(name, empty | column.errors)
        values.append(column.values)
    if problems:
        raise InputError(f"{table.source} has invalid boxes:", problems)
    return np.column_stack(values)
