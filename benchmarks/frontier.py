"""Fair classifiers, scored on test rows: ``python -m benchmarks.frontier [section]``."""

import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import depstat as ds
from benchmarks.timing import main
from depstat.fair_fit import FairClassifier

SEEDS = range(3)
TASKS = {
    "Adult": ["race", "age", "hours_per_week"],
    "Diabetes": ["race", "age"],
    "COMPAS": ["race"],
}
# These tasks had no part in the design.
HELD_OUT_TASKS = {"Affairs": ["religious"], "Health": ["idp"], "Drugs": ["Gender"]}


def load_frame(name):
    """Return the features with the attributes, and the target."""
    if name == "Diabetes":
        frame = ds.datasets.load_diabetes()
        frame = frame[~frame.index.duplicated()]  # each patient's first stay
        return frame, frame.pop("readmitted") != "NO"
    if name == "COMPAS":
        frame = ds.datasets.load_compas().drop(columns="decile_score")
        return frame, frame.pop("two_year_recid") == 1
    if name == "Drugs":
        frame = ds.datasets.load_drug()
        return frame.loc[:, :"SS"], ~frame.Cannabis.isin(["CL0", "CL1"])
    if name == "Adult":
        frame = ds.datasets.load_adult()
        return frame, frame.pop("income") == ">50K"
    module, target = {
        "Affairs": (sm.datasets.fair, "affairs"),
        "Health": (sm.datasets.randhie, "mdvis"),
    }[name]
    frame = module.load_pandas().data
    return frame, frame.pop(target) > 0


def split_task(name, seed):
    """Return X, X_test, y and y_test. Adult has an official test set."""
    if name == "Adult":
        return train_test_split(*load_frame(name), train_size=32_561, shuffle=False)
    return train_test_split(*load_frame(name), test_size=1 / 3, random_state=seed)


def report_tasks(tasks, model):
    for name, attribute in ((name, a) for name, attributes in tasks.items() for a in attributes):
        rows, verdicts = [], Counter()
        for seed in SEEDS:
            X, X_test, y, y_test = split_task(name, seed)
            start = time.process_time()
            fitted = FairClassifier(
                model, sensitive=attribute, random_state=seed, progress=False
            ).fit(X, y)
            elapsed, scores = time.process_time() - start, fitted.predict_proba(X_test)[:, 1]
            audit = ds.fairness_audit(
                y_pred=scores, sensitive_features=X_test[attribute], max_dependence=0.1
            )
            baseline = fitted.baselines_["unconstrained"]["auc"]
            rows.append(
                [roc_auc_score(y_test, scores), baseline, audit.tidy().estimate[0], elapsed]
            )
            verdicts[f"{fitted.summary().verdict}/{audit.verdict}"] += 1
        auc, baseline, dependence, elapsed = np.mean(rows, axis=0)
        print(
            f"| {name}, {attribute} | {auc:.3f} | {baseline:.3f} | {dependence:.3f} "
            f"| {elapsed:.1f} s | {dict(verdicts)} |",
            flush=True,
        )


def network():
    """Defaults: AUC, unconstrained AUC, test dependence, time, and verdicts of the fit/audit"""
    report_tasks(TASKS, "mlp")


def boosting():
    """The same for model="boosting" """
    report_tasks(TASKS, "boosting")


def held_out():
    """The same on other tasks, for the network and then for boosting"""
    for model in ("mlp", "boosting"):
        report_tasks(HELD_OUT_TASKS, model)


def decisions():
    """Adult, without the attribute: accuracy, largest gap in selection rates, time"""
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient

    X, X_test, y, y_test = split_task("Adult", 0)
    for attribute, gaps in {"sex": (0.02, 0.03), "race": (0.05, 0.08)}.items():
        features, test_features = (frame.drop(columns=attribute) for frame in (X, X_test))
        booster = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
        models = {"ExponentiatedGradient": ExponentiatedGradient(booster, DemographicParity())}
        for gap in gaps:
            options = {"max_gap": {"selection_rate": gap}, "random_state": 0, "progress": False}
            models[f"max_gap {gap}"] = FairClassifier("boosting", **options)
        for name, model in models.items():
            start = time.process_time()
            model.fit(features, 1 * y, sensitive_features=X[attribute])
            elapsed = time.process_time() - start
            predicted = model.predict(
                test_features, **{} if "max_gap" in name else {"random_state": 0}
            )
            gap = np.ptp(pd.Series(predicted).groupby(X_test[attribute].to_numpy()).mean())
            accuracy = np.mean(predicted == y_test)
            print(
                f"| {attribute} | {name} | {accuracy:.3f} | {gap:.3f} | {elapsed:.1f} s |",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([network, boosting, held_out, decisions])
