# %% [markdown]
# # Planning a study
#
# `power_test` solves for whichever of `n`, `noise` and `power` you leave out, as R's `power.t.test`
# does.

# %%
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
print(ds.power_test(pilot=(pilot.age, pilot.income), power=0.8, n_reps=300, rng=0, progress=False))

# %% [markdown]
# A pilot that cannot be told from noise gives no `n`, and says so.
