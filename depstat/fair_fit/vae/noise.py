"""Noise that is a keyed hash of a row's identity, so that repeated draws cannot be averaged.

The key belongs to the process and not to the model, so neither `save` nor pickle contains it.
"""

import hashlib
import os
import secrets
from typing import Any

import numpy as np
import pandas as pd
import scipy
from torch import nn

from depstat.backend import FloatArray
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.fair_fit.preprocessing.features import hash_rows

KEY_VARIABLE = "DEPSTAT_NOISE_KEY"
MIN_KEY_LENGTH = 32
MAX_DUPLICATE_FRACTION = 0.005
_PROCESS_KEY = secrets.token_hex(32)


def _get_key() -> str:
    key = os.environ.get(KEY_VARIABLE) or _PROCESS_KEY
    if len(key) < MIN_KEY_LENGTH:
        raise ValueError(
            f"`{KEY_VARIABLE}` has {len(key)} characters, so it could be guessed. Give at least "
            f"{MIN_KEY_LENGTH}, such as the output of `secrets.token_hex()`."
        )
    return key


def has_duplicate_rows(features: FloatArray) -> bool:
    """Whether different observations often have equal features, which then do not identify one."""
    duplicate_count = pd.Index(hash_rows(features)).duplicated().sum()
    return bool(duplicate_count > max(1, MAX_DUPLICATE_FRACTION * len(features)))


def read_row_ids(row_ids: Any, X: Any, raw_columns: NamedColumns) -> pd.DataFrame:
    """Return `row_ids`, or else a named index of X, as text in which 1 and 1.0 are equal."""
    if row_ids is None and not has_named_index(X):
        raise ValueError(
            "`row_ids` is None, and the features did not identify the rows in `fit`. Codes keyed "
            "by position could be averaged over calls to reveal the groups. Pass a permanent "
            'identifier of each row as `row_ids`, or as a named index: `X.set_index("person_id")`.'
        )
    columns = split_columns(X.index if row_ids is None else row_ids, "row_ids")
    check_aligned(raw_columns[:1] + columns)
    frame = pd.DataFrame({j: np.asarray(values, object) for j, (_, values) in enumerate(columns)})
    if frame.isna().to_numpy().any():
        raise ValueError("`row_ids` has missing values. Give every row an identifier.")
    return frame.map(lambda v: str(int(v) if isinstance(v, float) and v.is_integer() else v))


def has_named_index(X: Any) -> bool:
    """Whether the index of X holds identifiers. An unnamed one may have been reset."""
    return isinstance(X, pd.DataFrame) and None not in X.index.names


def draw_keyed_noise(
    module: nn.Module, parts: list[FloatArray], row_ids: pd.DataFrame | None, width: int
) -> FloatArray:
    """Return (n, width) standard normal values that depend only on the key, model and row.

    A row is identified by its values in `parts` and `row_ids`. Its position has no effect, so
    neither another order nor a repetition in the batch gives a second draw.
    """
    hashes = [hash_rows(part) for part in parts]
    if row_ids is not None:
        hashes.append(pd.util.hash_pandas_object(row_ids, index=False).to_numpy())
    # Two models must not share noise, which a linear combination of their codes would cancel.
    digest = hashlib.sha256(_get_key().encode())
    for parameter in module.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    prefix, rows = digest.digest(), np.column_stack(hashes)
    records = rows.view(f"V{8 * rows.shape[1]}").ravel().tolist()
    stream = b"".join([hashlib.shake_128(prefix + row).digest(4 * width) for row in records])
    return scipy.special.ndtri((np.frombuffer(stream, "<u4").reshape(-1, width) + 0.5) / 2**32)
