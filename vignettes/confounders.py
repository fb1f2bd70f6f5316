# %% [markdown]
# # Confounders and causal search
#
# Two variables can be related only because a third one drives both. The data are 303 Californian
# school districts. Districts with more Hispanic pupils have lower pass rates in mathematics.

# %%
import numpy as np
import pandas as pd
from causallearn.search.ConstraintBased.PC import pc
from statsmodels.datasets import star98

import depstat as ds

districts = star98.load_pandas().data
districts["passing"] = districts.NABOVE / (districts.NABOVE + districts.NBELOW)
print(ds.independence_test("passing ~ PERHISP", data=districts, rng=0))

# %% [markdown]
# The columns after the bar are adjusted for, whatever the shape of their effect. The estimate is
# much smaller among districts with equal poverty and teacher salaries.

# %%
print(ds.independence_test("passing ~ PERHISP | LOWINC + AVSALK", data=districts, rng=0))

# %% [markdown]
# `locate_dependence` shows which regions have more or fewer rows than independence predicts.

# %%
result = ds.independence_test("passing ~ LOWINC", data=districts, rng=0)
figure = result.plot()
result.locate_dependence().head(4).round(2)

# %% [markdown]
# `select_features` adds one feature at a time, by a test given those already selected.

# %%
ds.select_features(districts.iloc[:, 2:14], districts.passing, max_features=4)

# %% [markdown]
# A causal search runs many conditional tests. In this simulated table the true graph is known: age
# and dose cause the response, which causes the outcome. The effect of age is not monotone, so a
# test of partial correlation would miss it.

# %%
age, dose, noise, other_noise = np.random.default_rng(0).normal(size=(4, 500))
response = age**2 + dose + noise
outcome = np.where(response + other_noise > 1, "recovered", "ill")
trial = pd.DataFrame({"age": age, "dose": dose, "response": response, "outcome": outcome})

ds.integrations.register_causal_learn()
graph = pc(trial.to_numpy(), 0.01, "depstat", show_progress=False)
[(trial.columns[i], trial.columns[j]) for i, j in graph.find_fully_directed()]

# %% [markdown]
# Without a search library, `given="rest"` tests each pair given all other columns. It also links
# two causes of one effect, such as age and dose.

# %%
ds.pairwise_test(trial, given="rest", rng=0).tidy(estimates=False).iloc[:, :5]
