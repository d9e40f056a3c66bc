"""Each fault is planted in `impl`, and must fail the very programs that the suite draws by default."""

from dataclasses import replace

import numpy as np
import pytest

from opproof.impl import decomposition
from opproof.impl.batching import rules as batching
from opproof.impl.batching.wholes import Whole
from opproof.impl.static import schedule
from opproof.suites import test_program_properties as suite
from opproof.suites._random_programs import Input, Map, Output, RandomProgram, Step
from opproof.suites._random_programs_case import ProgramCase
from opproof.suites._random_programs_modes import eager

OPS = {op.name: op for op in suite.DRAWN_OPS}


def check(*names):
    for name in names:
        suite.check_programs_around(OPS[name])


def the_other_gelu(rule):
    return lambda *operands, approximate, **attrs: rule(*operands, approximate=not approximate, **attrs)


def through_float16(rule):
    def faulty(*operands, **attrs):
        first, *others = rule(*operands, **attrs)
        return first if first is None else first.astype("float16").astype(first.dtype.name), *others

    return faulty


@pytest.mark.parametrize(
    ("name", "fault", "wrong"),
    [
        ("gelu", the_other_gelu, "(output|gradient of)"),  # a later gradient may show it first
        ("gelu_backward", the_other_gelu, "gradient of"),
        ("softmax", through_float16, "output"),
        ("layer_norm_backward", through_float16, "gradient of"),
    ],
)
def test_a_subtly_wrong_decomposition_is_caught(monkeypatch, name, fault, wrong):
    monkeypatch.setitem(decomposition.RULES, name, fault(decomposition.RULES[name]))
    with pytest.raises(AssertionError, match=rf"^(vmapped, )?decomposed: {wrong} \w+ is wrong") as caught:
        check(name.removesuffix("_backward"))
    assert f" = {name.removesuffix('_backward')}(" in str(caught.value)


def axis_not_shifted(rule):
    def faulty(call):
        (x,) = call.given
        return (Whole(call.run(x.tensor)[0], x.axis),)

    return faulty


def mapped_axis_not_moved(rule):
    """It flattens the whole as it lies, without bringing the mapped axis to the front."""

    def faulty(call):
        (x,) = call.given
        misread = x.tensor.reshape((call.length, *x.shape))
        return rule(replace(call, operands=(Whole(misread, 0),)))

    return faulty


def shared_operands_get_no_gradient(rule):
    def faulty(call):
        cut = (Whole(x.tensor.detach(), None) if x and x.axis is None else x for x in call.operands)
        return rule(replace(call, operands=tuple(cut)))

    return faulty


@pytest.mark.parametrize(
    ("names", "fault", "wrong"),
    [
        (("cumsum", "softmax", "log_softmax"), axis_not_shifted, "output"),
        (("reshape", "transpose", "expand"), mapped_axis_not_moved, "output"),
        (("matmul", "linear", "multiply", "add"), shared_operands_get_no_gradient, "gradient of"),
    ],
)
def test_a_batching_rule_that_keeps_the_shapes_right_is_caught(monkeypatch, names, fault, wrong):
    for name in names:
        monkeypatch.setitem(batching.RULES, name, fault(batching.RULES[name]))
    with pytest.raises(AssertionError, match=rf"^vmapped( twice)?: {wrong} \w+ is wrong"):
        check(*names)


def test_freeing_at_the_first_use_is_caught(monkeypatch):
    honest = schedule.last_uses

    def first_reads(nodes):
        reads = {
            value: at for at, node in reversed(list(enumerate(nodes))) for value in node.operands if value
        }
        return honest(nodes) | reads

    monkeypatch.setattr(schedule, "last_uses", first_reads)
    with pytest.raises(AssertionError, match=r"^(static|decomposed|executed): KeyError"):
        check("multiply", "tanh")


def test_never_freeing_is_caught(monkeypatch):
    monkeypatch.setattr(schedule, "last_uses", lambda nodes: {})
    with pytest.raises(AssertionError, match="values were alive at once"):
        suite.test_a_long_program_keeps_few_of_its_values()


def test_programs_that_show_nothing_fail_the_suite(monkeypatch):
    monkeypatch.setattr(suite.ProgramCase, "judged_share", lambda case: 0.5)
    monkeypatch.setattr(suite, "check_program", lambda case, rng: None)
    with pytest.raises(pytest.fail.Exception, match="mostly judged"):
        check("mse_loss")


def test_a_rule_that_is_never_reached_fails_the_suite(monkeypatch):
    monkeypatch.setattr(suite, "check_program", lambda case, rng: None)
    with pytest.raises(pytest.fail.Exception, match=r"reached .*'vmap', 'exp'"):
        check("exp")


def test_a_shared_value_may_add_its_slices_cotangents_first():
    inputs = Input("x", (400, 1), "bfloat16", is_wanted=True), Input("y", (400, 2), "bfloat16")
    steps = (
        Step(OPS["subtract"], ("x", "y"), {}, ("shared",)),
        Step(OPS["relu"], ("z",), {}, ("own",)),
    )
    outputs = (
        Output("shared", "bfloat16", carries_gradient=True),
        Output("own", "bfloat16", carries_gradient=False),
    )
    program = RandomProgram("bfloat16", (*inputs, Input("z", (2,), "bfloat16")), steps, outputs)
    case = ProgramCase.draw(program, np.random.default_rng(0), Map(2, (None, None, 0), (0, 0)))
    assert not list(case.faults(eager(case)))
    assert case.judged_share() > 0.9
