"""Expansion of the paths on a command line into image files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cxrjax.data.images.decoder import is_dicom
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_directory, is_file, is_present, walk_directory
from studystats.common.progress import SILENT, Progress

# In order of preference, where one image has several files.
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".dcm", ".dicom", ".tif", ".tiff", ".bmp", ".jp2", ".j2k", ".webp")


def find_images(paths: Iterable[StrPath], *, progress: Progress = SILENT) -> list[Path]:
    """Return the image files that `paths` name.

    Args:
        paths: Files, which are returned as they are, and directories, which are searched recursively
            and in sorted order for image suffixes and DICOM content. Hidden entries are skipped.
        progress: Receives the count of other files in each directory.
    """
    images, problems = [], []
    for path in map(Path, paths):
        if not is_directory(path):
            images.append(path)
            problems += [] if is_present(path) else [f"{path}: no such file or directory"]
            continue
        files = sorted(_iter_visible_files(path))
        matches = list(filter(_is_image, files))
        images += matches
        if not matches:
            problems.append(f"{path}: a directory without images")
        elif skipped_count := len(files) - len(matches):
            progress.log_message(f"Skipped files in {path} that are not images: {skipped_count:,}")
    if problems or not images:
        raise InputError("Name image files, or directories that contain some.", problems)
    return images


def _iter_visible_files(directory: Path) -> Iterator[Path]:
    for parent, children, names in walk_directory(directory):
        children[:] = [name for name in children if not name.startswith(".")]
        yield from (parent / name for name in names if not name.startswith("."))


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if path.name.upper() == "DICOMDIR" or not is_file(path):
        return False
    with path.open("rb") as stream:
        return is_dicom(stream.read(132))
