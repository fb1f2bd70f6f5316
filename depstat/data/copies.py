"""Copies of a row, as a bootstrap sample, a join or small frequency weights produce.

No copy is dropped. Copies share a fold, and they widen the null distribution as clusters do.
"""

import numpy as np

from depstat.backend import Array, IntArray
from depstat.data.column import Levels, Variable, find_levels
from depstat.data.sample import Sample

MIN_REPLICATED_COUNT = 6  # a value with fewer rows is rare; a bootstrap copies 1 row in 1,700 more


def find_copies(sample: Sample) -> Levels | None:
    """Return the groups of equal rows in which x or y has a rare value, if there are any."""
    sides = [variable.levels for variable in (sample.x, sample.y)]
    if sample.x.design.freq_weights is not None or any(side.counts.max() == 1 for side in sides):
        return None
    is_rare = np.logical_or(*((side.counts < MIN_REPLICATED_COUNT)[side.codes] for side in sides))
    if not is_rare.any():
        return None
    rows = Variable(
        sample.x.columns + sample.y.columns + (sample.given.columns if sample.given else ())
    )
    copies = find_levels(np.where(is_rare, rows.levels.codes, -1 - np.arange(sample.n)))
    return copies if len(copies.counts) < sample.n else None


def list_tied_pairs(variable: Variable) -> IntArray:
    """Return the (2, pairs) indices of the rows that share a rare value."""
    if list_tied_pairs not in variable.cache:
        codes, counts, _ = variable.levels
        rows = np.flatnonzero(((counts > 1) & (counts < MIN_REPLICATED_COUNT))[codes])
        rows = rows[np.argsort(codes[rows], kind="stable")]
        pairs = np.hstack([[rows[:-lag], rows[lag:]] for lag in range(1, MIN_REPLICATED_COUNT - 1)])
        variable.cache[list_tied_pairs] = pairs[:, codes[pairs[0]] == codes[pairs[1]]]
    return variable.cache[list_tied_pairs]


def compute_tie_probability(counts: IntArray) -> float:
    return float(counts @ (counts - 1.0) / (counts.sum() * (counts.sum() - 1.0)))


def compute_design_effect(match_count: Array, pair_count: int, probability: Array, n: int) -> Array:
    """Return Kish's (1965) design effect, from the tied pairs that match in every other column.

    Only the matches beyond two standard deviations of chance count as copies.
    """
    expected = pair_count * probability
    excess = match_count - expected - 2 * np.sqrt(expected * (1 - probability))
    return 1 + 2 * np.maximum(excess, 0) / np.maximum(1 - probability, 1e-9) / n


def estimate_design_effect(sample: Sample) -> float:
    """Return the factor by which copies raise the variance of a sum over the rows."""
    effect, conditions = 1.0, sample.given.columns if sample.given else ()
    if sample.x.design.freq_weights is not None or any(
        len(v.levels.counts) == sample.n for v in (sample.x, sample.y)
    ):
        return effect
    for variable, other in ((sample.x, sample.y), (sample.y, sample.x)):
        if (pairs := list_tied_pairs(variable)).size:
            codes, counts, _ = Variable(other.columns + conditions).levels
            arguments = (
                np.equal(*codes[pairs]).sum(),
                pairs.shape[1],
                compute_tie_probability(counts),
            )
            effect = max(effect, float(compute_design_effect(*arguments, sample.n)))
    return effect
