import re
import sys

import numpy as np
import pytest
import torch
from plain_kernels import relu, relu_vjp, relu_wrong_when_transposed, softmax
from quick_checks import failures, quick

from opproof import impl, reference
from opproof.harness import Op, check_op


def test_a_right_kernel_gets_a_report_for_each_dtype():
    report = check_op("relu", relu, vjp=relu_vjp, effort="quick")
    assert report.passed
    assert [result.dtype for result in report.results] == ["float64", "float32", "float16", "bfloat16"]
    for result in report.results:
        assert (result.status, result.gradients_checked) == ("passed", ("x",))
        assert result.cases > result.blind > 0


def test_a_failure_is_shrunk_and_says_what_passes():
    (failure,) = failures("relu", relu_wrong_when_transposed)
    what, case, how_wrong, *_, nearby, rerun = failure.message.splitlines()
    assert what == "relu float32 on numpy kernel relu_wrong_when_transposed: output y is wrong"
    assert case == "  x (2,2) transposed, values near 0"
    assert re.fullmatch(r"  y\[\d,\d\] is .*, expected .* of 4 elements\)", how_wrong)
    assert nearby.startswith("  passes with: contiguous x")
    assert rerun.startswith(f"  rerun: opproof replay {failure.saved} --kernel ")
    assert rerun.endswith("plain_kernels.py:relu_wrong_when_transposed")


def test_a_size_fault_shrinks_to_the_first_size_that_shows_it():
    def drops_a_tail(x):
        y = np.array(relu(x))
        if x.ndim:
            y[..., 32:] = 0
        return y

    (failure,) = failures("relu", drops_a_tail)
    length = int(re.search(r"x \((?:\d+,)*(\d+)\)", failure.message)[1])
    assert 32 < length <= 64


def test_distinct_faults_are_reported_separately():
    def two_faults(x):
        return np.nan_to_num(relu_wrong_when_transposed(x), posinf=np.inf)

    messages = [failure.message for failure in failures("relu", two_faults)]
    assert len(messages) == 2
    assert "contiguous x" in messages[0]
    assert "x without NaN" in messages[1]


@pytest.mark.parametrize(
    ("kernel", "check", "said"),
    [
        (lambda x: relu(x)[None], "output", r"wrong shape.*\n.*\n.*y is of shape \(1,\), expected \(\)"),
        (lambda x: relu(x).astype(float), "output", "wrong dtype.*\n.*\n.*y is float64, expected float32"),
        (lambda x: None, "output", "wrong type.*\n.*\n.*y is NoneType, expected a numpy array"),
        (lambda x: relu(x).tolist(), "output", "wrong type"),
        (lambda x: torch.zeros(x.shape), "output", "y is torch.Tensor, expected a numpy array"),
        (lambda x: relu(x).astype(object), "output", "wrong type"),
        (lambda x: (relu(x), relu(x)), "output", "number of outputs is wrong"),
        (lambda x: sys.exit(0), "error", "raised SystemExit"),
        (lambda x: 1 / 0, "error", "raised ZeroDivisionError"),
        (lambda x: np.maximum(x, 0, out=x), "memory", "input x was modified"),
    ],
)
def test_a_malformed_answer_is_named(kernel, check, said):
    first = failures("relu", kernel)[0]
    assert first.check == check
    assert re.search(said, first.message)


def test_a_wrong_gradient_is_a_gradient_failure():
    first = failures("relu", relu, vjp=lambda cotangent, x: (cotangent.copy(),))[0]
    assert first.check == "gradient"
    assert "gradient of x is wrong" in first.message


def test_a_vjp_must_return_one_entry_for_each_input():
    assert "vjp returned 2 entries" in failures("relu", relu, vjp=lambda g, x: (g, g))[0].message


def test_the_report_says_when_gradients_were_not_checked():
    (result,) = quick("relu", relu).results
    assert result.gradients_checked == ()
    assert "gradients not checked" in str(result)


def test_a_gradient_that_the_vjp_withholds_is_reported_as_not_checked():
    def only_b(cotangent, a, b):
        a, b = (torch.from_numpy(np.array(operand)).requires_grad_() for operand in (a, b))
        return None, torch.autograd.grad(a @ b, b, torch.from_numpy(np.array(cotangent)))[0].numpy()

    (result,) = quick("matmul", np.matmul, vjp=only_b).results
    assert result.gradients_checked == ("b",)
    assert "gradients of a not checked" in str(result)


@pytest.mark.parametrize(("arrays", "kernel"), [("torch", torch.relu), ("impl", impl.ops.relu)])
def test_gradients_go_through_the_frameworks_autograd(arrays, kernel):
    report = quick("relu", kernel, arrays=arrays, dtypes=[torch.bfloat16, "fp16"])
    assert [(result.dtype, result.gradients_checked) for result in report.results] == [
        ("bfloat16", ("x",)),
        ("float16", ("x",)),
    ]


def test_a_wrong_autograd_function_is_caught():
    class Leaky(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.relu(x)

        @staticmethod
        def backward(ctx, cotangent):
            return torch.where(ctx.saved_tensors[0] > 0, cotangent, 1e-4 * cotangent)

    assert failures("relu", Leaky.apply, arrays="torch")[0].check == "gradient"


def test_a_gradient_lost_on_some_cases_is_a_failure():
    first = failures("relu", lambda x: torch.relu(x if x.is_contiguous() else x.detach()), arrays="torch")[0]
    assert "gradient of x is missing" in first.message


def test_pytorchs_own_group_norm_is_reported_on_without_taking_the_process_down():
    def group_norm(x, scale, bias, *, epsilon, groups, data_layout):
        return torch.nn.functional.group_norm(x, groups, scale, bias, epsilon)

    found = failures(
        "group_norm", group_norm, arrays="torch", where=lambda case: case.attrs["data_layout"] == "NCHW"
    )
    assert "passes with: contiguous x" in found[0].message


def test_out_is_allocated_and_every_element_must_be_written():
    assert quick("relu", lambda x, *, out: np.maximum(x, 0, out=out), out=True).passed
    assert (
        "is nan"
        in failures("relu", lambda x, *, out: np.maximum(x, 0, out=out, where=~(x < 0)), out=True)[0].message
    )


def is_rows(case):
    return len(case.shapes["x"]) == 2 and case.attrs["axis"] in (-1, 1) and case.layouts["x"] == "contiguous"


def rows_only(x, *, axis):
    if x.ndim != 2 or axis not in (-1, 1) or not x.flags.c_contiguous:
        raise NotImplementedError("rows only")
    return softmax(x, axis=axis)


@pytest.mark.parametrize("where", [is_rows, None])
def test_a_kernel_with_limits_is_still_tried_on_hard_cases(where):
    (result,) = quick("softmax", rows_only, where=where).results
    assert result.left_out > 0
    assert result.cases > 50

    def unshifted(x, *, axis):
        rows_only(x, axis=axis)
        return np.exp(x) / np.exp(x).sum(axis=axis, keepdims=True)

    assert failures("softmax", unshifted, where=where)


def test_the_same_seed_gives_the_same_report():
    first, again, other = (quick("softmax", softmax, seed=seed) for seed in (3, 3, 4))
    assert first == again
    assert first.results != other.results


def test_a_users_own_declaration_is_checked_like_a_catalogue_op():
    def silu(x):
        return x / (1 + np.exp(-x))

    op = Op(silu, lambda pick: {"x": pick.shape("x", ranks=(2, 1))}, unspecified=(-np.inf,))
    assert quick(op, torch.nn.functional.silu, arrays="torch").results[0].gradients_checked == ("x",)
    assert failures(op, torch.nn.functional.gelu, arrays="torch")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"op": "rellu"}, "unknown op 'rellu'; did you mean relu"),
        ({"op": reference.relu}, "op must be a catalogue name or an Op"),
        ({"dtypes": ["flaot32"]}, "unknown dtype 'flaot32'; did you mean float32"),
        ({"dtypes": []}, "nothing to check"),
        ({"arrays": "pytorch"}, "did you mean torch"),
        ({"device": "tpu"}, "unknown device for numpy arrays 'tpu'"),
        ({"effort": "standart"}, "did you mean standard"),
        ({"precision": "lose"}, "did you mean loose"),
        ({"kernel": None}, "kernel must be callable"),
        ({"where": lambda case: False}, "nothing to check"),
        ({"where": lambda case: 0 in case.shapes["x"]}, "nothing to check"),
    ],
)
def test_a_bad_request_is_an_error_that_names_the_cause(arguments, said):
    with pytest.raises(ValueError, match=said):
        quick(**{"op": "relu", "kernel": relu, **arguments})


def test_an_exception_that_only_a_gradient_provokes_is_a_failure():
    first = failures("relu", lambda x: x.shpe if x.requires_grad else torch.relu(x), arrays="torch")[0]
    assert "raised AttributeError" in first.message


def test_a_backward_with_limits_is_checked_where_it_runs():
    def matrices_only(scale):
        def vjp(cotangent, x):
            if x.ndim != 2:
                raise NotImplementedError
            return relu_vjp(scale * cotangent, x)

        return vjp

    (result,) = quick("relu", relu, vjp=matrices_only(1), dtypes=np.float32).results
    assert result.gradients_checked == ("x",)
    assert {1, 2, 3} <= set(result.coverage.ranks)
    assert failures("relu", relu, vjp=matrices_only(7))[0].check == "gradient"


@pytest.mark.parametrize("returned", [1, 3])
def test_state_that_is_overwritten_must_hold_its_new_value(returned):
    def adam(stored_moment):
        def kernel(param, grad, moment1, moment2, **attrs):
            wide = reference.adam(*(a.astype(float) for a in (param, grad, moment1, moment2)), **attrs)
            outputs = tuple(np.array(output, np.float32) for output in wide)
            moment1[...] = stored_moment(outputs[1])
            moment2[...] = outputs[2]
            return outputs[:returned]

        return kernel

    assert quick("adam", adam(np.copy)).passed
    first = failures("adam", adam(np.negative))[0]
    assert first.check == "state"
    assert "overwritten input moment1 is wrong" in first.message
