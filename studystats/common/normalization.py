"""Normalization and parsing of names, ids, labels, numbers and booleans."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

# What R, SPSS, SAS, pandas, databases and spreadsheets write for an empty cell, case-folded.
EMPTY_CELLS = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "."})
# Only in a column of numbers do the others mean "missing" too: elsewhere "none" is a label like any other.
MISSING_NUMBERS = EMPTY_CELLS | {"none", "-"}
SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!")
# Keyed by `normalize_label`.
YES_NO = {
    **dict.fromkeys(("yes", "y", "true", "t", "1.0", "positive", "pos", "present", "checked"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f", "0.0", "negative", "neg", "absent", "unchecked"), 0.0),
}
# 1,500 or 1.500, which is 1.5 in one locale and 1500 in another.
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WHOLE_NUMBER = re.compile(r"([+-]?)(0|[1-9]\d*|(?=[.,]0))([.,]0*(e[+-]?0+)?)?")
_LEADING_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)")
_NAME_SEPARATORS = re.compile(r"[\s_-]+")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without the spaces, hyphens and underscores between words.

    A sign and a separator between digits are kept, so that "-1" is not "1", and "Q1_1" is not "Q11".
    """
    name = unicodedata.normalize("NFKC", name).casefold().strip()

    def replace_separator(match: re.Match[str]) -> str:
        before, after = name[: match.start()][-1:], name[match.end() :][:1]
        if before.isdigit() and after.isdigit():
            return "_"
        return "" if before and after else "-" * match[0].count("-")

    return _NAME_SEPARATORS.sub(replace_separator, name)


def normalize_id(name: str) -> str:
    """Return a key that ignores the case and Unicode form of `name`. 7.0 equals 7, but 007 does not."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return name[:-2] if name.endswith(".0") and name[:-2].isdigit() else name


def normalize_unpadded_id(name: str) -> str:
    """Return `normalize_id` of `name` without the leading zeros of its numbers, so that P007 equals p7."""
    return _LEADING_ZEROS.sub("", normalize_id(name))


def normalize_label(label: str) -> str:
    """Return a key for `label` that ignores case, spacing, Unicode form and a closing full stop.

    A whole number has the key "7.0" with or without zero decimals, which software adds to a column. Any other
    number is compared as text, since 1.1 and 1.10, or 01 and 1, may be two labels.
    """
    label = unicodedata.normalize("NFKC", label).replace("\N{MINUS SIGN}", "-")
    if (match := _WHOLE_NUMBER.fullmatch(label.strip())) and not MAYBE_THOUSANDS.fullmatch(label):
        return f"{int(match[1] + (match[2] or '0'))}.0" if len(label) < 100 else label
    words = " ".join(label.casefold().replace("_", " ").split())
    return words.removesuffix(".") or words


def match_labels(cells: Iterable[str], labels: Sequence[str]) -> dict[str, int]:
    """Return the index in the declared `labels` of each of the distinct `cells` that matches one.

    They match by `normalize_label`. A label that no cell matches so also matches the one cell that is the
    same number: "0.5" matches "0,50".
    """
    index_by_key = {normalize_label(label): index for index, label in enumerate(labels)}
    keys = {cell: normalize_label(cell) for cell in cells}
    used_keys = set(keys.values())
    for key in index_by_key.keys() - used_keys:
        if (number := parse_number(key)) is not None:
            equal_keys = [other for other in used_keys if parse_number(other) == number]
            if len(equal_keys) == 1:
                index_by_key.setdefault(equal_keys[0], index_by_key[key])
    return {cell: index_by_key[key] for cell, key in keys.items() if key in index_by_key}


def parse_yes_no(text: str) -> float | None:
    """Return 1 if `text` means yes, 0 if it means no, and otherwise None."""
    number = parse_number(text)
    return YES_NO.get(normalize_label(text) if number is None else repr(number + 0.0))


def parse_number(text: str) -> float | None:
    """Parse `text` as a finite number with a decimal point or comma; return None if it is not one."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def parse_fraction(text: str) -> float | None:
    """Parse `text` such as "0.15" or "15%" as 0.15; return None if it is neither form."""
    number = parse_number(text.removesuffix("%"))
    return number / 100 if number is not None and text.endswith("%") else number
