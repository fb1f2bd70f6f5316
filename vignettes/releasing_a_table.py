# %% [markdown]
# # Releasing a fair table
#
# The owner of Adult (Becker and Kohavi, CC BY 4.0) wants to release features that predict income
# and do not reveal sex. Dropping the column hides little.

# %%
import depstat as ds
from depstat import fair_fit

# %% tags=["parameters"]
MAX_TEST_ROWS = None
MAX_EPOCHS = None

# %%
train = ds.datasets.load_adult(subset="train")
test = ds.datasets.load_adult(subset="test")[:MAX_TEST_ROWS]
options = {"sensitive_features": test.sex, "y": test.income, "rng": 0, "progress": False}
print(fair_fit.leakage_report(test.drop(columns=["sex", "income"]), **options))

# %% [markdown]
# Given the labels, `FairVAE` keeps what predicts them. Leave them out for a code that serves any
# task, at some cost to this one.

# %%
vae = fair_fit.FairVAE(sensitive="sex", max_epochs=MAX_EPOCHS, random_state=0, progress=False)
vae.fit(train.drop(columns="income"), train.income)
print(vae.summary())
codes = vae.transform(test, row_ids=test.index)
report = fair_fit.leakage_report(codes, **options)
print(report)
ax = report.plot()

# %% [markdown]
# Before you release the codes:
#
# - Averaging different draws of a row removes the noise that hides the group. A row keeps its code
#   within one process; to keep it across processes, set a secret `DEPSTAT_NOISE_KEY`.
# - If different people can have equal features, `row_ids` tells them apart. Use a permanent
#   identifier, and never a position in a batch.
# - Leave `rng` unset. Whoever knows or guesses a seed can subtract the noise.
# - Release no other column beside them without probing the two together. The code alone hides sex;
#   the code with the label may not.
