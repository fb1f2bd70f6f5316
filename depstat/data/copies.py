"""Copies of a row, as a bootstrap sample, a join or small frequency weights produce.

No copy is dropped. Copies share a fold, and they widen the null distribution as clusters do.
"""

from typing import NamedTuple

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


class CopySummary(NamedTuple):
    pairs: IntArray
    """The (2, pairs) indices of the rows that share a rare value."""
    rare_row_count: float
    tie_probability: float


def summarize_copies(variable: Variable) -> CopySummary:
    if CopySummary not in variable.cache:
        (codes, counts, _), is_rare = variable.levels, mark_rare_levels(variable)
        pairs = np.empty((2, 0), np.intp)
        if (is_tied := is_rare & (counts > 1)).any():
            rows = np.flatnonzero(is_tied[codes])
            rows = rows[np.argsort(codes[rows], kind="stable")]
            lags = range(1, MIN_REPLICATED_COUNT - 1)
            pairs = np.hstack([[rows[:-lag], rows[lag:]] for lag in lags])
            pairs = pairs[:, codes[pairs[0]] == codes[pairs[1]]]
        row_count = max(float(counts @ is_rare), MIN_RARE_SHARE * variable.n)
        variable.cache[CopySummary] = CopySummary(pairs, row_count, compute_tie_probability(counts))
    return variable.cache[CopySummary]


def compute_tie_probability(counts: IntArray) -> float:
    n = float(counts.sum())
    return float(counts @ (counts - 1.0) / (n * (n - 1)))


def compute_design_effect(copies: CopySummary, match_count: Array, probability: Array) -> Array:
    """Return Kish's (1965) design effect, from the tied pairs that match in every other column.

    Only the matches beyond two standard deviations of chance count as copies.
    """
    expected = copies.pairs.shape[1] * probability
    excess = match_count - expected - 2 * np.sqrt(expected * (1 - probability))
    return 1 + 2 * np.maximum(excess, 0) / np.maximum(1 - probability, 1e-9) / copies.rare_row_count


def estimate_design_effect(sample: Sample) -> float:
    """Return the factor by which copies raise the variance of a sum over the rows."""
    effect, conditions = 1.0, sample.given.columns if sample.given else ()
    if sample.x.design.freq_weights is not None or any(
        len(v.levels.counts) == sample.n for v in (sample.x, sample.y)
    ):
        return effect
    for variable, other in ((sample.x, sample.y), (sample.y, sample.x)):
        if (copies := summarize_copies(variable)).pairs.size:
            codes, counts, _ = Variable(other.columns + conditions).levels
            arguments = np.equal(*codes[copies.pairs]).sum(), compute_tie_probability(counts)
            effect = max(effect, float(compute_design_effect(copies, *arguments)))
    return effect
