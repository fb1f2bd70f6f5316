"""The tests of a screen: by tiles where that is possible, and otherwise one pair at a time."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import Backend, IntArray
from depstat.inference import ResamplingBudget
from depstat.inference.auto import MAX_CORRECTED_PVALUE, MIN_ASYMPTOTIC_ROWS
from depstat.inference.budget import SharedNulls
from depstat.measures.correlation import Correlation
from depstat.measures.protocols import Measure, SupportsMoments
from depstat.multiple_testing import (
    TRUNCATABLE_ADJUSTMENTS,
    adjust_pvalues,
    compute_raw_threshold,
)
from depstat.parallel import run_tasks
from depstat.screening.blocks import build_blocks
from depstat.screening.per_pair import PairScheduler
from depstat.screening.tiles import TileResult, compute_tile, iter_tiles

MAX_PAIRS = 500_000_000
MAX_KEPT_PAIRS = 50_000_000
MAX_UNTILED_PAIRS = 2_000_000
MAX_SIGNIFICANCE_LEVEL = 0.1  # at which a reader acts on an adjusted p-value
MIN_REFINEMENTS = 300  # take about a second
MOMENT_BUDGET = ResamplingBudget(
    max_exceedances=20,
    max_operations=1e9,
    max_refined_pvalue=MAX_CORRECTED_PVALUE,
    min_refined_pvalue=1e-4,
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
        blocks = build_blocks(store, self.measure, self.backend)
        untiled = self._list_untiled_pairs([i for block in blocks for i in block.indices])
        tasks = [(tile, self.measure, budget, threshold) for tile in iter_tiles(store, blocks)]
        tiles = self._run_tiles(tasks, len(untiled)) if tasks else []
        untiled = np.concatenate([untiled, *(tile.deferred_pairs for tile in tiles)])
        tests = self.scheduler.run_tests(self.measure, budget, seed, untiled)
        note_counts = tests["note"][tests["note"] != ""].value_counts().to_dict()
        omitted_count = sum(tile.omitted_count for tile in tiles)
        pairs, tests = self._merge_tests(untiled, tests, tiles)
        indices = self._select_refinements(tests, omitted_count)
        if len(indices):
            refined = self.scheduler.run_tests(self.measure, budget, seed, pairs[indices])
            tests.loc[indices, "pvalue"] = refined["pvalue"].to_numpy()
        adjusted = adjust_pvalues(tests["pvalue"].to_numpy(), self.p_adjust, omitted_count)
        tests.insert(2, "pvalue_adjusted", adjusted)
        if self.max_pvalue is not None:
            is_kept = adjusted <= self.max_pvalue
            pairs, tests = pairs[is_kept], tests[is_kept].reset_index(drop=True)
        return ScreenTests(pairs, tests, store.pair_count - sum(note_counts.values()), note_counts)

    def _select_refinements(self, tests: pd.DataFrame, omitted_count: int) -> IntArray:
        """Return the rows whose conservative p-value is small, or may hide a finding."""
        bounds = tests.pop("lower_bound").to_numpy()
        if not len(indices := np.flatnonzero(~np.isnan(bounds))):
            return indices
        pvalues = np.fmin(tests["pvalue"].to_numpy(), bounds)
        adjusted = adjust_pvalues(pvalues, self.p_adjust, omitted_count)
        is_decisive = adjusted[indices] <= max(self.max_pvalue or 0, MAX_SIGNIFICANCE_LEVEL)
        smallest = np.argsort(tests["pvalue"].to_numpy()[indices], kind="stable")[:MIN_REFINEMENTS]
        return np.union1d(indices[is_decisive], indices[smallest])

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
        _check_untiled_count(untiled_count)
        return store.list_pairs(~is_tiled)

    def _run_tiles(self, tasks: list[Any], untiled_count: int) -> list[TileResult]:
        n_jobs = None if self.backend.is_accelerator else self.scheduler.n_jobs
        results, kept_count, progress = [], 0, self.scheduler.progress
        for result in run_tasks(
            compute_tile, tasks, n_jobs=n_jobs, unit="tiles", progress=progress
        ):
            results.append(result)
            kept_count += len(result.pairs)
            untiled_count += len(result.deferred_pairs)
            _check_untiled_count(untiled_count)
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
        counts = [len(tile.pairs) for tile in tiles]
        pairs = np.concatenate([pairs, *(tile.pairs for tile in tiles)])
        order = np.argsort(pairs[:, 0] * (pairs.max(initial=0) + 1) + pairs[:, 1], kind="stable")
        columns = {}
        tests = tests.assign(lower_bound=np.nan)
        for field, name in enumerate(["statistic", "pvalue", "n_obs", "lower_bound"], 1):
            own = tests[name].to_numpy(np.int64 if name == "n_obs" else np.float64)
            columns[name] = np.concatenate([own, *(tile[field] for tile in tiles)])[order]
        texts = {"method": [tile.measure_name for tile in tiles], "note": [""] * len(tiles)}
        for name, values in texts.items():  # categories are much faster than millions of strings
            codes, labels = pd.factorize(pd.Index([*tests[name], *values], dtype="str"))
            codes = codes.repeat([1] * len(tests) + counts)[order]
            columns[name] = pd.Categorical.from_codes(codes, labels)
        return pairs[order], pd.DataFrame(columns, copy=False)


def _check_untiled_count(count: int) -> None:
    if count > MAX_UNTILED_PAIRS:
        raise ValueError(
            f"`data` gives over {MAX_UNTILED_PAIRS:,} pairs that must be tested one at a time. "
            f"Larger screens require {MIN_ASYMPTOTIC_ROWS} rows, no `given` and no design, and "
            "columns that are mostly observed and have no rare labels. Drop the other columns, or "
            "use `against=` or `max_pvalue=0.05`."
        )
