"""Encoders of single columns, which are fitted once and saved with a model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.labels import is_missing_label
from depstat.data.reading import Mask
from depstat.fairness.labels import get_level_keys, get_level_labels
from depstat.validation import warn_caller

MAX_LEVELS = 200
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class NumericEncoder:
    """Standardizes a number or date. Missing values become the mean.

    If the training data had missing values, a second column indicates them.
    """

    name: str
    mean: float
    scale: float
    has_missing: bool
    is_date: bool

    @classmethod
    def fit_column(cls, column: Column, missing: Mask) -> Self:
        values, has_missing = _get_finite_values(column, missing), bool(missing.any())
        if has_missing:
            values = np.zeros(1) if missing.all() else values[~missing]
        scale = float(values.std()) if np.ptp(values) else 0.0
        return cls(column.name, float(values.mean()), scale, has_missing, column.kind == "date")

    @property
    def width(self) -> int:
        return 1 + self.has_missing

    def encode_column(self, column: Column, missing: Mask, out: FloatArray) -> None:
        """Write the encoding to `out`, which is (n, width) and zero."""
        if self.scale and not missing.all():
            if column.kind == "nominal" and not self.is_date:
                column = _parse_numbers(column, missing)
            if column.kind != ("date" if self.is_date else "number"):
                actual = {"number": "numbers", "date": "dates"}.get(column.kind, "categories")
                raise ValueError(
                    f"`{self.name}` contained {'dates' if self.is_date else 'numbers'} in training "
                    f"and now contains {actual}, such as "
                    f"'{column.decode_values(column.data[~missing][:1])[0]}'. Convert it to the "
                    "type used in training."
                )
            centered = _get_finite_values(column, missing) - self.mean
            np.divide(centered, self.scale, out=out[:, 0])
            out[missing, 0] = 0
        if self.has_missing:
            out[:, 1] = missing

    def decode_outputs(self, outputs: FloatArray) -> Any:
        values = self.mean + self.scale * outputs[:, 0]
        if self.has_missing:
            values = np.where(outputs[:, 1] > 0, np.nan, values)
        if self.is_date:
            return pd.to_datetime(values * SECONDS_PER_DAY, unit="s").round("s")
        return values


def _parse_numbers(column: Column, missing: Mask) -> Column:
    """Convert text that is all numbers, as it was in training if it had spreadsheet errors."""
    numbers = pd.to_numeric(column.labels, errors="coerce").astype(np.float64)[column.data]
    return column if np.isnan(numbers[~missing]).any() else Column(column.name, "number", numbers)


def _get_finite_values(column: Column, missing: Mask) -> FloatArray:
    """Return the values as floats, with dates in days."""
    if (np.isinf(column.data) & ~missing).any():
        raise ValueError(
            f"`{column.name}` contains infinity, and a model requires finite numbers. "
            "Replace it with a large value, or with NaN."
        )
    return column.data if column.data.dtype.kind == "f" else column.data * column.days_per_tick


@dataclass(frozen=True)
class CategoricalEncoder:
    """One-hot encodes the `MAX_LEVELS` most frequent levels, and missing values if any were seen.

    `labels` holds the user's values, for decoding. `keys` holds their text forms, for matching,
    and `rare_keys` those of the levels that have no column.
    """

    name: str
    labels: list[Any]
    keys: list[str]
    rare_keys: list[str]
    has_missing: bool

    @classmethod
    def fit_column(cls, column: Column, missing: Mask) -> Self:
        observed = column.take(~missing)
        keys = get_level_keys(observed)
        labels = [
            label if isinstance(label, str | int | float) else str(label)
            for label in get_level_labels(observed)
        ]
        by_frequency = np.argsort(-observed.levels.counts, kind="stable")
        frequent = np.sort(by_frequency[:MAX_LEVELS])
        return cls(
            column.name,
            [labels[level] for level in frequent],
            [keys[level] for level in frequent],
            [keys[level] for level in by_frequency[MAX_LEVELS:]],
            bool(missing.any()),
        )

    @property
    def width(self) -> int:
        return len(self.keys) + self.has_missing

    def match_levels(self, column: Column, missing: Mask) -> tuple[IntArray, list[str]]:
        """Return each row's one-hot index, or -1 if it has none, and the keys of unseen levels."""
        indices = np.full(len(missing), len(self.keys) if self.has_missing else -1)
        observed = column.take(~missing)
        keys = get_level_keys(observed)
        indices[~missing] = pd.Index(self.keys).get_indexer(keys)[observed.levels.codes]
        # A model of format 1 can have a level for blank text, which is otherwise missing.
        for key in filter(is_missing_label, self.keys if column.labels is not None else ()):
            codes = np.flatnonzero(column.labels == key)
            indices[np.isin(column.data, codes)] = self.keys.index(key)
        return indices, sorted(set(keys).difference(self.keys, self.rare_keys))

    def encode_column(self, column: Column, missing: Mask, out: FloatArray) -> None:
        """Write the encoding to `out`, which is (n, width) and zero."""
        indices, unseen_keys = self.match_levels(column, missing)
        if unseen_keys:
            warn_caller(
                f"`{self.name}` has categories that were not in the training data: "
                f"{str(unseen_keys[:5])[1:-1]}. They are encoded as all zeros. Check their "
                "spelling, or fit the model again."
            )
        row_indices = np.flatnonzero(indices >= 0)
        out[row_indices, indices[row_indices]] = 1

    def decode_outputs(self, outputs: FloatArray) -> Any:
        codes = outputs.argmax(axis=1)
        return pd.Categorical.from_codes(np.where(codes < len(self.labels), codes, -1), self.labels)


type Encoder = NumericEncoder | CategoricalEncoder


def fit_encoder(column: Column, missing: Mask, *, is_invertible: bool) -> Encoder:
    """Fit the encoder that suits `column`. A boolean is numeric unless `is_invertible`."""
    is_categorical = column.labels is not None and (is_invertible or column.kind != "number")
    if is_categorical and not missing.all():
        return CategoricalEncoder.fit_column(column, missing)
    return NumericEncoder.fit_column(column, missing)
