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


def compute_step(penalty, values, group):
    """Return the value and the gradient of `penalty`, under autocast."""
    values = values.detach().requires_grad_()
    with torch.autocast(values.device.type, torch.bfloat16):
        value = penalty(values, group)
    return value, torch.autograd.grad(value, values)[0]


def draw_batches(generator, device):
    """Return batches of 128 rows, which are more than the memory holds."""
    values, group = draw_hidden_group(1280, generator, 6)
    return list(zip(values.float().to(device).split(128), group.to(device).split(128), strict=True))


@pytest.mark.parametrize(
    ("device", "backend"),
    [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=pytest.mark.gpu)],
)
@pytest.mark.filterwarnings("ignore:TensorFloat32 tensor cores")
def test_compiled_penalty_equals_eager_penalty_without_recompiling(device, backend, generator):
    torch.compiler.reset()
    eager, compiled = Penalty(), torch.compile(Penalty(), backend=backend, fullgraph=True)
    for index, batch in enumerate(draw_batches(generator, device)):
        # The first call creates the memory, so the second has a graph of its own.
        with torch.compiler.set_stance("default" if index < 2 else "fail_on_recompile"):
            actual = compute_step(compiled, *batch)
        torch.testing.assert_close(actual, compute_step(eager, *batch), rtol=1e-3, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.filterwarnings("ignore:TensorFloat32 tensor cores", "ignore:Synchronization debug")
def test_training_step_does_not_synchronize(is_compiled, generator):
    torch.compiler.reset()
    penalty, batches = Penalty(), draw_batches(generator, "cuda")
    if is_compiled:
        penalty = torch.compile(penalty, fullgraph=True)
        for batch in batches[:2]:  # compilation synchronizes
            compute_step(penalty, *batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        gradients = [compute_step(penalty, *batch)[1] for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def test_padding_of_memory_does_not_change_value_or_gradient(generator):
    values, group = draw_hidden_group(64, generator, 6)
    actual, expected = (
        compute_step(Penalty(memory_size=size), values + 100, group) for size in (1024, 0)
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("width", [3, 16])
def test_joint_penalty_never_reads_tensor_values(width):
    penalty, values = Penalty(), torch.zeros(64, width, device="meta", requires_grad=True)
    for _ in range(2):  # the second call reads the memory
        assert torch.autograd.grad(penalty(values, values[:, 0] > 0), values)[0].is_meta
