"""The summary of a fitted predictor."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from depstat.fair_fit.penalties.registry import resolve_penalty
from depstat.fairness.verdicts import get_worst_verdict
from depstat.results.model_summary import ModelSummary, format_row_counts
from depstat.results.printing import format_limit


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
        penalty = (
            f"{resolve_penalty(model.penalty, 'penalty').name}, strength {model.strength_:.4g}"
        )
        lines = [
            f"Criterion: {model.criterion}",
            f"Penalty: {penalty if model.dependence_ else 'none'}",
            format_row_counts(model.n_rows_[0], model.n_rows_[1], model.n_dropped_),
        ]
        if any("verdict" in record for record in model.dependence_):
            lines[0] += f", max_dependence = {format_limit(model.max_dependence)}"
        if test_rows := getattr(model, "test_rows_", None):
            kind = "cross-fitted training" if test_rows["is_cross_fitted"] else "further"
            lines.append(
                f"estimate: on {test_rows['count']} {kind} rows, which the fit did not use"
            )
            lines.append("upper_limit: of validation_estimate")
        if model.rounding_:
            count = len(model.rounding_.values)
            lines.append(f"Scores are rounded to {count} values, as exact ones would reveal groups")
        super().__init__(
            title=f"{type(model).__name__} ({name})",
            verdict=get_worst_verdict(record.get("verdict") for record in model.dependence_),
            lines=[*lines, "", f"On the {'validation' if model.n_rows_[1] else 'training'} rows:"],
            records=model.dependence_,
            metrics=model.metrics_,
            baselines=getattr(model, "baselines_", {}),
            settings={"strength": model.strength_},
        )
