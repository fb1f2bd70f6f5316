# %% [markdown]
# # Checking a causal diagram
#
# A diagram is a claim that can fail: each missing arrow implies that two variables are independent
# given some others. `graph_test` tests those statements, for nonlinear relations and any type of
# column.
#
# The data are 944 voters from the American National Election Study of 1996. In our first diagram,
# age and education set the income, the income sets the party, and the party alone sets the vote.

# %%
from statsmodels.datasets import anes96

import depstat as ds

voters = anes96.load_pandas().data
edges = [("age", "income"), ("educ", "income"), ("income", "PID"), ("PID", "vote")]
result = ds.graph_test(edges, data=voters)
print(result)
result.plot()

# %% [markdown]
# A violated statement points to a missing arrow or a common cause. Here age and education are
# related, which is plausible if each generation had its own schooling. A node that was not measured
# is `latent`.

# %%
edges += [("generation", "age"), ("generation", "educ")]
print(ds.graph_test(edges, data=voters, latent="generation"))

# %% [markdown]
# A diagram that is not contradicted is not thereby confirmed, because other diagrams imply the same
# statements. The intervals show how large a dependence the data still allow. A diagram that was
# revised to fit these rows should be tested again on new ones.
