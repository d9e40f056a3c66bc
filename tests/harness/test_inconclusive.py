"""No pass without evidence."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
from plain_kernels import relu, relu_vjp, softmax
from quick_checks import complaint, failures, lacking, quick

from opproof import impl, reference
from opproof.harness import ConformanceError, InconclusiveError, Op, check_op, check_result
from opproof.harness.backends.torch import TorchBackend

rng = np.random.default_rng(1)


def identity_unless_negative(x):
    if (x < 0).any():
        raise NotImplementedError("negative")
    return x * 1


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_a_kernel_may_not_decline_values(arrays):
    assert "differ only in their values" in lacking("relu", identity_unless_negative, arrays=arrays)


def test_nor_may_where():
    def is_moderate(case):
        return not (np.abs(case.arrays()[0]) > 50).any()

    assert "differ only in their values" in lacking("softmax", softmax, where=is_moderate)


def test_nor_may_a_backward():
    def vjp(cotangent, x):
        return (cotangent * identity_unless_negative(x) ** 0,)

    assert "differ only in their values" in lacking("relu", relu, vjp=vjp, where=lambda case: True)


def test_an_inconclusive_check_is_a_conformance_error_with_its_own_status():
    with pytest.raises(ConformanceError, match="inconclusive") as caught:
        quick("relu", identity_unless_negative)
    assert isinstance(caught.value, InconclusiveError)
    assert json.loads(caught.value.report.to_json())["results"][0]["status"] == "inconclusive"


def float32_only(x):
    if x.dtype != np.float32 and x.size:
        raise NotImplementedError("float32 only")
    return relu(x)


def test_a_kernel_may_lack_a_dtype_only_if_it_was_not_named():
    statuses = [result.status for result in check_op("relu", float32_only, effort="quick").results]
    assert statuses == ["unsupported", "passed", "unsupported", "unsupported"]
    assert "float16, which was asked for" in lacking("relu", float32_only, dtypes=["float32", "float16"])


def declining_backward(x):
    class Forward(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: torch.exp(x))

    return Forward.apply(x)


@pytest.mark.parametrize(
    "kernel",
    [lambda x: torch.exp(x).detach(), lambda x: torch.tensor(np.exp(x.numpy())), declining_backward],
)
def test_a_kernel_without_a_gradient_passes_only_as_forward_only(kernel):
    assert "gradients=False" in lacking("exp", kernel, arrays="torch")
    assert quick("exp", kernel, arrays="torch", gradients=False).results[0].gradients_checked == ()


def test_a_vjp_that_returns_nothing_is_no_pass():
    with pytest.raises(InconclusiveError, match="vjp returns None; if it is forward only"):
        check_op("abs", np.abs, vjp=lambda cotangent, x: None, dtypes="float32", effort="quick")


def test_a_missing_gradient_names_the_cure():
    def times_a_constant(x, y):
        return x * y.detach()

    with pytest.raises(ConformanceError, match=r"gradients=False, or gradients=\('\w+',\)"):
        quick("multiply", times_a_constant, arrays="torch")
    first = reference.multiply.__code__.co_varnames[0]
    assert quick("multiply", times_a_constant, arrays="torch", gradients=[first]).passed


def test_gradients_that_are_asked_for_need_a_way_to_take_them():
    with pytest.raises(ValueError, match="need a vjp"):
        quick("relu", relu, gradients=True)
    with pytest.raises(ValueError, match="unknown differentiable input"):
        quick("relu", relu, vjp=relu_vjp, gradients=["z"])


class WrongBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: torch.tanh(x))
    backward = staticmethod(lambda ctx, cotangent: cotangent)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_are_checked_whatever_mode_the_caller_is_in(mode):
    with mode():
        assert quick("tanh", torch.tanh, arrays="torch").results[0].gradients_checked == ("x",)
        assert failures("tanh", WrongBackward.apply, arrays="torch")[0].check == "gradient"
        assert not torch.is_grad_enabled()


def test_so_are_those_of_impl():
    with impl.no_grad():
        assert quick("tanh", impl.ops.tanh, arrays="impl").results[0].gradients_checked == ("x",)


def test_state_that_is_neither_returned_nor_stored_is_no_pass():
    def forgets(*arrays, **attrs):
        return np.array(reference.adam(*(a.astype(float) for a in arrays), **attrs)[0], np.float32)

    assert "the new moment1 is not checked" in lacking("adam", forgets)


def test_an_output_that_is_always_lost_in_its_error_is_no_pass():
    op = Op(
        lambda x: (x * 2, (x + 1e9) - 1e9 - x),
        lambda pick: {"x": (pick.size("n", 5),)},
        outputs=("y", "rest"),
    )
    assert "a fault in rest" in lacking(op, lambda x: (x * 2, 0 * x))


def test_a_sign_on_which_nothing_is_judged_is_no_pass():
    op = Op(
        lambda x: np.exp(x),
        lambda pick: {"x": (pick.size("n", 5),)},
        name="half_open",
        unspecified_where=lambda x: {"x": x < 0},
    )
    assert "the sign of x = '-'" in lacking(op, lambda x: np.exp(np.abs(x)))


def test_a_value_that_must_be_exactly_zero_is_evidence():
    op = Op(lambda x: np.zeros_like(x), lambda pick: {"x": (pick.size("n", 5),)}, name="zeros")
    assert quick(op, lambda x: np.zeros_like(x)).passed


def test_given_data_whose_tolerance_has_grown_past_its_values_is_no_pass():
    def deep(x, w):
        for _ in range(60):
            x = np.tanh(x @ w)
        return x

    # The map is chaotic, so float32 keeps no digit of the result.
    x, w = np.split(np.random.default_rng(0).normal(size=(36, 32)).astype(np.float32), [4])
    assert np.abs(deep(x, w) - deep(x.astype(float), w.astype(float))).mean() > 0.25
    assert "an error of 25% would pass" in lacking(deep, deep(x, w), x, w, check=check_result)


def test_given_data_that_mostly_cancels_is_still_evidence():
    q = np.linalg.qr(rng.normal(size=(64, 64)))[0].astype(np.float32)
    assert check_result("matmul", q @ q.T, q, q.T).passed


@pytest.mark.parametrize(
    ("a", "wrapped"),
    [
        (np.array([200, 9], np.uint8), lambda a: a * a),
        (np.array([30_000, 9], np.int16), lambda a: a * a),
        (np.array([1.125, 3.25], ml_dtypes.float8_e4m3fn), lambda a: a * a),
    ],
)
def test_narrow_inputs_of_a_function_are_widened(a, wrapped):
    assert check_result(np.square, a.astype(np.float32) ** 2, a).passed
    assert "is wrong" in complaint(np.square, wrapped(a).astype(np.float32), a)


def test_so_are_those_of_torch():
    a = torch.tensor([1.125, 3.25]).to(torch.float8_e4m3fn)
    assert check_result(np.square, a.float() ** 2, a).passed
    assert check_result(np.square, (a.float() ** 2).to(a.dtype), a.float()).passed
    assert "is wrong" in complaint(np.square, a, a.float())


def test_opproofs_own_lack_of_memory_blames_nobody_else():
    def greedy(x):
        return x + np.zeros(2**50)[0]

    op = Op(greedy, lambda pick: {"x": (3,)})
    for check in (lambda: check_result(greedy, np.ones(3), np.ones(3)), lambda: quick(op, np.copy)):
        with pytest.raises(MemoryError, match="opproof itself ran out of memory"):
            check()


def test_a_reference_may_index_by_its_own_argmax():
    def at_the_peak(x, y):
        return np.take_along_axis(y, np.argmax(x, axis=1)[:, None], 1)

    x, y = rng.normal(size=(2, 4, 6))
    assert check_result(at_the_peak, at_the_peak(x, y), x, y).passed
    assert "is wrong" in complaint(at_the_peak, at_the_peak(-x, y), x, y)


@pytest.mark.parametrize(
    ("version", "is_too_old"), [("2.5.1+cpu", True), ("2.6.0a0", False), ("2.10.0", False)]
)
def test_a_framework_that_is_too_old_is_refused_by_name(monkeypatch, version, is_too_old):
    monkeypatch.setattr(TorchBackend, "installed_version", lambda: version)
    why = TorchBackend.why_unavailable("cpu")
    assert (
        why == f"torch {version} is too old for opproof's adapter, which needs 2.6 or later"
    ) == is_too_old
    assert is_too_old or why is None


def product_hidden_if(is_hidden):
    def product(x, factor):
        return x * factor

    return Op(
        product,
        lambda pick: {"x": (pick.size("rows", 4), pick.size("columns", 5)), "factor": (30, 1, 1)},
        unspecified_results=lambda x, factor: {"y": is_hidden(x, factor)},
    )


@pytest.mark.parametrize("seed", range(4))
def test_an_option_whose_few_cases_are_unjudged_by_chance_gets_other_values(seed):
    op = product_hidden_if(lambda x, factor: (factor <= 0).all() and (x.ravel()[:1] > 0).all())
    assert check_op(op, np.multiply, dtypes="float32", seed=seed).passed


def test_one_that_no_values_can_show_is_inconclusive():
    op = product_hidden_if(lambda x, factor: (factor <= 0).all())
    assert "with the sign of factor = '-'" in lacking(op, np.multiply, effort="standard")
