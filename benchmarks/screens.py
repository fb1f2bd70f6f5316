"""Screens of real tables, and of shuffled copies: ``python -m benchmarks.screens``."""

import time

import numpy as np

import depstat as ds


def count_discoveries(frame, rng):
    tests = ds.pairwise_test(frame, rng=rng, progress=False).tidy(estimates=False)
    return int((tests.pvalue_adjusted < 0.05).sum()), int(tests.pvalue.count())


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for load, n_copies in ((ds.datasets.load_communities, 20), (ds.datasets.load_diabetes, 10)):
        frame, start = load().reset_index(drop=True), time.process_time()
        found, tested = count_discoveries(frame, rng)
        print(f"{load.__name__}: {found} of {tested} pairs, {time.process_time() - start:.0f} s")
        copies = (
            frame.apply(lambda v: v.sample(frac=1, random_state=rng, ignore_index=True))
            for _ in range(n_copies)
        )
        print(
            "in shuffled copies:", [count_discoveries(copy, rng)[0] for copy in copies], flush=True
        )
