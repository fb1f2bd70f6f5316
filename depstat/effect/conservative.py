"""The conservative interval for categories: Lemma 2.3 of Mary et al. (2019)."""

import numpy as np

from depstat.backend import FloatArray, iter_chunks
from depstat.data import Variable
from depstat.data.strata import TABLE_POLICY
from depstat.measures.reductions import compute_largest_singular_value

MAX_CELLS = 100_000  # its bootstrap takes about ten seconds
RESAMPLE_COUNT = 1999  # leaves 100 resamples beyond the 95% quantile


def compute_conservative_interval(x: Variable, y: Variable, alpha: float) -> tuple[float, float]:
    """Bound the error of the table's HGR by a bootstrap quantile of the error in its Q matrix."""
    for column in (*x.columns, *y.columns):
        if not TABLE_POLICY.is_discrete(column):
            raise ValueError(
                f'`interval="conservative"` is for categories, and `{column.name}` has '
                f"{column.n_levels:,} numeric values. Use the default interval, or `pd.qcut` it."
            )
    shape = (len(x.levels.counts), len(y.levels.counts))
    if shape[0] * shape[1] > MAX_CELLS:
        raise ValueError(
            f'`interval="conservative"` has a limit of {MAX_CELLS:,} cells, and this table is '
            f"{shape[0]:,} by {shape[1]:,}. Use the default interval, or merge rare categories."
        )
    index = x.levels.codes * shape[1] + y.levels.codes
    probabilities = np.bincount(index, x.design.freq_weights, minlength=shape[0] * shape[1]) / x.n
    q = _compute_q(probabilities.reshape(shape))
    rng, errors = np.random.default_rng(0), []
    for chunk in iter_chunks(RESAMPLE_COUNT, probabilities.size):
        tables = rng.multinomial(x.n, probabilities, chunk.stop - chunk.start).reshape(-1, *shape)
        errors.append(np.linalg.norm(_compute_q(tables) - q, axis=(1, 2)))
    margin = float(np.quantile(np.concatenate(errors), 1 - alpha))
    trivial = np.sqrt(np.outer(x.levels.counts / x.n, y.levels.counts / x.n))
    center = float(compute_largest_singular_value(q - trivial))
    return max(0.0, center - margin), min(1.0, center + margin)


def _compute_q(tables: FloatArray) -> FloatArray:
    # A bootstrap sample may lose a whole category, which leaves zeros.
    rows, columns = tables.sum(axis=-1, keepdims=True), tables.sum(axis=-2, keepdims=True)
    return tables / np.sqrt(np.maximum(1.0 * rows * columns, 1e-300))
