import signal
import time
from threading import Lock, main_thread

import pytest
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


def test_interrupt_stops_the_other_threads():
    calls, lock = [], Lock()

    def count_calls(x, y):
        with lock:
            calls.append(None)
            if len(calls) == 5:
                signal.pthread_kill(main_thread().ident, signal.SIGINT)
        time.sleep(1e-4)  # releases the GIL, as the built-in statistics do
        return x @ y

    options = {"method": count_calls, "null": "permutation", "n_resamples": 10**6, "n_jobs": 2}
    with pytest.raises(KeyboardInterrupt):
        ds.independence_test(range(30), range(30), **options, progress=False)
    assert len(calls) < 10**6 / 32 / 10  # a tenth of one stream
