"""Resampling schemes. A scheme draws row indices or multipliers, and computes no statistic."""

from collections.abc import Callable

from depstat.resampling.bootstrap import Bootstrap
from depstat.resampling.permutation import Permutation
from depstat.resampling.protocols import ResamplingScheme

SCHEMES: dict[str, Callable[[int], ResamplingScheme]] = {
    "permutation": Permutation,
    "bootstrap": Bootstrap,
}
