"""What an optimizer refuses, when it is built and when it steps."""

import numpy as np
import pytest

from opproof.impl import L2Decay, Parameter, SparseRows, Tensor, to_tensor
from opproof.impl.optimizer import (
    SGD,
    Adam,
    AdamW,
    ClipGradByGlobalNorm,
    CosineAnnealingDecay,
    Momentum,
    NoamDecay,
)

P, Q = Parameter(np.ones(3)), Parameter(np.ones(3))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: SGD(0.1), TypeError, "parameters must be a list, not NoneType"),
        (lambda: SGD(0.1, P), TypeError, "parameters must be a list, not Parameter"),
        (lambda: SGD(0.1, {P, Q}), TypeError, "parameters must be a list, not set"),
        (lambda: SGD(0.1, []), ValueError, "parameters is empty"),
        (lambda: SGD(0.1, [P, np.ones(1)]), TypeError, "parameter 1 must be a Tensor"),
        (lambda: SGD(0.1, [to_tensor([1])]), TypeError, "parameter 0 must have dtype float64"),
        (lambda: SGD(0.1, [P * 2]), ValueError, "parameter 0 is the result of an op"),
        (lambda: SGD(0.1, [{"params": [P]}, {"params": [Q, P]}]), ValueError, "parameter 0 is listed twice"),
        (lambda: SGD(0.1, [P, Parameter(P.numpy()[1:])]), ValueError, "parameter 0 .* overlaps parameter 1"),
        (lambda: SGD(0.1, [Parameter(np.broadcast_to(1.0, (2,)))]), ValueError, "parameter 0 .* read-only"),
        (lambda: SGD(0.1, [{"params": [P]}, Q]), TypeError, "group 1 must be a dict"),
        (
            lambda: SGD(0.1, [{"params": [P], "beta1": 0.5}]),
            ValueError,
            "group 0 has the unknown key 'beta1'",
        ),
        (lambda: SGD(0.1, [{"learning_rate": 2}]), ValueError, "group 0 lacks the key 'params'"),
        (lambda: SGD(0.1, [{"params": P}]), TypeError, "params of group 0 must be a list"),
        (lambda: Adam(parameters=[{"params": [P], "beta2": 1}]), ValueError, "beta2 of group 0 must lie in"),
        (lambda: SGD(-0.1, [P]), ValueError, "learning_rate must be at least 0"),
        (lambda: SGD(np.nan, [P]), ValueError, "learning_rate must be at least 0"),
        (lambda: SGD(np.inf, [P]), ValueError, "learning_rate must be finite"),
        (lambda: SGD(0.1, [P], weight_decay=True), TypeError, "weight_decay must be a number, not bool"),
        (lambda: AdamW(parameters=[P], weight_decay=L2Decay(1)), TypeError, "must be a number, not L2Decay"),
        (lambda: Momentum(0.1, -1, [P]), ValueError, "momentum must be at least 0"),
        (lambda: Momentum(0.1, 0.9, [P], 0.01), TypeError, "use_nesterov must be True or False"),
        (lambda: Adam(beta2=1 - 1e-9, parameters=[P]), ValueError, "beta2 must lie below 1 in float32"),
        (lambda: Adam(beta1=to_tensor(0.5), parameters=[P]), ValueError, r"beta1 must have shape \(1,\)"),
        (
            lambda: Adam(beta1=to_tensor([0.5], "bfloat16"), parameters=[P]),
            TypeError,
            "must have dtype float32",
        ),
        (lambda: Adam(parameters=[P], epsilon_form="none"), ValueError, "must be 'hat' or 'raw'"),
        (lambda: SGD(0.1, [P], grad_clip=1.0), TypeError, "grad_clip must be a ClipGradByGlobalNorm"),
        (lambda: SGD(0.1, [P], multi_precision=None), TypeError, "multi_precision must be True or False"),
        (lambda: SGD(0.1, [P], align_size=0), ValueError, "align_size must be at least 1"),
        (lambda: SGD(0.1, [P], foreach=True), TypeError, "unexpected keyword argument 'foreach'"),
        (lambda: ClipGradByGlobalNorm(0), ValueError, "clip_norm must be above 0"),
        (lambda: CosineAnnealingDecay(0.1, 0), ValueError, "T_max must be at least 1"),
        (lambda: NoamDecay(0, 10), ValueError, "d_model must be above 0"),
        (lambda: SGD(NoamDecay(1, 1), [P]).set_lr(0.1), RuntimeError, "follows NoamDecay, and cannot be set"),
        (lambda: SGD(0.1, [P]).state_of(Q), ValueError, "does not hold that parameter"),
        (lambda: SGD(0.1, [P]).step(True), TypeError, "skip must be a Tensor"),
        (lambda: SGD(0.1, [P]).step(to_tensor([1])), TypeError, "skip must have dtype bool"),
        (lambda: SGD(0.1, [P]).minimize(P.sum()), RuntimeError, r"call loss.backward\(\) before minimize"),
        (lambda: SGD(0.1, [P]).set_state_dict(None), TypeError, "the saved state must be a dict"),
    ],
)
def test_a_bad_argument_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def overwritten_rows(first):
    grad = SparseRows(to_tensor([0]), to_tensor([1.0]), 3)
    grad.rows.numpy()[0] = -1
    return grad


@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("use_multi_tensor", [False, True])
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (lambda first: np.ones(3), TypeError, r"gradient of parameter \d+ must be a Tensor, a SparseRows"),
        (lambda first: Tensor(np.ones(3, "float32")), TypeError, "must have dtype float64, not float32"),
        (lambda first: Tensor(np.ones(2)), ValueError, r"must have shape \(3,\), not \(2,\)"),
        (lambda first: SparseRows(to_tensor([0]), to_tensor([1.0]), 4), ValueError, r"not \(4,\)"),
        (lambda first: first.detach(), ValueError, "parameter 0 .* overlaps the gradient of parameter"),
        (overwritten_rows, IndexError, "rows holds -1"),
    ],
)
def test_a_bad_last_gradient_stops_the_step_before_the_first_update(
    bad, error, message, use_multi_tensor, count
):
    params = [Parameter(np.ones(3)) for _ in range(count)]
    for param in params:
        param.grad = to_tensor(param)
    params[-1].grad = bad(params[0])
    optimizer = Adam(parameters=params, use_multi_tensor=use_multi_tensor)
    with pytest.raises(error, match=message):
        optimizer.step()
    assert all((param.numpy() == 1).all() and not optimizer.state_of(param) for param in params)
