"""`check_optimizer` and `check_scaler`, as their users meet them."""

import json
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from optimizers import HONEST

from opproof import impl
from opproof.harness import (
    ConformanceError,
    InconclusiveError,
    Op,
    OptimizerModel,
    check_optimizer,
    check_scaler,
)

pytestmark = pytest.mark.usefixtures("sequences_until_one_fails")

QUICK = {"dtypes": ["float32"], "effort": "quick"}


class Heavy(torch.optim.Optimizer):
    """Momentum under another name, with neither weight decay nor Nesterov's form."""

    def __init__(self, params, lr, momentum):
        super().__init__(params, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.update(p, self.state[p], group)

    def update(self, p, state, group):
        if p.grad.is_sparse:
            raise RuntimeError("dense only")
        state["trend"] = group["momentum"] * state.get("trend", 0) + p.grad
        p.sub_(state["trend"], alpha=group["lr"])


class KeepsACopy(Heavy):
    def update(self, p, state, group):
        super().update(p, state, group)
        state["backup"] = state["trend"].clone()


class KeepsTwiceTheVelocity(Heavy):
    def update(self, p, state, group):
        state["twice"] = group["momentum"] * state.get("twice", 0) + 2 * p.grad
        p.sub_(state["twice"], alpha=group["lr"] / 2)


class NeedsContiguousMemory(Heavy):
    def update(self, p, state, group):
        if not p.is_contiguous():
            raise RuntimeError("not contiguous")
        super().update(p, state, group)


def failures(*arguments, **keywords):
    with pytest.raises(ConformanceError) as caught:
        check_optimizer(*arguments, **QUICK | keywords)
    return caught.value.report.failures


def test_pytorchs_own_class_is_a_valid_make():
    (result,) = check_optimizer("adamw", torch.optim.AdamW, **QUICK).results
    assert (result.op, result.status) == ("optimizer.adamw", "passed")
    assert set(result.evidence) == {"param", "moment1", "moment2", "the step count"}


def test_pytorchs_sgd_passes_with_sparse_gradients_too():
    (result,) = check_optimizer("sgd", torch.optim.SGD, dtypes="float32").results
    assert not any("sparse gradients not checked" in note for note in result.notes)


@pytest.mark.full
def test_a_dense_optimizer_is_not_blamed_for_pytorchs_strided_sparse_add():
    (momentum,) = [variant for variant in HONEST if variant.name == "momentum"]
    assert check_optimizer("momentum", momentum.make, dtypes="float32").passed


@pytest.mark.full
def test_a_scaler_is_not_blamed_for_pytorchs_sparse_step_at_an_offset():
    assert check_scaler(partial(torch.amp.GradScaler, "cpu"), dtypes="float32").passed


def test_impls_own_class_is_one_too_with_its_master_weights():
    make = partial(impl.optimizer.Momentum, multi_precision=True)
    (result,) = check_optimizer("momentum", make, arrays="impl", dtypes="bfloat16", effort="quick").results
    assert set(result.evidence) == {"param", "master", "velocity"}


def test_state_under_another_name_is_found_and_what_was_not_tried_is_said():
    (result,) = check_optimizer("momentum", Heavy, **QUICK).results
    assert result.evidence["velocity"].elements == result.evidence["param"].elements > 0
    assert [note.partition(" not checked")[0] for note in result.notes] == [
        "weight_decay",
        "nesterov",
        '"step with a closure"',
        "sparse gradients",
    ]


def test_two_entries_that_match_ask_for_state():
    with pytest.raises(ValueError, match=r"trend and backup could each be velocity; say which with state="):
        check_optimizer("momentum", KeepsACopy, **QUICK)
    assert check_optimizer("momentum", KeepsACopy, state={"velocity": "trend"}, **QUICK).passed


def test_right_steps_with_state_that_cannot_be_read_are_neither_a_pass_nor_a_failure():
    with pytest.raises(InconclusiveError, match="no entry of its state holds velocity"):
        check_optimizer("momentum", KeepsTwiceTheVelocity, **QUICK)


def test_state_that_is_named_is_judged():
    failure = failures("momentum", KeepsTwiceTheVelocity, state={"velocity": "twice"})[0]
    assert failure.check == "state"
    assert "state twice (velocity) is wrong" in failure.message


def test_where_leaves_out_the_parameters_that_it_refuses():
    assert "step raised RuntimeError" in failures("momentum", NeedsContiguousMemory)[0].message

    def contiguous(case):
        return case.layouts["param"] == "contiguous"

    assert check_optimizer("momentum", NeedsContiguousMemory, where=contiguous, **QUICK).passed


def test_where_may_refuse_the_plain_hyper_parameters_and_shapes():
    def make(params, *, weight_decay, **hyper):
        return torch.optim.SGD(params, **hyper)

    def limits(case):
        return case.attrs["weight_decay"] == 0 and np.prod(case.shapes["param"]) % 8 == 0

    assert failures("sgd", make)
    assert check_optimizer("sgd", make, where=limits, **QUICK).results[0].cases > 30


def test_a_failure_names_the_formula_that_matches():
    assert "matches another formula: decoupled decay" in failures("adam", torch.optim.AdamW)[0].message


def test_half_precision_is_strict_until_loose_is_asked_for():
    message = failures("adamw", torch.optim.AdamW, dtypes="bfloat16")[0].message
    assert 'passes with precision="loose"' in message
    assert check_optimizer(
        "adamw", torch.optim.AdamW, dtypes="bf16", precision="loose", effort="quick"
    ).passed


def test_an_optimizer_of_ones_own_needs_only_a_reference():
    def lion(param, grad, trend, *, lr, momentum):
        return param - lr * np.sign(0.5 * trend + grad), momentum * trend + grad

    class Lion(Heavy):
        def update(self, p, state, group):
            trend = state.get("trend", 0)
            mixed = 0.5 * trend + p.grad.to_dense()
            p.sub_(torch.where(mixed.isnan(), mixed, mixed.sign()), alpha=group["lr"])
            state["trend"] = group["momentum"] * trend + p.grad.to_dense()

    step = Op(lion, lambda pick: {}, outputs=("param", "trend"))
    model = OptimizerModel("lion", step, {"lr": (0.1, 0.01), "momentum": (0.9, 0.5)})
    assert check_optimizer(model, Lion, **QUICK).passed
    assert failures(model, Heavy)[0].check == "output"


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        (("adma", torch.optim.Adam), {}, "unknown optimizer 'adma'; did you mean adam"),
        ((torch.optim.Adam, torch.optim.Adam), {}, "name must be one of sgd, momentum"),
        (("adam", torch.optim.Adam([torch.ones(1)])), {}, "make must be a class or a function"),
        (("adam", lambda params, lr, beta1, beta2, eps: None), {}, "unexpected keyword argument 'betas'"),
        (("adam", torch.optim.Adam), {"arrays": "numpy"}, "numpy arrays have no optimizers"),
        (("adam", torch.optim.Adam), {"state": {"m": "exp_avg"}}, "unknown slot of adam 'm'"),
        (("adam", torch.optim.Adam), {"state": {"moment1": "m"}}, "but the state has step, exp_avg"),
        (("adam", torch.optim.Adam), {"state": ["exp_avg"]}, "state must map slots to keys"),
        (("adam", torch.optim.Adam), {"where": lambda case: False}, "nothing to check"),
    ],
)
def test_a_bad_request_names_its_cause(arguments, keywords, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        check_optimizer(*arguments, **QUICK | keywords)


def test_pytorchs_scaler_passes():
    (result,) = check_scaler(partial(torch.amp.GradScaler, "cpu"), **QUICK).results
    assert (result.op, result.status) == ("amp.grad_scaler", "passed")


class OnCpu(torch.amp.GradScaler):
    def __init__(self, **settings):
        super().__init__("cpu", **settings)


class StopsAtOne(OnCpu):
    def update(self):
        super().update()
        self._scale.clamp_(min=1)


class CountsInOneByte(OnCpu):
    def update(self):
        super().update()
        self._growth_tracker %= 256


def test_a_floor_is_named_and_can_be_declared():
    with pytest.raises(ConformanceError, match="stops at 1, as with floor=True"):
        check_scaler(StopsAtOne, **QUICK)
    assert check_scaler(StopsAtOne, floor=True, **QUICK).passed


def test_a_scaler_that_cannot_count_to_a_long_period_fails(monkeypatch):
    monkeypatch.setattr("opproof.harness.checks.sequence.SequenceCheck.shrinking_budget", 3)
    with pytest.raises(ConformanceError, match="incr_every_n_steps=260"):
        check_scaler(CountsInOneByte, **QUICK)


def test_a_scaler_that_is_switched_off_is_no_pass():
    with pytest.raises(ValueError, match="its loss scaler is inactive"):
        check_scaler(partial(torch.amp.GradScaler, "cpu", enabled=False), **QUICK)


DRAWN = """
import json, sys
from opproof.harness.checks.sequence import SequenceCheck, machines, subject
from opproof.harness.core.catalogue import optimizer_models

for name in sys.argv[2:]:
    __import__(name)
sgd = optimizer_models()["sgd"]
profile = SequenceCheck(subject.place_optimizers("drawn", "float32", "impl:cpu"), [sgd]).profile(sgd)
drawn = machines.drawn_sequences(machines.ScalerMachine, profile, 25, int(sys.argv[1]))
print(json.dumps([sequence.describe() for sequence in drawn]))
"""


def test_the_seed_alone_fixes_the_drawn_sequences(tmp_path):
    (tmp_path / "constants.py").write_text(f"SIZES = {list(range(100, 255, 7))}")

    def drawn(*arguments):
        return json.loads(subprocess.check_output([sys.executable, "-c", DRAWN, *arguments]))

    sequences = drawn("0")
    assert len(set(sequences)) >= 25
    assert sequences == drawn("0", "constants") != drawn("1")
    for call in ("unscale_", "clamp", "scaler.update()", "save the state", "learning rate", "optimizer 1"):
        assert any(call in sequence for sequence in sequences), call


def test_a_class_that_declines_without_a_word_is_no_pass():
    def make(params, **hyper):
        raise NotImplementedError

    with pytest.raises(ValueError, match="nothing to check: NotImplementedError"):
        check_optimizer("sgd", make, effort="quick")
