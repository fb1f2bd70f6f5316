"""Features of x and y, minus their conditional means."""

from collections.abc import Callable

import numpy as np

from depstat.backend import FloatArray
from depstat.conditioning.adjustment import Adjustment
from depstat.conditioning.projection import Rows
from depstat.data import Variable
from depstat.features.basis import Features

MAX_RESCALING_ROWS = 20_000  # estimate a covariance to within 1%
MIN_RESCALED_VARIANCE = 0.1  # a direction with less is mostly regression error
type FeatureGetter = Callable[[Variable], Features]


class ResidualFeatures:
    """The residuals of the features of an adjustment's variables, which must not be constant."""

    def __init__(self, adjustment: Adjustment, get_features: FeatureGetter) -> None:
        self.adjustment, self.projection = adjustment, adjustment.projection
        self.n, (x, y) = self.projection.n, map(get_features, adjustment.variables)
        self.weights, self.sizes = (x.basis.weights, y.basis.weights), (x.basis.size, y.basis.size)
        self._compute_residuals = self.projection.fit_residuals(
            lambda rows: np.hstack([f.basis.take(f.codes[rows]) for f in (x, y)]), sum(self.sizes)
        )
        residuals = self._compute_residuals(slice(0, self.n, self.n // MAX_RESCALING_ROWS + 1))
        self._rescalings = list(map(_compute_rescaling, np.hsplit(residuals, [self.sizes[0]])))
        if self.projection.root_weights is not None:  # whitening would shrink the heaviest rows
            self._rescalings = list(map(np.eye, self.sizes))

    def take(self, rows: Rows) -> tuple[FloatArray, FloatArray]:
        """Return the residual features of x and of y."""
        residuals, p = self._compute_residuals(rows), self.sizes[0]
        return residuals[:, :p] @ self._rescalings[0], residuals[:, p:] @ self._rescalings[1]


def _compute_rescaling(residuals: FloatArray) -> FloatArray:
    """Return a matrix that restores unit variance, down to `MIN_RESCALED_VARIANCE`."""
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    gain = np.where(variances > 1e-10, np.maximum(variances, MIN_RESCALED_VARIANCE) ** -0.5, 0)
    return (axes * gain) @ axes.T
