# %% [markdown]
# # Auditing and repairing a model
#
# A boosted model predicts income on Adult (Becker and Kohavi, CC BY 4.0), and its scores must not
# depend on age. The model does not see that column. The audit shows that this is not enough.

# %%
import tempfile
from pathlib import Path

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import depstat as ds
from depstat import fair_fit

train, test = (ds.datasets.load_adult(subset=part) for part in ("train", "test"))
features = train.columns.drop(["age", "income"])
fitting, held_out = train_test_split(train, test_size=0.3, random_state=0)
booster = HistGradientBoostingClassifier(random_state=0).fit(fitting[features], fitting.income)


def audit_scores(scores):
    return ds.fairness_audit(
        y_true=test.income,
        y_pred=scores,
        sensitive_features=test.age,
        criterion="demographic_parity",
        pos_label=">50K",
        threshold=0.5,
        max_dependence=0.1,
        rng=0,
    )


scores = {"existing model": booster.predict_proba(test[features])[:, 1]}
audit = audit_scores(scores["existing model"])
print(audit)

# %% [markdown]
# The model never saw age, so other features carry it. `explain` gives each one's share.

# %%
audit.explain(test[features], booster).head().round(2)

# %% [markdown]
# ## A repair that uses the attribute
#
# `FairPostprocessor` keeps the model, and moves each score according to the person's age. It is
# fitted on rows that the model has not seen.

# %%
postprocessor = ds.FairPostprocessor(booster, max_dependence=0.1, prefit=True, random_state=0)
postprocessor.fit(held_out[features], held_out.income, sensitive_features=held_out.age)
print(postprocessor.summary())
scores["post-processed"] = postprocessor.predict_proba(test[features], test.age)[:, 1]

# %% [markdown]
# ## A repair that does not
#
# Where a decision may not use age, `FairClassifier` predicts age from the other features, and
# adjusts the boosted scores for that prediction. It needs age only for training.

# %%
model = fair_fit.FairClassifier("boosting", random_state=0, progress=False)
model.fit(train[features], train.income, sensitive_features=train.age)
print(model.summary())
scores["retrained"] = model.predict_proba(test[features])[:, 1]

# %% [markdown]
# ## The cost of each
#
# Whether a model may use the attribute is a legal decision. These figures show what it is worth.

# %%
audits = {name: audit_scores(values) for name, values in scores.items()}
for name in ("post-processed", "retrained"):
    print(name, audit.compare(audits[name]))


# %% [markdown]
# ## The report
#
# `to_html` writes one file for a reviewer. The retrained model is saved without pickle.

# %%
with tempfile.TemporaryDirectory() as directory:
    audits["post-processed"].to_html(Path(directory, "audit.html"))
    model.save(Path(directory, "income.safetensors"))
    print(fair_fit.load(Path(directory, "income.safetensors")).predict(test[:5]))
