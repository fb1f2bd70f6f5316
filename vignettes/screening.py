# %% [markdown]
# # Exploring a table
#
# `pairwise_test` tests every pair of columns and adjusts the p-values together. The data are 944
# voters of the 1996 American National Election Study. The column `year` is constant, as a column of
# a real file often is, and it costs only its own pairs.

# %%
import numpy as np
from statsmodels.datasets import anes96

import depstat as ds

voters = anes96.load_pandas().data.drop(columns="logpopul").assign(year=1996)
screen = ds.pairwise_test(voters, rng=0)
print(screen)

# %%
ax = screen.plot()

# %% [markdown]
# ## What would a correlation matrix miss?
#
# The strongest relations are usually the obvious ones. `nonmonotone` is the part of a relation that
# no rising or falling curve describes, and `shape` names the course of y along x.

# %%
pairs = screen.tidy()
columns = ["x", "y", "estimate", "spearman", "nonmonotone", "shape"]
pairs.nlargest(4, "nonmonotone")[columns].round(2)

# %% [markdown]
# ## Which third column explains a pair?
#
# Voters with a higher income were more likely to vote for Dole. `get_confounders` conditions that
# pair on each other column. Whether such a column is a cause or a consequence is not in the data.

# %%
screen.get_confounders("income", "vote").iloc[:4, :7].round(3)

# %% [markdown]
# Party identification explains nearly all of it. A signed test bounds what remains within parties.

# %%
print(ds.independence_test("vote ~ income | factor(PID)", data=voters, method="spearman", rng=0))

# %% [markdown]
# ## Which columns matter for one outcome?
#
# `select_features` adds one column at a time, for as long as one is related to the outcome given
# those before it. `pairwise_test(voters, against="vote", given="PID")` shows one such step in full.

# %%
ds.select_features(voters.drop(columns="vote"), voters.vote, max_features=4).tidy().round(3)

# %% [markdown]
# With each column shuffled on its own, at most one screen in twenty reports anything.

# %%
shuffled = voters.apply(np.random.default_rng(0).permutation)
ds.pairwise_test(shuffled, rng=0).tidy(estimates=False).pvalue_adjusted.min()
