# %% [markdown]
# # Figures 2 and 3 of Mary et al.
#
# On Communities and Crime (Redmond, CC BY 4.0), predict the rate of violent crime under equalized
# odds for the share of Black residents. Both are continuous. Fairness is the paper's measure: the
# largest conditional HGR-KDE on the test fold.
#
# The experiment has ten folds and six strengths, with one initialization for each fold.
# [Its results](../papers.md) are beside the paper's.

# %%
from itertools import chain, product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from baselines.predictors import build_selu_network, compute_mean_gap_penalty, fit_by_adam
from sklearn.preprocessing import StandardScaler

import depstat as ds
from depstat import fair_fit

# %% tags=["parameters"]
FOLDS = range(1, 11)
STRENGTHS = [1 / 16, 1 / 4, 1, 4, 16, 64]
EVASION_STRENGTHS = [0, 1, 16]
EPOCHS = 100
LEARNING_RATE = 1e-3
LBFGS_ITERATIONS = 100

# %%
frame = ds.datasets.load_communities().fillna(0)
y, s = (
    torch.tensor(frame.pop(c).to_numpy()).float() for c in ("ViolentCrimesPerPop", "racepctblack")
)
penalties = {
    "chi-squared": fair_fit.Penalty(ds.Chi2(margins="standard"), criterion="equalized_odds"),
    "KL": fair_fit.Penalty(fair_fit.KL(margins="standard"), criterion="equalized_odds"),
    "Bechavod and Ligett": compute_mean_gap_penalty,
}


def fit_model(kind, penalty, strength, x, s, y, *, seed):
    torch.manual_seed(seed)
    linear = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 1), torch.nn.Flatten(0))
    model = linear if kind == "linear" else build_selu_network(x.shape[1], 50, 50)

    def compute_loss(rows, weight=strength):
        predictions = model(x[rows])
        error = ((predictions - y[rows]) ** 2).mean()
        return error + weight * penalty(predictions, s[rows], y[rows]) if weight else error

    def closure(weight):
        model.zero_grad()
        value = compute_loss(slice(None), weight)
        value.backward()
        return value.detach()

    if kind == "network":
        fit_by_adam(
            model,
            compute_loss,
            len(x),
            epochs=EPOCHS,
            batch_size=200,
            learning_rate=LEARNING_RATE,
        )
    for weight in (0, strength) if kind == "linear" else ():
        solver = torch.optim.LBFGS(
            model.parameters(), max_iter=LBFGS_ITERATIONS, line_search_fn="strong_wolfe"
        )
        solver.step(lambda weight=weight: closure(weight))
    return model


def measure_dependence(prediction, rows):
    return ds.hgr(prediction, s[rows], given=y[rows], norm="max", margins="standard")


def split_fold(fold):
    """Return the features, standardized on the training rows, and the mask of the test rows."""
    x = StandardScaler().fit(frame[frame.index != fold]).transform(frame)
    return torch.tensor(x).float(), torch.tensor(frame.index == fold)


def evaluate_fold(fold):
    x, test = split_fold(fold)
    settings = [("none", 0.0), *product(penalties, STRENGTHS)]
    rows = []
    for kind, (name, strength) in product(["linear", "network"], settings):
        training = x[~test], s[~test], y[~test]
        predictions = fit_model(kind, penalties.get(name), strength, *training, seed=fold)(x)
        error = float(((predictions.detach() - y)[test] ** 2).mean())
        values = [measure_dependence(predictions.detach()[part], part) for part in (test, ~test)]
        rows.append((fold, kind, name, strength, error, *values))
    torch.manual_seed(fold)
    noise = 0.14 * torch.randn(20, int(test.sum()))  # the size of the unpenalized models' errors
    return rows, np.mean([measure_dependence(y[test] + draw, test) for draw in noise])


# %%
rows, null_values = zip(*map(evaluate_fold, FOLDS), strict=True)
columns = ["fold", "model", "penalty", "strength", "mse", "hgr", "training hgr"]
results = pd.DataFrame(chain(*rows), columns=columns)
groups = results.drop(columns="fold").groupby(["model", "penalty", "strength"])
means = groups.mean()
figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, kind in zip(axes, ["linear", "network"], strict=True):
    for name in penalties:
        ax.plot("mse", "hgr", "o-", data=means.loc[kind, name], label=name)
    ax.plot("mse", "hgr", "k*", data=means.loc[kind, "none"], label="no penalty")
    ax.axhline(
        np.mean(null_values), color="grey", linestyle="--", label="a fair predictor, on so few rows"
    )
    ax.axvline(float(y.var()), color="grey", linestyle=":", label="a constant")
    ax.set(title=kind, xlabel="mean squared error", ylabel="largest conditional HGR-KDE")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
print(f"A fair predictor: {np.mean(null_values):.3f}. A constant's error: {y.var():.3f}.")
groups.agg(["mean", "sem"]).round(4)

# %% [markdown]
# The dashed line is what the measure reads on a test fold when the prediction is the truth plus
# independent noise, and so perfectly fair. A point near or below it says nothing more about
# fairness.
#
# ## How a network gets below the line
#
# The paper's measure standardizes the predictions, so a few extreme ones can hide the rest from it.
# The next table looks for that in the networks with the chi-squared penalty: it gives the largest
# prediction in standard deviations, and the same measure computed on ranks.

# %%
rows = []
for fold, strength in product(FOLDS, EVASION_STRENGTHS):
    x, test = split_fold(fold)
    training = x[~test], s[~test], y[~test]
    model = fit_model("network", penalties["chi-squared"], strength, *training, seed=fold)
    predictions = model(x[test]).detach()
    ranks = predictions.argsort().argsort().float()
    rows.append(
        {
            "strength": strength,
            "largest z-score": float((predictions - predictions.mean()).abs().max())
            / float(predictions.std()),
            "hgr": measure_dependence(predictions, test),
            "hgr of ranks": measure_dependence(ranks, test),
        }
    )
pd.DataFrame(rows).groupby("strength").agg(["mean", "sem"]).round(3)
