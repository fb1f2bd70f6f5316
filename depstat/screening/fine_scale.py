"""The fine-scale test of every column of one block against every column of another."""

from functools import cached_property
from typing import Self

import numpy as np

from depstat.backend import Array, Backend, FloatArray, IntArray, get_namespace, iter_chunks
from depstat.data import Variable
from depstat.data.copies import compute_design_effect, compute_tie_probability, list_tied_pairs
from depstat.features.spectrum import get_fine_cells, get_response_features, has_fine_levels
from depstat.inference.fine_scale import LEVEL_SHARE, get_band_test, has_unequal_counts, sum_cells


class FineScaleColumns:
    """The sort orders and response features of complete columns, stored on `backend`."""

    def __init__(self, variables: list[Variable], backend: Backend) -> None:
        self._variables, columns = variables, [variable.columns[0] for variable in variables]
        self._columns, self._backend = columns, backend
        self.is_fine = np.array(list(map(has_fine_levels, columns)))
        self._counts = [get_fine_cells(column)[1] for column in columns]
        self._is_untied = np.array([column.n_levels == len(column.data) for column in columns])
        self._features = list(map(get_response_features, columns))
        self._skewness = np.array([features.skewness for _, features in self._features])

    @cached_property
    def _orders(self) -> Array:  # (columns, n)
        return self._backend.from_numpy(np.array([c.levels.argsort_rows() for c in self._columns]))

    @cached_property
    def _responses(self) -> Array:  # (columns, 2, n)
        responses = [features.values.take(codes, axis=1) for codes, features in self._features]
        return self._backend.from_numpy(np.array(responses))

    @cached_property
    def _level_codes(self) -> tuple[IntArray, FloatArray]:
        """The (n, columns) level indices, and the probability that two rows of a column tie."""
        levels = [column.levels for column in self._columns]
        probabilities = [compute_tie_probability(counts) for _, counts, _ in levels]
        return np.column_stack([c.astype(np.int32) for c, *_ in levels]), np.array(probabilities)

    def estimate_design_effects(
        self, columns: slice, other: Self, other_columns: slice
    ) -> FloatArray:
        """Return the design effect of copies for each pair, from the rare values of `columns`."""
        effects = np.ones((columns.stop - columns.start, other_columns.stop - other_columns.start))
        for i in np.flatnonzero(~self._is_untied[columns]):
            codes, probabilities = (values[..., other_columns] for values in other._level_codes)
            first, second = list_tied_pairs(variable := self._variables[columns.start + i])
            match_counts = (codes[first] == codes[second]).sum(axis=0)
            effects[i] = compute_design_effect(variable, match_counts, probabilities)
        return effects

    def compute_pvalues(
        self,
        columns: slice,
        other: Self,
        other_columns: slice,
        design_effects: FloatArray,
        max_pvalue: float,
    ) -> FloatArray:
        """Return the p-value for each of `other_columns` being a function of each of `columns`."""
        responses, skewness = other._responses[other_columns], other._skewness[other_columns]
        xp, indices = get_namespace(responses), np.arange(columns.start, columns.stop)
        pvalues, (count, _, n) = np.ones((len(indices), len(responses))), responses.shape
        untied = indices[self._is_untied[columns]]
        batches = [
            untied[k] for k in iter_chunks(len(untied), 4 * n * count, self._backend.chunk_size)
        ]
        batches += [[i] for i in indices[self.is_fine[columns] & ~self._is_untied[columns]]]
        for batch in batches:
            counts, orders = (
                self._counts[batch[0]],
                self._orders[self._backend.from_numpy(np.array(batch))],
            )
            values = xp.take(responses, orders.reshape(-1), axis=-1).reshape(
                count, 2, len(batch), n
            )
            values, diagonal = values.swapaxes(1, 2), self._backend.from_numpy(np.ones(2))
            if has_unequal_counts(counts):
                diagonal = values**2 @ self._backend.from_numpy(
                    (1 / counts).repeat(counts) / len(counts)
                )
            sums = sum_cells(values, counts)
            if (scales := design_effects[np.array(batch) - columns.start].T ** -0.5).min() < 1:
                sums = sums * self._backend.from_numpy(scales[..., None, None])
            pvalues[np.array(batch) - columns.start] = (
                get_band_test(counts)
                .compute_pvalues(sums, skewness[:, None], diagonal, LEVEL_SHARE * max_pvalue)
                .T
            )
        return pvalues
