"""What all tests share: array types, the alternatives, the bounds of p, and Holm's correction."""

import itertools
import sys
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError

type Floats = NDArray[np.float64]
type Codes = NDArray[np.intp]
type Mask = NDArray[np.bool_]
Alternative = Literal["two-sided", "greater", "less"]
MIN_P_VALUE = sys.float_info.min


def check_choice(name: str, value: object, literal_type: object) -> None:
    """Raise `InputError` unless `value`, the argument called `name`, is a member of `literal_type`."""
    if value not in get_args(literal_type):
        raise InputError(f"{name} must be one of {', '.join(get_args(literal_type))}, not {value!r}.")


def clip_p_value(p: float) -> float:
    """Clip `p` to [`MIN_P_VALUE`, 1], since rounding can give 0 or exceed 1."""
    return min(max(float(p), MIN_P_VALUE), 1.0)


def combine_tails(less: float, greater: float, alternative: Alternative) -> float:
    """Return the p-value for `alternative`, given the tails `less` and `greater` of a symmetric null."""
    return clip_p_value({"less": less, "greater": greater, "two-sided": 2 * min(less, greater)}[alternative])


def adjust_holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust `p_values` by Holm's (1979) method, as R's `p.adjust` does. None does not count as a test."""
    ordered = sorted(p for p in p_values if p is not None)
    scaled = (min((len(ordered) - rank) * p, 1.0) for rank, p in enumerate(ordered))
    # Equal p-values get equal adjusted values, so a p-value can serve as the key.
    adjusted = dict(zip(ordered, itertools.accumulate(scaled, max), strict=True))
    return [None if p is None else adjusted[p] for p in p_values]
