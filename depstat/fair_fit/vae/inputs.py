"""Reading and validation of the autoencoder's images, groups and codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.data.containers import NamedColumns
from depstat.data.reading import read_column_unchecked
from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder, Encoder
from depstat.fair_fit.preprocessing.features import build_matrix, is_frame
from depstat.fairness.fitting.attributes import match_attributes


def is_image_batch(X: Any) -> bool:
    return not is_frame(X) and len(getattr(X, "shape", ())) in (3, 4)


def read_images(X: Any, shape: list[int]) -> tuple[FloatArray, NamedColumns]:
    """Return (n, channels, height, width) pixels, and a placeholder column for length checks."""
    images = np.asarray(X)
    if list(images.shape[1:]) != shape:
        raise ValueError(f"`X` has shape {images.shape}. Give images of shape {tuple(shape)}.")
    images = images / np.float32(255) if images.dtype == np.uint8 else images.astype(np.float32)
    images = images[:, None] if images.ndim == 3 else images
    if not ((images >= 0) & (images <= 1)).all() or images.shape[1] > 4:
        raise ValueError(
            f"`X` has shape {np.shape(X)} and values from {images.min():g} to {images.max():g}. "
            "Give (n, channels, height, width), with up to 4 channels and pixels from 0 to 1."
        )
    return images, [("X", np.zeros(len(images)))]


def read_codes(z: Any, width: int) -> FloatArray:
    codes = np.array(z, dtype=np.float64)
    if codes.shape[1:] != (width,) or not len(codes) or not np.isfinite(codes).all():
        raise ValueError(f"`z` has shape {codes.shape}. Give finite codes of shape (n, {width}).")
    return codes


def encode_groups(encoders: list[Encoder], attributes: NamedColumns, row_count: int) -> FloatArray:
    """Return one-hot groups and standardized numbers. Attributes are matched by name."""
    attributes, columns = match_attributes(attributes, [e.name for e in encoders]), []
    for encoder, entry in zip(encoders, attributes, strict=True):
        column, missing = read_column_unchecked(*entry)
        if missing.any():
            raise ValueError(
                f"`{column.name}` is missing in {missing.sum():,} rows, and the encoder requires "
                "the group of every row. Drop those rows."
            )
        if isinstance(encoder, CategoricalEncoder) and (
            unseen_keys := encoder.match_levels(column, missing)[1]
        ):
            raise ValueError(
                f"`{column.name}` has {unseen_keys[0]!r}, a group that was not in the training "
                f"data. The known groups are {str(encoder.labels)[1:-1]}. Drop those rows, or fit "
                "the model again."
            )
        columns.append(column)
    return encode_complete_columns(encoders, columns, row_count)


def encode_complete_columns(
    encoders: Sequence[Encoder], columns: list[Column], row_count: int
) -> FloatArray:
    """Return the float32 matrix of columns that have no missing values."""
    missing = np.zeros(row_count, dtype=bool)
    return build_matrix(encoders, lambda index: (columns[index], missing), row_count, np.float32)
