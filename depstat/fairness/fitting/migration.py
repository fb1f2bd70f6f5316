"""The conversion of the documents of formats 1 and 2 to the current format."""

from typing import Any

import numpy as np

from depstat.backend import FloatArray

PREDICTOR_DEFAULTS: dict[str, Any] = {
    "baselines_": {},
    "basis_width_": None,
    "boosted_inputs_": None,
    "estimator_": None,
    "level_map_": None,
    "test_rows_": None,
    "threshold_": None,
}
VAE_DEFAULTS = {
    "has_duplicate_rows_": True,
    "is_embedding_": False,
    "metrics_": {},
    "n_rows_": None,
}


def migrate_document(
    document: dict[str, Any], tensors: dict[str, FloatArray], version: int
) -> dict[str, Any]:
    if version >= 3:
        return document
    fitted = document["fitted"]
    if document["class"] in ("FairClassifier", "FairRegressor"):
        rounding = fitted.pop("rounding_", None)
        fitted = PREDICTOR_DEFAULTS | fitted
        fitted["level_map_"] = rounding and _convert_rounding(rounding)
    if document["class"] == "FairVAE":
        fitted = VAE_DEFAULTS | fitted
    if document["class"] == "FairPostprocessor":
        return _migrate_postprocessor(document, len(tensors["repeated_row_hashes"]) > 0)
    return document | {"fitted": fitted}


def _migrate_postprocessor(document: dict[str, Any], has_repeated_rows: bool) -> dict[str, Any]:
    """Format 2 split equal rows by random draws. Its transport now splits them by `row_ids`."""
    fitted = document["fitted"] | {"probe_columns": None, "threshold": None, "uses_labels": None}
    adjustment = {key: document[key] for key in ("column_count", "stages")}
    adjustment |= {key: fitted[key] for key in ("fraction", "has_ties")} | {
        "prefix": "",
        "temperature": None,
    }
    if has_repeated_rows:
        note = "This verdict holds only if the predictions are given `row_ids`."
        fitted["dependence"] = [
            r | {"note": f"{note} {r['note']}".strip()} for r in fitted["dependence"]
        ]
    adjustments = [adjustment] * (2 if has_repeated_rows else 1)
    return document | {"fitted": fitted, "adjustments": adjustments, "stored_classes": None}


def _convert_rounding(rounding: dict[str, Any]) -> dict[str, Any]:
    """Return levels whose costs, as lines in the score, cross at the edges of the rounding."""
    edges, values = (np.array(rounding[key]["values"]) for key in ("edges", "values"))
    arrays = {
        "coefficients": -np.arange(len(values))[None],
        "offsets": np.r_[0, np.cumsum(edges)],
        "values": values[:, None],
    }
    fields = {
        k: {"__kind__": "array", "values": v.tolist(), "dtype": "<f8"} for k, v in arrays.items()
    }
    return {"__kind__": "Levels", **fields}
