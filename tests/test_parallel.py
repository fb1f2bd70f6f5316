import joblib
import threadpoolctl

import depstat as ds
from depstat.parallel import limit_blas_threads


def get_blas_thread_counts():
    libraries = threadpoolctl.threadpool_info()
    return [library["num_threads"] for library in libraries if library["user_api"] == "blas"]


def test_overlapping_limits_restore_blas_threads():
    with threadpoolctl.threadpool_limits(2, "blas"):
        expected = get_blas_thread_counts()
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in get_blas_thread_counts()
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == expected


def test_multiprocessing_backend_matches_serial_result():
    options = {
        "patterns": "sine",
        "methods": "hgr",
        "n": 40,
        "noise": [1, 2],
        "n_reps": 20,
        "rng": 0,
    }
    with joblib.parallel_config("multiprocessing"):
        study = ds.power_simulation(**options, n_jobs=2)
    assert study.tidy().equals(ds.power_simulation(**options).tidy())
