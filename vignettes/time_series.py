# %% [markdown]
# # Time series
#
# Two series that both trend look related, even if they have nothing in common. These are quarterly
# figures for the United States from 1959 to 2009. Treated as independent rows, population and the
# money stock are almost perfectly dependent.

# %%
import pandas as pd
from statsmodels.datasets import macrodata

import depstat as ds

economy = macrodata.load_pandas().data
economy.index = pd.period_range("1959Q1", periods=len(economy), freq="Q")
ds.independence_test("m1 ~ pop", data=economy, time=False, rng=0).tidy().iloc[:, :5]

# %% [markdown]
# With a pandas time index, the default test removes each series' trend, cycles and autocorrelation
# first. It asks whether the two series have related shocks. Without such an index, pass `time=`.

# %%
print(ds.independence_test("m1 ~ pop", data=economy))

# %% [markdown]
# Output and unemployment are related in that sense, as Okun's law states.

# %%
result = ds.independence_test("unemp ~ realgdp", data=economy)
print(result)
figure = result.plot()

# %% [markdown]
# `screen_lags` tests each lag and adjusts the p-values together. A positive lag means that the
# first series leads the second.

# %%
lags = ds.screen_lags("realcons", "realinv", data=economy, max_lag=4)
ax = lags.plot()
print(lags)

# %% [markdown]
# Granger's question is whether the past of one series predicts another beyond that one's own past.
# The growth of consumption predicts the growth of output, and the reverse is not found.

# %%
rates = economy[["realgdp", "realcons"]].pct_change()
print(ds.independence_test("realgdp ~ lag(realcons, 1:4) | lag(realgdp, 1:4)", data=rates, rng=0))

# %%
reverse = "realcons ~ lag(realgdp, 1:4) | lag(realcons, 1:4)"
print(ds.independence_test(reverse, data=rates, rng=0).pvalue)

# %% [markdown]
# A series against itself tests serial dependence.

# %%
growth = economy.realgdp.pct_change()
ds.screen_lags(growth, max_lag=4, rng=0).tidy().round(3)
