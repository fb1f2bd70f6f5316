"""A criterion's sample, split into strata whose scores are reduced to a few cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from depstat.backend import IntArray
from depstat.data import Column, Sample
from depstat.data.column import compute_canonical_order
from depstat.data.reading import Mask
from depstat.data.strata import MIN_STRATUM_ROWS, REGRESSION_POLICY, Conditioning
from depstat.fairness.comparisons.matching import assign_bins
from depstat.fairness.comparisons.subgroups import format_level
from depstat.fairness.labels import get_level_labels, sum_level_weights

CUT_QUANTILES = np.array([0.01, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.99])
MAX_CLASS_CELLS = 32


class ScoreCells(NamedTuple):
    """One column of scores in cells, and the binary outcomes that are unions of cells."""

    codes: IntArray
    outcomes: Mask  # (outcomes, cells)
    outcome_labels: list[str]
    outcome_ranges: list[tuple[float, float]]  # of `Column.data`; a complement has the widest
    is_decision: Mask  # (outcomes,), whether the four-fifths rule applies


@dataclass(frozen=True, eq=False)
class Stratum:
    """Rows in which scores and attribute should be independent, given any `sample.given`."""

    label: str | None
    indices: IntArray | slice
    sample: Sample
    threshold: float | None
    noun: str  # for x, in the labels of outcomes
    conditioning: Conditioning | None = None  # of `sample.given`
    is_pooled: bool = False  # whether other strata cover the same rows

    @cached_property
    def bins(self) -> list[IntArray] | None:
        """For each column of scores, the bins of `given` within which rows are compared."""
        return assign_bins(self.sample, self.conditioning) if self.conditioning else None

    @cached_property
    def decisions(self) -> list[ScoreCells]:
        return self.bin_scores(self.threshold)

    @cached_property
    def cells(self) -> list[ScoreCells]:
        """The cells in which dependence is measured: conditional ranks, if there is a `given`."""
        return _bin_conditional_ranks(self.sample, self.bins) if self.bins else self.decisions

    def bin_scores(self, threshold: float | None) -> list[ScoreCells]:
        columns = self.sample.x.columns
        nouns = [self.noun if len(columns) == 1 else f"{self.noun} for {c.name}" for c in columns]
        return [_bin_scores(c, threshold, noun) for c, noun in zip(columns, nouns, strict=True)]


def iter_strata(
    sample: Sample, threshold: float | None, noun: str, *, has_factors: bool
) -> Iterator[Stratum]:
    """Split `sample` by its `given`, which includes the user's own factors if `has_factors`."""
    if sample.given is None:
        yield Stratum(None, slice(None), sample, threshold, noun)
        return
    conditioning = REGRESSION_POLICY.build_conditioning(sample.given)
    has_classes = sample.given.is_unordered and not has_factors
    if has_classes:
        conditioning = Conditioning(sample.given.columns[0], None)
    is_split = has_classes or conditioning.has_large_strata
    if has_factors or not is_split:
        yield Stratum(None, slice(None), sample, threshold, noun, conditioning, is_split)
    labels = get_level_labels(conditioning.strata) if is_split else []
    for label, indices in zip(labels, conditioning.split_indices(), strict=is_split):
        if len(indices) >= MIN_STRATUM_ROWS or not has_factors:
            part = Sample(sample.x, sample.y).take(indices)
            yield Stratum(f"{conditioning.strata.name} is {label}", indices, part, threshold, noun)


def _bin_scores(column: Column, threshold: float | None, noun: str) -> ScoreCells:
    codes, counts, values = column.levels
    if column.kind == "nominal" or (
        len(counts) == 2 and (column.labels is not None or threshold is None)
    ):
        return _bin_classes(column, noun)
    starts = np.arange(1, len(counts))
    if len(counts) > len(CUT_QUANTILES) + 1:
        weights = sum_level_weights(column)
        levels = np.searchsorted(np.cumsum(weights), CUT_QUANTILES * weights.sum())
        # A heavily tied value gets a cell of its own.
        starts = np.union1d(levels + 1, levels[weights[levels] > weights.sum() / 20])
    is_decision = np.ones(len(starts), bool)
    if threshold is not None:
        threshold_start = np.searchsorted(values, threshold)
        starts = np.union1d(starts, [threshold_start])
        is_decision = starts == threshold_start
    is_interior = (starts > 0) & (starts < len(counts))
    starts, is_decision = starts[is_interior], is_decision[is_interior]
    cuts = [format_level(column, start) for start in starts]
    if threshold is not None:
        cuts = [f"{threshold:g}" if used else c for c, used in zip(cuts, is_decision, strict=True)]
    labels = [f"a {noun} of {cut} or more" for cut in cuts]
    labels += [f"a {noun} below {cut}" for cut in cuts]
    cell_codes = np.searchsorted(starts, np.arange(len(counts)), side="right")[codes]
    ranges = [(values[start], np.inf) for start in starts]
    ranges += [(-np.inf, values[start - 1]) for start in starts]
    return ScoreCells(
        cell_codes, _build_cut_outcomes(len(starts)), labels, ranges, np.tile(is_decision, 2)
    )


def _build_cut_outcomes(cut_count: int) -> Mask:
    is_above = np.arange(cut_count + 1) > np.arange(cut_count)[:, None]
    return np.vstack([is_above, ~is_above])


def _bin_classes(column: Column, noun: str) -> ScoreCells:
    """Give each of the most frequent classes a cell, and the others a shared one."""
    codes, counts, values = column.levels
    order = np.argsort(-counts, kind="stable")
    cell_codes = np.minimum(np.argsort(order), MAX_CLASS_CELLS)[codes]
    classes = [format_level(column, level) for level in order[:MAX_CLASS_CELLS]]
    outcomes = np.eye(len(classes), min(len(counts), MAX_CLASS_CELLS + 1), dtype=bool)
    labels = [f"the {noun} {label}" for label in classes]
    ranges = [(value, value) for value in values[order[:MAX_CLASS_CELLS]]]
    if len(counts) > 2:
        ranges += [(-np.inf, np.inf)] * len(classes)
        outcomes = np.vstack([outcomes, ~outcomes])
        labels += [f"a {noun} other than {label}" for label in classes]
    return ScoreCells(cell_codes, outcomes, labels, ranges, np.ones(len(labels), bool))


def _bin_conditional_ranks(sample: Sample, column_bins: list[IntArray]) -> list[ScoreCells]:
    """Rank each score among rows with nearly the same `given`, breaking ties pseudo-randomly."""
    assert sample.given is not None
    n = sample.n
    shuffle = compute_canonical_order(sample.given, sample.x, sample.y)
    jitter, weights = np.random.default_rng(0).random(n), sample.x.design.sample_weights
    weights = np.ones(n) if weights is None else weights
    outcomes, results = _build_cut_outcomes(len(CUT_QUANTILES)), []
    for column, bins in zip(sample.x.columns, column_bins, strict=True):
        keys, sizes = bins * column.n_levels + column.levels.codes, np.bincount(bins, weights)
        order = shuffle[np.argsort(keys[shuffle], kind="stable")]
        sorted_bins, cell_codes = bins[order], np.empty(n, np.intp)
        positions = np.cumsum(weights[order]) - (np.cumsum(sizes) - sizes)[sorted_bins]
        positions -= (1 - jitter) * weights[order]
        cell_codes[order] = np.searchsorted(CUT_QUANTILES, positions / sizes[sorted_bins])
        is_decision = np.zeros(len(outcomes), bool)
        results.append(ScoreCells(cell_codes, outcomes, [], [], is_decision))
    return results
