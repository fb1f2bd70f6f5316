"""Features in bands of increasing roughness, which the effect size shrinks band by band."""

from dataclasses import dataclass
from typing import override

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Variable
from depstat.features.basis import Basis, FeatureWeights
from depstat.features.feature_map import FeatureMap
from depstat.features.joint import MAX_PRODUCT_COLUMNS, JointFeatureMap
from depstat.features.ranks import compute_normal_scores, compute_orthonormal_cosines
from depstat.features.whitening import orthonormalize_columns

BAND_STARTS = (0, 1, 2, 4, 8, 14, 24)
# Sort keys of the bands of several columns, after the trends, categories and quadratic terms.
PRODUCT_BAND, FIRST_ROUGH_BAND, KERNEL_BAND = 2000, 3000, 5000


@dataclass(frozen=True)
class BandedFeatureMap(FeatureMap):
    """Each profile of the feature weights is the indicator of one band."""

    feature_count: int = 40

    @override
    def build_ordered_basis(self, counts: tuple[int, ...]) -> Basis:
        # Normal scores come first, so that a Gaussian copula needs one feature.
        root = np.sqrt(np.array(counts) / sum(counts))[:, None]
        cosines = compute_orthonormal_cosines(counts, self.feature_count)[:, 1:]
        raw = np.column_stack([np.ones(len(counts)), compute_normal_scores(counts), cosines])
        values = np.linalg.qr(root * raw)[0][:, 1:] / root
        bands = np.searchsorted(BAND_STARTS, np.arange(values.shape[1]), side="right")
        return Basis.from_values(counts, values, build_band_weights(bands))

    @override
    def build_joint_basis(self, variable: Variable) -> Basis:
        joint = JointFeatureMap(variable, self.build_column_features)
        bands = np.zeros(joint.coordinates.shape[1], dtype=np.intp)
        for j, (block, is_ordered) in enumerate(joint.blocks):
            if is_ordered:
                bands[block[1:2]], bands[block[2:]] = 2 + len(joint.blocks), FIRST_ROUGH_BAND + j
            elif len(block) > 1:
                bands[block] = 1 + j
        bands[joint.products], bands[joint.kernel] = PRODUCT_BAND, KERNEL_BAND
        factors = _find_common_factors(joint.coordinates[:, bands == 0], variable.n)
        # The factors come first, in bands that double in size.
        bands = np.r_[np.log2(np.arange(factors.shape[1]) + 1).astype(np.intp) - 64, bands]
        order = np.argsort(bands, kind="stable")
        rotation, kept = orthonormalize_columns(np.hstack([factors, joint.coordinates])[:, order])
        weights = build_band_weights(bands[order][kept])
        return Basis(variable.levels.counts, joint.evaluate @ rotation, weights)


def _find_common_factors(trends: FloatArray, n: int) -> FloatArray:
    """Return the principal components of many columns that exceed the Marchenko-Pastur edge."""
    if trends.shape[1] <= MAX_PRODUCT_COLUMNS:
        return trends[:, :0]
    components, scales, _ = np.linalg.svd(trends, full_matrices=False)
    return components[:, scales > 1 + np.sqrt(trends.shape[1] / n)]


def build_band_weights(bands: IntArray) -> FeatureWeights:
    profiles = (np.unique(bands)[:, None] == bands).astype(np.float64)
    return FeatureWeights(profiles, np.full(len(profiles), 1 / len(profiles)))
