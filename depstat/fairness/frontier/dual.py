"""Newton's method on the dual of the assignment problem, for numpy arrays or torch tensors.

Row i gets level k with the probability softmax(-(costs[i] + design[i] @ W) / temperature)[k]. The
multipliers W minimize the mean of the soft maximum, plus <W, targets> + <ridge, W^2> / 2.
"""

import math
from typing import NamedTuple

from depstat.backend import Array, get_namespace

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
    targets: Array  # (constraints, levels), like `ridge`
    ridge: Array
    temperature: float

    def evaluate(self, multipliers: Array) -> tuple[float, Array]:
        """Return the objective and the (levels, n) probabilities."""
        xp = get_namespace(multipliers)
        logits = multipliers.T @ self.design
        logits += self.costs
        smallest = xp.min(logits, axis=0)
        logits -= smallest
        logits *= -1 / self.temperature
        masses = xp.exp(xp.maximum(logits, xp.full_like(smallest[:1], MIN_LOGIT)))
        totals = xp.sum(masses, axis=0)
        masses /= totals
        rows = xp.sum(self.weights * (self.temperature * xp.log(totals) - smallest))
        return float(
            rows + xp.sum(multipliers * (self.targets + self.ridge * multipliers / 2))
        ), masses

    def compute_hessian(self, shares: Array) -> Array:
        xp, (count, level_count) = get_namespace(shares), self.targets.shape
        # A row whose level is certain adds no curvature.
        (uncertain,) = xp.nonzero(xp.max(shares, axis=0) < MAX_UNCERTAIN_SHARE)
        rows = uncertain[:HESSIAN_ROWS]
        weights = self.weights[rows] * (len(uncertain) / max(len(rows), 1))
        design, shares = self.design[:, rows] * xp.sqrt(weights), shares[:, rows]
        products = xp.reshape(
            (shares * (shares > 1e-6))[:, None] * design, (level_count * count, len(rows))
        )
        hessian = -(products @ products.T)
        blocks = products @ design.T
        for start in range(0, level_count * count, count):
            hessian[start : start + count, start : start + count] += blocks[start : start + count]
        identity = xp.eye(len(hessian), dtype=hessian.dtype, device=hessian.device)
        return hessian / self.temperature + identity * xp.reshape(self.ridge.T, (-1,))


def solve_dual(problem: DualProblem, multipliers: Array) -> tuple[Array, Array]:
    """Return the multipliers and the probabilities at the minimum, from a warm start."""
    xp, (value, shares) = get_namespace(multipliers), problem.evaluate(multipliers)
    weighted, damping = problem.design * problem.weights, MIN_DAMPING
    identity = xp.eye(
        math.prod(multipliers.shape), dtype=multipliers.dtype, device=multipliers.device
    )
    for _ in range(MAX_ITERATIONS):
        gradient = problem.targets + problem.ridge * multipliers - weighted @ shares.T
        hessian = problem.compute_hessian(shares)
        while True:  # a direction with few uncertain rows has almost no curvature
            step = xp.linalg.solve(hessian + damping * identity, xp.reshape(gradient.T, (-1,)))
            step = -xp.reshape(step, gradient.T.shape).T
            decrement = -float(xp.sum(step * gradient))
            if 0 <= decrement < TOLERANCE or damping > MAX_DAMPING:
                return multipliers, shares
            trial = problem.evaluate(multipliers + step)
            if trial[0] < value - 0.1 * abs(decrement):
                break
            damping *= 10
        multipliers, (value, shares) = multipliers + step, trial
        damping = max(damping / 5, MIN_DAMPING)
    return multipliers, shares
