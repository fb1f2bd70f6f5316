import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

import depstat as ds
from benchmarks.pointwise import compute_pointwise_chi2
from depstat.fair_fit import KL, Penalty
from depstat.fairness.criteria import TRAINING_CRITERIA
from tests.cases import REFERENCE
from tests.fair_fit.samples import draw_numbers

NAMES = ["adaptive", "hgr", "chi2", "dcov", "rdc", "kl"]
STANDARD = [kind(margins="standard") for kind in (ds.HGR, ds.Chi2, KL)]
each_method = pytest.mark.parametrize("method", NAMES + STANDARD, ids=str)
each_criterion = pytest.mark.parametrize("criterion", TRAINING_CRITERIA)


def draw_batch(seed, n=60, dtype=torch.float64):
    noise, sensitive, latent_target = torch.tensor(
        np.random.default_rng(seed).normal(size=(3, n)), dtype=dtype
    )
    return (sensitive + noise).requires_grad_(), sensitive, latent_target > 0


@each_method
@each_criterion
def test_gradcheck(method, criterion):
    prediction, sensitive, target = draw_batch(0, 40)
    penalty = Penalty(method, criterion=criterion, memory_size=0)
    tolerance = {"eps": 1e-4, "atol": 2e-3} if method == "rdc" else {}  # its sines are collinear
    assert torch.autograd.gradcheck(
        lambda p: penalty(p, sensitive, target), prediction, fast_mode=True, **tolerance
    )


@each_method
@each_criterion
@settings(max_examples=4)
@given(draw_numbers((2, 30)), st.permutations(range(30)))
def test_penalty_is_invariant_to_order_and_affine_maps(method, criterion, values, order):
    (noise, sensitive), target = torch.tensor(values), torch.arange(30) % 2
    prediction, penalty = noise + torch.linspace(0, 9, 30), Penalty(method, criterion=criterion)
    mapped = penalty(9 * prediction[order, None] + 4, sensitive[order] / 2 - 1, target[order, None])
    assert mapped.item() == pytest.approx(penalty(prediction, sensitive, target).item(), abs=2e-3)


@each_method
@each_criterion
@pytest.mark.parametrize("autocast", [False, True])
def test_degenerate_batches_are_finite(method, criterion, autocast):
    p, s, y = (part.detach() for part in draw_batch(0, 64, torch.float32))
    cases = [(p[:1], s[:1], y[:1]), (p[:2], s[:2], y[:2]), (0 * p, s, y), (p.sign(), s > 0, y)]
    cases += [(p, 0 * s, y), (p, s, y & False), (p, s, y | True), (1e-9 * p, s, y), (p**9, s, s)]
    for prediction, sensitive, target in cases:
        prediction = prediction.to(torch.bfloat16 if autocast else torch.float32).requires_grad_()
        with torch.autocast("cpu", enabled=autocast):
            loss = Penalty(method, criterion=criterion)(prediction, sensitive, target)
        assert loss.isfinite()
        assert torch.autograd.grad(loss, prediction)[0].isfinite().all()


@pytest.mark.parametrize("name", ["parabola", "independent", "ties"])
@pytest.mark.parametrize("measure", STANDARD[:2], ids=str)
def test_standard_margins_equal_reference_values(name, measure):
    case = REFERENCE["samples"][name]
    x, y, z = (torch.tensor(case[key], dtype=torch.float64) for key in "xyz")
    assert Penalty(measure)(x, y).item() == pytest.approx(case["mary"][measure.name], abs=1e-5)
    conditional = Penalty(measure, criterion="equalized_odds")(x, y, z).item()
    assert conditional == pytest.approx(np.mean(case["mary"][f"{measure.name}_given_z"]), abs=1e-5)


def test_conditional_gradient_equals_that_of_the_pointwise_kde():
    prediction, sensitive, _ = draw_batch(0)
    target = draw_batch(1)[1]
    actual = Penalty(STANDARD[1], criterion="equalized_odds")(prediction, sensitive, target)
    expected = compute_pointwise_chi2(target, prediction, sensitive)
    torch.testing.assert_close(*(torch.autograd.grad(v, prediction)[0] for v in (actual, expected)))


@pytest.mark.parametrize(
    ("method", "function"),
    [
        ("hgr", ds.hgr),
        ("chi2", ds.chi2),
        ("rdc", ds.rdc),
        ("dcov", lambda x, y: ds.dcor(x, y) ** 2),
    ],
)
def test_penalty_equals_coefficient(method, function):
    prediction, sensitive, _ = draw_batch(0, 1000)
    value, expected = Penalty(method)(prediction, sensitive).item(), function(prediction, sensitive)
    assert value == pytest.approx(expected, rel=1e-6 if method == "dcov" else 0.04)


def test_kl_is_the_mutual_information_of_the_smoothed_gaussian():
    prediction, sensitive, _ = draw_batch(0, 20_000)
    expected = -np.log(1 - 0.5 / (1 + 20_000 ** (-1 / 3)) ** 2) / 2
    assert Penalty(STANDARD[2])(prediction, sensitive).item() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("continuous", [False, True])
def test_adaptive_is_unbiased_given_the_target(continuous, rng):
    def draw_value():
        z, a, b = torch.tensor(rng.normal(size=(3, 1000)))
        target = z if continuous else (z > 0).double()
        return Penalty(criterion="equalized_odds")(target + a, target + b, target).item()

    assert np.mean([draw_value() for _ in range(30)]) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("method", "criterion"),
    list(zip(NAMES + STANDARD, [*TRAINING_CRITERIA] * 3, strict=True)),
    ids=str,
)
def test_minimization_removes_dependence(method, criterion, rng):
    sensitive, signal, latent_target = torch.tensor(rng.normal(size=(3, 400)), dtype=torch.float32)
    proxy, weight = sensitive**2, torch.tensor(1.0, requires_grad=True)
    penalty, optimizer = (
        Penalty(method, criterion=criterion),
        torch.optim.Adam([weight], 0.07, (0.5, 0.999)),
    )
    for _ in range(25):
        optimizer.zero_grad()
        penalty(signal + weight * proxy, sensitive, latent_target > 0).backward()
        optimizer.step()
    assert abs(weight.item()) < 0.2


@pytest.mark.parametrize("method", ["adaptive", "chi2", "kl", "dcov", STANDARD[1]], ids=str)
@each_criterion
def test_penalty_never_reads_tensor_values(method, criterion):
    # A meta tensor has no values, so synchronizing fails, as does mixing it with a CPU tensor.
    prediction, sensitive, target = torch.zeros(3, 64, device="meta", requires_grad=True)
    value = Penalty(method, criterion=criterion)(prediction, sensitive, target)
    assert torch.autograd.grad(value, prediction)[0].is_meta


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("method", NAMES)
def test_reduced_matmul_precision_does_not_change_penalty(method, device):
    prediction, sensitive, _ = draw_batch(0, 500, torch.float32)
    expected = Penalty(method)(prediction.double(), sensitive > 0).item()
    torch.set_float32_matmul_precision("high")
    try:
        with EmulatedTF32() if device == "cpu" else torch.autocast("cuda"):
            actual = Penalty(method)(prediction.to(device), sensitive > 0).item()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert actual == pytest.approx(expected, rel=1e-5)


class EmulatedTF32(TorchFunctionMode):
    """Truncates the float32 operands of matrix products to 10 bits of mantissa."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ == "matmul" and arguments[0].dtype == torch.float32:
            arguments = [(a.detach().view(torch.int32) & -8192).view(a.dtype) for a in arguments]
        return function(*arguments, **options or {})


@each_method
@each_criterion
def test_rows_with_missing_attribute_are_ignored(method, criterion):
    prediction, sensitive, target = draw_batch(0, 400)
    penalty = Penalty(method, criterion=criterion, memory_size=0)
    expected = penalty(prediction[1:], sensitive[1:], target[1:]).item()
    sensitive[0] = torch.nan
    value = penalty(prediction, sensitive, target)
    assert value.item() == pytest.approx(expected, rel=1e-9 if method == "adaptive" else 3e-3)
    assert torch.autograd.grad(value, prediction)[0][0].item() == pytest.approx(0, abs=1e-9)


def test_declared_codes_equal_one_hot_columns():
    (prediction, age, _), codes = draw_batch(0, 1000), torch.arange(1000) % 20
    prediction, one_hot = prediction + 9 * (codes % 2), torch.nn.functional.one_hot(codes)
    expected = Penalty()(prediction, one_hot).item()
    assert expected > 4
    assert Penalty(n_groups=20)(prediction, codes).item() == pytest.approx(expected)
    mixed = Penalty(n_groups=[20, None])(prediction, torch.stack([codes, age], 1))
    assert mixed.item() == pytest.approx(expected + Penalty()(prediction, age).item())
    with pytest.raises(ValueError, match="group codes or a quantity"):
        Penalty()(prediction, codes)
    with pytest.raises(ValueError, match="not an integer from 0 to 18"):
        Penalty(n_groups=19)(prediction, codes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(4), torch.ones(3), torch.ones(4)), r"`sensitive` has shape \(3,\)"),
        ((torch.ones(2), ["a", "b"], torch.ones(2)), "integer codes"),
        ((torch.ones(2), torch.ones(2)), "`target` is None"),
        (([1, 2], torch.ones(2)), "as a tensor"),
    ],
)
def test_invalid_batches_raise(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Penalty(criterion="equalized_odds")(*arguments)


def test_memory_reproduces_value_and_gradient_of_large_batch():
    prediction, sensitive, _ = draw_batch(0, 320)
    expected = Penalty(memory_size=0)(prediction, sensitive)
    penalty = Penalty()
    *_, actual = map(penalty, prediction.split(32), sensitive.split(32))
    gradients = [torch.autograd.grad(value, prediction)[0][-32:] for value in (actual, expected)]
    assert actual.item() == pytest.approx(expected.item())
    torch.testing.assert_close(gradients[0], 10 * gradients[1])
    last_batch = prediction[-32:], sensitive[-32:]
    assert penalty.eval()(*last_batch) == Penalty(memory_size=0)(*last_batch)


def test_memory_forgets_overflowed_batch():
    (prediction, sensitive, _), penalty = draw_batch(0), Penalty()
    penalty(prediction * torch.inf, sensitive)
    assert penalty(prediction, sensitive).item() == pytest.approx(
        Penalty()(prediction, sensitive).item(), abs=1e-3
    )
