"""What `make demo` runs: the 1996 American National Election Study, which statsmodels ships."""

from pathlib import Path

from statsmodels.datasets import anes96

import depstat as ds

voters = anes96.load_pandas().data.drop(columns="logpopul")
result = ds.independence_test("income ~ age", data=voters, rng=0)
print(result)
print(ds.pairwise_test(voters, against="vote", given="PID", rng=0))

Path("build").mkdir(exist_ok=True)
result.plot().savefig("build/demo.png", dpi=80)
print("The plot is in build/demo.png.")
