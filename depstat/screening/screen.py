"""The tests of a screen: by tiles where that is possible, and otherwise one pair at a time."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import Backend, IntArray
from depstat.inference import ResamplingBudget
from depstat.inference.budget import SharedNulls
from depstat.measures.correlation import Correlation
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.multiple_testing import (
    TRUNCATABLE_ADJUSTMENTS,
    adjust_pvalues,
    compute_raw_threshold,
)
from depstat.parallel import run_tasks
from depstat.screening.per_pair import PairScheduler
from depstat.screening.tiles import TileResult, compute_tile, group_columns, iter_tiles

MAX_PAIRS = 500_000_000
MAX_KEPT_PAIRS = 50_000_000
MAX_UNTILED_PAIRS = 2_000_000
MOMENT_BUDGET = ResamplingBudget(
    max_exceedances=20,
    max_operations=1e9,
    max_tail_correction=4,
    orients_rows=False,
    max_accurate_z=6.5,
)


class ScreenTests(NamedTuple):
    pairs: IntArray  # (m, 2) column indices, one row for each row of `tests`
    tests: "pd.DataFrame"
    tested_count: int
    note_counts: dict[str, int]  # the number of untested pairs for each reason


@dataclass(frozen=True)
class Screen:
    scheduler: PairScheduler
    measure: Measure
    p_adjust: str
    max_pvalue: float | None
    backend: Backend

    def run_tests(self, seed: int) -> ScreenTests:
        store, threshold = self.scheduler.store, self._get_raw_threshold()
        budget = replace(MOMENT_BUDGET, shared_nulls=SharedNulls(seed))
        if not isinstance(
            self.measure, SupportsMoments | Correlation
        ):  # the floor must survive adjustment
            budget = ResamplingBudget(max(9999, 100 * store.pair_count), max_exceedances=20)
        groups = group_columns(store, self.measure, self.backend)
        untiled = self._list_untiled_pairs([i for group in groups for i in group.indices])
        tiles: list[TileResult] = []
        if groups:
            assert isinstance(self.measure, SupportsMoments)
            arguments = store.row_count, budget, threshold, self.backend
            tasks = [(t, *arguments) for t in iter_tiles(store, groups, self.measure, self.backend)]
            tiles = self._run_tiles(tasks)
        untiled = np.concatenate([untiled, *(tile.deferred_pairs for tile in tiles)])
        tests = self.scheduler.run_tests(self.measure, budget, seed, untiled)
        note_counts = tests["note"][tests["note"] != ""].value_counts().to_dict()
        is_omitted = tests["pvalue"].to_numpy() > threshold
        omitted_count = sum(tile.omitted_count for tile in tiles) + int(is_omitted.sum())
        pairs, tests = self._merge_tests(untiled[~is_omitted], tests[~is_omitted], tiles)
        adjusted = adjust_pvalues(tests["pvalue"].to_numpy(), self.p_adjust, omitted_count)
        tests.insert(2, "pvalue_adjusted", adjusted)
        if self.max_pvalue is not None:
            is_kept = adjusted <= self.max_pvalue
            pairs, tests = pairs[is_kept], tests[is_kept].reset_index(drop=True)
        return ScreenTests(pairs, tests, store.pair_count - sum(note_counts.values()), note_counts)

    def _get_raw_threshold(self) -> float:
        """Return the raw p-value above which a pair need not be stored."""
        pair_count, threshold = self.scheduler.store.pair_count, 1.0
        if self.max_pvalue is not None:
            arguments = self.max_pvalue, pair_count - MAX_UNTILED_PAIRS, MAX_KEPT_PAIRS
            threshold = compute_raw_threshold(self.p_adjust, *arguments)
        if pair_count > (MAX_PAIRS if threshold < 1 else MAX_KEPT_PAIRS):
            raise ValueError(
                f"`data` gives {pair_count:,} pairs. The limit is {MAX_KEPT_PAIRS:,}, or "
                f"{MAX_PAIRS:,} with `max_pvalue=0.05` and a `p_adjust` among "
                f"{', '.join(TRUNCATABLE_ADJUSTMENTS)}. Select fewer columns, or use `against=`."
            )
        return threshold

    def _list_untiled_pairs(self, tiled_indices: list[int]) -> IntArray:
        store = self.scheduler.store
        is_tiled = np.isin(np.arange(len(store.names)), tiled_indices)
        untiled_count = store.pair_count - store.count_pairs(is_tiled)
        if untiled_count > MAX_UNTILED_PAIRS:
            raise ValueError(
                f"`data` gives {untiled_count:,} pairs that must be tested one at a time; the "
                f"limit is {MAX_UNTILED_PAIRS:,}. Larger screens require 200 rows, no `given`, and "
                "numeric columns with over 16 distinct values and none missing. Drop or impute "
                "the other columns, or use `against=`."
            )
        return store.list_pairs(~is_tiled)

    def _run_tiles(self, tasks: list[Any]) -> list[TileResult]:
        n_jobs = None if self.backend.is_accelerator else self.scheduler.n_jobs
        results, kept_count, progress = [], 0, self.scheduler.progress
        for result in run_tasks(
            compute_tile, tasks, n_jobs=n_jobs, unit="tiles", progress=progress
        ):
            results.append(result)
            kept_count += len(result.pairs)
            if kept_count > MAX_KEPT_PAIRS:
                raise ValueError(
                    f"Over {MAX_KEPT_PAIRS:,} pairs may be significant at `max_pvalue` "
                    f"{self.max_pvalue}. Lower it, or select fewer columns."
                )
        return results

    def _merge_tests(
        self, pairs: IntArray, tests: pd.DataFrame, tiles: list[TileResult]
    ) -> tuple[IntArray, pd.DataFrame]:
        """Append the results of `tiles`, and sort the pairs lexicographically."""
        if tiles:
            store, untiled_count = self.scheduler.store, len(pairs)
            pairs = np.concatenate([pairs, *(tile.pairs for tile in tiles)])
            columns = {
                "statistic": np.concatenate([tile.statistics for tile in tiles]),
                "pvalue": np.concatenate([tile.pvalues for tile in tiles]),
            }
            tiled = pd.DataFrame(columns).assign(
                n_obs=store.row_count, method=self.measure.name, note=""
            )
            tests = pd.concat([tests, tiled]) if untiled_count else tiled
        order = np.argsort(pairs[:, 0] * (pairs.max(initial=0) + 1) + pairs[:, 1], kind="stable")
        return pairs[order], tests.take(order).reset_index(drop=True)
