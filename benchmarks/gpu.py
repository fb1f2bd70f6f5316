"""Tests and screens on a GPU and on its host: ``python -m benchmarks.gpu [section]``.

`benchmarks.gpu_training` measures training. Times include reading the data and all transfers.
"""

import os
import time
from functools import partial

import numpy as np
import threadpoolctl
import torch

import depstat as ds
from benchmarks.real_tables import simulate_columns
from benchmarks.timing import main

rng = np.random.default_rng(0)
run_screen = partial(ds.pairwise_test, progress=False, rng=0)


def time_call(function, **options):
    start = time.perf_counter()
    result = function(**options)
    return time.perf_counter() - start, result


def compare_devices(job, function, get_values):
    """Print the times of one thread, all cores and the GPU, and the largest relative difference."""
    time_call(function, device="cuda")
    gpu_time, actual = time_call(function, device="cuda")
    parallel_time, _ = time_call(function, n_jobs=-1)
    with threadpoolctl.threadpool_limits(1):
        serial_time, expected = time_call(function)
    actual, expected = get_values(actual), get_values(expected)
    error = np.max(abs(actual - expected) / np.maximum(abs(expected), abs(expected).mean()))
    times = " | ".join(f"{value:.3f} s" for value in (serial_time, parallel_time, gpu_time))
    ratios = f"{serial_time / gpu_time:.0f}x | {parallel_time / gpu_time:.1f}x"
    print(f"| {job} | {times} | {ratios} | {error:.0e} |", flush=True)


def resampling():
    """Job | One thread | All cores | GPU | Over one | Over all | Difference"""
    ds.independence_test(*rng.normal(size=(2, 50, 5)), method="dcov")  # compiles the CPU kernels
    cases = [
        ("dcov", 1000, 5),
        ("dcov", 3000, 5),
        ("dcov", 6000, 5),
        ("adaptive", 3000, 5),
        ("adaptive", 50_000, 1),
    ]
    for method, n, column_count in cases:
        x, y = rng.normal(size=(2, n, column_count))
        options = {"method": method, "null": "permutation", "n_resamples": 999, "rng": 0}
        job = f"{method}, 999 permutations, {n:,} rows, {column_count} a side"
        test = partial(ds.independence_test, x, y, progress=False, **options)
        compare_devices(job, test, lambda result: result.null_distribution)


def screen():
    """Job | One thread | All cores | GPU | Over one | Over all | Difference"""
    for kind in ("normal", "sparse counts", "5% missing", "labels"):
        compare_devices(
            f"Screen of 300 columns of 1,000 rows, {kind}",
            partial(run_screen, simulate_columns(rng, kind, 1000, 300)),
            lambda result: result.tidy(estimates=False).statistic.to_numpy(),
        )


def wide_screen():
    """Screens of 1,000 rows on the GPU alone"""
    for kind in ("normal", "sparse counts", "5% missing"):
        data = simulate_columns(rng, kind, 1000, 2000)
        seconds = min(time_call(partial(run_screen, data), device="cuda")[0] for _ in range(2))
        print(f"2,000 columns, {kind}: {seconds:.2f} s", flush=True)
    data = rng.normal(size=(1000, 20_000))
    data[:, :100] += data[:, 100:200] ** 2
    torch.cuda.reset_peak_memory_stats()
    seconds, result = time_call(partial(run_screen, data), device="cuda", max_pvalue=0.05)
    print(
        f"20,000 columns with 100 related pairs: {seconds:.1f} s, "
        f"{len(result.tidy(estimates=False))} pairs kept, "
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU"
    )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), f"and {os.cpu_count()} CPU cores")
    main([resampling, screen, wide_screen])
