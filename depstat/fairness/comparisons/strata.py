"""A criterion's sample, split into strata whose scores are reduced to a few cells."""

from collections.abc import Iterator
from dataclasses import dataclass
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
    is_decision: Mask  # (outcomes,), whether the four-fifths rule applies
    bins: IntArray | None = None  # of `given`, within which rates are compared
    decisions: "ScoreCells | None" = None  # of the scores, if `codes` are conditional ranks


@dataclass(frozen=True, eq=False)
class Stratum:
    """Rows in which scores and attribute should be independent, given any `sample.given`.

    `cells` holds conditional ranks if there is a `given`.
    """

    label: str | None
    indices: IntArray | slice
    sample: Sample
    cells: list[ScoreCells]
    is_pooled: bool = False  # whether other strata cover the same rows


def iter_strata(sample: Sample, threshold: float | None, *, has_factors: bool) -> Iterator[Stratum]:
    """Split `sample` by its `given`, which includes the user's own factors if `has_factors`."""

    def create_stratum(label: str | None, indices: IntArray | slice, part: Sample) -> Stratum:
        is_named = len(part.x.columns) > 1
        cells = [_bin_scores(column, threshold, is_named) for column in part.x.columns]
        return Stratum(label, indices, part, cells)

    if sample.given is None:
        yield create_stratum(None, slice(None), sample)
        return
    conditioning = REGRESSION_POLICY.build_conditioning(sample.given)
    has_classes = sample.given.is_unordered and not has_factors
    if has_classes:
        conditioning = Conditioning(sample.given.columns[0], None)
    is_split = has_classes or conditioning.has_large_strata
    if has_factors or not is_split:
        cells = _bin_conditional_ranks(sample, conditioning, threshold)
        yield Stratum(None, slice(None), sample, cells, is_pooled=is_split)
    labels = get_level_labels(conditioning.strata) if is_split else []
    for label, indices in zip(labels, conditioning.split_indices(), strict=is_split):
        if len(indices) >= MIN_STRATUM_ROWS or not has_factors:
            part = Sample(sample.x, sample.y).take(indices)
            yield create_stratum(f"{conditioning.strata.name} is {label}", indices, part)


def _bin_scores(column: Column, threshold: float | None, is_named: bool) -> ScoreCells:
    codes, counts, values = column.levels
    if column.kind == "nominal" or (column.labels is not None and len(counts) == 2):
        return _bin_classes(column)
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
    name = column.name if is_named else "prediction"
    labels = [f"{name} {operator} {cut}" for operator in (">=", "<") for cut in cuts]
    cell_codes = np.searchsorted(starts, np.arange(len(counts)), side="right")[codes]
    return ScoreCells(cell_codes, _build_cut_outcomes(len(starts)), labels, np.tile(is_decision, 2))


def _build_cut_outcomes(cut_count: int) -> Mask:
    is_above = np.arange(cut_count + 1) > np.arange(cut_count)[:, None]
    return np.vstack([is_above, ~is_above])


def _bin_classes(column: Column) -> ScoreCells:
    """Give each of the most frequent classes a cell, and the others a shared one."""
    codes, counts, _ = column.levels
    order = np.argsort(-counts, kind="stable")
    cell_codes = np.minimum(np.argsort(order), MAX_CLASS_CELLS)[codes]
    classes = [format_level(column, level) for level in order[:MAX_CLASS_CELLS]]
    outcomes = np.eye(len(classes), min(len(counts), MAX_CLASS_CELLS + 1), dtype=bool)
    labels = [f"prediction {label}" for label in classes]
    if len(counts) > 2:
        outcomes = np.vstack([outcomes, ~outcomes])
        labels += [f"prediction other than {label}" for label in classes]
    return ScoreCells(cell_codes, outcomes, labels, np.ones(len(labels), bool))


def _bin_conditional_ranks(
    sample: Sample, conditioning: Conditioning, threshold: float | None
) -> list[ScoreCells]:
    """Rank each score among rows with nearly the same `given`, breaking ties pseudo-randomly."""
    assert sample.given is not None
    n, is_named = sample.n, len(sample.x.columns) > 1
    shuffle = compute_canonical_order(sample.given, sample.x, sample.y)
    jitter, weights = np.random.default_rng(0).random(n), sample.x.design.sample_weights
    weights = np.ones(n) if weights is None else weights
    outcomes, results = _build_cut_outcomes(len(CUT_QUANTILES)), []
    for column, bins in zip(sample.x.columns, assign_bins(sample, conditioning), strict=True):
        keys, sizes = bins * column.n_levels + column.levels.codes, np.bincount(bins, weights)
        order = shuffle[np.argsort(keys[shuffle], kind="stable")]
        sorted_bins, cell_codes = bins[order], np.empty(n, np.intp)
        positions = np.cumsum(weights[order]) - (np.cumsum(sizes) - sizes)[sorted_bins]
        positions -= (1 - jitter) * weights[order]
        cell_codes[order] = np.searchsorted(CUT_QUANTILES, positions / sizes[sorted_bins])
        decisions = _bin_scores(column, threshold, is_named)._replace(bins=bins)
        is_decision = np.zeros(len(outcomes), bool)
        results.append(ScoreCells(cell_codes, outcomes, [], is_decision, decisions=decisions))
    return results
