"""The schema of saved models.

Each table maps a key in the file, which must never change, to the Python name that currently holds
its value. Renaming a class or an attribute therefore changes only the right-hand side of a table.
Constructor parameters are stored under their public names.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import sklearn
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from depstat.backend import FloatArray
from depstat.fair_fit.penalties.registry import get_penalties
from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder, NumericEncoder
from depstat.fair_fit.stages.boosting import BoostedInputs
from depstat.fair_fit.stages.trees import TreeEnsemble
from depstat.fairness.frontier.levels import LevelMap

TAG_KEY = "__kind__"


class RecordSchema(NamedTuple):
    record_type: type
    fields: dict[str, str]


class EstimatorSchema(NamedTuple):
    """`submodules` maps the first component of a tensor's name; other names are unchanged."""

    public_name: str
    fitted: dict[str, str]
    submodules: dict[str, str]


RECORDS = {
    "Number": RecordSchema(
        NumericEncoder,
        {
            "name": "name",
            "mean": "mean",
            "scale": "scale",
            "has_gaps": "has_missing",
            "is_date": "is_date",
        },
    ),
    "Category": RecordSchema(
        CategoricalEncoder,
        {
            "name": "name",
            "labels": "labels",
            "levels": "keys",
            "rare": "rare_keys",
            "has_gaps": "has_missing",
        },
    ),
    "Levels": RecordSchema(
        LevelMap, {"coefficients": "coefficients", "offsets": "offsets", "values": "values"}
    ),
    "BoostedInputs": RecordSchema(
        BoostedInputs,
        {"base": "base_trees", "attributes": "attribute_trees", "mean": "mean", "scale": "scale"},
    ),
    "Trees": RecordSchema(
        TreeEnsemble,
        {
            "baseline": "baseline",
            "roots": "roots",
            "features": "features",
            "thresholds": "thresholds",
            "children": "children",
        },
    ),
}
# The tag of any other measure is its name as a `penalty`.
MEASURE_TAGS = {
    "Adaptive": "adaptive",
    "HGR": "hgr",
    "Chi2": "chi2",
    "DCov": "dcov",
    "RDC": "rdc",
    "KL": "kl",
}
_SHARED_ATTRIBUTES = {
    "n_features_in_": "n_features_in_",
    "feature_names_in_": "feature_names_in_",
    "rules_": "encoders_",
    "n_dropped_": "n_dropped_",
    "strength_": "strength_",
    "n_rows_": "n_rows_",
    "metrics_": "metrics_",
}
_PREDICTOR_ATTRIBUTES = _SHARED_ATTRIBUTES | {
    "n_outputs_": "n_outputs_",
    "baselines_": "baselines_",
    "test_rows_": "test_rows_",
    "level_map_": "level_map_",
    "basis_width_": "basis_width_",
    "threshold_": "threshold_",
    "boosted_inputs_": "boosted_inputs_",
    "estimator_": "estimator_",
    "dependence_": "dependence_",
}
ESTIMATORS = {
    "FairClassifier": EstimatorSchema(
        "FairClassifier", _PREDICTOR_ATTRIBUTES | {"classes_": "classes_"}, {}
    ),
    "FairRegressor": EstimatorSchema(
        "FairRegressor",
        _PREDICTOR_ATTRIBUTES | {"target_mean_": "target_mean_", "target_scale_": "target_scale_"},
        {},
    ),
    "FairVAE": EstimatorSchema(
        "FairVAE",
        _SHARED_ATTRIBUTES
        | {
            "image_shape_": "image_shape_",
            "groups_": "group_encoders_",
            "target_": "target_encoder_",
            "n_components_": "n_components_",
            "leakage_": "leakage_",
            "is_embedding_": "is_embedding_",
            "has_duplicate_rows_": "has_duplicate_rows_",
        },
        {
            "knots": "knots",
            "down": "downsampler",
            "up": "upsampler",
            "encoder": "encoder",
            "decoder": "decoder",
            "likelihood": "likelihood",
            "head": "target_head",
            "target_likelihood": "target_likelihood",
        },
    ),
}


def export_model(estimator: Any) -> tuple[dict[str, Any], dict[str, FloatArray]]:
    """Return the JSON document and the tensors of a fitted estimator."""
    tags = {schema.public_name: tag for tag, schema in ESTIMATORS.items()}
    if type(estimator).__name__ not in tags:
        raise TypeError(
            f"`{type(estimator).__name__}` is a subclass, whose code a model file cannot hold. "
            "Save it with pickle."
        )
    tag = tags[type(estimator).__name__]
    schema, state = ESTIMATORS[tag], vars(estimator)
    document = {
        "class": tag,
        "params": estimator.get_params(deep=False),
        "fitted": {key: state[name] for key, name in schema.fitted.items() if name in state},
        "output": state.get("_sklearn_output_config", {}),
        "requests": _get_metadata_requests(estimator),
    }
    tensors = _rename_submodules(estimator.module_.state_dict(), _invert(schema.submodules))
    return _encode_value(document), {name: t.numpy() for name, t in tensors.items()}


def import_model(
    document: dict[str, Any], arrays: dict[str, FloatArray], package: Any, model: Any
) -> Any:
    """Rebuild an estimator, whose class is an attribute of `package`."""
    document = _decode_value(document, model)
    schema = ESTIMATORS[document["class"]]
    parameters = document["params"] | {"hidden": tuple(document["params"]["hidden"])}
    estimator = getattr(package, schema.public_name)(**parameters)
    for key, name in schema.fitted.items():
        if key in document["fitted"]:
            setattr(estimator, name, document["fitted"][key])
    if document.get("output"):
        estimator.set_output(**document["output"])
    with sklearn.config_context(enable_metadata_routing=True):
        for method, requests in document.get("requests", {}).items():
            getattr(estimator, f"set_{method}_request")(**requests)
    tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
    try:
        estimator._restore_module(_rename_submodules(tensors, schema.submodules))
    except RuntimeError as error:
        raise ValueError(
            f"`model` does not match the saved weights: {error}. Pass a module with the "
            "architecture used in training."
        ) from error
    return estimator


def _get_metadata_requests(estimator: Any) -> dict[str, dict[str, Any]]:
    """Return the settings of `set_fit_request` and the like, by method."""
    routing = estimator.get_metadata_routing()
    requests = {
        method: {k: v for k, v in getattr(routing, method).requests.items() if v is not None}
        for method in ("fit", "score", "transform", "inverse_transform")
    }
    return {method: values for method, values in requests.items() if values}


def _invert(mapping: dict[str, str]) -> dict[str, str]:
    return {value: key for key, value in mapping.items()}


def _rename_submodules(tensors: dict[str, Tensor], names: dict[str, str]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        submodule, separator, rest = name.partition(".")
        renamed[names.get(submodule, submodule) + separator + rest] = tensor
    return renamed


def _encode_value(value: Any) -> Any:
    """Convert `value` to JSON types. A type that JSON lacks becomes a tagged object."""
    match value:
        case np.generic():
            return _encode_value(value.item())
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return [_encode_value(item) for item in value]
        case dict():
            return {key: _encode_value(item) for key, item in value.items()}
        case np.ndarray():
            values = _encode_value(value.tolist())
            return {TAG_KEY: "array", "values": values, "dtype": value.dtype.str}
        case nn.Module():
            return {TAG_KEY: "module", "name": type(value).__name__}
        case BaseEstimator():
            return {TAG_KEY: "estimator", "name": type(value).__name__}
        case torch.device():
            return str(value)
        case np.random.RandomState() | np.random.Generator():
            return None
    for tag, schema in RECORDS.items():
        if type(value) is schema.record_type:
            fields = {key: getattr(value, name) for key, name in schema.fields.items()}
            return _encode_value({TAG_KEY: tag, **fields})
    for name, measure in get_penalties().items():
        if type(value) is type(measure):
            tag = _invert(MEASURE_TAGS).get(name, name)
            return _encode_value({TAG_KEY: tag, **dataclasses.asdict(value)})
    raise TypeError(
        f"The model contains {value!r}, which cannot be saved. Use text, numbers or booleans for "
        "labels and options."
    )


def _decode_value(value: Any, model: Any) -> Any:
    if isinstance(value, list):
        return [_decode_value(item, model) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _decode_value(item, model) for key, item in value.items()}
    tag = fields.pop(TAG_KEY, None)
    if tag is None:
        return fields
    if tag == "array":
        return np.array(fields["values"], dtype=fields["dtype"])
    if tag == "module":
        if model is None:
            raise ValueError(
                f"The file contains the weights of a custom `{fields['name']}`, but not its code. "
                "Pass a module of that architecture as `model=`."
            )
        return model
    if tag == "estimator":
        if type(model).__name__ != fields["name"]:
            raise ValueError(
                f"The file repairs a `{fields['name']}`, but does not contain it. Pass the fitted "
                "`estimator_` of the saved model as `model=`."
            )
        check_is_fitted(model, msg="%(name)s is not fitted. Pass the saved model's `estimator_`.")
        return model
    if tag in RECORDS:
        record_type, names = RECORDS[tag]
        return record_type(**{name: fields[key] for key, name in names.items()})
    return type(get_penalties()[MEASURE_TAGS.get(tag, tag)])(**fields)
