"""Validation of numeric columns: rounding errors, and a final row of totals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from depstat.validation import warn_caller

FLOAT64_TOLERANCE = 2.0**-46  # 64 times the machine epsilon
FLOAT32_TOLERANCE = 2.0**-21  # 4 times the machine epsilon
CANCELLATION_TOLERANCE, MAX_CANCELLATION_ERROR = 1e-9, 1e-7  # relative and absolute
MIN_SEPARATION = 1000  # the smallest gap between distinct values, in units of the tolerance
PROBE_SIZE = 100
MIN_SUMMAND_COUNT = 8


def merge_rounding_errors(data: NDArray[Any], *, is_float32: bool) -> NDArray[Any]:
    """Equate the values of a discrete column that differ only by floating-point rounding.

    The rounding error of `price * rate / price` depends on `price`, and ranks would expose it.
    Data that resolve their dtype's precision, such as large integers, are returned unchanged.
    """
    if data.dtype.kind != "f":
        return data
    tolerance = FLOAT32_TOLERANCE if is_float32 else FLOAT64_TOLERANCE
    # Adjacent floats have adjacent bit patterns. As an unsigned integer, a gap of 0 wraps around.
    bits = data[:: len(data) // PROBE_SIZE + 1].view(np.uint64).copy()
    bits.sort()
    if not np.count_nonzero(
        bits[1:] - bits[:-1] - 1 < int(max(tolerance, CANCELLATION_TOLERANCE) * 2**53)
    ):
        return data
    is_finite = np.isfinite(data)
    if not is_finite.any():
        return data
    values, codes = np.unique(data[is_finite], return_inverse=True)
    scales, gaps = tolerance * abs(values), np.diff(values)
    if len(values) < min(
        len(data) / 3, 200
    ):  # a difference of large numbers takes few distinct values
        scales = scales.clip(
            np.minimum(CANCELLATION_TOLERANCE * abs(values), MAX_CANCELLATION_ERROR)
        )
    is_error = gaps < scales[1:]
    starts = np.flatnonzero(np.r_[True, ~is_error])
    merged = np.repeat(values[starts], np.diff(starts, append=len(values)))
    is_separated = (is_error | (gaps > MIN_SEPARATION * scales[1:])).all()
    are_exact_integers = (values % 1 == 0).all() and abs(values).max() <= 2**53
    if are_exact_integers or not is_separated or (values - merged > scales).any():
        return data
    data = data.copy()
    data[is_finite] = merged[codes]
    return data


def check_total_row(name: str, data: NDArray[Any]) -> None:
    """Warn if the last value is the sum of the others."""
    if len(data) and data[-1] != data[-1]:  # blank rows can follow the total
        data = data[~np.isnan(data)]
    if len(data) <= MIN_SUMMAND_COUNT:
        return
    last, others = abs(float(data[-1])), data[:-1]
    # Few columns pass this constant-time test, so few need the sum.
    if not last < np.inf or 2.5 * max(map(abs, others[:16].tolist())) >= last:
        return
    magnitudes = abs(others[~np.isnan(others)].astype(np.float64))
    is_largest = len(magnitudes) >= MIN_SUMMAND_COUNT and last > 2.5 * magnitudes.max()
    if is_largest and abs(np.nansum(others, dtype=np.float64) / data[-1] - 1) < 1e-4:
        warn_caller(
            f"The last value of `{name}`, {data[-1]:g}, is the sum of the others. If that row is a "
            "total, drop it: it counts as an observation."
        )
