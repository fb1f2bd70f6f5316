"""Features of several columns taken jointly."""

from collections.abc import Callable

import numpy as np

from depstat.backend import FloatArray, IntArray, iter_chunks
from depstat.data import Column, Variable
from depstat.features.basis import AffineFeatures, Features
from depstat.features.landmarks import LandmarkKernel
from depstat.features.whitening import fit_pca
from depstat.validation import UntestableError

MAX_FEATURES = 4000
MAX_PRODUCT_COLUMNS = 24


class MarginalFeatures:
    """The concatenated features of each column, which detect a signal in one column of many.

    `parts` holds, for each column, the cell index of every row and the features of every cell.
    """

    def __init__(self, variable: Variable, parts: list[tuple[IntArray, FloatArray]]) -> None:
        rows = variable.levels.get_representative_indices()
        self._parts = [(codes[rows].astype(np.int32), values) for codes, values in parts]
        ends = np.cumsum([values.shape[1] for _, values in parts])
        self.size = int(ends[-1])
        self.blocks = np.split(np.arange(self.size), ends[:-1])
        if self.size > MAX_FEATURES:
            raise UntestableError(
                f"`{variable.name}` requires {self.size:,} features, one for each category and a "
                f"few for each numeric column; the limit is {MAX_FEATURES:,}. Merge rare "
                "categories, or test the columns separately with `pairwise_test`."
            )

    def __call__(self, cells: IntArray) -> FloatArray:
        return np.hstack(self.list_blocks(cells))

    def list_blocks(self, cells: IntArray) -> list[FloatArray]:
        return [values.take(codes.take(cells), axis=0) for codes, values in self._parts]


class JointFeatureMap:
    """Whitened marginal features, products of two columns' trends, and kernel features.

    Column j of `coordinates` expresses raw feature j in the whitened features. `blocks` (paired
    with whether the data column is ordered), `products` and `kernel` index those columns.
    """

    def __init__(
        self, variable: Variable, build_column_features: Callable[[Column], Features]
    ) -> None:
        d = len(variable.columns)
        features_per_column = int(np.clip(72 // d, 3 if d < 300 else 2, 12))
        parts = []
        for column in variable.columns:
            codes, basis = build_column_features(column)
            size = None if column.is_unordered else features_per_column
            parts.append((codes, basis.values[:, :size].copy()))
        marginal = MarginalFeatures(variable, parts)
        self.blocks = [
            (block, not column.is_unordered)
            for block, column in zip(marginal.blocks, variable.columns, strict=True)
        ]
        trends = [
            j for j, (block, is_ordered) in enumerate(self.blocks) if is_ordered or len(block) == 1
        ]
        first, second = np.triu_indices(len(trends) * (len(trends) <= MAX_PRODUCT_COLUMNS), 1)
        kernel = _get_kernel_features(variable)

        def evaluate_raw(cells: IntArray) -> FloatArray:
            values = marginal.list_blocks(cells)
            leading = np.array([values[j][:, 0] for j in trends]).reshape(-1, len(cells))
            return np.hstack(
                [*values, (leading[first] * leading[second]).T, kernel.take(cells, axis=0)]
            )

        evaluate, scales, axes = fit_pca(variable.levels.counts, evaluate_raw, 1e-4)
        assert isinstance(evaluate, AffineFeatures)
        self.evaluate = evaluate
        self.coordinates = (axes * scales).T
        self.products = marginal.size + np.arange(len(first))
        self.kernel = np.arange(marginal.size + len(first), len(axes))


def _get_kernel_features(variable: Variable) -> FloatArray:
    """Return the kernel features of every cell, which a test and its estimate read many times."""
    if LandmarkKernel not in variable.cache:
        d, cells = len(variable.columns), np.arange(len(variable.levels.counts))
        kernel = LandmarkKernel(variable, 64 if d <= 4 else 24, np.sqrt(d) / 3)
        # In many dimensions a landmark is near itself alone, so its feature would mark one row.
        limits = kernel.compute_nearest_values()
        parts = [
            kernel(cells[chunk], limits).astype(np.float32) for chunk in iter_chunks(len(cells), 64)
        ]
        variable.cache[LandmarkKernel] = np.concatenate(parts)
    return variable.cache[LandmarkKernel]
