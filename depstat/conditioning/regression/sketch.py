"""A random compression of the rows, for ranking candidate terms cheaply."""

import numpy as np

from depstat.backend import FloatArray, iter_chunks
from depstat.conditioning.projection import Projection, build_indicators

BUCKET_COUNT = 3000  # gives a test statistic to within 3%, and exceeds twice the most terms
MIN_ROWS = 3 * BUCKET_COUNT  # an exact test of fewer is as fast


class RowSketch:
    """A model whose rows are summed in buckets with random signs (Clarkson and Woodruff 2013)."""

    def __init__(self, projection: Projection) -> None:
        self._projection, (codes, counts, _) = projection, projection.factor
        signs = np.random.default_rng(0).choice([-1.0, 1.0], projection.n)
        self._matrix = build_indicators(np.arange(projection.n) % BUCKET_COUNT, BUCKET_COUNT)
        self._matrix.data = signs
        self._levels = self._matrix @ build_indicators(codes, len(counts)).T
        self._model = Projection.for_intercept(BUCKET_COUNT)
        self.add_orthonormal(projection.basis)

    def add_orthonormal(self, columns: FloatArray) -> None:
        signs, sums = self._matrix.data, np.zeros((BUCKET_COUNT, columns.shape[1]))
        for rows in iter_chunks(len(signs), 1, BUCKET_COUNT):  # `columns` may have any strides
            sums[: rows.stop - rows.start] += signs[rows, None] * columns[rows]
        self._model = self._model.add_terms(sums)

    def compress_terms(self, terms: FloatArray) -> FloatArray:
        """Return the sums of `terms` in the buckets, minus those of their means by level."""
        return self._matrix @ terms - self._levels @ self._projection.compute_level_means(terms)

    def estimate_explained_sum(
        self, compressed: FloatArray, products: FloatArray
    ) -> tuple[float, int]:
        """Return the sum of squares and the rank of terms, from their exact residual `products`."""
        residuals = self._model.compute_residuals(compressed)
        scales = 1 / np.sqrt(np.einsum("ij,ij->j", compressed, compressed) + 1e-12)
        variances, axes = np.linalg.eigh(residuals.T @ residuals * scales * scales[:, None])
        is_kept = variances > 1e-9
        effects, df = (products * scales) @ axes[:, is_kept], int(is_kept.sum())
        # This factor removes the bias of an inverse Wishart matrix.
        factor = (self._model.residual_df - df) / BUCKET_COUNT
        return float(effects**2 @ (1 / variances[is_kept])) * factor, df
