"""What an optimizer or a scaler must show for a pass, what it must leave alone, and who is blamed."""

import numpy as np
import pytest
import torch
from optimizers.scaler import Divides
from optimizers.sgd import Momentum, Sgd
from optimizers.stepper import Stepper, parameters

from opproof import impl
from opproof.harness import (
    ConformanceError,
    InconclusiveError,
    Op,
    OptimizerModel,
    check_optimizer,
    check_scaler,
)
from opproof.harness.backends.torch.training import TorchTraining
from opproof.harness.checks import sequence
from opproof.harness.core.catalogue import optimizer_models

pytestmark = pytest.mark.usefixtures("sequences_until_one_fails")

QUICK = {"dtypes": ["float32"], "effort": "quick"}
SGD = optimizer_models()["sgd"].step
full = pytest.mark.full


@pytest.fixture(autouse=True)
def little_shrinking(monkeypatch):
    monkeypatch.setattr(sequence.SequenceCheck, "shrinking_budget", 20)


def doubt(check, *arguments, **keywords):
    with pytest.raises(InconclusiveError) as caught:
        check(*arguments, **QUICK | keywords)
    return " ".join(sentence for result in caught.value.report.results for sentence in result.lacking)


class Uphill(Sgd):
    def update(self, w, g, state, group):
        return w + group["lr"] * g


@pytest.mark.parametrize(("rate", "dtype"), [(3e-17, "float16"), pytest.param(1e-60, "float32", marks=full)])
def test_steps_that_are_lost_in_rounding_are_no_pass(rate, dtype):
    model = OptimizerModel("creeping", SGD, {"lr": (rate,)})
    assert "could have shown a fault" in doubt(check_optimizer, model, Uphill, dtypes=dtype)


@full
def test_each_value_of_a_hyper_parameter_needs_evidence_but_a_rate_of_zero():
    model = OptimizerModel("sgd", SGD, {"lr": (0.1, 1e-13, 0.0)})
    assert "a fault with lr = 1e-13:" in doubt(check_optimizer, model, Sgd, dtypes="float16")


@full
def test_a_slot_that_is_lost_in_its_allowed_error_is_no_pass():
    def step(param, grad, total, *, lr):
        return param - lr * grad, (grad + 1e12) - 1e12

    class Copies(Sgd):
        def update(self, w, g, state, group):
            state["total"] = g.to_dense().clone()
            return super().update(w, g, state, group)

    model = OptimizerModel(
        "cancelling", Op(step, lambda pick: {}, outputs=("param", "total")), {"lr": (0.1,)}
    )
    assert "a fault in total" in doubt(check_optimizer, model, Copies)


@full
@pytest.mark.parametrize(
    "is_refused",
    [lambda p: p.grad.isnan().any(), lambda p: p.numel() and not p.any()],
    ids=["a NaN gradient", "zero weights"],
)
def test_an_optimizer_may_not_decline_values(is_refused):
    class Choosy(Sgd):
        def gradient(self, p):
            if p.grad.is_sparse or is_refused(p):
                raise NotImplementedError("not these")
            return super().gradient(p)

    assert "differ only in their values" in doubt(check_optimizer, "sgd", Choosy)


@full
def test_it_may_decline_a_layout():
    class Dense(Sgd):
        def read(self, p):
            if not p.is_contiguous():
                raise NotImplementedError("not contiguous")
            return super().read(p)

    assert check_optimizer("sgd", Dense, **QUICK).results[0].left_out


@full
def test_a_scaler_may_not_decline_an_overflow():
    class FairWeather(Divides):
        def unscale_(self, optimizer):
            if any(p.grad is not None and p.grad.isnan().any() for p in parameters(optimizer)):
                raise NotImplementedError("NaN")
            super().unscale_(optimizer)

    assert "differ only in their values" in doubt(check_scaler, FairWeather)


@full
def test_a_dtype_that_was_named_must_run():
    class Single(Sgd):
        def read(self, p):
            if p.dtype != torch.float32:
                raise NotImplementedError("float32 only")
            return super().read(p)

    said = doubt(check_optimizer, "sgd", Single, dtypes=["float32", "float64"])
    assert "nothing to check in float64" in said
    assert "shapes=" not in said


@pytest.mark.parametrize(
    ("method", "change", "setting"),
    [
        ("__init__", lambda: torch.set_default_dtype(torch.float64), "default dtype"),
        ("step", lambda: torch.set_grad_enabled(False), "grad mode"),
        ("step", lambda: torch.use_deterministic_algorithms(False), "deterministic algorithms"),
        pytest.param("zero_grad", lambda: np.seterr(over="raise"), "np.seterr", marks=full),
    ],
)
def test_a_setting_that_is_left_changed_is_a_failure_and_is_put_back(method, change, setting):
    def changing(self, *arguments, **keywords):
        getattr(Momentum, method)(self, *arguments, **keywords)
        change()

    def settings():
        deterministic = torch.get_deterministic_debug_mode()
        return torch.get_default_dtype(), torch.is_grad_enabled(), deterministic, np.geterr()

    before = settings()
    with pytest.raises(ConformanceError, match=f"the setting '{setting}' was left changed"):
        check_optimizer("momentum", type("Untidy", (Momentum,), {method: changing}), **QUICK)
    assert settings() == before


def averaged(param, grad, mean, *, lr=0.25, beta1=0.5, beta2=0.25, epsilon=0.125, momentum=False, mix=(1, 0)):
    mean = beta1 * mean + grad
    return param - lr * (mix[0] * mean + mix[1] * grad + (beta2 + epsilon + momentum) * grad), mean


class Averaged(Stepper):
    model = "averaged"

    def __init__(self, params, lr=0.25, beta1=0.5, beta2=0.25, epsilon=0.125, momentum=False, mix=(1, 0)):
        hyper = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "momentum": momentum, "mix": mix}
        super().__init__(params, {"lr": lr, **hyper})

    def update(self, w, g, state, group):
        hyper = {name: group[name] for name in self.defaults if name != "differentiable"}
        w, state["mean"] = averaged(w, g.to_dense(), state.get("mean", 0), **hyper)
        return w


def with_betas(params, betas, **hyper):
    groups = [group if isinstance(group, dict) else {"params": [group]} for group in params]
    for group in groups:
        group["beta1"], group["beta2"] = group.pop("betas", betas)
    return Averaged(groups, **hyper)


@full
@pytest.mark.parametrize(
    ("hyper", "make"),
    [
        ({"lr": (0.5,), "beta1": (0.8, 0.6)}, Averaged),
        ({"lr": (0.5,), "beta1": (0.8,), "beta2": (0.7,)}, Averaged),
        ({"lr": (0.5,), "beta1": (0.8,), "beta2": (0.7,)}, with_betas),
        ({"epsilon": (2.0,), "momentum": (True, False), "mix": ((1, 2),)}, Averaged),
    ],
    ids=["beta1 alone", "no epsilon", "betas, and no epsilon", "no rate, a flag and a pair"],
)
def test_a_model_with_any_hyper_parameters_is_checked(hyper, make):
    model = OptimizerModel("averaged", Op(averaged, lambda pick: {}, outputs=("param", "mean")), hyper)
    assert set(check_optimizer(model, make, **QUICK).results[0].evidence) == {"param", "mean"}


@full
@pytest.mark.parametrize("hyper", [{}, {"lr": (0.25, 0.0)}], ids=["none", "a rate of 0"])
def test_so_it_is_where_the_rates_of_groups_are_multiples(hyper):
    def step(param, grad, *, lr=0.25):
        return param - lr * grad

    def make(parameters, learning_rate=0.25):
        return impl.optimizer.SGD(learning_rate=learning_rate, parameters=parameters)

    model = OptimizerModel("plain", Op(step, lambda pick: {}, outputs=("param",)), hyper)
    assert check_optimizer(model, make, arrays="impl", **QUICK).passed


@pytest.mark.parametrize(
    ("method", "fault", "error"),
    [("parameter", lambda: bytes(2**60), MemoryError), ("set_gradient", lambda: {}["slip"], KeyError)],
)
def test_our_own_error_is_not_the_optimizers_failure(method, fault, error, monkeypatch):
    monkeypatch.setattr(TorchTraining, method, lambda *arguments: fault())
    with pytest.raises(error):
        check_optimizer("sgd", Sgd, **QUICK)


def test_the_same_error_in_its_class_is():
    def make(params, **hyper):
        return hyper["rate"]

    with pytest.raises(ConformanceError, match="building it raised KeyError"):
        check_optimizer("sgd", make, **QUICK)
