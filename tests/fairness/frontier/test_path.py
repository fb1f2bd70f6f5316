from dataclasses import replace

import numpy as np
import pytest
import scipy
import torch

from depstat.backend import NUMPY, Backend
from depstat.fairness.frontier.path import RepairRows, SolverPath


def build_rows(rng, n=2000, **options):
    group = rng.choice([-1.0, 1.0], (n, 1))
    scores = scipy.special.expit(group + rng.normal(size=(n, 1)))
    fields = {"predictors": group, "regression": np.eye(1), "basis": group}
    return RepairRows(scores=scores, targets=scores, **fields, **options)


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_strong_penalty_solves_the_linear_program(device, rng):
    rows = build_rows(rng, threshold=0.5)
    transfer = (NUMPY if device is None else Backend(torch.device(device))).from_numpy
    path = SolverPath(
        replace(rows, predictors=transfer(rows.predictors), basis=transfer(rows.basis))
    )
    decisions = path.solve(1000).assign_levels(rows.inputs)
    gains, centered = rows.scores[:, 0] - 0.5, rows.basis.T - rows.basis.mean()
    expected = scipy.optimize.linprog(-gains, A_eq=centered, b_eq=[0], bounds=(0, 1))
    assert np.mean(decisions != expected.x.round()) < 0.005


def test_strong_penalty_gives_the_quantiles_in_each_group(rng):
    rows = build_rows(rng)
    levels = SolverPath(rows).solve(1000).assign_levels(rows.inputs)
    for is_member in (rows.basis[:, 0] > 0, rows.basis[:, 0] < 0):
        expected = 16 * scipy.stats.rankdata(rows.scores[is_member, 0]) / is_member.sum() - 0.5
        assert abs(levels[is_member] - expected).mean() < 0.35  # rounding alone gives 0.25
