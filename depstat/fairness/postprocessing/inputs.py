"""The attributes and identifiers of the rows that a post-processor scores."""

from typing import Any

import numpy as np
import pandas as pd

from depstat.backend import IntArray
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.data.reading import read_column_unchecked
from depstat.fairness.fitting.attributes import match_attributes
from depstat.fairness.labels import get_level_keys
from depstat.fairness.postprocessing.transport import Attribute
from depstat.validation import warn_caller


def get_row_labels(X: Any) -> Any:
    """Return a column with the length and any index of X."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.Series(0, X.index)
    return np.zeros(
        X.shape[0] if hasattr(X, "shape") else len(X if hasattr(X, "__len__") else np.asarray(X))
    )


def hash_row_ids(row_ids: Any, X: Any) -> IntArray:
    """Return a hash of each identifier's text, such that 1 and 1.0 are equal."""
    raw_columns = split_columns(row_ids, "row_ids")
    check_aligned([("X", get_row_labels(X)), *raw_columns])
    column, is_missing = read_column_unchecked(*raw_columns[0])
    if len(raw_columns) > 1 or is_missing.any():
        raise ValueError("`row_ids` has several columns or a missing value. Give one for each row.")
    keys = np.array(get_level_keys(column), object)
    return pd.util.hash_array(keys).view(np.int64)[column.levels.codes]


def read_new_attributes(
    raw_columns: NamedColumns, names: list[str], keys: list[list[str] | None]
) -> list[Attribute]:
    attributes = [read_column_unchecked(*entry) for entry in match_attributes(raw_columns, names)]
    for attribute, attribute_keys in zip(attributes, keys, strict=True):
        _check_new_attribute(attribute, attribute_keys)
    return attributes


def _check_new_attribute(attribute: Attribute, keys: list[str] | None) -> None:
    column, missing = attribute
    observed = column.take(~missing)
    if keys is None and len(observed.data) and column.labels is not None:
        raise ValueError(f"`{column.name}` was numeric in `fit`, and is not now. Convert it.")
    unseen = sorted(set(get_level_keys(observed)) - set(keys)) if keys else []
    if unseen or missing.any():
        cause = f"the unseen groups {unseen[:5]}" if unseen else f"{missing.sum():,} missing values"
        warn_caller(
            f"`{column.name}` has {cause}. Those rows are not adjusted for it, so the limit may "
            "not hold for them. Correct the values, or fit again on rows that include them."
        )
