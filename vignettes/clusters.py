# %% [markdown]
# # Clusters and weights
#
# Rows from one person, school or firm resemble each other, so they carry less information than
# independent rows. These data have four rows for each of 210 travellers, one for each mode of
# transport. Income and party size are properties of the traveller, so each value appears four
# times, and a test that ignores this is overconfident.

# %%
import pandas as pd
from statsmodels.datasets import china_smoking, grunfeld, modechoice

import depstat as ds

trips = modechoice.load_pandas().data
print(ds.independence_test("psize ~ hinc", data=trips, time=False, rng=0).pvalue)

# %%
print(ds.independence_test("psize ~ hinc", data=trips, cluster="individual", rng=0))

# %% [markdown]
# Travel time and cost vary within each traveller, and are clearly related.

# %%
ds.independence_test("invc ~ invt", data=trips, cluster="individual", rng=0).tidy().iloc[:, :5]

# %% [markdown]
# `cluster` and `time` together describe a panel. The test then also adjusts for what all firms
# share in one year. These are 11 firms over 20 years, and so few clusters limit the evidence.

# %%
firms = grunfeld.load_pandas().data
print(ds.independence_test("invest ~ value", data=firms, cluster="firm", time="year", rng=0))

# %% [markdown]
# `freq_weights` takes a table in long form, with any number of dimensions. This one counts smoking
# and lung cancer in eight Chinese cities. Survey weights go in `sample_weight` instead.

# %%
wide = china_smoking.load_pandas().data
wide.columns = pd.MultiIndex.from_product([["yes", "no"]] * 2, names=["smoker", "cancer"])
counts = wide.stack(["smoker", "cancer"]).reset_index(name="count")
print(ds.independence_test("cancer ~ smoker | Location", data=counts, freq_weights="count", rng=0))
