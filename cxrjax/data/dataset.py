"""`Dataset`: the labels and images of any data set, in one form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.html.display import DisplayableResult, Frame, build_frame

# The value in `Dataset.findings`, and in `Dataset.diagnoses`, of a missing label.
IGNORED = NO_DIAGNOSIS = -1
# Of the rules by which labels are read, and images decoded and grouped. A run stores it, and its data are
# opened again under the same rules. Version 1 ignored DICOM padding, shutters, HighBit and
# PresentationLUTShape, a user's columns in a public layout, missing-value codes, leading zeros in ids,
# `training_problems`, and copies of an image that are not identical.
DATA_VERSION = 2

# A path, an encoded file's bytes, or pixels: [height, width] or [height, width, channels].
type ImageLike = StrPath | bytes | np.ndarray


class ImageSource(Protocol):
    """Images by index, such as a list. It must be safe to read from several threads."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> ImageLike: ...


@dataclass(frozen=True)
class LazySource[Key]:
    """An `ImageSource` whose item `index` is `load_image(keys[index])`, evaluated on each access."""

    keys: Sequence[Key]
    load_image: Callable[[Key], ImageLike]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> ImageLike:
        return self.load_image(self.keys[index])


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(DisplayableResult):
    """Labelled images. Every array has one row for each image of `source`.

    Attributes:
        name: Of the data set, for reports and the default run directory.
        images: The images' names, for outputs and messages.
        patients: Ids. All images of one patient are assigned to one fold.
        findings: [images, findings]: 1, 0, or `IGNORED`.
        class_names: The diagnoses; empty if the set has none.
        diagnoses: Indices into `class_names`, or `NO_DIAGNOSIS`.
        split: "train", "validation" or "test" for each image, if the set defines a split.
        split_is_official: Whether `split` is that of a public data set, rather than the user's.
        attributes: Where known, `age` (years, or NaN), `sex` and `view` (text, or empty).
        notes: Messages on the rows and columns that the reader selected, for the command to print.
            Reports show them, so they name no file and no patient.
        problems: Errors in the labels. They are collected so that they can be reported together with
            errors in the images: call `check` before using the labels.
        training_problems: Errors that prevent training on the labels, but not scoring against them.
        version: The `DATA_VERSION` that the labels were read under, and that applies to the images.
        exclusions: The number of images that were left out, by reason and in order.
    """

    name: str
    source: ImageSource
    images: tuple[str, ...]
    patients: NDArray[np.str_]
    finding_names: tuple[str, ...]
    findings: NDArray[np.int8]
    class_names: tuple[str, ...]
    diagnoses: NDArray[np.int64]
    split: NDArray[np.str_] | None = None
    split_is_official: bool = False
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    simulated: bool = False
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    training_problems: tuple[str, ...] = ()
    version: int = DATA_VERSION
    exclusions: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def is_black_box(self) -> bool:
        """Whether every finding only stands in for the diagnosis of its name."""
        if not set(self.finding_names) <= set(self.class_names):
            return False
        indicators = self.encode_diagnoses(self.finding_names)
        return bool(((self.findings == indicators) | (self.findings < 0) | (indicators < 0)).all())

    def encode_diagnoses(self, names: tuple[str, ...]) -> NDArray[np.int8]:
        """Return each image's 0 or 1 for each class in `names`, or `IGNORED` if it has no diagnosis."""
        indices = list(map(self.class_names.index, names))
        return binarize_diagnoses(self.diagnoses, len(self.class_names))[:, indices].astype(np.int8)

    def to_frame(self) -> Frame:
        """Return each image's patient, diagnosis, split, attributes and findings, by the image's name."""
        labels = np.where(self.findings == IGNORED, np.nan, self.findings)
        columns = {
            "patient": self.patients,
            "diagnosis": np.array([*self.class_names, None], object)[self.diagnoses],
            **({} if self.split is None else {"split": self.split}),
            **self.attributes,
            **dict(zip(self.finding_names, labels.T, strict=True)),
        }
        return build_frame(columns, list(self.images)).rename_axis("image")

    def _format_headline(self) -> str:
        return (
            f"{self.name}, {len(self):,} {'simulated ' * self.simulated}images of "
            f"{len(np.unique(self.patients)):,} patients; {len(self.finding_names)} findings"
        )

    def check(self, *more_problems: str) -> None:
        """Raise one `InputError` that lists `problems` and `more_problems`, unless both are empty."""
        if problems := (*self.problems, *more_problems):
            raise InputError(f"The data set '{self.name}' cannot be used as it is:", problems)

    def select(self, rows: ArrayLike) -> "Dataset":
        """Return the subset `rows`, which are indices or a boolean mask."""
        indices = np.arange(len(self))[np.asarray(rows)]
        return replace(
            self,
            source=LazySource(indices.tolist(), self.source.__getitem__),
            images=tuple(self.images[index] for index in indices),
            patients=self.patients[indices],
            findings=self.findings[indices],
            diagnoses=self.diagnoses[indices],
            split=None if self.split is None else self.split[indices],
            attributes={name: values[indices] for name, values in self.attributes.items()},
        )

    def exclude_rows(self, is_excluded: ArrayLike, reason: str) -> "Dataset":
        """Return the rows outside the mask `is_excluded`, with its count in `exclusions` under `reason`."""
        dataset = self.select(~np.asarray(is_excluded, bool))
        count = self.exclusions.get(reason, 0) + len(self) - len(dataset)
        return replace(dataset, exclusions=self.exclusions | ({reason: count} if count else {}))

    def add_notes(self, *notes: str) -> "Dataset":
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))


def binarize_diagnoses(diagnoses: NDArray[np.integer], class_count: int) -> NDArray[np.integer]:
    """Return one-against-rest labels, [images, `class_count`]: 1, 0, or `IGNORED` without a diagnosis."""
    column = diagnoses[:, None]
    return np.where(column >= 0, column == np.arange(class_count), IGNORED)
