# %% [markdown]
# # Table 1 of Mary et al.
#
# Five data sets, a binary attribute, and equal opportunity. DEO is the gap between the two groups'
# true positive rates. The paper does not name its targets and attributes, so these are the usual
# ones. It gives ranges for the network's width and batch size, and here both follow from the number
# of training rows. The penalty's weight is the paper's, 4 * 128 / batch size.
#
# [The results](../papers.md) are means over ten seeds.

# %%
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from baselines.predictors import build_selu_network, fit_by_adam, fit_predict_svm
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import depstat as ds
from depstat import fair_fit
from depstat.datasets.files import fetch_file

# %% tags=["parameters"]
SEEDS = range(10)
MAX_ROWS = None
MAX_VARIANTS = None
ADAM_SETTINGS = {"epochs": 20, "learning_rate": 3e-4}


# %%
@dataclass(frozen=True)
class Task:
    features: pd.DataFrame
    target: pd.Series
    group: pd.Series
    n_train: int | None = None  # a fixed split at this row, in place of random 70/30 splits
    batch_size: int | None = None
    weight: float | None = None
    class_weight: str | None = None
    methods: tuple[str, ...] = ("Majority", "SVM", "FERM", "NN", "NN + chi2")


arrhythmia, adult = ds.datasets.load_arrhythmia(), ds.datasets.load_adult()
compas = ds.datasets.load_compas(violent=True).drop(columns="decile_score")
german, drug = ds.datasets.load_german(), ds.datasets.load_drug()
tasks = {
    "Arrhythmia": Task(arrhythmia, arrhythmia.pop("normal"), arrhythmia.pop("sex") == "female"),
    "COMPAS": Task(compas, compas.pop("two_year_recid") == 1, compas.pop("race") == "Caucasian"),
    "Adult": Task(adult, adult.pop("income") == ">50K", adult.pop("sex") == "Female", 32_561),
    "German": Task(german, german.pop("credit") == "good", german.pop("foreign_worker")),
    "Drug": Task(
        drug.iloc[:, :12].drop(columns="Ethnicity"),
        drug.Heroin != "CL0",
        drug.Ethnicity == -0.31685,
    ),
}


def fit_predict_network(x, y, group, x_test, task, *, is_fair):
    x, y, group, x_test = (torch.tensor(v).float() for v in (x, y, group, x_test))
    # The largest of the paper's batch sizes that gives an epoch at least 32 steps.
    batch_size = task.batch_size or max(b for b in (8, 16, 32, 64, 128) if b <= max(8, len(x) / 32))
    weight, width = task.weight or 4 * 128 / batch_size, int(np.clip(len(x) // 30, 30, 80))
    model, positives = build_selu_network(x.shape[1], width, width - 20), y.nonzero()[:, 0]
    penalty = fair_fit.Penalty(ds.Chi2(margins="standard"))

    def compute_loss(rows):
        value = torch.nn.functional.binary_cross_entropy_with_logits(model(x[rows]), y[rows])
        if is_fair:  # on a separate batch of positives
            rows = positives[torch.randint(len(positives), (128,))]
            value = value + weight * penalty(model(x[rows]).sigmoid(), group[rows])
        return value

    fit_by_adam(model, compute_loss, len(x), batch_size=batch_size, **ADAM_SETTINGS)
    return (model(x_test) > 0).numpy()


def split_rows(task, seed):
    x = pd.get_dummies(task.features, dtype=float).fillna(0)
    x, y, group = (np.asarray(v)[:MAX_ROWS] for v in (x, task.target, task.group))
    if task.n_train and task.n_train < len(x):
        train, test = np.split(np.arange(len(x)), [task.n_train])
    else:
        train, test = train_test_split(
            np.arange(len(x)), stratify=2 * y + group, test_size=0.3, random_state=seed
        )
    x = StandardScaler().fit(x[train]).transform(x)
    return [(x[rows], y[rows], group[rows]) for rows in (train, test)]


def evaluate_task(task):
    for seed in SEEDS:
        train, (x, y, group) = split_rows(task, seed)
        for method in task.methods:
            torch.manual_seed(seed)
            if method.startswith("NN"):
                predicted = fit_predict_network(*train, x, task, is_fair=method != "NN")
            elif seed and task.n_train:  # the other methods are deterministic on a fixed split
                continue
            elif method == "Majority":
                predicted = np.full(len(y), train[1].mean() > 0.5)
            else:
                options = {"is_fair": method == "FERM", "class_weight": task.class_weight}
                predicted = fit_predict_svm(*train, x, **options)
            deo = abs(predicted[y & group].mean() - predicted[y & ~group].mean())
            yield method, np.mean(predicted == y), deo, predicted.mean()


def summarize_tasks(tasks):
    rows = [(name, *row) for name, task in tasks.items() for row in evaluate_task(task)]
    results = pd.DataFrame(rows, columns=["data", "method", "ACC", "DEO", "selection rate"])
    return results.groupby(["data", "method"], sort=False).agg(["mean", "sem"])


paper = {  # accuracy and DEO of SVM, FERM, NN and NN + chi2
    "Arrhythmia": [0.71, 0.10, 0.75, 0.05, 0.74, 0.19, 0.75, 0.15],
    "COMPAS": [0.73, 0.11, 0.96, 0.09, 0.97, 0.01, 0.96, 0.00],
    "Adult": [0.79, 0.08, 0.77, 0.01, 0.84, 0.14, 0.83, 0.03],
    "German": [0.74, 0.10, 0.73, 0.05, 0.74, 0.47, 0.73, 0.25],
    "Drug": [0.81, 0.22, 0.79, 0.10, 0.79, 0.15, 0.78, 0.00],
}
published = pd.DataFrame(
    np.reshape(list(paper.values()), (-1, 2)),
    pd.MultiIndex.from_product([paper, Task.methods[1:]], names=["data", "method"]),
    pd.MultiIndex.from_product([["paper"], ["ACC", "DEO"]]),
)
measured = summarize_tasks(tasks)
measured.join(published).round(3)

# %% [markdown]
# ## What explains the differences
#
# Each variant changes one choice that the paper leaves open.

# %%
NETWORKS = ("NN", "NN + chi2")


def add_compas_leak(task):
    """Add `is_recid`, which records any new offence and which `load_compas` omits."""
    names = ["days_b_screening_arrest", "v_decile_score", "is_recid"]
    raw = pd.read_csv(fetch_file("compas/compas-scores-two-years-violent.csv", None), usecols=names)
    raw = raw[raw.days_b_screening_arrest.abs().le(30) & (raw.v_decile_score > 0)]
    return replace(task, features=task.features.assign(is_recid=raw.is_recid.to_numpy()))


def encode_adult_as_integers(task):
    """Prepare Adult as the authors' loader does: complete rows, and integer codes."""
    frame = task.features.dropna()
    codes = {name: column.cat.codes for name, column in frame.select_dtypes("category").items()}
    (marital_status,) = frame.filter(like="marital")
    codes[marital_status] = frame[marital_status].str.startswith("Married")
    rows = frame.index
    return Task(frame.assign(**codes), task.target[rows], task.group[rows], task.n_train)


variants = {
    "COMPAS, with is_recid": add_compas_leak(tasks["COMPAS"]),
    "Arrhythmia, batch 128": replace(tasks["Arrhythmia"], batch_size=128, methods=NETWORKS),
    "Arrhythmia, weight 4": replace(tasks["Arrhythmia"], weight=4, methods=NETWORKS[1:]),
    "Adult, integer codes": replace(encode_adult_as_integers(tasks["Adult"]), methods=NETWORKS),
    "Adult, balanced classes": replace(
        tasks["Adult"], class_weight="balanced", methods=("SVM", "FERM")
    ),
    "German, bad is positive": replace(
        tasks["German"], target=~tasks["German"].target, methods=NETWORKS
    ),
    "Drug, balanced classes": replace(
        tasks["Drug"], class_weight="balanced", methods=("SVM", "FERM")
    ),
}
explained = summarize_tasks(dict(list(variants.items())[:MAX_VARIANTS]))
explained.round(3)

# %% [markdown]
# Read both tables with two cautions.
#
# - Few rows decide the DEO of the small data sets: German has 37 foreign workers,
#   and Drug has 25 users who are not white.
# - A constant prediction has a DEO of 0. Compare each accuracy with the majority class's, and check
#   the selection rate.
