"""At O2 in float16, a gradient that only the loss scale keeps from rounding to zero reaches the master."""

from functools import partial

import numpy as np
import pytest

from opproof import impl
from opproof.impl import amp, nn, ops, optimizer, static, to_tensor

TINY, SCALE = 2.0**-31, 2.0**15
RULES = {
    "sgd": partial(optimizer.SGD, 2.0**24),
    "momentum": partial(optimizer.Momentum, 2.0**24, use_multi_tensor=True),
    "adam": partial(optimizer.Adam, 0.125, epsilon=1e-11, flatten_param_grads=True),
    "lazy adamw": partial(optimizer.AdamW, 0.125, epsilon=1e-11, lazy_mode=True, offload=True),
}


def trained(rule, level, *, sparse=False, clip=False, captured=False):
    """The float32 weights after two steps. The gradient does not depend on them, and is exact."""
    table = nn.Embedding(3, 4, sparse=sparse, weight_attr=impl.ParamAttr(1.0))
    stepper, scaler = RULES[rule](parameters=table.parameters()), amp.GradScaler(init_loss_scaling=SCALE)
    amp.decorate(table, stepper, level=level)

    def step(ids):
        scaler.scale(table(ids).astype("float32").sum() * TINY).backward()
        if clip:
            grad = table.weight.grad.values if sparse else table.weight.grad
            scaler.unscale_(stepper)
            ops.clip_by_global_norm(grad, max_norm=TINY)
        scaler.step(stepper)
        scaler.update()
        stepper.clear_grad()

    run = static.to_static(step) if captured else step
    for _ in range(2):
        run(to_tensor([2, 0, 2]))
    return stepper.state_of(table.weight).get("master_weight", table.weight).numpy()


def assert_as_in_float32(rule, **how):
    expected = trained(rule, "O1", **how | {"captured": False})
    assert (expected[0] < 0.999).all()
    np.testing.assert_array_equal(trained(rule, "O2", **how), expected, strict=True)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("captured", [False, True])
def test_masters_step_as_float32_weights_do(rule, sparse, clip, captured, monkeypatch):
    monkeypatch.setattr("opproof.impl.cpu.fused_kernel", lambda op: None)
    assert_as_in_float32(rule, sparse=sparse, clip=clip, captured=captured)


@pytest.mark.full
@pytest.mark.parametrize("rule", RULES)
def test_so_they_do_in_the_fused_kernels(rule):
    assert_as_in_float32(rule)


@pytest.mark.parametrize("rule", ["sgd", "adam"])
def test_so_they_do_on_a_device(rule, device):
    with impl.on(device):
        assert_as_in_float32(rule, clip=True)


def test_a_program_fetches_the_unscaled_gradient():
    layer = nn.Linear(1, 1, bias_attr=False)
    sgd, scaler = optimizer.SGD(1.0, layer.parameters()), amp.GradScaler(init_loss_scaling=SCALE)
    amp.decorate(layer, sgd, level="O2")
    with static.program_guard(static.Program()) as program:
        loss = layer(static.data("x", (1, 1), "float16")).astype("float32").sum() * TINY
        _, [(_, gradient)] = scaler.minimize(sgd, scaler.scale(loss))
    fetched = static.Executor().run(program, {"x": np.float16([[3]])}, [gradient, "linear_0.weight@GRAD"])
    assert [float(each) for each in fetched] == [3 * TINY] * 2


def test_a_gradient_that_was_zeroed_in_place_takes_the_next_backward_pass():
    weight = impl.Parameter(np.ones(2, "float16"))
    sgd, scaler = optimizer.SGD(0.25, [weight], multi_precision=True), amp.GradScaler(init_loss_scaling=8)
    for _ in range(2):
        scaler.scale(weight.sum()).backward()
        scaler.step(sgd)
        scaler.update()
        weight.grad.numpy()[...] = 0
    assert weight.numpy().tolist() == [0.5, 0.5]
