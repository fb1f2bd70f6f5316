"""The base class of everything that turns a variable into orthonormal features."""

from abc import ABC, abstractmethod
from functools import lru_cache

from depstat.data import Column, Variable
from depstat.features.basis import Basis, ContrastBasis, Features, get_category_counts
from depstat.features.ranks import get_rank_cells

MAX_CROSSED_CELLS = 64


class FeatureMap(ABC):
    """Hashable settings that define features. Unordered columns get exact contrasts."""

    def get_features(self, variable: Variable) -> Features:
        """Return the features of `variable`, which caches them."""
        if self not in variable.cache:
            variable.cache[self] = self.build_features(variable.nonconstant)
        return variable.cache[self]

    def build_features(self, variable: Variable) -> Features:
        columns = variable.columns
        if len(columns) == 1:
            return self.build_column_features(columns[0])
        is_categorical = all(column.is_unordered for column in columns)
        if is_categorical and len(variable.levels.counts) <= min(MAX_CROSSED_CELLS, variable.n / 5):
            return self.build_column_features(variable.as_categories())
        return Features(variable.levels.codes, self.build_joint_basis(variable))

    def build_column_features(self, column: Column) -> Features:
        if column.is_unordered:
            return Features(column.levels.codes, ContrastBasis(get_category_counts(column)))
        cells = get_rank_cells(column)
        return Features(cells.codes, get_ordered_basis(self, tuple(cells.counts.tolist())))

    def build_ordered_basis(self, counts: tuple[int, ...]) -> Basis:
        """Return features of ordered cells with `counts` rows, for `build_column_features`."""
        raise NotImplementedError

    @abstractmethod
    def build_joint_basis(self, variable: Variable) -> Basis:
        """Return features of the distinct rows of several columns."""


@lru_cache(maxsize=256)
def get_ordered_basis(feature_map: FeatureMap, counts: tuple[int, ...]) -> Basis:
    """Return the basis that all ordered columns with these cell counts share."""
    return feature_map.build_ordered_basis(counts)
