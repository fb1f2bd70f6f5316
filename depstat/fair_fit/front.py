"""The Pareto front of predictive performance and dependence."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from depstat.fair_fit.estimators.frontier import FrontierFit
from depstat.fair_fit.estimators.predictor import FairPredictor
from depstat.fair_fit.estimators.preparation import check_strength, prepare_fit, uses_solver
from depstat.fair_fit.training.devices import CPU, select_device
from depstat.parallel import check_n_jobs, run_tasks
from depstat.results import printing
from depstat.results.model_summary import METRIC_LABELS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_STRENGTHS = (0, 0.125, 0.25, 0.5, 1, 2, 3, 4, 6, 10)


@dataclass(frozen=True, eq=False, repr=False)
class Tradeoff(printing.TableResult):
    """The models fitted at each strength, with their validation results.

    Attributes
    ----------
    estimators : list
        The fitted estimators, in the order of the rows of `tidy()`.

    Examples
    --------
    >>> from depstat.fair_fit import FairRegressor
    >>> X, y, group = [[0], [1]] * 30, [3, 5] * 30, list("aabb") * 15
    >>> model = FairRegressor("linear")
    >>> front = tradeoff(model, X, y, sensitive_features=group, strengths=[0])
    >>> front.estimators[0].strength
    0
    """

    _frame: pd.DataFrame
    estimators: list[Any]

    def tidy(self) -> pd.DataFrame:
        """Return one row for each strength.

        Returns
        -------
        pandas.DataFrame
            The performance metrics, the largest maximal correlation over the attributes with its
            upper limit, and whether the model is on the Pareto front.

        Examples
        --------
        >>> from depstat.fair_fit import FairRegressor
        >>> X, y, group = [[0], [1]] * 30, [3, 5] * 30, list("aabb") * 15
        >>> model = FairRegressor("linear")
        >>> front = tradeoff(model, X, y, sensitive_features=group, strengths=[0])
        >>> front.tidy().on_front.tolist()
        [True]
        """
        return self._frame.copy()

    def _summary(self) -> printing.Summary:
        lines = [
            f"on {self.estimators[0].n_rows_[1]} validation rows; estimate: maximal correlation"
        ]
        return printing.Summary("Accuracy against dependence", lines, self._frame.round(4), [])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the front, with a line to each model's upper confidence limit.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that contain the plot.

        Examples
        --------
        >>> from depstat.fair_fit import FairRegressor
        >>> X, y, group = [[0], [1]] * 30, [3, 5] * 30, list("aabb") * 15
        >>> model = FairRegressor("linear")
        >>> front = tradeoff(model, X, y, sensitive_features=group, strengths=[0])
        >>> front.plot().get_ylabel()
        'R-squared'
        """
        from depstat.results.plots import BLUE, GREY, get_or_create_axes, hide_spines

        ax, frame, metric = get_or_create_axes(ax), self._frame, self._frame.columns[1]
        front = frame[frame["on_front"]].sort_values("estimate")
        ax.hlines(frame[metric], frame["estimate"], frame["upper_limit"], GREY, label="upper limit")
        ax.plot(frame["estimate"], frame[metric], "o", color=GREY)
        ax.plot(front["estimate"], front[metric], "o-", color=BLUE, label="front, by strength")
        for _, row in front.iterrows():
            position = (row["estimate"], row[metric])
            ax.annotate(
                f"{row['strength']:.3g}",
                position,
                (-3, 5),
                textcoords="offset points",
                ha="right",
                fontsize=8,
            )
        ax.set(xlabel="maximal correlation", ylabel=METRIC_LABELS[metric], xlim=(0, None))
        ax.legend(frameon=False, loc="lower right")
        hide_spines(ax)
        return ax


def tradeoff(
    estimator: FairPredictor,
    X: Any,
    y: Any,
    *,
    sensitive_features: Any = None,
    strengths: Sequence[float] | None = None,
    n_jobs: int | None = None,
) -> Tradeoff:
    """Fit copies of an estimator at several strengths, and evaluate them on the same rows.

    By default the copies share one network, and come from one path of the solver. Those that train
    on a penalized loss share their initial weights and batches.

    Parameters
    ----------
    estimator : FairClassifier or FairRegressor
        The template, which is not modified. Its `validation_fraction` must be positive.
    X : frame or array_like of shape (n, d)
        The features, as for `fit`.
    y : array_like of shape (n,)
        The target.
    sensitive_features : array_like, series or frame, optional
        One column for each attribute. It is required unless `estimator.sensitive` is set.
    strengths : sequence of float, optional
        The default is ten values from 0 to 10, times twice the variance of y for a regressor.
    n_jobs : int, optional
        The number of joblib workers on the CPU. It does not affect the result.

    Returns
    -------
    Tradeoff
        The performance and dependence at each strength, and the fitted estimators.

    Examples
    --------
    >>> from depstat.fair_fit import FairRegressor
    >>> age, skill = np.random.default_rng(0).normal(size=(2, 1000))
    >>> X, model = np.column_stack([age + skill, age - skill]), FairRegressor("linear")
    >>> front = tradeoff(model, X, age + skill, sensitive_features=age, strengths=[0, 20])
    >>> front.tidy().estimate.is_monotonic_decreasing
    True
    """
    if not isinstance(estimator, FairPredictor) or not estimator.validation_fraction:
        raise ValueError(
            f"`estimator` is {estimator!r}. Give a FairClassifier or FairRegressor with "
            "`validation_fraction > 0`."
        )
    if sensitive_features is None and estimator.sensitive is None:
        raise ValueError(
            "`sensitive_features` and `estimator.sensitive` are both None. Set one of them."
        )
    if strengths is not None and not len(strengths):
        raise ValueError("`strengths` is empty. Give at least one, or None for the default.")
    check_n_jobs(n_jobs)
    seed = int(clone(estimator)._start_fit().integers(2**31))
    template = clone(estimator).set_params(random_state=seed, strength=None, progress=False)
    if not (is_solved := uses_solver(template)):
        template.set_params(strength=0)
    prepared, _ = prepare_fit(template, X, y, sensitive_features)
    if strengths is None:
        unit = 1 if is_classifier(estimator) else 2 * template._get_loss_unit()
        strengths = [unit * strength for strength in DEFAULT_STRENGTHS]
    for strength in strengths:
        check_strength(strength)
    models = [copy.copy(template).set_params(strength=strength) for strength in strengths]
    device = select_device(
        estimator.device, prepared.plan.workload * (1 if is_solved else len(models))
    )
    if is_solved:
        frontier = FrontierFit(template, prepared, device)
        for model in sorted(models, key=lambda model: model.strength):
            model.module_, model.basis_width_ = template.module_, template.basis_width_
            strength = model.strength / model._get_loss_unit()
            model._load_frontier(frontier, prepared, strength)
            model.dependence_ = frontier.evaluate_validation_rows(strength).records
    else:
        results = run_tasks(
            FairPredictor._fit_by_penalty,
            [(model, prepared, device) for model in models],
            n_jobs=n_jobs if device == CPU else None,
            unit="fits",
            progress=estimator.progress,
            holds_gil=True,
        )
        models = list(results)
    frame = pd.DataFrame(
        {
            "strength": model.strength,
            **model.metrics_,
            **pd.DataFrame(model.dependence_)[["estimate", "upper_limit"]].max(),
        }
        for model in models
    )
    performance, dependence = frame.iloc[:, 1].to_numpy(), frame["estimate"].to_numpy()
    is_dominated = (performance > performance[:, None]) & (dependence <= dependence[:, None])
    return Tradeoff(frame.assign(on_front=~np.any(is_dominated, axis=1)), models)
