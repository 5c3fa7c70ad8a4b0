"""Finding the files that a label table names by id, or by a path that its download does not have.

An id without a suffix is searched for recursively. One that matches in two directories is an error.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxrjax.data.images.search import IMAGE_SUFFIXES
from studystats.common.files import is_file


def strip_image_suffix(path: str) -> str:
    """Return `path` without its suffix if that is an image's. A DICOM UID has dots, and no suffix."""
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    return stem if suffix.lower() in IMAGE_SUFFIXES else path


def locate_images(
    root: Path, paths: Sequence[str], *, key_length: int | None = None, other_roots: Sequence[Path] = ()
) -> tuple[list[str], list[str]]:
    """Return `paths` relative to `root`, each absent one replaced by a match; and a message per ambiguity.

    Args:
        root: The directory that is searched, recursively.
        paths: With forward slashes. A file matches if its path ends alike, with any image suffix.
        key_length: Compare only so many last components of each path. By default, all.
        other_roots: More directories to search.
    """
    keys = {
        path: tuple(strip_image_suffix(path).split("/"))[-(key_length or 0) :]
        for path in set(paths)
        if not is_file(root / path)
    }
    matches: dict[tuple[str, ...], list[str]] = {key: [] for key in keys.values()}
    lengths = set(map(len, matches))
    for path in _iter_image_paths(root, other_roots) if keys else ():
        parts = tuple(strip_image_suffix(path).split("/"))
        for key in {parts[-length:] for length in lengths} & matches.keys():
            matches[key].append(path)
    problems = [
        f"{path} may be {' or '.join(matches[key][:2])}. Name its directory with --image-directory."
        for path, key in sorted(keys.items())
        if len(set(map(strip_image_suffix, matches[key]))) > 1
    ]
    located = {path: min(matches[key], key=_rank_suffix) for path, key in keys.items() if matches[key]}
    return [located.get(path, path) for path in paths], problems


def _iter_image_paths(root: Path, other_roots: Sequence[Path]) -> Iterator[str]:
    visited = set()
    for directory, children, files in (
        entry for top in (root, *other_roots) for entry in os.walk(top, followlinks=True)
    ):
        if (real_path := os.path.realpath(directory)) in visited:
            children.clear()
            continue
        visited.add(real_path)
        children.sort()
        prefix = Path(os.path.relpath(directory, root)).as_posix()
        images = (file for file in sorted(files) if strip_image_suffix(file) != file)
        yield from (f"{prefix}/{file}".removeprefix("./") for file in images)


def _rank_suffix(path: str) -> list[bool]:
    return [not path.lower().endswith(suffix) for suffix in IMAGE_SUFFIXES]
