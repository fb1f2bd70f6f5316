# %% [markdown]
# # A first test
#
# Is income related to age? The data are 944 voters of the 1996 American National Election Study,
# which ship with statsmodels. A straight line finds little.

# %%
import pandas as pd
from statsmodels.datasets import anes96

import depstat as ds

voters = anes96.load_pandas().data
voters.income.corr(voters.age)

# %%
result = ds.independence_test("income ~ age", data=voters, rng=0)
print(result)

# %% [markdown]
# The p-value says that the two are related in some way. The estimate says how strongly: it is the
# largest correlation between a function of age and a function of income. The plot shows those
# functions. Income peaks in middle age, so its rise and fall cancel in a straight line.

# %%
figure = result.plot()

# %% [markdown]
# Several columns are one joint variable, and categories need no encoding. A table of counts goes
# by keyword.

# %%
ds.independence_test("income ~ age + factor(educ)", data=voters, rng=0).tidy()

# %%
print(ds.independence_test(table=pd.crosstab(voters.educ, voters.vote), rng=0))
