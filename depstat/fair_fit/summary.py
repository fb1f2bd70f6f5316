"""The summary of a fitted predictor."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from depstat.fair_fit.penalties.registry import resolve_penalty
from depstat.fairness.fitting.decisions import describe_fit_limits
from depstat.fairness.verdicts import get_worst_verdict
from depstat.results.model_summary import ModelSummary, format_row_counts


class FitSummary(ModelSummary):
    """The performance of a fitted predictor beside two baselines, and its dependence.

    Parameters
    ----------
    model : FairClassifier or FairRegressor
        The fitted estimator.

    Examples
    --------
    >>> from depstat.fair_fit import FairRegressor
    >>> X, y, group = [[0], [1]] * 20, [3, 5] * 20, list("aabb") * 10
    >>> summary = FairRegressor("linear", strength=0).fit(X, y, group).summary()
    >>> summary.verdict is None
    True
    """

    def __init__(self, model: Any) -> None:
        check_is_fitted(model)
        name = model.model if isinstance(model.model, str) else type(model.model).__name__
        has_limit = any("verdict" in record for record in model.dependence_)
        measure = resolve_penalty(model.penalty or "adaptive", "penalty")
        method = f"{measure.name}, strength {model.strength_:.4g}"
        if model.basis_width_ is not None:
            method = f"chi-squared, solved at strength {model.strength_:.4g}"
            method = (
                method if model.level_map_ else "none, as the model meets the limits without one"
            )
        lines = [
            describe_fit_limits(model) if has_limit else f"Criterion: {model.criterion}",
            f"Penalty: {method if model.dependence_ else 'none'}",
            format_row_counts(model.n_rows_[0], model.n_rows_[1], model.n_dropped_),
        ]
        if test_rows := model.test_rows_:
            kind = "cross-fitted training" if test_rows["is_cross_fitted"] else "further"
            lines.append(
                f"estimate: on {test_rows['count']} {kind} rows, which the fit did not use"
            )
            lines.append("upper_limit: of validation_estimate")
        if (
            has_limit
            and model.basis_width_ is not None
            and model.strength is None
            and not model.max_gap
        ):
            lines.append(
                "estimate: on the validation rows alone; the other columns add the training rows"
            )
        if model.level_map_:
            lines.append(
                f"The scores take {len(np.unique(model.level_map_.values, axis=0))} values"
            )
        super().__init__(
            title=f"{type(model).__name__} ({name})",
            verdict=get_worst_verdict(record.get("verdict") for record in model.dependence_),
            lines=[*lines, "", f"On the {'validation' if model.n_rows_[1] else 'training'} rows:"],
            records=model.dependence_,
            metrics=model.metrics_,
            baselines=model.baselines_,
            settings={"strength": model.strength_},
        )
