# %% [markdown]
# # Choosing a method
#
# Choose before you see the p-values: trying five tests and reporting the best is five tests. If you
# do not know the shape of the relation, keep the default.
#
# Here are three real relations, each cut down until it is hard to see: a trend (income and
# education), a bend (income and age) and a cycle (sunspots and the year).

# %%
import pandas as pd
from statsmodels.datasets import anes96, sunspots

import depstat as ds

voters, sun = anes96.load_pandas().data, sunspots.load_pandas().data


def rows_of(x, y):
    def pattern(n, noise, rng):
        rows = rng.choice(len(x), n, replace=False)
        return x.to_numpy()[rows], y.to_numpy()[rows]

    return pattern


cases = {
    "trend": (rows_of(voters.educ, voters.income), 50),
    "bend": (rows_of(voters.age, voters.income), 100),
    "cycle": (rows_of(sun.YEAR[-100:], sun.SUNACTIVITY[-100:]), 50),
}
studies = [
    ds.power_simulation({name: pattern}, n=n, noise=0, n_reps=100, rng=0, progress=False).tidy()
    for name, (pattern, n) in cases.items()
]
pd.concat(studies).pivot_table("power", "pattern", "method", sort=False)

# %% [markdown]
# | Method | Choose it when |
# |---|---|
# | `"adaptive"` | The shape is unknown, the tails are heavy, or x has many columns. |
# | `"spearman"`, `"pearson"` | Your hypothesis is a monotone or linear trend, or has a sign. |
# | `"dcov"` | You expect a trend, or must match R's energy. Outliers and units sway it. |
# | `"hgr"`, `"chi2"` | You expect a smooth shape, or follow Mary et al. (2019). |
# | `"rdc"` | You follow Lopez-Paz et al. (2013). |
#
# A signed method takes a one-sided `alternative`.

# %%
print(
    ds.independence_test(
        "income ~ educ", data=voters, method="spearman", alternative="greater", rng=0
    )
)

# %% [markdown]
# A statistic of your own gets a permutation p-value.

# %%
print(
    ds.independence_test(
        voters.age, voters.income, method=lambda x, y: abs((x - x.mean()) @ y), rng=0
    )
)
