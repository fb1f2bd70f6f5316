import numpy as np
import pytest
import scipy
import torch
from hypothesis import given

from benchmarks.pointwise import compute_broadcast_penalty
from depstat.fair_fit import DensityPenalty, MMDPenalty
from depstat.fair_fit.penalties import overlaps
from depstat.fair_fit.penalties.mixtures import compute_mixture_distance
from tests.cases import REFERENCE
from tests.fair_fit.samples import draw_numbers

each_penalty = pytest.mark.parametrize("penalty", [DensityPenalty(), MMDPenalty()], ids=str)


def draw_posteriors(seed, n=12, d=2, k=3, dtype=torch.float64):
    rng = np.random.default_rng(seed)
    mean, variance = (
        torch.tensor(v, dtype=dtype, requires_grad=True)
        for v in (rng.normal(size=(n, d)), rng.uniform(0.2, 1.5, (n, d)))
    )
    return mean, variance, torch.tensor(rng.permutation(n) % k)


def test_reference_value():
    case = REFERENCE["fairdisco"]
    mean, variance = (torch.tensor(case[key], dtype=torch.float64) for key in ("mean", "variance"))
    assert DensityPenalty()(mean, variance, case["s"]).item() == pytest.approx(
        case["penalty"], rel=1e-9
    )


def test_numerical_integrals():
    mean, variance, groups = (part.detach() for part in draw_posteriors(0, n=11, d=1))
    grid, step = np.linspace(-12, 12, 1201, retstep=True)
    q = scipy.stats.norm.pdf(grid, mean, variance.sqrt())
    memberships = [groups.numpy() == k for k in range(3)]
    density = sum(
        rows.mean() ** 2 * ((q[rows].mean(0) - q.mean(0)) ** 2).sum() * step for rows in memberships
    )
    differences = np.array([q[rows].mean(0) - q[~rows].mean(0) for rows in memberships]) * step
    mmd = np.mean(np.vecdot(differences @ np.exp(-0.7 * (grid[:, None] - grid) ** 2), differences))
    assert DensityPenalty()(mean, variance, groups).item() == pytest.approx(density)
    assert MMDPenalty(gamma=0.7)(mean, variance, groups).item() == pytest.approx(mmd)


def assert_equals_equation_14(batch, sum_overlaps):
    expected = compute_broadcast_penalty(*batch)
    value, log_scale = compute_mixture_distance(
        *batch, is_balanced=False, sum_overlaps=sum_overlaps
    )
    ratio = value * log_scale.exp() / expected.detach()
    assert ratio.item() == pytest.approx(1)
    gradients = (torch.autograd.grad(output, batch[:2]) for output in (ratio, expected.log()))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("device", "sum_overlaps"),
    [
        ("cpu", overlaps.sum_overlaps_numba),
        ("cpu", overlaps.sum_overlaps_tiled),
        pytest.param("cuda", overlaps.sum_overlaps_tiled, marks=pytest.mark.gpu),
        pytest.param("cuda", overlaps.sum_overlaps_triton, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("shape", [(4, 1, 2), (131, 3, 4), (300, 16, 3)])
def test_implementations_equal_equation_14(device, sum_overlaps, shape):
    assert_equals_equation_14(
        [part.to(device) for part in draw_posteriors(0, *shape)], sum_overlaps
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="the compiled kernel is tested instead")
def test_interpreted_triton_kernel_equals_equation_14():
    pytest.importorskip("triton")
    assert_equals_equation_14(draw_posteriors(0, 35, 3), overlaps.sum_overlaps_triton)


@pytest.mark.gpu
@each_penalty
def test_cuda_equals_cpu_under_autocast(penalty):
    batch, results = draw_posteriors(0, 2000, 8, dtype=torch.float32), []
    for device in ("cpu", "cuda"):
        with torch.autocast(device):
            log_value = penalty(*(part.to(device) for part in batch)).log().cpu()
        results.append((log_value, *torch.autograd.grad(log_value, batch[:2])))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@each_penalty
def test_gradcheck(penalty):
    mean, variance, groups = draw_posteriors(0)
    assert torch.autograd.gradcheck(lambda m, v: 100 * penalty(m, v, groups), (mean, variance))


@each_penalty
@given(draw_numbers((12, 2)), draw_numbers((12, 2), 1, 3))
def test_penalty_is_invariant_and_zero_for_equal_groups(penalty, mean, variance):
    mean, variance, groups = torch.tensor(mean), torch.tensor(variance), torch.arange(12) % 3
    value = penalty(mean, variance, groups).item()
    assert value > -1e-12
    assert penalty(
        5 - mean.flip(0), variance.flip(0), 70 - 9 * groups.flip(0)
    ).item() == pytest.approx(value, abs=1e-10)
    duplicated = mean.repeat(2, 1), variance.repeat(2, 1), torch.arange(24) // 12
    assert penalty(*duplicated).item() == pytest.approx(0, abs=1e-12)


def test_no_underflow_at_64_dimensions():
    mean, variance, groups = draw_posteriors(0, 200, 64, dtype=torch.float32)
    value = DensityPenalty()(mean / 4, 3 * variance, groups)
    expected = compute_broadcast_penalty(mean.double() / 4, 3 * variance.double(), groups).item()
    assert expected < 1e-45
    assert value.item() / expected == pytest.approx(1, rel=1e-3)
    (1e46 * value).backward()
    assert 0 < mean.grad.abs().max() < np.inf


@each_penalty
def test_degenerate_batches_are_finite(penalty):
    mean, variance, groups = draw_posteriors(0, dtype=torch.float32)
    for batch in [
        (mean[:1], variance[:1], groups[:1]),
        (mean, variance, 0 * groups),
        (0 * mean, 0 * variance, groups),
        (1e4 * mean, variance, torch.arange(12) == 0),
    ]:
        with torch.autocast("cpu"):
            value = penalty(*batch)
        assert all(
            part.isfinite().all() for part in (value, *torch.autograd.grad(value, (mean, variance)))
        )


@each_penalty
def test_invalid_batches_raise(penalty):
    mean, variance, groups = draw_posteriors(0)
    for batch, message in [
        ((mean, variance[:, :1], groups), "differ in shape"),
        ((mean, variance.log(), groups), "log variance"),
        ((mean, variance, mean[:, 0]), "continuous"),
    ]:
        with pytest.raises(ValueError, match=message):
            penalty(*batch)
