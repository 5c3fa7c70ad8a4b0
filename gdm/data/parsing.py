"""Parsing one numeric cell, with its unit, or as weeks with days."""

import math
import re
import unicodedata
from collections.abc import Collection
from typing import Literal

from gdm.data.features import WEEKS, Feature
from studystats.common.normalization import MISSING_NUMBERS, parse_number
from studystats.common.tables import ValueParseError

GestationComma = Literal["days", "decimal"]
MAX_CELL_LENGTH = 200
MAX_MAGNITUDE = 1e12
POUND_IN_KG = 0.45359237

# Patterns of a normalized unit, each with the factor that converts to the feature's unit.
_WEEK_UNIT_FACTORS = {"(w|wks?|weeks?|/40)": 1.0, "(d|days?)": 1 / 7}
_UNIT_FACTORS = {
    "age": {"(y|yrs?|years?)(old)?|yo": 1.0},
    "weight": {
        "kgs?|kilos?|kilogram(me)?s?": 1.0,
        "lbs?|pounds?": POUND_IN_KG,
        "st|stones?": 14 * POUND_IN_KG,
    },
    "white_cell_count": {
        "10e?9(cells)?/l|g/l|(cells)?/nl|(10e?3|1000|k|thou|thousand)(cells)?/(ul|mm3)": 1.0,
        "(cells)?/(ul|mm3)": 1e-3,
        "(cells)?/l": 1e-9,
    },
}
_UNIT_EXAMPLES = {"age": "years", "weight": "kg, lb or st", "white_cell_count": "10^9/L or /uL"}
# For any model, a value outside these ranges is a typing error or in another unit.
PLAUSIBLE_RANGES = {
    "age": (9, 70),
    "weight": (25, 400),
    "white_cell_count": (0.1, 300),
    "gestational_age": (2, 45),
}

# Full-width characters and the minus sign. NFKC would also turn 10² into 102.
_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)} | {0x2212: ord("-")}
_QUANTITY = re.compile(r"([+-]?[\d.,]+(?:e[+-]?\d+)?)\s*(.*)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*([.,]\d+)?")
_WEEKS_AND_DAYS = re.compile(
    r"(\d{1,2}) ?(?:(?:w|wks?|weeks?) ?(?:[+,]|and)?|\+| (?=\d/7)) ?"
    r"(\d{1,2}) ?(?:d|days?|/7|/40)? ?(?:w|wks?|weeks?)?"
)
_WEEKS_COMMA_DAYS = re.compile(r"(\d{1,2}),(\d)")
_STONES_AND_POUNDS = re.compile(r"(\d{1,2}) ?(?:st|stones?) ?(\d{1,2}(?:\.\d+)?) ?(?:lbs?|pounds?)?")


def quote_text(text: str) -> str:
    """Quote `text` for a message, truncated to 40 characters and with control characters escaped."""
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def get_unit_factor(feature: Feature, unit: str) -> float | None:
    """Return the factor that converts `unit` to the unit of `feature`; None if there is none."""
    key = unicodedata.normalize("NFKC", unit).casefold()
    if key and key == unicodedata.normalize("NFKC", feature.unit).casefold():
        return 1.0
    key = re.sub(r"micro ?lit(re|er)|mcl|μl", "ul", key.replace("per", "/"))
    key = re.sub(r"^[x×]|[\s^*._]", "", key.strip())
    factors = _WEEK_UNIT_FACTORS if feature.unit == WEEKS else _UNIT_FACTORS.get(feature.name, {})
    return next((factor for pattern, factor in factors.items() if re.fullmatch(pattern, key)), None)


def find_cell_unit(feature: Feature, text: str) -> str | None:
    """Return the unit of `feature` that follows the first number in `text`, or None."""
    text = " ".join(text.casefold().split())
    if feature.name == "weight" and _STONES_AND_POUNDS.fullmatch(text):
        return "st"
    match = _QUANTITY.fullmatch(text)
    return match[2] if match and match[2] and get_unit_factor(feature, match[2]) else None


def has_decimal_weeks(cells: Collection[str]) -> bool:
    """Return whether enough of `cells`, such as 12,8, can only be weeks with a decimal comma."""
    numbers = [cell for cell in cells if "," in cell and parse_number(cell) is not None]
    decimal_count = sum(not re.search(",[0-6]$", cell) for cell in numbers)
    # One typing error such as 12,7 must not turn a column of weeks and days into decimals.
    return decimal_count > max(1, len(numbers) / 10)


def parse_value(
    feature: Feature, text: str, *, factor: float = 1.0, comma: GestationComma | None = None
) -> float:
    """Parse one cell of a numeric feature.

    Args:
        feature: The feature that the cell is a value of.
        text: The cell.
        factor: Converts a number without a unit to the unit of `feature`.
        comma: Whether the digit after a comma in weeks is days or a decimal; None if that is unknown.

    Returns:
        The value, or NaN if it is missing.

    Raises:
        ValueParseError: `text` is malformed, ambiguous or outside the plausible range.
    """
    if len(text) > MAX_CELL_LENGTH:
        raise ValueParseError("is too long to be a value")
    text = " ".join(text.casefold().split()).translate(_TO_ASCII)
    if text in MISSING_NUMBERS:
        return math.nan
    candidates = _list_interpretations(feature, text, factor, comma)
    low, high = PLAUSIBLE_RANGES.get(feature.name, (-MAX_MAGNITUDE, MAX_MAGNITUDE))
    if plausible := [candidate for candidate in candidates if low <= candidate <= high]:
        return plausible[0]
    is_per_microlitre = feature.name == "white_cell_count" and candidates[0] > high
    hint = "; for a count per microlitre, give the unit: /uL" if is_per_microlitre else ""
    raise ValueParseError(f"is not possible: expected {feature.format_range(low, high)}{hint}")


def _list_interpretations(
    feature: Feature, text: str, factor: float, comma: GestationComma | None
) -> list[float]:
    """Return the values that `text` may denote, in order of preference: 9.8 and 9800 for "9,800"."""
    if feature.unit == WEEKS and (match := _WEEKS_AND_DAYS.fullmatch(text)):
        if int(match[2]) > 6:
            raise ValueParseError("has more than 6 days")
        return [int(match[1]) + int(match[2]) / 7]
    if feature.name == "weight" and (match := _STONES_AND_POUNDS.fullmatch(text)):
        if float(match[2]) >= 14:
            raise ValueParseError("has more than 13 pounds")
        return [(14 * int(match[1]) + float(match[2])) * POUND_IN_KG]
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueParseError("is not a number")
    number, unit = match.groups()
    # A feature of the user's own has no unit, and takes a percentage as it is displayed.
    unit = "" if unit == "%" and not feature.unit else unit
    if unit and not (factor := get_unit_factor(feature, unit) or 0):
        examples = "14+2, 14w2d or weeks" if feature.unit == WEEKS else _UNIT_EXAMPLES.get(feature.name)
        raise ValueParseError(f"is not a number in {examples}" if examples else "is not a plain number")
    if feature.unit == WEEKS and factor == 1 and (match := _WEEKS_COMMA_DAYS.fullmatch(number)):
        weeks, digit = int(match[1]), int(match[2])
        if comma == "days" and digit > 6:
            raise ValueParseError("has more than 6 days")
        if 0 < digit <= 6 and comma is None:
            raise ValueParseError(
                f"may be {weeks}+{digit} or {weeks}.{digit} weeks: "
                "say which with --gestation-comma days or --gestation-comma decimal"
            )
        return [weeks + digit / 7 if comma == "days" else float(f"{weeks}.{digit}")]
    grouped = parse_number(number.replace(match[1], "")) if (match := _THOUSANDS.fullmatch(number)) else None
    candidates = [
        candidate * factor for candidate in (parse_number(number), grouped) if candidate is not None
    ]
    if not candidates:
        raise ValueParseError("is not a number")
    return candidates
