"""The schema of a saved post-processor. The keys in this module are the file format."""

import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from depstat.fairness.fitting.model_files import read_model, write_model
from depstat.fairness.frontier.levels import LevelMap
from depstat.fairness.postprocessing.adjustment import CellFeatures, ScoreAdjustment
from depstat.fairness.postprocessing.base_models import STORED_MODELS
from depstat.fairness.postprocessing.probes import compute_probe_scores, matches_probe_scores
from depstat.fairness.postprocessing.transport import Axis, ScoreTransport, TransportStage

CLASS_TAG = "FairPostprocessor"
FITTED_ATTRIBUTES = {
    "attribute_names": "attribute_names_",
    "attribute_keys": "attribute_keys_",
    "baselines": "baselines_",
    "dependence": "dependence_",
    "metrics": "metrics_",
    "n_dropped": "n_dropped_",
    "n_rows": "n_rows_",
    "probe_columns": "probe_columns_",
    "seed": "seed_",
    "threshold": "threshold_",
    "uses_labels": "uses_labels_",
}
LEVEL_ARRAYS = ("coefficients", "offsets", "values")


def write_postprocessor(model: Any, path: str | os.PathLike[str]) -> None:
    parameters, estimator = model.get_params(deep=False), model.estimator_
    del parameters["estimator"]
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    arrays: dict[str, Any] = {}
    probe_scores = compute_probe_scores(estimator, model.probe_columns_)
    is_stored = isinstance(model.estimator, str)
    # The second call excludes an estimator whose scores are random.
    if probe_scores is not None and matches_probe_scores(
        estimator, model.probe_columns_, probe_scores
    ):
        arrays["probe_scores"] = probe_scores
    document = {
        "class": CLASS_TAG,
        "estimator": type(estimator).__name__,
        "stored_classes": getattr(estimator, "classes_", []) if is_stored else None,
        "params": parameters,
        "fitted": {key: getattr(model, name) for key, name in FITTED_ATTRIBUTES.items()},
        "adjustments": [
            _export_adjustment(a, f"{i}:", arrays) for i, a in enumerate(model.adjustments_)
        ],
    }
    write_model(path, document, arrays)


def read_postprocessor(model_type: Any, path: str | os.PathLike[str], estimator: Any) -> Any:
    document, arrays = read_model(path)
    if document["class"] != CLASS_TAG:
        raise ValueError(f"{path} contains a {document['class']}. Read it with `fair_fit.load`.")
    model = model_type(estimator, **document["params"])
    for key, name in FITTED_ATTRIBUTES.items():
        setattr(model, name, document["fitted"][key])
    if document["stored_classes"] is not None:
        model.estimator = "precomputed"
        estimator = STORED_MODELS[document["estimator"]]().fit(None, document["stored_classes"])
    if type(estimator).__name__ != document["estimator"]:
        raise ValueError(
            f"{path} adjusts the scores of a `{document['estimator']}`, and does not contain it. "
            f"Pass that fitted model instead of {estimator!r}."
        )
    check_is_fitted(estimator, msg="%(name)s is not fitted. Pass the saved model's `estimator_`.")
    if "probe_scores" in arrays and not matches_probe_scores(
        estimator, model.probe_columns_, arrays["probe_scores"]
    ):
        raise ValueError(
            f"`estimator` gives other scores than the model that {path} adjusts, so the limit "
            "would not hold. Pass the saved model's `estimator_`, or fit a new post-processor."
        )
    model.estimator_ = estimator
    model.adjustments_ = [_import_adjustment(entry, arrays) for entry in document["adjustments"]]
    return model


def _export_adjustment(
    adjustment: ScoreAdjustment, prefix: str, arrays: dict[str, Any]
) -> dict[str, Any]:
    """Return the JSON of `adjustment`, and add its tensors to `arrays`."""
    stages: list[list[Axis]] = []
    entries: dict[str, Any] = {}
    for i, transport in enumerate(adjustment.transports):
        entries |= {f"{i}.values": transport.values, f"{i}.ranks": transport.rank_bounds}
        entries[f"{i}.output_map"] = transport.output_map
        entries |= {f"{i}.stage.{j}": s.displacements for j, s in enumerate(transport.stages)}
        stages = [stage.axes for stage in transport.stages]
    if adjustment.level_map and adjustment.features:
        entries = {name: getattr(adjustment.level_map, name) for name in LEVEL_ARRAYS}
        stages, entries["knots"] = adjustment.features.stages, adjustment.features.knots
    arrays |= {prefix + name: values for name, values in entries.items()}
    return {
        "prefix": prefix,
        "column_count": len(adjustment.transports),
        "fraction": adjustment.fraction,
        "has_ties": adjustment.has_ties,
        "temperature": adjustment.level_map and adjustment.level_map.temperature,
        "stages": [
            [{"attribute": a.attribute_index, "keys": a.keys, "knots": a.knots} for a in axes]
            for axes in stages
        ],
    }


def _import_adjustment(entry: dict[str, Any], arrays: dict[str, Any]) -> ScoreAdjustment:
    def get_array(name: str) -> Any:
        return arrays[entry["prefix"] + name]

    stages = [
        [Axis(axis["attribute"], axis["keys"], np.array(axis["knots"])) for axis in axes]
        for axes in entry["stages"]
    ]
    if entry["temperature"] is not None:
        fields = {name: get_array(name) for name in LEVEL_ARRAYS}
        level_map = LevelMap(**fields, temperature=entry["temperature"])
        return ScoreAdjustment(
            level_map=level_map, features=CellFeatures(stages, get_array("knots"))
        )
    transports = [
        ScoreTransport(
            get_array(f"{i}.values"),
            get_array(f"{i}.ranks"),
            [TransportStage(axes, get_array(f"{i}.stage.{j}")) for j, axes in enumerate(stages)],
            get_array(f"{i}.output_map"),
            entry["fraction"],
        )
        for i in range(entry["column_count"])
    ]
    return ScoreAdjustment(transports=transports, has_ties=entry["has_ties"])
