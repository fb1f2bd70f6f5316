"""Reductions of z, the (..., p, q) cross-moments of two sets of orthonormal features, to scores.

Under independence the entries of z have mean 0 and variance 1, and tend to independent normals.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import override

import numpy as np

from depstat.backend import Array, Constants, FloatArray, get_namespace, iter_chunks
from depstat.features.basis import FeatureWeights

SIGNAL_VARIANCE = 12.0  # the prior variance of a moment's mean, for a profile of one direction


class MomentReduction(ABC):
    def __init__(self, x: FeatureWeights, y: FeatureWeights) -> None:
        self.x, self.y = x, y
        self.shape = (x.size, y.size)
        self.cost: float = 10 * x.size * y.size
        """The approximate number of multiplications in one evaluation."""

    @abstractmethod
    def __call__(self, z: Array) -> Array:
        """Return the (...) scores."""

    @abstractmethod
    def compute_gradient(self, z: Array) -> Array:
        """Return the gradient of each score with respect to z, up to a positive factor."""

    @abstractmethod
    def compute_radius(self, score: FloatArray | float) -> FloatArray:
        """Transform scores monotonically, to a function of z whose Lipschitz constant is 1."""

    @abstractmethod
    def to_statistic(self, score: Array, n: int) -> Array:
        """Scale the score of `n` rows to the statistic that a test reports."""


class SumOfSquares(MomentReduction):
    """The squared Frobenius norm of the weighted moments."""

    def __init__(self, x: FeatureWeights, y: FeatureWeights) -> None:
        super().__init__(x, y)
        self._constants = Constants(x.profiles[0], y.profiles[0])

    @override
    def __call__(self, z: Array) -> Array:
        x, y = self._constants.cast_like(z)
        return (z * z) @ y @ x

    @override
    def compute_gradient(self, z: Array) -> Array:
        x, y = self._constants.cast_like(z)
        return x[:, None] * z * y

    @override
    def compute_radius(self, score: FloatArray | float) -> FloatArray:
        return np.sqrt(score / (self.x.profiles.max() * self.y.profiles.max()))

    @override
    def to_statistic(self, score: Array, n: int) -> Array:
        return score * n / (n - 1)


class DirectedMoment(MomentReduction):
    """The only moment times `direction`, or its absolute value if that is 0."""

    def __init__(self, x: FeatureWeights, y: FeatureWeights, direction: int) -> None:
        super().__init__(x, y)
        self._direction = direction

    @override
    def __call__(self, z: Array) -> Array:
        return self._direction * z[..., 0, 0] if self._direction else abs(z[..., 0, 0])

    @override
    def compute_gradient(self, z: Array) -> Array:
        return z

    @override
    def compute_radius(self, score: FloatArray | float) -> FloatArray:
        return np.asarray(score)

    @override
    def to_statistic(self, score: Array, n: int) -> Array:
        return score


class LargestSingularValue(MomentReduction):
    """The spectral norm of the weighted moments."""

    def __init__(self, x: FeatureWeights, y: FeatureWeights) -> None:
        super().__init__(x, y)
        self.cost *= 20 + min(self.shape)
        scale = np.sqrt(x.profiles.T * y.profiles)
        self._constants, self._max_scale = Constants(scale), scale.max()

    @override
    def __call__(self, z: Array) -> Array:
        (scale,) = self._constants.cast_like(z)
        return compute_largest_singular_value(z * scale)

    @override
    def compute_gradient(self, z: Array) -> Array:
        (scale,) = self._constants.cast_like(z)
        left, _, right = get_namespace(z).linalg.svd(z * scale, full_matrices=False)
        return left[..., :1] * right[..., :1, :] * scale

    @override
    def compute_radius(self, score: FloatArray | float) -> FloatArray:
        return score / self._max_scale

    @override
    def to_statistic(self, score: Array, n: int) -> Array:
        return score / (n - 1) ** 0.5


def compute_largest_singular_value(matrices: Array) -> Array:
    xp = get_namespace(matrices)
    wide = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mT
    gram = wide @ wide.mT
    largest = gram[..., 0, 0] if gram.shape[-1] == 1 else xp.linalg.eigvalsh(gram)[..., -1]
    return xp.sqrt(xp.abs(largest) + 1e-30)  # the offset keeps the gradient finite at 0


def compute_squared_norm(matrices: Array) -> Array:
    return get_namespace(matrices).sum(matrices * matrices, axis=(-2, -1))


class BayesMixture(MomentReduction):
    """The log of a prior-weighted mean of Bayes factors, one for each pair of profiles.

    Under profiles a and b, moment (j, k) has variance 1 / (1 - s) instead of 1, where
    s = gain[a, b] * x.profiles[a, j] * y.profiles[b, k]. Since s factorizes, two small matrix
    products give every Bayes factor.
    """

    def __init__(
        self, x: FeatureWeights, y: FeatureWeights, gain: FloatArray | None = None
    ) -> None:
        super().__init__(x, y)
        if gain is None:
            dimensions = np.outer(x.profiles.sum(axis=1), y.profiles.sum(axis=1))
            variance = SIGNAL_VARIANCE / np.sqrt(dimensions)
            gain = variance / (1 + variance)
        self.gain = gain
        self._prior = np.outer(x.priors, y.priors)
        self._x_loadings, self._y_loadings = (
            None if side.loadings is None else Constants(side.loadings, side.loadings.T)
            for side in (x, y)
        )
        self.cost += 3 * x.profiles.size * y.profiles.shape[1]

    @cached_property
    def _offset(self) -> FloatArray:
        """The log prior plus half the sum of log(1 - s), by a power series that factorizes."""
        powers = np.arange(1, 2 + int(np.log(1e-12) / np.log(self.gain.max())))
        x, y = (_compute_power_sums(side.profiles, powers) for side in (self.x, self.y))
        total = sum(
            np.vecdot(self.gain[..., None] ** powers[k] * x[:, None, k], y[:, k] / powers[k])
            for k in iter_chunks(len(powers), self.gain.size)
        )
        return np.log(self._prior) - total / 2

    @cached_property
    def _constants(self) -> Constants:
        return Constants(
            self.x.profiles, self.y.profiles.T, self.gain[:, None] / 2, self._offset[:, None]
        )

    def _apply_loadings(self, stack: Array, *, transpose: bool = False) -> Array:
        """Map moments of the features to moments of the directions, or apply the adjoint."""
        x = self._x_loadings and self._x_loadings.cast_like(stack)[not transpose]
        y = self._y_loadings and self._y_loadings.cast_like(stack)[transpose]
        return _multiply_stack(x, stack, y)

    def _compute_factors(self, moments: Array) -> tuple[Array, Array]:
        """Return the stack of weighted Bayes factors over their largest, and the log of that."""
        xp, (x, y, half_gain, offset) = get_namespace(moments), self._constants.cast_like(moments)
        log_factors = _multiply_stack(x, moments * moments, y)
        log_factors *= half_gain
        log_factors += offset
        maximum = xp.max(xp.max(log_factors, axis=0), axis=-1)
        log_factors -= maximum[:, None]
        # Underflow is slow, and a term that small is below the rounding error of the sum.
        return xp.exp(log_factors.clip(min=-60)), maximum

    @override
    def __call__(self, z: Array) -> Array:
        xp = get_namespace(z)
        factors, maximum = self._compute_factors(self._apply_loadings(_to_stack(z)))
        scores = xp.log(xp.sum(xp.sum(factors, axis=0), axis=-1)) + maximum
        return scores.reshape(z.shape[:-2])[()]

    @override
    def compute_gradient(self, z: Array) -> Array:
        moments, (x, y, half_gain, _) = (
            self._apply_loadings(_to_stack(z)),
            self._constants.cast_like(z),
        )
        weights = _multiply_stack(x.T, self._compute_factors(moments)[0] * half_gain, y.T)
        return (
            self._apply_loadings(weights * moments, transpose=True).swapaxes(0, 1).reshape(z.shape)
        )

    @override
    def compute_radius(self, score: FloatArray | float) -> FloatArray:
        return np.sqrt(2 * np.maximum(score - min(0, self._offset.max()), 0))

    @override
    def to_statistic(self, score: Array, n: int) -> Array:
        return score

    def draw_signals(
        self, rng: np.random.Generator, draw_count: int, draw_normals: Callable[..., FloatArray]
    ) -> FloatArray:
        """Draw means of z from the prior. Added to noise, their likelihood ratio is exp(score)."""
        shares = np.cumsum(self._prior) / self._prior.sum()
        chosen, indices = np.unique(
            shares.searchsorted(rng.random(draw_count)), return_inverse=True
        )
        a, b = np.unravel_index(chosen, self._prior.shape)
        x = (self.gain[a, b, None] * self.x.profiles[a]).astype(np.float32)
        s = x[:, :, None] * self.y.profiles[b, None, :].astype(np.float32)
        signals = np.sqrt(s / (1 - s)).swapaxes(0, 1).take(indices, axis=1)
        signals *= draw_normals(signals.shape)
        return self._apply_loadings(signals, transpose=True).swapaxes(0, 1)


def _to_stack(z: Array) -> Array:
    """Return (..., p, q) matrices as a (p, m, q) stack."""
    return get_namespace(z).moveaxis(z, -2, 0).reshape(z.shape[-2], -1, z.shape[-1])


def _multiply_stack(left: Array | None, stack: Array, right: Array | None) -> Array:
    """Multiply each matrix of a stack from both sides, by one large product for each side."""
    p, m, q = stack.shape
    if right is not None:
        stack = stack.reshape(-1, q) @ right
    if left is not None:
        stack, p = left @ stack.reshape(p, -1), len(left)
    return stack.reshape(p, m, -1)


def _compute_power_sums(profiles: FloatArray, powers: FloatArray) -> FloatArray:
    sums = []
    for profile in profiles:
        values, counts = np.unique(profile[profile > 0], return_counts=True)
        sums.append(counts @ np.exp(np.maximum(np.outer(np.log(values), powers), -300)))
    return np.array(sums)
