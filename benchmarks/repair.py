"""Repairs of a boosted model, scored on test rows: ``python -m benchmarks.repair [section]``."""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import depstat as ds
from benchmarks.timing import compare_times, main

SEEDS = range(3)


def compute_decile_correlation(scores, attribute):
    """Return the maximal correlation of the table of deciles, computed without depstat."""
    deciles = (
        pd.qcut(v, 10, duplicates="drop").cat.codes if v.nunique() > 10 else v
        for v in (pd.Series(scores), attribute.reset_index(drop=True))
    )
    table = pd.crosstab(*deciles).to_numpy()
    q = table / np.sqrt(np.outer(table.sum(axis=1), table.sum(axis=0)))
    return np.append(np.linalg.svd(q, compute_uv=False), 0)[1]


def load_task(name, seed):
    """Return the training and test rows, and the name of the target."""
    if name == "Adult":
        return *(ds.datasets.load_adult(subset=part) for part in ("train", "test")), "income"
    frame = ds.datasets.load_compas().drop(columns="decile_score")
    return *train_test_split(frame, test_size=1 / 3, random_state=seed), "two_year_recid"


def report_repair(name, attributes, fit_model, criterion="demographic_parity", seeds=SEEDS):
    """Print the mean AUC, the mean dependence on the first attribute, verdicts and CPU seconds."""
    rows, verdicts = [], []
    for seed in seeds:
        train, test, target = load_task(name, seed)
        options = {"criterion": criterion, "pos_label": max(train[target])}
        start = time.process_time()
        model = fit_model(
            train.drop(columns=target),
            train[target],
            sensitive=attributes,
            random_state=seed,
            **options,
        )
        elapsed = time.process_time() - start
        scores = model.predict_proba(test.drop(columns=target))[:, 1]
        audit = ds.fairness_audit(
            y_true=test[target],
            y_pred=scores,
            sensitive_features=test[attributes],
            max_dependence=0.1,
            rng=0,
            **options,
        )
        deciles = compute_decile_correlation(scores, test[attributes[0]])
        rows.append(
            [roc_auc_score(test[target], scores), audit.tidy().estimate[0], deciles, elapsed]
        )
        verdicts.append(f"{model.summary().verdict}/{audit.verdict}")
    auc, estimate, deciles, elapsed = np.mean(rows, axis=0)
    print(
        f"| {name}, {attributes}, {criterion} | {auc:.3f} | {estimate:.3f} | {deciles:.3f} "
        f"| {', '.join(verdicts)} | {elapsed:.1f} s |",
        flush=True,
    )


def fit_postprocessor(X, y, **options):
    booster = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    return ds.FairPostprocessor(booster, **options).fit(X, y)


def postprocessing():
    """FairPostprocessor: AUC, audit's estimate, table of deciles, verdicts of fit/audit, time"""
    for attributes in (["age"], ["hours_per_week"], ["sex"], ["age", "sex"]):
        report_repair("Adult", attributes, fit_postprocessor)
    report_repair("COMPAS", ["race"], fit_postprocessor)
    for criterion in ("equal_opportunity", "equalized_odds"):
        report_repair("Adult", ["sex"], fit_postprocessor, criterion)


def fairlearn():
    """Adult by sex: accuracy and ratio of selection rates beside ThresholdOptimizer, then time"""
    from fairlearn.postprocessing import ThresholdOptimizer

    train, test, target = load_task("Adult", 0)
    train, held_out = train_test_split(train, test_size=0.3, random_state=0)
    (X, y), (X_held_out, y_held_out), (X_test, y_test) = (
        (part.drop(columns=target), 1 * (part[target] == ">50K"))
        for part in (train, held_out, test)
    )
    base = HistGradientBoostingClassifier(random_state=0).fit(X, y)
    peer = ThresholdOptimizer(estimator=base, prefit=True, predict_method="predict_proba")

    def fit_model(model):
        return model.fit(X_held_out, y_held_out, sensitive_features=X_held_out.sex)

    models = {"ThresholdOptimizer": peer}
    models["scores"] = ds.FairPostprocessor(base, prefit=True, random_state=0)
    models["decisions"] = clone(models["scores"]).set_params(max_gap={"selection_rate": 0.005})
    for name, model in models.items():
        options = {"random_state": 0} if model is peer else {}
        decisions = fit_model(model).predict(X_test, sensitive_features=X_test.sex, **options)
        rates = pd.Series(decisions).groupby(X_test.sex).mean()
        print(f"| {name} | {np.mean(decisions == y_test):.4f} | {rates.min() / rates.max():.3f} |")
    compare_times("fit", lambda: fit_model(models["decisions"]), lambda: fit_model(peer))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([postprocessing, fairlearn])
