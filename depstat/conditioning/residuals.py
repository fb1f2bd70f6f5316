"""Features of x and y, minus their conditional means."""

from collections.abc import Callable

import numpy as np

from depstat.backend import FloatArray
from depstat.conditioning.adjustment import Adjustment
from depstat.conditioning.projection import Rows
from depstat.data import Variable
from depstat.features.bands import BandedFeatureMap
from depstat.features.basis import Features

MAX_RESCALING_ROWS = 20_000  # estimate a covariance to within 1%
type FeatureGetter = Callable[[Variable], Features]


class ResidualFeatures:
    """The residuals of the features of an adjustment's variables, which must not be constant."""

    def __init__(self, adjustment: Adjustment, get_features: FeatureGetter) -> None:
        self.adjustment, self.projection = adjustment, adjustment.projection
        get_features = BandedFeatureMap(1).get_features if adjustment.is_linear else get_features
        self.n, (x, y) = self.projection.n, map(get_features, adjustment.variables)
        self.weights, self.sizes = (x.basis.weights, y.basis.weights), (x.basis.size, y.basis.size)
        self._compute_residuals = self.projection.fit_residuals(
            lambda rows: np.hstack([f.basis.take(f.codes[rows]) for f in (x, y)]), sum(self.sizes)
        )
        residuals = self._compute_residuals(slice(0, self.n, self.n // MAX_RESCALING_ROWS + 1))
        sides = np.hsplit(residuals, [self.sizes[0]])
        self._rescalings = [_compute_rescaling(side, adjustment.min_variance) for side in sides]
        if self.projection.root_weights is not None:  # whitening would shrink the heaviest rows
            self._rescalings = list(map(np.eye, self.sizes))

    def take(self, rows: Rows) -> tuple[FloatArray, FloatArray]:
        """Return the residual features of x and of y."""
        residuals, p = self._compute_residuals(rows), self.sizes[0]
        return residuals[:, :p] @ self._rescalings[0], residuals[:, p:] @ self._rescalings[1]


def _compute_rescaling(residuals: FloatArray, min_variance: float) -> FloatArray:
    """Return a matrix that restores unit variance, down to `min_variance`."""
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    gain = np.where(variances > 1e-10, np.maximum(variances, min_variance) ** -0.5, 0)
    return (axes * gain) @ axes.T
