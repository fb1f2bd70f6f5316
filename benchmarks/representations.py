"""FairDisCo on Adult's official test set: ``python -m benchmarks.representations [section]``."""

import time
import warnings

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score

import depstat as ds
from benchmarks.pointwise import compute_broadcast_penalty
from benchmarks.timing import compare_times, main, measure_new_process
from depstat import fair_fit

N_TRAIN = 32_561
PAPER = {
    "beta": 1e7,
    "hidden": (64,),
    "batch_size": 2048,
    "learning_rate": 1e-3,
    "max_epochs": 1000,
    "validation_fraction": 0,
}


def bin_numbers(adult):
    """Cut the numbers as the paper's code does."""
    frame = adult.assign(fnlwgt=np.log(adult.fnlwgt))
    cut = {
        name: pd.cut(frame[name], 8, labels=False) for name in ("age", "hours_per_week", "fnlwgt")
    }
    flags = {name: frame[name] > 0 for name in ("capital_gain", "capital_loss")}
    return frame.assign(**cut, **flags).astype("category")


def report_probe_aucs(name, frame, attribute="sex", labels=False, seeds=range(3), **options):
    train, test = frame[:N_TRAIN], frame[N_TRAIN:]
    for seed in seeds:
        vae = fair_fit.FairVAE(sensitive=attribute, random_state=seed, progress=False, **options)
        start = time.process_time()
        vae.fit(train.drop(columns="income"), train.income if labels else None)
        row = {"seconds": round(time.process_time() - start)}
        z, z_test = np.split(vae.transform(frame, rng=seed), [N_TRAIN])
        for probe in (RandomForestClassifier, HistGradientBoostingClassifier):
            for column in ("income", attribute):
                scores = probe(random_state=seed).fit(z, train[column]).predict_proba(z_test)
                aucs = [
                    roc_auc_score(test[column].cat.codes == k, s) for k, s in enumerate(scores.T)
                ]
                row[f"{probe.__name__[:4]} {column}"] = round(max(aucs), 3)
        print(name, seed, row, flush=True)


def defaults():
    """The defaults: AUCs of a random forest and of gradient boosting"""
    report_probe_aucs("without labels", ds.datasets.load_adult())
    report_probe_aucs("with labels", ds.datasets.load_adult(), labels=True)
    report_probe_aucs("race, without labels", ds.datasets.load_adult(), "race", seeds=[0])


def paper():
    """The paper's settings"""
    report_probe_aucs("paper", bin_numbers(ds.datasets.load_adult()), **PAPER)


def penalty():
    """2,048 rows of 8 dimensions, forward and backward, against Equation 14 by broadcasting"""
    batch = (
        torch.randn(2048, 8, requires_grad=True),
        torch.rand(2048, 8).add(0.1).requires_grad_(),
        torch.arange(2048) % 2,
    )
    compare_times(
        "penalty",
        *(
            lambda f=f: f(*batch).backward()
            for f in (fair_fit.DensityPenalty(), compute_broadcast_penalty)
        ),
    )
    code = (
        "import torch; from depstat.fair_fit import DensityPenalty as P;"
        "m = torch.randn({0}, 8, requires_grad=True); P()(m, m.exp(), m[:, 0] > 0).backward()"
    )
    small, large = (measure_new_process(code.format(n))[1] for n in (4, 2048))
    print(f"peak memory beyond that of 4 rows: {large - small:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([defaults, paper, penalty])
