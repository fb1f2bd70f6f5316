"""Copies of a row, as a bootstrap sample, a join or small frequency weights produce.

No copy is dropped. Copies share a fold, and they widen the null distribution as clusters do.
"""

import numpy as np

from depstat.backend import Array, IntArray
from depstat.data.column import Levels, Variable, find_levels
from depstat.data.sample import Sample

MIN_REPLICATED_COUNT = 6  # a value with fewer rows is rare; a bootstrap copies 1 row in 1,700 more
MIN_LEVELS = 26  # the equal rows of a variable with fewer values are a design or a table of counts
MIN_RARE_SHARE = 0.2  # of the rows, for their copies to stand for those of the other rows


def mark_rare_levels(variable: Variable) -> IntArray:
    counts = variable.levels.counts
    return (counts < MIN_REPLICATED_COUNT) & (len(counts) >= MIN_LEVELS)


def find_copies(sample: Sample) -> Levels | None:
    """Return the groups of equal rows in which x or y has a rare value, if there are any."""
    sides = [variable.levels for variable in (sample.x, sample.y)]
    if sample.x.design.freq_weights is not None or any(side.counts.max() == 1 for side in sides):
        return None
    is_rare = np.logical_or(*(mark_rare_levels(v)[v.levels.codes] for v in (sample.x, sample.y)))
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
        rows = np.flatnonzero(((counts > 1) & mark_rare_levels(variable))[codes])
        rows = rows[np.argsort(codes[rows], kind="stable")]
        pairs = np.hstack([[rows[:-lag], rows[lag:]] for lag in range(1, MIN_REPLICATED_COUNT - 1)])
        variable.cache[list_tied_pairs] = pairs[:, codes[pairs[0]] == codes[pairs[1]]]
    return variable.cache[list_tied_pairs]


def compute_tie_probability(counts: IntArray) -> float:
    return float(counts @ (counts - 1.0) / (counts.sum() * (counts.sum() - 1.0)))


def compute_design_effect(variable: Variable, match_count: Array, probability: Array) -> Array:
    """Return Kish's (1965) design effect, from the tied pairs that match in every other column.

    Only the matches beyond two standard deviations of chance count as copies.
    """
    expected = list_tied_pairs(variable).shape[1] * probability
    n = max(variable.levels.counts @ mark_rare_levels(variable), MIN_RARE_SHARE * variable.n)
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
            arguments = np.equal(*codes[pairs]).sum(), compute_tie_probability(counts)
            effect = max(effect, float(compute_design_effect(variable, *arguments)))
    return effect
