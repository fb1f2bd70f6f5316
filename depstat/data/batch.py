"""Many simulated samples of equal size, stored so that a measure can vectorize over them."""

from functools import cached_property
from typing import Any

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data.column import Variable
from depstat.data.containers import split_columns
from depstat.data.reading import read_column_unchecked
from depstat.data.sample import Sample


class VariableBatch:
    """Replicates of one variable. Sorting and ranking are cached for all measures."""

    def __init__(self, replicates: Any, name: str) -> None:
        self._replicates, self._name = replicates, name
        self.replicate_count, self.n = len(replicates), len(replicates[0])

    @cached_property
    def is_numeric(self) -> bool:
        """Whether every replicate is one column of finite floats, as `values` requires."""
        first = self._replicates[0]
        is_float = isinstance(first, np.ndarray) and first.ndim == 1 and first.dtype.kind == "f"
        return is_float and bool(np.isfinite(self.values).all())

    @cached_property
    def values(self) -> FloatArray:  # (replicate_count, n)
        return np.asarray(self._replicates, dtype=np.float64)

    @cached_property
    def sort_indices(self) -> IntArray:
        """Indices into the flattened `values` that sort each replicate."""
        return np.argsort(self.values) + self.n * np.arange(self.replicate_count)[:, None]

    @cached_property
    def sorted_values(self) -> FloatArray:
        return self.values.take(self.sort_indices)

    @cached_property
    def ranks(self) -> IntArray:
        ranks = np.empty(self.sort_indices.shape, dtype=np.intp)
        ranks.reshape(-1)[self.sort_indices] = np.arange(self.n)
        return ranks

    @cached_property
    def is_untied(self) -> bool:
        if not self.is_numeric:
            return False
        return bool((self.sorted_values[:, 1:] > self.sorted_values[:, :-1]).all())

    @cached_property
    def variables(self) -> list[Variable]:
        return [
            Variable(
                tuple(read_column_unchecked(*raw)[0] for raw in split_columns(values, self._name))
            )
            for values in self._replicates
        ]


class SampleBatch:
    """Replicate i of `x`, paired with replicate i - `shift` of `y`."""

    def __init__(self, x: VariableBatch, y: VariableBatch, shift: int = 0) -> None:
        self.x, self.y, self.n, self.replicate_count = x, y, x.n, x.replicate_count
        self.y_replicates = np.roll(np.arange(x.replicate_count), shift)

    @property
    def is_numeric(self) -> bool:
        return self.x.is_numeric and self.y.is_numeric

    @property
    def is_untied(self) -> bool:
        return self.x.is_untied and self.y.is_untied

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Values that several measures derive from the batch."""
        return {}

    @cached_property
    def y_ranks_by_x(self) -> IntArray:
        """The (replicate_count, n) ranks of y, in increasing order of x."""
        return self.y.ranks[self.y_replicates].take(self.x.sort_indices)

    def get_values(self) -> tuple[FloatArray, FloatArray]:
        return self.x.values, self.y.values[self.y_replicates]

    def build_samples(self) -> list[Sample]:
        pairs = zip(self.x.variables, self.y_replicates, strict=True)
        return [Sample(x, self.y.variables[index]) for x, index in pairs]
