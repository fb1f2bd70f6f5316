import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from depstat.fair_fit import Penalty


def draw_hidden_group(n, generator, width=2):
    """The sign of the product of the first two columns is the group."""
    values = torch.randn(n, width, generator=generator, dtype=torch.float64)
    group = torch.rand(n, generator=generator) < 0.5
    values[:, 1] = values[:, 0] * (2 * group - 1)
    return values, group


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("width", [2, 6])
def test_dependence_of_no_single_column_is_found(width, generator):
    values, group = draw_hidden_group(1000, generator, width)
    shuffled = [
        Penalty()(values, group[torch.randperm(1000, generator=generator)]) for _ in range(30)
    ]
    assert abs(torch.stack(shuffled).mean()) < 0.01
    assert Penalty()(values, group) > max(0.1, 4 * torch.stack(shuffled).std())


def test_gradient_equals_finite_differences(generator):
    values, attribute = torch.randn(2, 24, 6, generator=generator, dtype=torch.float64)
    penalty, direction = Penalty(memory_size=0), torch.randn(24, 6, generator=generator)
    attribute = values[:, 0] ** 2 + attribute[:, 0] / 4
    (gradient,) = torch.autograd.grad(penalty(values.requires_grad_(), attribute), values)
    high, low = (penalty(values.detach() + step * direction, attribute) for step in (1e-5, -1e-5))
    assert (gradient * direction).sum().item() == pytest.approx((high - low).item() / 2e-5, rel=0.2)


@settings(max_examples=5)
@given(st.floats(1e-3, 1e3), st.integers(0, 100))
def test_units_and_rotation_do_not_change_value(scale, seed):
    generator = torch.Generator().manual_seed(seed)
    values, group = draw_hidden_group(300, generator, 6)
    rotation = torch.linalg.qr(torch.randn(6, 6, generator=generator, dtype=torch.float64)).Q
    changed = values @ rotation * torch.tensor([scale, 1, 1, 1, 1, 1]) + 3
    assert Penalty()(changed, group).item() == pytest.approx(
        Penalty()(values, group).item(), rel=0.01
    )


def test_target_excuses_dependence(generator):
    target, noise = torch.rand(2, 2000, generator=generator) < torch.tensor([[0.5], [0.1]])
    values = torch.randn(2000, 6, generator=generator) + 2 * target[:, None]
    group = target ^ noise
    assert (
        abs(Penalty(criterion="equalized_odds")(values, group, target))
        < 0.03
        < 0.3
        < Penalty()(values, group)
    )


def test_small_batches_remove_joint_dependence(generator):
    weights = torch.randn(8, 5, generator=generator, dtype=torch.float64).requires_grad_()
    optimizer, penalty = torch.optim.Adam([weights], 0.02), Penalty()
    before = weights.detach().clone()
    for _ in range(250):
        values, group = draw_hidden_group(64, generator, 8)
        optimizer.zero_grad()
        penalty(values @ weights, group).backward()
        optimizer.step()
    values, group = draw_hidden_group(2000, generator, 8)
    assert Penalty()(values @ weights.detach(), group) < Penalty()(values @ before, group) / 3


def test_constant_and_repeated_columns_do_not_change_value(generator):
    values, group = draw_hidden_group(500, generator, 6)
    padded = torch.cat([values, values, 0 * values], dim=1)
    assert Penalty()(padded, group).item() == pytest.approx(
        Penalty()(values, group).item(), rel=0.02
    )
