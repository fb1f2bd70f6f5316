# %% [markdown]
# # Effect sizes and confounders
#
# A test statistic is a poor report of strength: the kernel estimate `hgr` is above 0 on pure noise
# and below 1 for a perfect relation. `maximal_correlation` fits its transformations on some rows
# and correlates them on others, so it reads like an ordinary correlation.

# %%
import numpy as np
import pandas as pd
from statsmodels.datasets import anes96, star98

import depstat as ds

x, noise = np.random.default_rng(0).normal(size=(2, 2000))
pairs = {r: (x, r * x + np.sqrt(1 - r**2) * noise) for r in (0, 0.3, 0.6, 1)}
pd.DataFrame(
    {"truth": r, "hgr": ds.hgr(*pair), "maximal": ds.maximal_correlation(*pair).estimate}
    for r, pair in pairs.items()
).round(2)

# %% [markdown]
# ## A continuous confounder
#
# In 303 Californian school districts, the share of pupils above the national median in mathematics
# goes with the share of minority teachers.

# %%
districts = star98.load_pandas().data.eval("passing = NABOVE / (NABOVE + NBELOW)")
print(ds.maximal_correlation("passing ~ PERMINTE", data=districts))

# %% [markdown]
# Both go with poverty. After the bar comes what to hold fixed, and much less remains.

# %%
print(ds.independence_test("passing ~ PERMINTE | LOWINC", data=districts, rng=0))

# %% [markdown]
# ## A categorical confounder
#
# Given categories, the p-value comes from permuting within them, and the estimate is that of the
# stratum where the relation is strongest.

# %%
voters = anes96.load_pandas().data
result = ds.independence_test("income ~ age | factor(vote)", data=voters, rng=0)
print(result)
