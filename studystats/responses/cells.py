"""A dictionary-encoded column of text, so that each distinct label is parsed only once."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError
from studystats.common.normalization import match_labels, normalize_label


@dataclass(frozen=True)
class Cells:
    """Cell i has the text `labels[codes[i]]`, and came from row `lines[i]` of the column `headers[i]`.

    `labels[0]` is the empty string, and every other label occurs in `codes`. `role` and `missing` are the
    `name` and `missing` of the column's `ColumnSchema`.
    """

    labels: list[str]
    codes: NDArray[np.intp]
    lines: NDArray[np.intp]
    headers: NDArray[np.object_]
    role: str = ""
    missing: tuple[str, ...] = ()

    @classmethod
    def from_texts(cls, texts: Sequence[str], lines: NDArray[np.intp], header: str) -> Cells:
        """Encode the `texts` in the rows `lines` of the column `header`."""
        return cls(*_encode_texts(texts), lines, np.broadcast_to(np.array(header, dtype=object), len(lines)))

    @classmethod
    def from_constant(cls, text: str, lines: NDArray[np.intp]) -> Cells:
        """Repeat `text` for each of the rows `lines`."""
        return cls.from_texts([text] * len(lines), lines, "a value in the spec")

    @classmethod
    def from_row_numbers(cls, lines: NDArray[np.intp]) -> Cells:
        """Make an id such as "row 2" for each of `lines`."""
        return cls.from_texts([f"row {line}" for line in lines], lines, "row")

    @classmethod
    def from_parts(cls, parts: Sequence[Cells]) -> Cells:
        """Concatenate `parts`."""
        labels, codes = _encode_texts([label for part in parts for label in part.labels])
        starts = np.cumsum([0, *(len(part.labels) for part in parts)])
        return cls(
            labels,
            np.concatenate([codes[start + part.codes] for start, part in zip(starts, parts, strict=False)]),
            np.concatenate([part.lines for part in parts]),
            np.concatenate([part.headers for part in parts]),
        )

    @property
    def is_filled(self) -> NDArray[np.bool_]:
        """The mask of the cells that are not empty."""
        return self.codes > 0

    def select_rows(self, selection: NDArray[np.intp] | NDArray[np.bool_]) -> Cells:
        """Return the cells at `selection`, which holds indices or is a mask."""
        if selection.dtype == bool and selection.all():
            return self
        codes = self.codes[selection]
        is_used = np.bincount(codes, minlength=len(self.labels)) > 0
        is_used[0] = True
        labels = self.labels if is_used.all() else [self.labels[code] for code in np.flatnonzero(is_used)]
        codes, lines, headers = (
            (np.cumsum(is_used) - 1)[codes],
            self.lines[selection],
            self.headers[selection],
        )
        return replace(self, labels=labels, codes=codes, lines=lines, headers=headers)

    def reduce_groups(self, groups: NDArray[np.intp], source: str, group_name: str) -> Cells:
        """Return one cell per group: its first filled cell, or else its first.

        Args:
            groups: The group index of each cell.
            source: The file's name, for the error message.
            group_name: What a group is, such as "participant", for the error message.

        Raises:
            InputError: Two filled cells of one group differ.
        """
        first_rows = np.zeros(groups.max(initial=-1) + 1, np.intp)
        for rows in (np.arange(len(groups))[::-1], np.flatnonzero(self.is_filled)[::-1]):
            first_rows[groups[rows]] = rows
        if (
            conflicts := np.flatnonzero(self.is_filled & (self.codes != self.codes[first_rows][groups]))
        ).size:
            raise InputError(
                f"{source} gives one {group_name} two values of something that cannot change. "
                "Correct these cells:",
                (
                    f"{self.format_location(row)}: '{self.get_text(row)}', but row {self.lines[first_row]} "
                    f"has '{self.get_text(first_row)}'"
                    for row, first_row in zip(conflicts, first_rows[groups[conflicts]], strict=True)
                ),
            )
        return self.select_rows(first_rows)

    def map_labels(self, recode: Callable[[str], str]) -> Cells:
        """Replace each label but the empty one with `recode(label)`."""
        labels, codes = _encode_texts([recode(label) if label else "" for label in self.labels])
        return replace(self, labels=labels, codes=codes[self.codes])

    def merge_spellings(self) -> Cells:
        """Replace labels that `normalize_label` makes equal with the most frequent of them."""
        spellings: dict[str, str] = {}
        for code in np.argsort(-np.bincount(self.codes), kind="stable").tolist():
            spellings.setdefault(normalize_label(self.labels[code]), self.labels[code])
        return self.map_labels(lambda label: spellings[normalize_label(label)])

    def match_labels(self, labels: Iterable[str]) -> NDArray[np.bool_]:
        """Return the mask of the cells that equal one of `labels` under `match_labels`."""
        matches = match_labels(self.labels, list(labels))
        return np.array([label in matches for label in self.labels])[self.codes]

    def get_text(self, index: int | np.integer) -> str:
        """Return the text of cell `index`."""
        return self.labels[self.codes[index]]

    def format_location(self, index: int | np.integer) -> str:
        """Return the row and column of cell `index` in the file."""
        return f"row {self.lines[index]}, column '{self.headers[index]}'"

    def format_errors(self, causes: Mapping[str, str]) -> Iterator[str]:
        """Yield a message for each label in `causes`, with its first location, cause and cell count."""
        if causes:
            codes, first_indices, counts = np.unique(self.codes, return_index=True, return_counts=True)
            for code, index, count in zip(codes, first_indices, counts, strict=True):
                if (label := self.labels[code]) in causes:
                    suffix = f" ({count:,} cells)" if count > 1 else ""
                    yield f"{self.format_location(index)}: '{label}' {causes[label]}{suffix}"


CellsByRole = dict[str, Cells]


def combine_codes(first: NDArray[np.intp], *others: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return one code, from 0 without gaps, for each combination of the codes `first` and `others`.

    A missing value, coded -1, counts as a value of its own.
    """
    combined = first
    for codes in others or [np.zeros_like(first)]:
        combined = np.unique(combined * (codes.max(initial=0) + 2) + codes, return_inverse=True)[1]
    return combined


def reject_duplicate_keys(
    source: str, key_name: str, keys: NDArray[np.intp], key_columns: list[Cells]
) -> None:
    """Raise `InputError` listing the rows whose key also occurs in an earlier row.

    Args:
        source: The file's name, for the error message.
        key_name: What a key identifies, such as "participant and case".
        keys: The key of each row.
        key_columns: The cells that the message quotes for a row.
    """
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    original_rows = first_rows[groups]
    if (duplicates := np.flatnonzero(original_rows != np.arange(len(keys)))).size:
        lines = key_columns[0].lines
        row_pairs = zip(duplicates, original_rows[duplicates], strict=True)
        raise InputError(
            f"{source} repeats a {key_name}, and either answer might be the meant one. If they are separate "
            "readings, give the column that distinguishes them the role condition or session. Keep one of "
            "each otherwise:",
            (
                f"rows {lines[original_row]} and {lines[row]}: "
                + ", ".join(f"'{cells.get_text(row)}'" for cells in key_columns)
                for row, original_row in row_pairs
            ),
        )


def _encode_texts(texts: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """Return the distinct `texts` in order of occurrence, after "", and the index of each text in them."""
    code_by_label = defaultdict(itertools.count(1).__next__, {"": 0})
    codes = np.fromiter(map(code_by_label.__getitem__, texts), np.intp, len(texts))
    return list(code_by_label), codes
