"""One regression design for x and y together, and a measure of what it fails to fit."""

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.projection import Projection
from depstat.conditioning.regression.column_model import ColumnModel
from depstat.conditioning.regression.confounders import Confounders
from depstat.conditioning.regression.selection import Regression
from depstat.conditioning.regression.splines import Coordinate, compute_chernoff_exponent
from depstat.data import Variable
from depstat.measures import Adaptive

MAX_QUERY_ROWS = 1500  # detect a correlation of 0.05 between neighbours
MAX_TREE_ROWS = 200_000  # bounds the time to build the tree
MAX_NEIGHBOR_COLUMNS = 6  # in more dimensions, the nearest rows are not near
NEIGHBOR_COUNT = 4  # with weights that halve, further ones add nothing


def merge_projections(models: list[ColumnModel], confounders: Confounders) -> Projection:
    """Return the union of the models' terms. A term that both sides omit causes a bias."""
    projections = [m.projection for m in models if m.projection is not confounders.base]
    merged = projections[0] if projections else confounders.base
    for projection in projections[1:]:
        extended = (merged.add_factor(projection.factor) or merged).add_terms(projection.basis)
        if extended.residual_df >= confounders.min_residual_df - confounders.df_budget / 2:
            merged = extended
    return merged


def add_shared_terms(
    projection: Projection, x: FloatArray, y: FloatArray, confounders: Confounders
) -> Projection:
    """Search the sum of two correlated residuals, in which a shared term is twice as visible."""
    x, y = (projection.compute_residuals(values) for values in (x, y))
    z = x @ y / np.sqrt((x @ x) * (y @ y) / projection.residual_df + 1e-300)
    if abs(z) < 1.5:
        return projection
    regression = Regression(confounders, projection, (x + np.sign(z) * y)[:, None])
    regression.select_terms(max_rounds=4)
    return regression.projection


def build_leading_features(variable: Variable, count: int = 12) -> FloatArray:
    """Return the smoothest features of the default test, which stand for those of any method."""
    codes, basis = Adaptive().select_for_residuals().get_features(variable)
    if basis.is_stored:
        return basis.values[:, :count][codes]
    return np.vstack([basis.take(part)[:, :count] for part in np.array_split(codes, 100)])


def add_feature_terms(
    projection: Projection,
    features: FloatArray,
    coordinates: list[Coordinate],
    design_effect: float = 1,
) -> Projection:
    """Add splines of the `coordinates` along which the mean of one of the `features` varies."""
    residuals = projection.compute_residuals(features)
    for coordinate in coordinates:
        size = 0
        for _ in range(4):
            variances = np.einsum("ij,ij->j", residuals, residuals) / projection.residual_df + 1e-9
            variances *= design_effect
            evidence, scanned_size = coordinate.scan_residuals(residuals / np.sqrt(variances))
            size = max(scanned_size, 2 * size)
            if evidence < 0.5 + np.log(len(variances)) / 2 or size > min(
                projection.residual_df / 3, 128
            ):
                break
            columns = projection.orthonormalize(coordinate.build_splines(size))
            explained = columns.T @ residuals
            statistic = ((explained**2).sum(axis=0) / variances).max()
            if (
                compute_chernoff_exponent(statistic, max(len(explained), 1))
                < 1 + np.log(len(variances)) / 2
            ):
                break
            projection = projection.add_orthonormal(columns)
            residuals = residuals - columns @ explained
    return projection


def estimate_bias_bound(
    projection: Projection, sides: list[FloatArray], points: FloatArray, rows: IntArray
) -> float:
    """Bound the bias, in standard errors, from functions of `points` that both sides retain.

    Noise is uncorrelated between nearest neighbours, and unfitted signal is not. `rows` has one
    of each group of copies, whose noise is equal.
    """
    if not 0 < points.shape[1] <= MAX_NEIGHBOR_COLUMNS or len(rows) <= NEIGHBOR_COUNT:
        return 0.0
    tree = scipy.spatial.cKDTree(points[rows[:MAX_TREE_ROWS]], balanced_tree=False)
    neighbors = rows[tree.query(points[rows[:MAX_QUERY_ROWS]], NEIGHBOR_COUNT + 1, eps=0.5)[1]]
    rows = rows[:MAX_QUERY_ROWS]
    weights = (neighbors != rows[:, None]) * 0.5 ** np.arange(NEIGHBOR_COUNT + 1)
    weights /= weights.sum(axis=1, keepdims=True)
    # The projection correlates even pure noise negatively, by its hat matrix.
    codes, counts, _ = projection.factor
    hat = (codes[neighbors] == codes[rows, None]) / counts[codes[rows, None]]
    hat += np.vecdot(projection.basis[neighbors], projection.basis[rows, None])
    offsets = np.vecdot(weights, hat) / (1 - projection.leverages[rows]).clip(0.2)
    shares = []
    for features in sides:
        residuals = projection.compute_residuals(features)
        products = residuals[rows] * (weights[:, None] @ residuals[neighbors])[:, 0]
        products += offsets[:, None] * residuals[rows] ** 2
        products = np.column_stack([products, products.mean(axis=1)])
        squares = (residuals[rows] ** 2).sum(axis=0)
        z = products.sum(axis=0) / np.sqrt(2 * (products**2).sum(axis=0) + 1e-300)
        correlations = products.sum(axis=0) / (np.r_[squares, squares.mean()] + 1e-9)
        # Neighbours are not identical, so their correlation understates the unfitted share. The
        # allowance grows with the certainty that there is one.
        shares.append((correlations * (z > 2) * np.clip(2.5 * z - 3.5, 0, 8)).max())
    return float(np.sqrt(len(points) * max(shares[0], 0) * max(shares[1], 0)))
