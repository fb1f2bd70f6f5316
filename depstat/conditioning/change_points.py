"""Changes in the mean of a sequence, by binary segmentation (Scott and Knott 1974)."""

import numpy as np

from depstat.backend import FloatArray, IntArray

PRIOR_ROW_COUNT = 4  # added to a segment's length, so that an outlier at one end is no change


def compute_split_gains(sums: FloatArray, counts: IntArray) -> FloatArray:
    """Return the reduction in squared error of a split after each index of the last axis.

    `sums` and `counts` are cumulative along that axis.
    """
    totals, sizes = sums[..., -1:], counts[..., -1:].clip(1)
    contrasts = sums - totals * (counts / sizes)
    return contrasts**2 * (sizes / (counts * (sizes - counts) + PRIOR_ROW_COUNT * sizes))


def find_best_split(values: FloatArray) -> tuple[float, int]:
    """Return the largest gain, and the number of values before that split."""
    gains = compute_split_gains(values.cumsum(), np.arange(1, len(values) + 1))
    return float(gains.max()), int(gains.argmax()) + 1
