"""Newton's method on the dual of the assignment problem, for numpy arrays or torch tensors.

Row i gets level k with the probability softmax(-(costs[i] + design[i] @ W) / temperature)[k]. The
multipliers W minimize the mean of the soft maximum, plus <W, targets> + <ridge, W^2> / 2.
The sums over rows run on the device of the rows. The small linear systems are solved in numpy.
"""

from typing import NamedTuple

import numpy as np

from depstat.backend import Array, FloatArray, cast_like, get_namespace, to_numpy

MAX_UNCERTAIN_SHARE = 0.99
HESSIAN_ROWS = 2000  # an inexact Hessian only slows the convergence
MAX_ITERATIONS = 30
TOLERANCE = 1e-6  # of Newton's decrement, in units of the costs
MIN_DAMPING, MAX_DAMPING = 1e-2, 1e6  # of Levenberg and Marquardt
MIN_LOGIT = -30  # avoids subnormal numbers, which are slow


class DualProblem(NamedTuple):
    """The rows are the last axis, and must be in random order."""

    costs: Array  # (levels, n)
    design: Array  # (constraints, n)
    weights: Array  # (n,), with a sum of 1
    targets: FloatArray  # (constraints, levels), like `ridge`
    ridge: FloatArray
    temperature: float

    def evaluate(self, multipliers: FloatArray) -> tuple[float, Array]:
        """Return the objective and the (levels, n) probabilities."""
        xp = get_namespace(self.design)
        logits = cast_like(multipliers, self.design).T @ self.design
        logits += self.costs
        smallest = xp.min(logits, axis=0)
        logits -= smallest
        logits *= -1 / self.temperature
        masses = xp.exp(xp.maximum(logits, xp.full_like(smallest[:1], MIN_LOGIT)))
        totals = xp.sum(masses, axis=0)
        masses /= totals
        rows = xp.sum(self.weights * (self.temperature * xp.log(totals) - smallest))
        penalty = np.sum(multipliers * (self.targets + self.ridge * multipliers / 2))
        return float(rows) + float(penalty), masses

    def compute_hessian(self, shares: Array) -> FloatArray:
        xp, (count, level_count) = get_namespace(shares), self.targets.shape
        # A row whose level is certain adds no curvature.
        (uncertain,) = xp.nonzero(xp.max(shares, axis=0) < MAX_UNCERTAIN_SHARE)
        rows = uncertain[:HESSIAN_ROWS]
        weights = self.weights[rows] * (len(uncertain) / max(len(rows), 1))
        design, shares = self.design[:, rows] * xp.sqrt(weights), shares[:, rows]
        products = xp.reshape(
            (shares * (shares > 1e-6))[:, None] * design, (level_count * count, len(rows))
        )
        hessian, blocks = map(to_numpy, (-(products @ products.T), products @ design.T))
        for start in range(0, level_count * count, count):
            hessian[start : start + count, start : start + count] += blocks[start : start + count]
        return hessian / self.temperature + np.diag(self.ridge.T.ravel())


def solve_dual(problem: DualProblem, multipliers: FloatArray) -> tuple[FloatArray, Array]:
    """Return the multipliers and the probabilities at the minimum, from a warm start."""
    value, shares = problem.evaluate(multipliers)
    weighted, damping = problem.design * problem.weights, MIN_DAMPING
    identity = np.eye(multipliers.size, dtype=multipliers.dtype)
    for _ in range(MAX_ITERATIONS):
        gradient = problem.targets + problem.ridge * multipliers - to_numpy(weighted @ shares.T)
        hessian = problem.compute_hessian(shares)
        while True:  # a direction with few uncertain rows has almost no curvature
            step = np.linalg.solve(hessian + damping * identity, gradient.T.ravel())
            step = -step.reshape(gradient.T.shape).T
            decrement = -float(np.sum(step * gradient))
            if 0 <= decrement < TOLERANCE or damping > MAX_DAMPING:
                return multipliers, shares
            trial = problem.evaluate(multipliers + step)
            if trial[0] < value - 0.1 * abs(decrement):
                break
            damping *= 10
        multipliers, (value, shares) = multipliers + step, trial
        damping = max(damping / 5, MIN_DAMPING)
    return multipliers, shares
