# %% [markdown]
# # The power study of Mary et al.
#
# Figure 1 of Mary et al. (2019) compares tests on seven patterns, with 500 rows and 500 repetitions
# at each level of noise. Their text names the linear, quadratic, cubic, sine and circle patterns.
# The fourth root, the step and the scales of the noise come from the suite that they replicate, by
# Lopez-Paz et al. (2013).
#
# Every method sees the same samples, and the noise levels of a pattern share their random numbers.
# The oracle knows the true function, and the dotted line is the level of the tests.

# %%
import numpy as np
import pandas as pd

import depstat as ds

# %% tags=["parameters"]
N_REPS = 500

# %%
methods = {
    "adaptive": "adaptive",
    "hgr": ds.HGR(margins="standard"),
    "chi2": ds.Chi2(margins="standard"),
    "dcov": "dcov",
    "rdc": "rdc",
    "oracle": "oracle",
}
study = ds.power_simulation(ds.PATTERNS, methods, n=500, n_reps=N_REPS, rng=0, progress=False)
figure = study.plot()

# %% [markdown]
# The circle's noise has a quarter of the line's scale, and most tests keep full power on it. A
# second study raises that noise. The table gives the mean power over the noise levels. The errors
# along a curve are correlated, so the mean of their standard errors bounds that of the mean.

# %%
noise = np.linspace(3.3, 6, 10)
circle = ds.power_simulation(
    "circle", methods, n=500, noise=noise, n_reps=N_REPS, rng=0, progress=False
)
cells = pd.concat([study.tidy(), circle.tidy().assign(pattern="noisier circle")])
standard_errors = (cells.conf_high - cells.conf_low) / 3.92
max_error = standard_errors.groupby([cells.pattern.array, cells.method.array]).mean().max()
print(f"The standard errors are at most {max_error:.3f}.")
cells.pivot_table("power", "pattern", "method", sort=False).round(2)

# %% [markdown]
# [The papers' results](../papers.md) compares this table with the paper's claims.
#
# ## Your own statistic, on a cluster
#
# A function joins the study by name. `n_jobs` spreads the cells over cores, and inside
# `joblib.parallel_config("dask")` a Dask cluster runs them, with the same result.


# %%
def correlate_spreads(x, y):
    return abs(np.corrcoef((x - x.mean()) ** 2, (y - y.mean()) ** 2)[0, 1])


ds.power_simulation(
    "circle", ["adaptive", correlate_spreads], n=100, noise=1, n_reps=N_REPS, rng=0
).tidy()
