# %% [markdown]
# # Planning a study
#
# `power_test` solves for whichever of `n`, `noise` and `power` you leave out, as R's `power.t.test`
# does.

# %%
from functools import partial

import numpy as np
from statsmodels.datasets import anes96

import depstat as ds

plan = ds.power_test("quadratic", noise=1, power=0.8, rng=0, progress=False)
print(plan)
ax = plan.plot()

# %% [markdown]
# ## From a pilot
#
# Suppose that 250 voters were a pilot. Resampling their pairs would take every coincidence among
# them for a real relation. depstat keeps their margins and the shape of the relation, at the
# strength that holds on held-out rows. The interval is wide because a pilot says little about that
# strength: plan nearer its upper end if a failed study would be costly.

# %%
pilot = anes96.load_pandas().data.sample(250, random_state=0)
print(ds.power_test(pilot=(pilot.age, pilot.income), power=0.8, n_reps=150, rng=0, progress=False))

# %% [markdown]
# A pilot that cannot be told from noise gives no `n`, and says so.
#
# ## With clusters or confounders
#
# Describe your own study as a function of `(n, noise, rng)` that returns arguments of
# `independence_test`: `x`, `y`, and any of `given`, `cluster`, `time` and `sample_weight`. Each
# simulated sample then gets the test that you will run. The function decides what `n` counts. In
# this trial it is the number of schools, each with 20 pupils, and every second school is treated.


# %%
def draw_trial(n, noise, rng, effect=0.5):
    school = np.repeat(np.arange(n), 20)
    is_treated = school % 2
    errors = 0.4 * rng.normal(size=n)[school] + rng.normal(size=len(school))
    return {"x": is_treated, "y": effect * is_treated + noise * errors, "cluster": school}


print(ds.power_test(draw_trial, noise=1, power=0.8, n_reps=400, rng=0, progress=False))

# %% [markdown]
# To check the false positive rate of a design, remove the effect from the function. Shuffling y
# would not do, because it also removes the dependence within schools.

# %%
draw_null = partial(draw_trial, effect=0)
print(ds.power_test(draw_null, n=30, noise=1, n_reps=400, rng=0, progress=False))
