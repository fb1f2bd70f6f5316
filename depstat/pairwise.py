"""A screen of every pair of columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from depstat.backend import Seed, create_backend
from depstat.data.column_store import ColumnStore
from depstat.data.design_arguments import DesignArguments
from depstat.features.ranks import get_rank_cells
from depstat.inference import plan_test
from depstat.measures import Measure, Method, apply_alternative, as_measure
from depstat.measures.correlation import Alternative
from depstat.multiple_testing import ADJUSTMENTS
from depstat.parallel import check_n_jobs, map_in_threads
from depstat.results.pairwise import PairwiseResult
from depstat.row_order import warn_if_autocorrelated
from depstat.screening.per_pair import PairScheduler
from depstat.screening.screen import Screen, ScreenTests
from depstat.validation import as_generator, check_choice, check_fraction

MAX_ORDER_CHECKS = 20


def pairwise_test(
    data: Any,
    *,
    against: Any = None,
    given: Any = None,
    time: Any = None,
    cluster: Any = None,
    freq_weights: Any = None,
    sample_weight: Any = None,
    detrend: bool = True,
    period: float | Sequence[float] | None = None,
    method: Method = "adaptive",
    alternative: Alternative = "two-sided",
    p_adjust: str = "holm",
    max_pvalue: float | None = None,
    conf_level: float = 0.95,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
    device: Any = None,
) -> PairwiseResult:
    """Test every pair of columns, or every column against one.

    Rows with missing values are dropped pair by pair. A pair that cannot be tested gets a note
    instead of a p-value, and does not count in the adjustment.

    Parameters
    ----------
    data : frame, dict, array or sparse array of shape (n, d)
        The columns to test. Sparse columns are made dense only a few at a time.
    against : column name, list of names, or array_like, optional
        Test each other column against these columns only.
    given : column name, list of names, or array_like, optional
        Condition every test on these columns. "rest" conditions each pair on all other columns.
    time, cluster, freq_weights, sample_weight : array_like or column name, optional
        The sampling design, as for `independence_test`.
    detrend, period : optional
        The adjustment of time series, as for `independence_test`.
    method, alternative : optional
        As for `independence_test`.
    p_adjust : str
        A method of R's `p.adjust` or of statsmodels' `multipletests`.
    max_pvalue : float, optional
        Keep only the pairs whose adjusted p-value is at most this. The adjustment still counts
        every pair. Screens of over 10,000 columns require it.
    conf_level : float
        The confidence level of the intervals of the estimates.
    rng : int, Generator or None
        Seeds the resampling.
    n_jobs : int, optional
        The number of joblib workers. It does not affect the result.
    progress : bool
        Whether to show a progress bar after two seconds.
    device : str or torch.device, optional
        The device, such as "cuda", that tests the pairs of a screen without `given` or a design.
        It requires torch, and changes the result only by rounding.

    Returns
    -------
    PairwiseResult
        The tests. Their estimates are computed when they are first read.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(-1, 1, 200)
    >>> screen = pairwise_test({"x": x, "square": x**2, "one": np.ones(200)})
    >>> (screen.tidy().pvalue_adjusted < 0.05).tolist()
    [True, False, False]
    """
    measure = apply_alternative(as_measure(method), alternative)
    check_choice("p_adjust", p_adjust, ADJUSTMENTS)
    conf_level = check_fraction("conf_level", conf_level, 0.95)
    seed = int(as_generator(rng).integers(2**63))
    check_n_jobs(n_jobs)
    if max_pvalue is not None:
        max_pvalue = check_fraction("max_pvalue", max_pvalue, 0.05)
    backend = create_backend(device)
    design = DesignArguments(time, cluster, freq_weights, sample_weight, detrend, period)
    store = ColumnStore(data, against, given, design)
    if n_jobs not in (None, 1) and not store.is_conditional:
        variables = store.get_complete_variables()
        map_in_threads(get_rank_cells, [variable.columns[0] for variable in variables], n_jobs)
    scheduler = PairScheduler(store, n_jobs, progress)
    tests = Screen(scheduler, measure, p_adjust, max_pvalue, backend).run_tests(seed)
    if time is None and store.is_exchangeable:
        _check_row_order(store, tests, measure)
    return PairwiseResult(
        method=measure.name,
        p_adjust=p_adjust,
        max_pvalue=max_pvalue,
        conf_level=conf_level,
        _scheduler=scheduler,
        _measure=measure,
        _screen=tests,
    )


def _check_row_order(store: ColumnStore, screen: ScreenTests, measure: Measure) -> None:
    """Warn once if the row order decides one of a sample of the significant pairs."""
    indices = np.flatnonzero(screen.tests["pvalue_adjusted"].to_numpy() <= 0.05)
    for index in indices[:: len(indices) // MAX_ORDER_CHECKS + 1]:
        plan = plan_test(measure, store.build_sample(*screen.pairs[index].tolist()))
        if warn_if_autocorrelated(plan, screen.tests["pvalue"].iloc[index]):
            return
