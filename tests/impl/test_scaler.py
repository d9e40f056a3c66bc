import numpy as np
import pytest

from opproof import impl
from opproof.impl import Parameter, SparseRows, Tensor, to_tensor
from opproof.impl.amp import GradScaler
from opproof.impl.optimizer import SGD, Adam


def with_gradient(values, dtype="float32"):
    parameter = Parameter(np.zeros(np.shape(values), dtype))
    parameter.grad = to_tensor(values, dtype)
    return parameter


def listed(tensor):
    return tensor.numpy().astype("float64").tolist()


def test_gradients_of_every_kind_are_unscaled_together(laid_out):
    values = np.arange(24.0).reshape(2, 3, 4)
    dense = [with_gradient(values, dtype) for dtype in ("float64", "float32", "float16", "bfloat16")]
    for parameter in dense:
        parameter.grad = Tensor(laid_out(parameter.grad.numpy()))
    missing, empty, table = (
        Parameter(np.zeros(2)),
        with_gradient(np.zeros((0, 3))),
        Parameter(np.zeros((3, 1))),
    )
    table.grad = SparseRows(to_tensor([2, 0, 2]), to_tensor([[8.0], [16.0], [24.0]]), 3)

    scaler = GradScaler(init_loss_scaling=8)
    scaler.step(SGD(1.0, [*dense, missing, empty, table]))
    assert [listed(parameter) for parameter in dense] == [(-values / 8).tolist()] * 4
    assert (listed(table), listed(missing), scaler.found_inf) == ([[-2], [0], [-4]], [0, 0], False)


@pytest.mark.parametrize("culprit", range(3))
def test_an_overflow_in_any_kind_of_gradient_skips_them_all(culprit):
    wide, half, table = (
        with_gradient([8], "float64"),
        with_gradient([8], "float16"),
        Parameter(np.zeros((2, 1))),
    )
    table.grad = SparseRows(to_tensor([1]), to_tensor([[8.0]]), 2)
    (wide.grad, half.grad, table.grad.values)[culprit].numpy()[0] = np.inf
    scaler, optimizer = GradScaler(), Adam(parameters=[wide, half, table], multi_precision=True)
    scaler.step(optimizer)
    assert (listed(wide), listed(half), listed(table)) == ([0], [0], [[0], [0]])
    assert scaler.found_inf
    assert not any(optimizer.state_of(parameter) for parameter in optimizer.parameters)


@pytest.mark.parametrize("order", [1, -1])
def test_only_the_optimizer_that_overflowed_skips_and_the_scale_moves_once(order):
    scaler = GradScaler(init_loss_scaling=8)
    parameters = [with_gradient([np.nan]), with_gradient([np.inf]), with_gradient([16])]
    for parameter in parameters[::order]:
        scaler.step(SGD(1.0, [parameter]))
    scaler.update()
    assert [listed(parameter) for parameter in parameters] == [[0], [0], [-2]]
    assert (scaler.found_inf, scaler.get_loss_scaling()) == (True, 4)


@pytest.mark.parametrize(("gradient", "expected"), [(16, -4), (np.inf, 0)])
def test_a_gradient_that_two_optimizers_share_is_unscaled_once_and_checked_for_both(gradient, expected):
    scaler, shared = GradScaler(init_loss_scaling=8), with_gradient([gradient])
    scaler.step(SGD(1.0, [shared]))
    scaler.step(SGD(1.0, [shared]))
    assert listed(shared) == [expected]


def test_a_gradient_that_two_parameters_share_is_unscaled_once():
    first, second = with_gradient([16]), with_gradient([0])
    second.grad = first.grad
    GradScaler(init_loss_scaling=8).step(SGD(1.0, [first, second]))
    assert listed(first) == listed(second) == [-2]


def test_a_half_loss_is_scaled_in_float32_and_a_scale_beyond_its_range_is_an_overflow():
    scaler, parameter, history = GradScaler(), Parameter(np.full(1, 4, "float16")), []
    optimizer = SGD(1.0, [parameter])
    for _ in range(2):
        optimizer.clear_grad()
        scaled = scaler.scale(parameter * 0.5)
        scaled.backward()
        scaler.minimize(optimizer, scaled)
        history.append((scaled.dtype, float(scaled), scaler.found_inf, float(parameter)))
    assert history == [("float32", 2**17, True, 4), ("float32", 2**16, False, 3.5)]


@pytest.mark.parametrize(("stored", "kept"), [("float32", 2.0**-30), ("float16", 0)])
def test_a_tiny_gradient_survives_a_half_backward_pass_but_not_a_half_parameter(stored, kept):
    def gradient(scaler):
        parameter = Parameter(np.ones(1, stored))
        scaler.scale(parameter.astype("float16").astype("float32") * 2.0**-30).backward()
        scaler.unscale_(SGD(1.0, [parameter]))
        return float(parameter.grad)

    assert (gradient(GradScaler(enable=False)), gradient(GradScaler())) == (0, kept)


def test_an_update_needs_a_step_or_an_unscale_since_the_last_one():
    scaler, optimizer = GradScaler(incr_every_n_steps=1), SGD(1.0, [with_gradient([1])])
    for scale in (2**16, 2**17):
        with pytest.raises(RuntimeError, match=r"update\(\) needs a step\(\) or an unscale_\(\)"):
            scaler.update()
        assert scaler.get_loss_scaling() == scale
        scaler.unscale_(optimizer)
        scaler.update()


def test_a_step_that_the_optimizer_refused_can_be_repeated_without_a_second_unscale():
    scaler, good, bad = GradScaler(init_loss_scaling=8), with_gradient([16]), with_gradient([1])
    bad.grad, optimizer = to_tensor([1, 2], "float32"), SGD(1.0, [good, bad])
    with pytest.raises(ValueError, match="parameter 1 must have shape"):
        scaler.step(optimizer)
    bad.grad = None
    scaler.step(optimizer)
    assert listed(good) == [-2]


def test_bad_operands_are_refused_before_any_gradient_changes():
    scaler, good, bad = GradScaler(), with_gradient([16]), Parameter(np.zeros(1))
    with pytest.raises(RuntimeError, match="no parameter has a gradient"):
        scaler.minimize(SGD(1.0, [bad]), to_tensor(1.0))
    bad.grad = np.ones(1)
    with pytest.raises(TypeError, match="the gradient of parameter 1 must be a Tensor, not ndarray"):
        scaler.step(SGD(1.0, [good, bad]))
    with pytest.raises(TypeError, match="optimizer must be an Optimizer, not list"):
        scaler.step([good])
    with pytest.raises(TypeError, match="loss must be a Tensor, not float"):
        scaler.scale(1.0)
    assert listed(good.grad) == [16]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *(("init_loss_scaling", value, ValueError) for value in (0.5, np.nan, 1e39)),
        *(("incr_ratio", value, ValueError) for value in (1, np.inf)),
        *(("decr_ratio", value, ValueError) for value in (0, 1)),
        ("decr_ratio", "0.5", TypeError),
        ("incr_every_n_steps", 0, ValueError),
        ("decr_every_n_nan_or_inf", 1.0, TypeError),
    ],
)
def test_a_bad_setting_is_refused_wherever_it_is_given(name, value, error):
    scaler, defaults = GradScaler(), GradScaler().state_dict()
    for attempt in (
        lambda: GradScaler(**{name: value}),
        lambda: getattr(scaler, f"set_{name}")(value),
        lambda: scaler.set_state_dict(defaults | {"scale": 2.0, name: value}),
    ):
        with pytest.raises(error, match=f"^{name} must"):
            attempt()
    assert scaler.state_dict() == defaults


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": np.inf}, "scale must be at least 1 and finite"),
        ({"bad_steps": -1}, "bad_steps must be at least 0"),
        ({"bad_steps": 2**70}, "bad_steps must be below"),
        ({"growth": 2}, "has the unknown 'growth'"),
        ({"good_steps": None}, "lacks 'good_steps'"),
    ],
)
def test_a_damaged_state_is_refused_by_name_and_changes_nothing(change, message):
    scaler, state = GradScaler(), GradScaler(init_loss_scaling=4, incr_ratio=3).state_dict() | change
    with pytest.raises(ValueError, match=message):
        scaler.set_state_dict({key: value for key, value in state.items() if value is not None})
    assert scaler.state_dict() == GradScaler().state_dict()


def test_a_state_is_a_snapshot_that_a_file_holds_exactly():
    scaler = GradScaler(init_loss_scaling=np.float32(1000), decr_ratio=0.3, incr_every_n_steps=np.int8(5))
    first = scaler.state_dict()
    scaler.step(SGD(1.0, [with_gradient([np.inf])]))
    scaler.update()
    impl.save({"scaler": scaler.state_dict()}, "state")
    impl.restore("state", scaler=(loaded := GradScaler()))
    assert (first["scale"], loaded.get_loss_scaling()) == (1000, np.float32(1000) * np.float32(0.3))
    assert loaded.state_dict() == scaler.state_dict()
