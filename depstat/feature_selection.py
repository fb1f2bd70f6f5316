"""Ranking and forward selection of features by their dependence with a target."""

from typing import Any

__lazy_modules__ = ["narwhals"]

import narwhals as nw
import numpy as np

from depstat.backend import FloatArray, Seed
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.effect.estimate import estimate_effect, estimate_pooled_effect
from depstat.pairwise import pairwise_test
from depstat.planning import plan_analysis
from depstat.results.pairwise import PairwiseResult
from depstat.results.selection import SelectedFeatures
from depstat.validation import as_generator, check_count, check_fraction, warn_caller


def score_features(X: Any, y: Any) -> tuple[FloatArray, FloatArray]:
    """Test each feature against the target. It is a `score_func` for scikit-learn's selectors.

    Parameters
    ----------
    X : frame or array of shape (n, d)
        The features. A feature that cannot be tested gets a score of 0 and a p-value of 1.
    y : array_like of shape (n,)
        The target.

    Returns
    -------
    scores : ndarray of shape (d,)
        Minus the log10 of the p-values. Those that underflow are ordered by their statistics.
    pvalues : ndarray of shape (d,)
        The unadjusted p-values, from a fixed seed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> int(score_features(X, X[:, 1] ** 2)[0].argmax())
    1
    """
    features, target = _split_arguments(X, y)
    return _compute_scores(_screen_columns(features, target, [], 0))


def select_features(
    X: Any, y: Any, *, max_features: int = 10, sig_level: float = 0.05, rng: Seed = 0
) -> SelectedFeatures:
    """Select features one at a time, each by a test given those already selected.

    A feature that repeats the information of earlier ones is omitted. So is a pair that matters
    only jointly, such as an exclusive or.

    Parameters
    ----------
    X : frame, dict or array of shape (n, d)
        The features.
    y : array_like of shape (n,)
        The target.
    max_features : int
        The largest number of features to select.
    sig_level : float
        Selection stops when no p-value is below this, after Bonferroni's adjustment.
    rng : int, Generator or None
        Seeds the resampling.

    Returns
    -------
    list
        The column names or, for an array, the column indices, in order of entry. The list's
        `tidy()` method gives each step's p-value and gain.

    Examples
    --------
    >>> a, b, c, noise = np.random.default_rng(0).normal(size=(4, 500))
    >>> select_features({"a": a, "proxy": a + c, "b": b}, 2 * a + abs(b) + noise / 2)
    ['a', 'b']
    """
    max_features = check_count("max_features", max_features, 1, 1000)
    sig_level, generator = check_fraction("sig_level", sig_level, 0.05), as_generator(rng)
    features, target = _split_arguments(X, y)
    remaining, selected = list(range(len(features))), list[int]()
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    names = list(getattr(frame, "columns", X if isinstance(X, dict) else range(len(features))))
    steps = []
    while remaining and len(selected) < max_features:
        candidates, given = ([features[j] for j in side] for side in (remaining, selected))
        screen = _screen_columns(candidates, target, given, generator)
        scores, pvalues = _compute_scores(screen, is_conditional=bool(given))
        best = int(scores.argmax())
        if (adjusted := pvalues[best] * len(remaining)) > sig_level:
            break
        plan = plan_analysis(screen._store.build_sample(best, len(remaining)))
        gain = (estimate_pooled_effect if given else estimate_effect)(plan, 0.95)
        selected.append(remaining.pop(best))
        numbers = pvalues[best], adjusted, gain.estimate, gain.low, gain.high, plan.sample.n
        steps.append((names[selected[-1]], *numbers))
    return SelectedFeatures(steps)


def _split_arguments(X: Any, y: Any) -> tuple[NamedColumns, NamedColumns]:
    features = split_columns(X, "X")
    target = split_columns(y, "y")
    if len(target) != 1:
        raise ValueError(f"`y` has {len(target)} columns. Give one target.")
    check_aligned(features + target)
    if len(dict(features)) < len(features):
        raise ValueError("`X` has several columns with one name. Rename them.")
    return features, target


def _screen_columns(
    features: NamedColumns, target: NamedColumns, given: NamedColumns, rng: Seed
) -> PairwiseResult:
    against = {f"{target[0][0]} (target)": target[0][1]}
    return pairwise_test(
        dict(features), against=against, given=dict(given) or None, p_adjust="none", rng=rng
    )


def _compute_scores(
    screen: PairwiseResult, *, is_conditional: bool = False
) -> tuple[FloatArray, FloatArray]:
    tests = screen.tidy(estimates=False)
    if not is_conditional and tests["pvalue"].isna().all():
        raise ValueError(f"No feature can be tested. {tests['note'].iloc[0]}")
    notes = tests["note"][tests["pvalue"].isna() & ~tests["note"].str.contains("is constant")]
    if len(notes):
        warn_caller(f"{len(notes)} features cannot be tested, and score 0. {notes.iloc[0]}")
    pvalues, statistics = tests["pvalue"].fillna(1).to_numpy(), tests["statistic"].to_numpy()
    scores = -np.log10(pvalues.clip(1e-300))
    return np.where(pvalues > 1e-300, scores, scores + statistics), pvalues
