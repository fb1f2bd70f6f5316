"""Parallel execution through joblib, with a progress bar for long jobs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from threading import Event, Lock
from typing import Any

__lazy_modules__ = ["joblib", "threadpoolctl", "tqdm"]

import joblib
import threadpoolctl
import tqdm


@cache
def _get_blas_controller() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class SharedOverride:
    """An override of process-wide settings, reference-counted so that its users may overlap."""

    def __init__(self, apply_settings: Callable[[ExitStack], None]) -> None:
        """`apply_settings` pushes the callbacks that restore the settings onto its argument."""
        self._apply_settings, self._restore_stack = apply_settings, ExitStack()
        self._lock, self._reference_count = Lock(), 0

    @contextmanager
    def hold_settings(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._apply_settings(self._restore_stack)
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._restore_stack.close()


def _override_blas_threads(restore_stack: ExitStack) -> None:
    restore_stack.callback(_get_blas_controller().limit(limits=1).restore_original_limits)


_blas_override = SharedOverride(_override_blas_threads)


def limit_blas_threads() -> AbstractContextManager[None]:
    """Limit BLAS to one thread, so that results do not depend on the number of workers."""
    return _blas_override.hold_settings()


def create_progress_bar(total: int | None, unit: str, progress: bool) -> Any:
    return tqdm.tqdm(total=total, unit=f" {unit}", delay=2, leave=False, disable=not progress)


_step_bar: ContextVar[Any] = ContextVar("step_bar", default=None)


@contextmanager
def show_steps(unit: str) -> Iterator[None]:
    """Show a progress bar that counts the calls of `report_step` in this thread."""
    with create_progress_bar(None, unit, True) as progress_bar:
        token = _step_bar.set(progress_bar)
        try:
            yield
        finally:
            _step_bar.reset(token)


def report_step() -> None:
    if (progress_bar := _step_bar.get()) is not None:
        progress_bar.update()


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"`n_jobs` is {n_jobs!r}. Give a number of workers, or -1 for every core.")


def map_in_threads[Result](
    function: Callable[[Any], Result],
    items: Sequence[Any],
    n_jobs: int | None,
    is_cancelled: Event | None = None,
) -> list[Result]:
    """Map `function` over tasks that are too short for joblib, which polls every 10 ms.

    An exception, such as KeyboardInterrupt, sets `is_cancelled` so that running tasks can return.
    """
    if n_jobs in (None, 1) or len(items) == 1:
        return [function(item) for item in items]
    with limit_blas_threads(), ThreadPoolExecutor(joblib.effective_n_jobs(n_jobs)) as pool:
        try:
            futures = [pool.submit(function, item) for item in items]
            for future in futures:
                # A wait without a timeout would miss a signal that arrives just before it.
                while not wait([future], timeout=0.1).done:
                    pass
                future.result()
            return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            (is_cancelled or Event()).set()


def run_tasks[Result](
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    *,
    n_jobs: int | None,
    unit: str,
    progress: bool,
    holds_gil: bool = False,
) -> Iterator[Result]:
    """Yield `function(*task)` in order: from processes if `holds_gil`, otherwise from threads."""
    check_n_jobs(n_jobs)
    prefer = "processes" if holds_gil else "threads"
    workers = joblib.Parallel(n_jobs, prefer=prefer, return_as="generator")
    calls = (joblib.delayed(function)(*task) for task in tasks)
    with limit_blas_threads(), create_progress_bar(len(tasks), unit, progress) as progress_bar:
        for result in workers(calls):
            progress_bar.update()
            yield result
