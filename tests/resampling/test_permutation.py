import numpy as np
import pytest
import scipy

from depstat.data.column import find_levels
from depstat.resampling.permutation import Permutation, StratifiedPermutation


@pytest.mark.parametrize(
    ("scheme", "permutation_count"),
    [(Permutation(4), 24), (StratifiedPermutation(find_levels(np.array([0, 0, 1, 1, 1]))), 12)],
)
def test_permutations_are_uniform(scheme, permutation_count, rng):
    counts = np.unique(scheme.draw_indices(rng, 24_000).y, axis=0, return_counts=True)[1]
    assert len(counts) == permutation_count
    assert scipy.stats.chisquare(counts).pvalue > 0.001


def test_large_random_tables_are_hypergeometric(rng):
    rows, columns = np.array([3, 5]) * 10**6, np.array([1, 1, 6]) * 10**6
    tables = Permutation(8 * 10**6).draw_tables(rng, 400, rows, columns)
    assert (tables.sum(axis=2) == rows).all()
    assert (tables.sum(axis=1) == columns).all()
    expected = scipy.stats.hypergeom.std(8 * 10**6, rows[0], columns[0])
    assert tables[:, 0, 0].std() == pytest.approx(expected, rel=0.15)


def test_tables_with_a_dominant_row_are_hypergeometric(rng):
    rows, columns = np.array([3, 75, 2]), np.array([40, 30, 10])
    tables = Permutation(80).draw_tables(rng, 20_000, rows, columns)
    assert (tables.sum(axis=2) == rows).all()
    assert (tables.sum(axis=1) == columns).all()
    distinct, counts = np.unique(tables, axis=0, return_counts=True)
    probabilities = scipy.stats.random_table(rows, columns).pmf(distinct)
    expected = 20_000 * probabilities / probabilities.sum()
    assert scipy.stats.chisquare(counts, expected).pvalue > 0.001
