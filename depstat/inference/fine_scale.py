"""A test for dependence that is too fine for smooth features: excess power in spectral bands.

Under independence the cosine coefficients of a function of y, in the order of x, are nearly
independent standard normals. The bands are combined by a weighted Bonferroni correction.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import scipy

from depstat.backend import (
    Array,
    Constants,
    FloatArray,
    IntArray,
    cast_like,
    get_namespace,
    to_numpy,
)
from depstat.data import Column, Sample
from depstat.data.batch import SampleBatch
from depstat.features.spectrum import (
    FIRST_FREQUENCY,
    compute_spectrum,
    get_bands,
    get_fine_cells,
    get_response_features,
    has_fine_levels,
)
from depstat.inference.outcome import Outcome

LEVEL_SHARE = 0.12  # of the significance level; the smooth statistic has the rest
FEATURE_PRIORS = np.array([0.8, 0.2])  # of a trend and a bend of y, as in the smooth statistic
ONE = np.ones(1)
MIN_ROWS = 50  # with fewer, the 24 smooth cosines cover half of the spectrum


def is_applicable(sample: Sample) -> bool:
    columns = sample.x.columns + sample.y.columns
    return len(columns) == 2 and sample.n >= MIN_ROWS and any(map(has_fine_levels, columns))


def combine_pvalues(smooth: Array, fine: Array) -> Array:
    """Apply the weighted Bonferroni correction."""
    return np.minimum(np.minimum(smooth / (1 - LEVEL_SHARE), fine / LEVEL_SHARE), 1)


def add_fine_scale_test(outcome: Outcome, sample: Sample, design_effect: float) -> Outcome:
    (x,), (y,) = sample.x.columns, sample.y.columns
    directions = [(a, b) for a, b in ((x, y), (y, x)) if has_fine_levels(a)]
    fine = len(directions) * min(compute_fine_pvalue(a, b, design_effect) for a, b in directions)
    pvalue = float(combine_pvalues(outcome.pvalue, fine))
    if pvalue < outcome.pvalue and outcome.pvalue > 1e-6 and fine < LEVEL_SHARE / 10:
        return replace(outcome, pvalue=pvalue, qualifier="fine-scale component")
    return replace(outcome, pvalue=pvalue)


def compute_fine_pvalue(x: Column, y: Column, design_effect: float = 1) -> float:
    """Return the p-value for y being a rough or periodic function of x, plus noise."""
    (codes, counts), (y_codes, features) = get_fine_cells(x), get_response_features(y)
    weights, sums, diagonal = x.design.freq_weights, np.empty((2, len(counts))), np.ones(2)
    for k, feature in enumerate(features.values):
        values = feature.take(y_codes)
        weighted = values if weights is None else values * weights
        sums[k] = np.bincount(codes, weighted)
        # The squares of single rows contribute equally to each band, unless the counts differ.
        if has_unequal_counts(counts):
            diagonal[k] = np.bincount(codes, weighted * values) @ (1 / counts) / len(counts)
    test = get_band_test(counts)
    return float(test.compute_pvalues(sums, features.skewness, diagonal, np.array(design_effect)))


def compute_batch_pvalues(batch: SampleBatch) -> FloatArray:
    """Return the p-value, over both directions, of each replicate of a batch without ties."""
    column = Column("", "number", np.arange(batch.n))
    (codes, features), counts = get_response_features(column), get_fine_cells(column)[1]
    test, pvalues, inverse = get_band_test(counts), [], np.empty_like(batch.y_ranks_by_x)
    np.put_along_axis(inverse, batch.y_ranks_by_x, column.data[None], axis=1)
    for ranks in (batch.y_ranks_by_x, inverse):
        sums = sum_cells(features.values[:, codes].take(ranks, axis=1), counts)
        pvalues.append(test.compute_pvalues(sums.swapaxes(0, 1), features.skewness, ONE, ONE))
    return 2 * np.minimum(*pvalues)


def has_unequal_counts(counts: IntArray) -> bool:
    """Return whether the cells differ in size. The last one may be smaller than the others."""
    return bool(counts[:-1].min() != counts.max())


def sum_cells(values: Array, counts: IntArray) -> Array:
    """Sum runs of `counts` consecutive entries along the last axis."""
    if len(counts) == values.shape[-1]:
        return values
    if not isinstance(values, np.ndarray):
        codes = np.repeat(np.arange(len(counts)), counts)
        indices = get_namespace(values).asarray(codes, device=values.device)
        return values.new_zeros(*values.shape[:-1], len(counts)).index_add_(-1, indices, values)
    if values.strides[-1] == values.itemsize:
        return np.add.reduceat(values, np.cumsum(counts) - counts, axis=-1)
    # The last axis is the outermost in memory, so a sparse product adds whole rows.
    length, rows = values.shape[-1], np.moveaxis(values, -1, 0)
    arrays = np.ones(length, values.dtype), np.arange(length), np.r_[0, np.cumsum(counts)]
    sums = scipy.sparse.csr_array(arrays, (len(counts), length)) @ rows.reshape(length, -1)
    return np.moveaxis(sums.reshape(-1, *rows.shape[1:]), 0, -1)


class BandTest:
    """The null distributions of the bands, for cells with `counts` rows."""

    def __init__(self, counts: IntArray) -> None:
        length = len(counts)
        self._segment_lengths, membership, widths, priors = get_bands(length)
        self._widths, self._has_single_rows = widths, counts.max() == 1
        variances = 2 * widths * (1 - widths / length * np.mean(1 / counts) * (1 + 1 / length))
        # The band of all frequencies is constant without ties.
        gains = (
            np.sqrt(2 * widths / variances.clip(1)) * (variances > 2 + 8 * widths / length) + 1e-9
        )
        # One coincidence of two rows adds up to this much, which matters for a rare outcome.
        self._jumps = 2 * np.minimum(widths / length, 0.5) / counts.min() * gains + 1e-6
        self._gains, self._priors = gains, FEATURE_PRIORS[:, None] * priors
        selection_scales = gains / get_critical_excesses(length, LEVEL_SHARE)
        self._constants = Constants(counts**-0.5, membership, widths, selection_scales)
        self._length = length

    def compute_pvalues(
        self,
        sums: Array,
        skewness: FloatArray,
        diagonal: Array,
        variances: Array,
        max_pvalue: float = LEVEL_SHARE,
    ) -> Array:
        """Return the (...) p-values of the (..., 2, cells) sums of two features, and modify those.

        The other arrays broadcast to (..., 2). `variances` standardize the features, and `diagonal`
        is the mean over the cells of a standardized feature's mean square. A p-value above
        `max_pvalue` may be returned as 1.
        """
        xp = get_namespace(sums)
        scales, membership, all_widths, selection_scales = self._constants.cast_like(sums)
        if not self._has_single_rows:
            sums *= scales
        power = compute_spectrum(sums, overwrite=True)
        power *= power
        lines = power[..., FIRST_FREQUENCY:-2:2] + power[..., FIRST_FREQUENCY + 1 : -1 : 2]
        lines += power[..., FIRST_FREQUENCY + 2 :: 2]
        segments = sum_cells(power, self._segment_lengths)
        ranges = (segments.reshape(-1, len(membership)) @ membership).reshape(*sums.shape[:-1], -1)
        excess = xp.concat([ranges, xp.max(lines, axis=-1, keepdims=True)], axis=-1)
        excess /= variances[..., None]
        excess -= all_widths * diagonal[..., None]
        # Any band's adjusted p-value bounds the Bonferroni minimum, so one band suffices.
        best = xp.argmax(excess * selection_scales, axis=-1, keepdims=True)
        excess = xp.take_along_axis(excess, best, axis=-1)[..., 0]
        critical = cast_like(get_critical_excesses(self._length, max_pvalue) / self._gains, sums)
        indices = xp.nonzero(excess > critical[xp.arange(2, device=sums.device), best[..., 0]])
        pvalues = xp.ones(excess.shape, dtype=xp.float64, device=sums.device)
        best, excess = to_numpy(best[..., 0][indices]), to_numpy(excess[indices])
        skewness = np.broadcast_to(skewness, pvalues.shape)[tuple(map(to_numpy, indices))]
        tails = self._compute_tails(excess * self._gains[best], best, skewness)
        pvalues[indices] = cast_like(tails / self._priors[to_numpy(indices[-1]), best], pvalues)
        return xp.minimum(pvalues[..., 0], pvalues[..., 1])

    def _compute_tails(
        self, excess: FloatArray, bands: IntArray, skewness: FloatArray
    ) -> FloatArray:
        widths, jumps = self._widths[bands], self._jumps[bands] * np.maximum(skewness**2, 0.1)
        # Bennett's inequality turns a Poisson tail into the normal tail of a smaller excess.
        ratio = excess * jumps / (2 * widths)
        excess = 2 * widths / jumps * np.sqrt(2 * ((1 + ratio) * np.log1p(ratio) - ratio).clip(0))
        return scipy.special.chdtrc(widths, widths + excess)


def get_band_test(counts: IntArray) -> BandTest:
    """Return the test for `counts`. Columns without ties share it, since their counts are equal."""
    if has_unequal_counts(counts):
        return BandTest(counts)
    return _get_uniform_test(len(counts), int(counts[0]), int(counts[-1]))


@lru_cache(maxsize=16)
def _get_uniform_test(length: int, count: int, last_count: int) -> BandTest:
    return BandTest(np.append(np.full(length - 1, count), last_count))


@lru_cache(maxsize=1024)
def get_critical_excesses(length: int, pvalue: float) -> FloatArray:
    """Return the (2, bands) excess powers whose adjusted p-value is `pvalue`."""
    _, _, widths, priors = get_bands(length)
    return scipy.special.chdtri(widths, pvalue * FEATURE_PRIORS[:, None] * priors) - widths
