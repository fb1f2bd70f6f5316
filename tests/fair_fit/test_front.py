from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from depstat.fair_fit import FairClassifier, FairRegressor, tradeoff
from tests.fair_fit.samples import FEATURES, draw_frame, simulate_wages

FRAME = simulate_wages(1600)


def test_strength_trades_performance_for_dependence():
    model = FairRegressor(max_epochs=100, hidden=(8,), learning_rate=0.03, random_state=0)
    front = tradeoff(
        model, FRAME[FEATURES][:1300], FRAME.wage[:1300], sensitive_features=FRAME.age[:1300]
    )
    first, last = front.tidy().iloc[0], front.tidy().iloc[-1]
    assert first.r2 > last.r2
    assert first.estimate > 0.25
    assert last.estimate < 0.15
    assert front.estimators[-1].strength == last.strength
    assert front.plot().has_data()


@settings(max_examples=8)
@given(draw_frame(40), st.lists(st.floats(0, 10), min_size=1, max_size=3))
def test_front_contains_exactly_the_undominated_models(X, strengths):
    y, group = np.arange(40.0) % 7, np.arange(40) % 3
    model = FairRegressor(max_epochs=2, random_state=0)
    frame = tradeoff(model, X, y, sensitive_features=group, strengths=strengths).tidy()
    assert frame.strength.tolist() == strengths
    for row in frame.itertuples():
        is_dominated = ((frame.r2 > row.r2) & (frame.estimate <= row.estimate)).any()
        assert row.on_front != is_dominated


@pytest.mark.parametrize("is_user_module", [False, True])
def test_threads_and_overlapping_calls_give_serial_result(is_user_module):
    module = nn.Sequential(nn.LazyLinear(4), nn.Dropout(), nn.LazyLinear(1))
    model = FairClassifier(module if is_user_module else "mlp", max_epochs=5, random_state=0)

    def compute_front(n_jobs):
        options = {"sensitive_features": FRAME.age, "strengths": [0, 1], "n_jobs": n_jobs}
        with joblib.parallel_config(backend="threading"):
            return tradeoff(model, FRAME[FEATURES], FRAME.rich, **options).tidy()

    expected = compute_front(None)
    rng_state, thread_pools = torch.get_rng_state(), threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        for actual in pool.map(compute_front, [2, 2]):
            pd.testing.assert_frame_equal(actual, expected)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert threadpoolctl.threadpool_info() == thread_pools
