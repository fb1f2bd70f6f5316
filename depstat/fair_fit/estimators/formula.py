"""Fitting from a formula."""

from typing import Any, Literal

from depstat.data.containers import split_columns
from depstat.data.formula import read_formula
from depstat.data.reading import read_column
from depstat.data.selection import resolve_columns
from depstat.fair_fit.estimators.classifier import FairClassifier
from depstat.fair_fit.estimators.regressor import FairRegressor
from depstat.validation import check_choice


def fit(
    formula: str,
    data: Any,
    *,
    sensitive: Any,
    task: Literal["auto", "classification", "regression"] = "auto",
    **options: Any,
) -> Any:
    """Fit a fair model to the columns that a formula selects.

    Parameters
    ----------
    formula : str
        Such as ``"income ~ ."`` or ``"wage ~ tenure + sector"``. The dot excludes the sensitive
        columns. A formula only selects columns; it cannot transform them.
    data : frame or dict
        The columns that the formula refers to.
    sensitive : column name, list of names, or array_like
        The sensitive attributes.
    task : {"auto", "classification", "regression"}
        "auto" classifies a text, boolean, categorical or two-valued target.
    **options
        The parameters of `FairClassifier` or `FairRegressor`.

    Returns
    -------
    FairClassifier or FairRegressor
        The fitted estimator.

    Examples
    --------
    >>> data = {"x": [0, 1] * 20, "y": ["no", "yes"] * 20, "group": list("aabb") * 10}
    >>> model = fit("y ~ x", data, sensitive="group", model="linear", strength=1)
    >>> model.predict({"x": [1]}).tolist()
    ['yes']
    """
    check_choice("task", task, ("auto", "classification", "regression"))
    frame = split_columns(data, "data")
    attributes = [] if sensitive is None else resolve_columns(sensitive, frame, "sensitive")
    response, predictors, conditions = read_formula(
        formula, frame, not_in_dot=dict(attributes), selects_only=True
    )
    if conditions or len(response) != 1:
        raise ValueError(
            f"The formula {formula!r} must have one response and no `|`. Pass the attributes as "
            "`sensitive=`, and condition on the response through `criterion=`."
        )
    if response[0][0] in dict(attributes):
        raise ValueError(
            f"`{response[0][0]}` is both the response and sensitive, so a fair model is constant. "
            "Remove it from `sensitive`."
        )
    target, missing = read_column(*response[0])
    is_categorical = target.labels is not None or target.take(~missing).n_levels == 2
    is_classification = is_categorical if task == "auto" else task == "classification"
    estimator = (FairClassifier if is_classification else FairRegressor)()
    for name in options:
        check_choice("option", name, estimator.get_params())
    estimator.set_params(**options)
    return estimator.fit(dict(predictors), dict(response), dict(attributes) or None)
