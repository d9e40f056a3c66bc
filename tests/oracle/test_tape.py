"""Tape gradients against central differences of the untracked reference."""

import warnings

import numpy as np
import pytest
from formulas import FORMULAS, operands
from hypothesis import given, settings
from hypothesis import strategies as st

from opproof import reference
from opproof.harness import Op
from opproof.harness.core.catalogue import catalogue
from opproof.harness.core.formats import FORMATS
from opproof.harness.inputs.case import Space
from opproof.harness.inputs.draws import drawn
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.trace import Trace
from opproof.harness.oracle.verdict import judge

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
seeds = st.integers(0, 99)


def tape_gradients(op, inputs, attrs, cotangent, dtype="float64"):
    wanted = [
        i for i, operand in enumerate(inputs) if operand is not None and op.inputs[i] in op.gradient_inputs
    ]
    return Trace(op, ErrorModel(FORMATS[dtype]), inputs, attrs, wanted).gradients([cotangent])


def assert_matches_differences(op, inputs, attrs, rng):
    cotangent = rng.normal(size=np.shape(op.evaluate(inputs, attrs)[0]))
    for position, gradient in tape_gradients(op, inputs, attrs, cotangent).items():
        x = inputs[position]

        def loss(element, step, position=position, x=x):
            moved = x.copy()
            moved.flat[element] += step
            return op.evaluate([*inputs[:position], moved, *inputs[position + 1 :]], attrs)[0] * cotangent

        assert gradient.value.shape == x.shape
        for element in rng.permutation(x.size)[:12]:
            slope = np.sum(loss(element, 1e-5) - loss(element, -1e-5)) / 2e-5
            assert gradient.value.flat[element] == pytest.approx(slope, rel=1e-6, abs=1e-6)
            assert np.isfinite(gradient.slack.flat[element])


def smooth_values(operand, rng):
    if operand.discrete or operand.dtype not in FORMATS:
        return operand.buffer(0).values()
    # Away from zero, where a quotient has a pole and most domains end.
    signs = (1 if operand.domain[1] > 0 else -1) if operand.domain else rng.choice([-1, 1], operand.shape)
    return np.array(signs * rng.uniform(0.2, 0.9 if operand.domain else 4, operand.shape))


# A cast is a staircase to differences.
SMOOTH = [name for name, op in catalogue().items() if op.gradient_inputs and name != "cast"]


@pytest.mark.parametrize("name", SMOOTH)
def test_catalogue_gradients_match_differences(name):
    op, checked = catalogue()[name], 0
    space = Space(op, "float64")
    for seed, case in enumerate([space.case({}), *drawn(space, 7, 0)]):
        # Differences need a smooth neighbourhood, which a tiny epsilon takes from a row of one element.
        attrs = {**case.attrs, **({"epsilon": 0.1} if "epsilon" in case.attrs else {})}
        # A row that a bag has twice ties with itself, and so may two nearest pixels.
        has_ties = attrs.get("mode") in ("max", "nearest", "nearest-exact")
        has_ties |= bool(op.ranking) and case.largest > 256  # some of so many lie within one step
        if has_ties or case.largest > 4096 or any(0 in shape for shape in case.shapes.values()):
            continue
        rng = np.random.default_rng(seed)
        inputs = [operand and smooth_values(operand, rng) for operand in case.operands]
        inputs = [np.array(x / 4) for x in inputs] if name == "tan" else inputs  # short of its poles
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            is_open = name.endswith("prod") and op.unspecified_where(*inputs, **attrs)["x"].any()
            if is_open or not np.isfinite(op.evaluate(inputs, attrs)[0]).all():
                continue
        assert_matches_differences(op, inputs, attrs, rng)
        checked += 1
    assert checked


@pytest.mark.parametrize("name", FORMULAS)
@settings(seeded, max_examples=5)
@given(seed=seeds)
def test_each_rule_matches_differences(name, seed):
    assert_matches_differences(
        Op(FORMULAS[name], dict), list(operands(seed)), {}, np.random.default_rng(seed)
    )


@seeded
@given(seed=seeds, axis=st.sampled_from([0, 1]))
def test_softmax_backward_from_its_output_is_the_tape_gradient(seed, axis):
    x, cotangent = operands(seed)
    tape = tape_gradients(Op(reference.softmax, dict), [x], {"axis": axis}, cotangent)[0]
    saved = reference.softmax_backward(cotangent, reference.softmax(x, axis=axis), axis=axis)
    assert judge(saved, tape).wrong == 0


@pytest.mark.parametrize(
    ("formula", "valid", "invalid"),
    [
        (lambda x: np.maximum(x, 0), [0, 0.5, 1], [-0.01, 1.01]),
        (lambda x: np.where(x > 0, x, 0), [0, 0.5, 1], [-0.01, 1.01]),
        (lambda x: np.abs(x), [-1, 0, 1], [-1.01, 1.01]),
    ],
)
def test_any_subgradient_passes_at_a_kink_and_nothing_else(formula, valid, invalid):
    expected = tape_gradients(Op(formula, dict), [np.zeros(1, np.float32)], {}, np.ones(1), "float32")[0]
    wrong = [judge(np.float32([slope]), expected).wrong for slope in valid + invalid]
    assert wrong == [0] * len(valid) + [1] * len(invalid)


def test_a_masked_logit_has_a_gradient_of_exactly_zero():
    x = np.array([-np.inf, 0.5, 1.0])
    gradient = tape_gradients(catalogue()["softmax"], [x], {"axis": -1}, np.array([3.0, 1.0, 2.0]))[0]
    assert (gradient.value[0], gradient.slack[0]) == (0, 0)
    assert np.isfinite(gradient.slack).all()


def test_a_nan_input_must_reach_the_gradient():
    a, b = np.array([[np.nan, 1.0]]), np.ones((2, 1))
    gradient = tape_gradients(catalogue()["matmul"], [a, b], {}, np.ones((1, 1)))[1]
    assert judge(np.array([[np.nan], [1.0]]), gradient).wrong == 0
    assert judge(np.array([[0.0], [1.0]]), gradient).wrong == 1


def test_tied_elements_of_a_sort_may_swap_their_gradients():
    op, cotangent = Op(lambda x: np.sort(x), dict), np.array([10.0, 20.0, 30.0])
    expected = tape_gradients(op, [np.array([2.0, 1.0, 1.0])], {}, cotangent)[0]
    assert [judge(np.float64(g), expected).wrong for g in ([30, 10, 20], [30, 20, 10], [20, 10, 30])] == [
        0,
        0,
        1,
    ]
