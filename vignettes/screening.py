# %% [markdown]
# # Screening a table
#
# `pairwise_test` tests every pair of columns and adjusts the p-values together. The data are 303
# Californian school districts, with two columns added of the kind that real files have.

# %%
import numpy as np
from statsmodels.datasets import star98

import depstat as ds

districts = star98.load_pandas().data.iloc[:, :15]
districts = districts.assign(state="CA", code=[f"D{i}" for i in range(len(districts))])
screen = ds.pairwise_test(districts, rng=0)
print(screen)

# %%
ax = screen.plot()

# %% [markdown]
# A column that cannot be tested costs only its own pairs. `tidy()` has every pair. To ask what goes
# with one outcome, beyond what poverty explains, use `against` and `given`.

# %%
features = districts.iloc[:, 2:15]
passing = (districts.NABOVE / (districts.NABOVE + districts.NBELOW)).rename("passing")
ds.pairwise_test(features, against=passing, given="LOWINC", rng=0).tidy().iloc[:, :8].round(3)

# %% [markdown]
# With each column shuffled on its own, at most one screen in twenty reports anything.

# %%
shuffled = features.apply(np.random.default_rng(0).permutation)
ds.pairwise_test(shuffled, rng=0).tidy().pvalue_adjusted.min()
