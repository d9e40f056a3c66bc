"""An optimizer of your own, driven through sequences of calls. Its state is found by its values."""

import pytest
import torch

from opproof.harness import ConformanceError, check_optimizer


class MyAdamW(torch.optim.Optimizer):
    def __init__(self, params, lr, betas, eps, weight_decay):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    self.update(param, **group)

    def update(self, param, *, lr, betas, eps, weight_decay, **_):
        if param.grad.is_sparse:
            raise NotImplementedError("sparse gradients")
        state = self.state[param]
        if not state:
            state.update(t=0, m=torch.zeros_like(param), v=torch.zeros_like(param))
        state["t"] += 1
        m = state["m"].lerp_(param.grad, 1 - betas[0]) / (1 - betas[0] ** state["t"])
        v = state["v"].lerp_(param.grad**2, 1 - betas[1]) / (1 - betas[1] ** state["t"])
        param.mul_(1 - lr * weight_decay).sub_(lr * m / (v.sqrt() + eps))


class AdamWThatStopsEarly(MyAdamW):
    """Right for as long as every parameter has a gradient."""

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is None:
                    break
                self.update(param, **group)


def test_the_right_optimizer_passes():
    assert check_optimizer("adamw", MyAdamW, dtypes=["float32"], effort="quick").passed


def test_stopping_at_a_frozen_parameter_is_caught():
    with pytest.raises(ConformanceError, match="no gradient"):
        check_optimizer("adamw", AdamWThatStopsEarly, dtypes=["float32"], effort="quick")
