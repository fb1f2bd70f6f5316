"""The schema of a saved post-processor. The keys in this module are the file format."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from depstat.backend import FloatArray
from depstat.fairness.fitting.model_files import read_model, write_model
from depstat.fairness.postprocessing.transport import Axis, ScoreTransport, TransportStage
from depstat.fairness.responses import compute_response

CLASS_TAG = "FairPostprocessor"
PROBE_ROW_COUNT = 32
FITTED_ATTRIBUTES = {
    "attribute_names": "attribute_names_",
    "attribute_keys": "attribute_keys_",
    "baselines": "baselines_",
    "dependence": "dependence_",
    "fraction": "fraction_",
    "has_ties": "has_ties_",
    "metrics": "metrics_",
    "n_dropped": "n_dropped_",
    "n_rows": "n_rows_",
    "seed": "seed_",
}


def write_postprocessor(model: Any, path: str | os.PathLike[str]) -> None:
    parameters = model.get_params(deep=False)
    del parameters["estimator"]
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    arrays: dict[str, Any] = {"repeated_row_hashes": model.repeated_row_hashes_}
    probe_scores = _compute_probe_scores(model.estimator_)
    # The second call excludes an estimator whose scores are random.
    if probe_scores is not None and _matches_probe_scores(model.estimator_, probe_scores):
        arrays["probe_scores"] = probe_scores
    for i, transport in enumerate(model.transports_):
        arrays |= {f"{i}.values": transport.values, f"{i}.ranks": transport.rank_bounds}
        arrays[f"{i}.output_map"] = transport.output_map
        arrays |= {f"{i}.stage.{j}": s.displacements for j, s in enumerate(transport.stages)}
    document = {
        "class": CLASS_TAG,
        "estimator": type(model.estimator_).__name__,
        "params": parameters,
        "fitted": {key: getattr(model, name) for key, name in FITTED_ATTRIBUTES.items()},
        "column_count": len(model.transports_),
        "stages": [
            [{"attribute": a.attribute_index, "keys": a.keys, "knots": a.knots} for a in stage.axes]
            for stage in model.transports_[0].stages
        ],
    }
    write_model(path, document, arrays)


def read_postprocessor(model_type: Any, path: str | os.PathLike[str], estimator: Any) -> Any:
    document, arrays = read_model(path)
    if document["class"] != CLASS_TAG:
        raise ValueError(f"{path} contains a {document['class']}. Read it with `fair_fit.load`.")
    if type(estimator).__name__ != document["estimator"]:
        raise ValueError(
            f"{path} adjusts the scores of a `{document['estimator']}`, and does not contain it. "
            f"Pass that fitted model instead of {estimator!r}."
        )
    check_is_fitted(estimator, msg="%(name)s is not fitted. Pass the saved model's `estimator_`.")
    if "probe_scores" in arrays and not _matches_probe_scores(estimator, arrays["probe_scores"]):
        raise ValueError(
            f"`estimator` gives other scores than the model that {path} adjusts, so the limit "
            "would not hold. Pass the saved model's `estimator_`, or fit a new post-processor."
        )
    model = model_type(estimator, **document["params"])
    model.estimator_, model.repeated_row_hashes_ = estimator, arrays["repeated_row_hashes"]
    for key, name in FITTED_ATTRIBUTES.items():
        setattr(model, name, document["fitted"][key])
    plan = [
        [Axis(axis["attribute"], axis["keys"], np.array(axis["knots"])) for axis in axes]
        for axes in document["stages"]
    ]
    model.transports_ = [
        ScoreTransport(
            arrays[f"{i}.values"],
            arrays[f"{i}.ranks"],
            [TransportStage(axes, arrays[f"{i}.stage.{j}"]) for j, axes in enumerate(plan)],
            arrays[f"{i}.output_map"],
            model.fraction_,
        )
        for i in range(document["column_count"])
    ]
    return model


def _compute_probe_scores(estimator: Any) -> FloatArray | None:
    """Return the scores of fixed synthetic rows, or None if `estimator` rejects them."""
    if (column_count := getattr(estimator, "n_features_in_", None)) is None:
        return None
    # The stream of RandomState is the same in every version of numpy.
    values = np.random.RandomState(0).uniform(-0.5, 1, (PROBE_ROW_COUNT, column_count))
    rows: Any = values * np.geomspace(0.1, 1000, PROBE_ROW_COUNT)[:, None]
    if hasattr(estimator, "feature_names_in_"):
        rows = pd.DataFrame(rows, columns=estimator.feature_names_in_)
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.ascontiguousarray(compute_response(estimator, rows), np.float64)
    except Exception:  # a pipeline that requires text or categories may raise any error
        return None


def _matches_probe_scores(estimator: Any, expected: FloatArray) -> bool:
    actual = _compute_probe_scores(estimator)
    if actual is None or actual.shape != expected.shape:
        return False
    return np.allclose(actual, expected, rtol=1e-3, atol=1e-6, equal_nan=True)
