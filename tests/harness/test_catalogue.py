"""What must hold for every declaration."""

import numpy as np
import pytest
from quick_checks import complaint, failures, lacking, quick

from opproof import reference
from opproof.harness import Op, check_result
from opproof.harness.checks.call.judge import attempt
from opproof.harness.checks.call.subject import kernel_subject, place_subject
from opproof.harness.core.catalogue import catalogue, find_op
from opproof.harness.core.formats import DEFAULT_DTYPES, cast, widened
from opproof.harness.inputs.case import Space
from opproof.harness.inputs.plan import model_cases, planned
from opproof.harness.inputs.sample import expand

OPS = pytest.mark.parametrize("op", catalogue().values(), ids=lambda op: op.name)
NOT_OPS = {"adam_step", "adam_step_sparse", "adamw_step", "group_norm_naive", "softmax_backward"}
x = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def test_every_reference_is_declared():
    assert set(catalogue()) == set(reference.__all__) - NOT_OPS


@OPS
def test_the_reference_rejects_each_invalid_call(op):
    cases = Space(op, "float32").invalid_cases()
    assert [expand(op, case).invalid for case in cases] == list(op.invalid)


@OPS
def test_the_shapes_of_models_can_be_drawn(op):
    cases = list(model_cases(Space(op, "bfloat16")))
    assert len(cases) == len(op.models) >= (op.name != "update_loss_scaling")


def test_the_shapes_of_models_run_at_deep_effort_alone():
    def has_llama(effort):
        return any(
            case.shapes["x"] == (1, 64, 11008) for case in planned(Space(find_op("silu"), "float16"), effort)
        )

    assert has_llama("deep")
    assert not has_llama("standard")


@pytest.mark.parametrize(
    ("op", "dtype", "operand", "dtypes"),
    [
        ("embedding", "float32", "indices", {"int32", "int64"}),
        ("layer_norm", "bfloat16", "scale", {"bfloat16", "float32"}),
        ("layer_norm", "float64", "scale", {"float64"}),
        ("attention", "float16", "mask", {"bool", "float16"}),
    ],
)
def test_an_operand_comes_in_each_of_its_dtypes(op, dtype, operand, dtypes):
    assert {case.dtypes.get(operand) for case in planned(Space(find_op(op), dtype), "quick")} - {
        None
    } == dtypes


def test_a_list_is_passed_at_its_own_length():
    lengths = set()

    def concat(*xs, axis):
        lengths.add(len(xs))
        return np.concatenate(xs, axis)

    assert quick("concat", concat).passed
    assert lengths == {1, 2, 3, 4, 32, 33, 133}


def test_a_function_with_a_parameter_for_each_member_gets_only_short_lists():
    def concat(x0, x1=None, x2=None, x3=None, *, axis):
        return np.concatenate([x for x in (x0, x1, x2, x3) if x is not None], axis)

    assert quick("concat", concat).passed


@pytest.mark.full
def test_a_failure_on_a_long_list_names_its_odd_member_and_not_all():
    def concat(*xs, axis):
        y = np.concatenate(xs, axis)
        return np.nan_to_num(y) if len(xs) > 100 else y

    (failure,) = failures("concat", concat)
    assert "x132 (1), values near 0, NaN last; 133 tensors in all" in failure.message
    assert "x50" not in failure.message


def test_a_list_op_owes_every_output():
    (failure,) = failures(
        "check_finite_and_unscale", lambda *inputs: reference.check_finite_and_unscale(*inputs)[0]
    )
    assert "the number of outputs is wrong" in failure.message


def test_results_of_list_and_index_ops_can_be_checked():
    assert check_result("concat", np.concatenate([x, x]), x, x, axis=0).passed
    assert check_result("argmax", x.argmax(1).astype(np.int32), x, axis=1).passed
    assert "y[0] is" in complaint("argmax", x.argmin(1), x, axis=1)
    with pytest.raises(ValueError, match="for a longer list, pass its reference"):
        check_result("concat", np.concatenate([x] * 134), *[x] * 134, axis=0)
    assert check_result(reference.concat, np.concatenate([x] * 134), *[x] * 134, axis=0).passed
    with pytest.raises(ValueError, match="input indices is float32"):
        check_result("embedding", x, x, x)


def test_the_report_lists_the_patterns_that_zeros_always_pass():
    (result,) = quick("relu", reference.relu).results
    blind = result.evidence["y"].blind_patterns["x"]
    assert {"values near -1000", "values in (-1, 0]", "all zeros"} <= set(blind)
    assert "values near 1000" not in blind


def test_state_that_a_kernel_never_shows_is_no_pass():
    def forgets_its_velocity(*tensors, **attrs):
        return reference.momentum(*tensors, **attrs)[0]

    why = lacking("momentum", forgets_its_velocity)
    assert "the new velocity is not checked: it is neither returned nor stored in place" in why


def test_subtracting_the_log_sum_is_an_honest_log_softmax():
    def kernel(x, *, axis):
        wide = x.astype(np.float64)
        return (wide - np.logaddexp.reduce(wide, axis, keepdims=True)).astype(x.dtype)

    assert quick("log_softmax", kernel).passed


def test_clipping_may_guard_its_division():
    norm = np.linalg.norm(x * 1e-3)
    clipped = x * 1e-3 * (1e-3 / (norm + 1e-6))
    assert check_result("clip_by_global_norm", (norm, clipped), x * 1e-3, max_norm=1e-3).passed


def test_operands_of_two_dtypes_may_promote():
    assert check_result("add", x.astype(np.float16) + x, x.astype(np.float16), x).passed


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Op(reference.concat, dict), "name its members in inputs="),
        (lambda: Op(reference.log, dict, large={"window": 257}), "must be a tuple"),
        (lambda: Op(reference.log, lambda pick: {"x": (3,)}, large={"window": (257,)}), "does not draw"),
        (lambda: Op(reference.log, dict, domains={"x": (1, 0)}), "must be .lowest, highest."),
        (
            lambda: Op(
                reference.embedding, lambda pick: {"weight": (3, 2), "indices": pick.indices((4,), 3)}
            ),
            'needs roles={"indices": "index"}',
        ),
    ],
)
def test_a_mistake_in_a_declaration_is_named(declare, cause):
    with pytest.raises(ValueError, match=cause):
        quick(declare(), np.negative)


def test_a_broken_lookalike_does_not_hide_the_failure():
    op = Op(reference.exp, lambda pick: {"x": (3,)}, lookalikes={"broken": lambda: 0})
    with pytest.warns(UserWarning, match="the lookalike 'broken' of exp cannot be run"):
        assert failures(op, np.negative)


def rounded_reference(op, dtype):
    """For an op that impl lacks. Its gradients are zeros, which are judged like any others."""

    def kernel(*inputs, **attrs):
        results = op.evaluate([x if x is None else widened(x) for x in inputs], attrs)
        return [cast(y, op.dtype_of(op.outputs[at], dtype, attrs)) for at, y in enumerate(results)]

    def vjp(cotangent, *inputs, **attrs):
        return [x if x is None else np.zeros_like(x) for x in inputs]

    return kernel_subject(op, dtype, kernel, arrays="numpy", vjp=vjp)


@OPS
def test_the_plain_call_is_judged_in_full_and_zeros_would_fail(op):
    for dtype in DEFAULT_DTYPES:
        subject = place_subject(op, dtype, "impl:cpu") or rounded_reference(op, dtype)
        outcome = attempt(subject, expand(op, Space(op, dtype, op.gradient_inputs).case({})))
        assert outcome.comparisons
        assert not outcome.blind
        assert [comparison.verdict.unjudged for comparison in outcome.comparisons] == [0] * len(
            outcome.comparisons
        )


def test_the_unbiased_variance_of_one_element_must_be_nan():
    assert "expected nan" in complaint("var", np.zeros(3, np.float32), x[:, :1], axis=1)
