# %% [markdown]
# # The experiments of Liu et al.
#
# FairDisCo and four baselines share one network, and a random forest is the probe. Adult hides sex.
# The paper's second data set, Heritage Health, is not public, so the diabetes data (Clore et al.,
# CC BY 4.0) stand in: they hide an age of 70 or more and predict readmission. Those two are nearly
# independent, so its results are not comparable with the paper's.
#
# The experiment has one seed, with 300 epochs on Adult and 50 on the diabetes data where the paper
# has 1,000. [Its results](../papers.md) are beside the paper's.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from baselines.autoencoders import fit_and_draw
from scipy.special import digamma
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import NearestNeighbors

import depstat as ds
from depstat import fair_fit

# %% tags=["parameters"]
MAX_ROWS = None
EPOCHS = {"Adult": 300, "Diabetes": 50}
OPTIMIZER_SETTINGS = {"batch_size": 2048, "learning_rate": 1e-3}
FOREST_SIZE = 100
BOOSTING_ROUNDS = 100

# %%
WEIGHTS = {  # from the paper's grids; CPF with a weight of 1 is the VAE without a penalty
    "Adult": {
        "CPF": [1, 1.5, 2, 2.5, 3],
        "FairDisCo": [1e5, 1e6, 1e7],
        "VFAE": [1e2, 1e4],
        "INV": [1, 10],
        "FFVAE": [10, 100],
    },
    "Diabetes": {"CPF": [1, 2], "FairDisCo": [1e7], "VFAE": [1e4], "INV": [10], "FFVAE": [100]},
}


def bin_numbers(frame):
    numbers = frame.select_dtypes("number")
    return frame.assign(**{c: pd.cut(v, 8) for c, v in numbers.items()})


adult, diabetes = ds.datasets.load_adult(), ds.datasets.load_diabetes()
adult = adult.assign(  # as in the authors' code
    fnlwgt=np.log(adult.fnlwgt),
    capital_gain=adult.capital_gain > 0,
    capital_loss=adult.capital_loss > 0,
    education_num=adult.education_num.astype("category"),
)
diabetes = diabetes[~diabetes.index.duplicated()].drop(columns=["diag_1", "diag_2", "diag_3"])
diabetes = diabetes.sample(frac=1, random_state=0)
tasks = {  # the features, the attribute, the target, and the fraction of training rows
    "Adult": (adult, adult.pop("sex") == "Female", adult.pop("income") == ">50K", 2 / 3),
    "Diabetes": (
        diabetes,
        diabetes.pop("age") >= "[70-80)",
        diabetes.pop("readmitted") != "NO",
        0.8,
    ),
}


def estimate_auc(labels, scores):
    """Return the AUC and its standard error over test rows, by DeLong's method."""
    ranks = rankdata(scores)
    positive, negative = (
        (ranks[rows] - rankdata(scores[rows])) / (~rows).sum() for rows in (labels, ~labels)
    )
    return positive.mean(), np.sqrt(sum(v.var() / len(v) for v in (positive, negative)))


def estimate_information(z, s):
    """Return the estimate of I(z, s) by Ross (2014), and its standard deviation for shuffled s."""
    neighbors = NearestNeighbors(n_neighbors=100, algorithm="brute").fit(z).kneighbors()[1]

    def estimate_from_labels(labels, k=3):
        is_match = labels[neighbors] == labels[:, None]
        ranks = (is_match.cumsum(1) < k).sum(1) + 1  # of the k-th neighbour with the same label
        sizes = np.where(labels, labels.sum(), (~labels).sum())
        return digamma(len(z)) + digamma(k) - np.mean(digamma(sizes) + digamma(ranks))

    rng = np.random.default_rng(0)
    null_values = [estimate_from_labels(rng.permutation(s)) for _ in range(20)]
    return estimate_from_labels(s), np.std(null_values)


def evaluate_setting(data, method, weight, epochs, seed=0):
    frame, s, y = (part.iloc[:MAX_ROWS] for part in tasks[data][:3])
    n = int(tasks[data][3] * len(frame))
    z, mean, variance = fit_and_draw(
        method, weight, bin_numbers(frame), s, n, seed=seed, epochs=epochs, **OPTIMIZER_SETTINGS
    )
    s, y = s.to_numpy(), y.to_numpy()

    def predict_scores(probe, codes, labels):
        return probe.fit(codes[:n].numpy(), labels[:n]).predict_proba(codes[n:].numpy())[:, 1]

    forest = RandomForestClassifier(FOREST_SIZE, random_state=0)
    booster = HistGradientBoostingClassifier(max_iter=BOOSTING_ROUNDS, random_state=0)
    row, y_scores = {"data": data, "method": method, "weight": weight}, predict_scores(forest, z, y)
    row["yAUC"], row["yAUC se"] = estimate_auc(y[n:], y_scores)
    row["sAUC"], row["sAUC se"] = estimate_auc(s[n:], predict_scores(forest, z, s))
    first, second = y_scores[s[n:]], y_scores[~s[n:]]
    row["parity gap"] = abs(first.mean() - second.mean())
    row["parity gap se"] = np.sqrt(first.var() / len(first) + second.var() / len(second))
    row["sAUC, boosting"] = estimate_auc(s[n:], predict_scores(booster, z, s))[0]
    row["sAUC, posterior mean"] = estimate_auc(s[n:], predict_scores(booster, mean, s))[0]
    row["information"], row["information se"] = estimate_information(z[n:].numpy(), s[n:])
    row["penalty"] = fair_fit.DensityPenalty()(mean[n:], variance[n:], s[n:]).item()
    return row


# %%
results = pd.DataFrame(
    evaluate_setting(data, method, weight, EPOCHS[data])
    for data in tasks
    for method, weights in WEIGHTS[data].items()
    for weight in weights
)
figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
for row, data in zip(axes, tasks, strict=True):
    for ax, measure in zip(row, ["sAUC", "parity gap"], strict=True):
        for method, curve in results[results.data == data].groupby("method"):
            ax.plot(measure, "yAUC", "o-", data=curve, label=method)
        ax.set(title=data, xlabel=measure, ylabel="yAUC")
axes[0, 0].legend(frameon=False)
results.drop(columns=["information", "information se", "penalty"]).round(4)

# %% [markdown]
# ## The penalty and mutual information
#
# The paper reports a correlation of 0.89 between its penalty and a nearest-neighbour estimate of
# mutual information, as beta varies.

# %%
is_unpenalized = (results.method == "CPF") & (results.weight == 1)
sweep = results[(results.data == "Adult") & (is_unpenalized | (results.method == "FairDisCo"))]
print(f"Correlation on Adult: {sweep.penalty.corr(sweep.information):.2f}")
sweep[["method", "weight", "penalty", "information", "information se"]]
