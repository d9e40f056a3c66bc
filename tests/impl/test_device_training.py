"""Optimizers and the scaler on a device. The conformance suites judge their arithmetic."""

from functools import partial

import numpy as np
import pytest

from opproof import impl
from opproof.impl import SparseRows, amp, nn, to_tensor
from opproof.impl.devices import why_unavailable
from opproof.impl.emulated.waits import counting_waits
from opproof.impl.optimizer import SGD, Adam, AdamW, ClipGradByGlobalNorm, CosineAnnealingDecay, Momentum

KINDS = {
    "sgd": SGD,
    "momentum": partial(Momentum, use_nesterov=True),
    "adam": partial(Adam, beta1=to_tensor([0.8], "float32")),
    "lazy adamw": partial(AdamW, lazy_mode=True, use_global_beta_pow=True),
}
PATHS = [{}, {"use_multi_tensor": True, "grad_clip": ClipGradByGlobalNorm(1)}, {"flatten_param_grads": True}]

each_kind = pytest.mark.parametrize("kind", KINDS)
each_path = pytest.mark.parametrize("path", PATHS, ids=["plain", "multi-tensor", "flat"])


def build(kind, place, dtype="float64", rate=0.1, **options):
    impl.seed(0)
    model = nn.Linear(3, 4, dtype=dtype).to(place)
    return model, KINDS[kind](rate, parameters=model.parameters(), **options)


def train(model, optimizer, steps):
    """The weight's gradient is sparse at odd steps."""
    for step in steps:
        rng = np.random.default_rng(step)
        for param in model.parameters():
            param.grad = to_tensor(rng.normal(size=param.shape), param.dtype, place=param.place)
        if step % 2:
            model.weight.grad = SparseRows(
                to_tensor([3, 0, 3, 3], place=model.weight.place), model.weight.grad, 4
            )
        optimizer.step()


def held(model, optimizer):
    return [tensor for param in model.parameters() for tensor in optimizer.state_of(param).values()]


def values(model, optimizer):
    tensors = [*model.parameters(), *held(model, optimizer)]
    return np.concatenate([tensor.numpy().astype("float64").ravel() for tensor in tensors])


@each_kind
@each_path
def test_state_follows_a_model_to_a_device_and_back(kind, path, device, assert_rounded):
    moving, staying = build(kind, "cpu", **path), build(kind, "cpu", **path)
    for leg, place in enumerate(["cpu", device, "cpu"]):
        moving[0].to(place)
        for run in (moving, staying):
            train(*run, range(2 * leg, 2 * leg + 2))
        assert all(tensor.place == place for tensor in held(*moving))
        assert_rounded(values(*moving), values(*staying))


@each_kind
@each_path
def test_offloaded_state_stays_on_the_host_and_steps_as_it_does_there(kind, path, device):
    options = {"dtype": "float16", "multi_precision": True, **path, "grad_clip": None}
    offloaded, plain = build(kind, device, offload=True, **options), build(kind, "cpu", **options)
    for run in (offloaded, plain):
        train(*run, range(3))
        run[1].step(skip=to_tensor([True], place=run[0].weight.place))
    assert ({each.place for each in held(*offloaded)}, offloaded[0].weight.place) == ({"cpu"}, device)
    np.testing.assert_array_equal(values(*offloaded), values(*plain))


@each_kind
@pytest.mark.parametrize("options", [*PATHS, {"offload": True, "grad_clip": ClipGradByGlobalNorm(1)}])
def test_a_checkpoint_resumes_on_a_device_bit_for_bit(kind, options, device, tmp_path):
    whole, resumed = (build(kind, device, "float16", multi_precision=True, **options) for _ in range(2))
    train(*whole, range(2))
    impl.save({"model": whole[0].state_dict(), "optimizer": whole[1].state_dict()}, tmp_path / "run")
    impl.restore(tmp_path / "run", model=resumed[0], optimizer=resumed[1])
    assert {tensor.place for tensor in held(*resumed)} == {"cpu" if "offload" in options else device}
    for run in (whole, resumed):
        train(*run, range(2, 4))
    np.testing.assert_array_equal(values(*resumed), values(*whole))


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("gradient", "the gradient of parameter 1 is on cpu, but its parameter is on {}"),
        ("parameter", "parameter 0 is on {}, but parameter 1 is on cpu"),
    ],
)
@pytest.mark.parametrize("scaled", [False, True])
def test_a_tensor_on_another_place_stops_a_step_before_anything_changes(stray, message, scaled, device):
    first, second = (nn.Linear(2, 2, bias_attr=False).to(device) for _ in range(2))
    optimizer, before = Adam(parameters=[first.weight, second.weight]), first.weight.numpy()
    first.weight.grad, second.weight.grad = (
        to_tensor(np.ones((2, 2)), "float32", place=at) for at in (device, "cpu")
    )
    if stray == "parameter":
        second.to("cpu")
    with pytest.raises(ValueError, match=message.format(device)):
        amp.GradScaler(scaled).step(optimizer)
    assert (first.weight.numpy() == before).all() and (first.weight.grad.numpy() == 1).all()
    assert not optimizer.state_of(first.weight)


def test_a_skip_flag_on_another_place_is_refused(device):
    with pytest.raises(ValueError, match=f"skip is on cpu, but parameter 0 is on {device}"):
        build("sgd", device)[1].step(skip=to_tensor([False]))


def test_one_scaler_serves_optimizers_on_two_places(device):
    runs, scaler = [build("sgd", place) for place in (device, "cpu")], amp.GradScaler(init_loss_scaling=8)
    for (model, optimizer), value in zip(runs, (np.inf, 1.0), strict=True):
        scaler.scale(model.bias * value).backward()
        scaler.step(optimizer)
    scaler.update()
    assert [model.bias.numpy().tolist() for model, _ in runs] == [[0] * 4, [-0.1] * 4]
    assert (scaler.found_inf, scaler.get_loss_scaling()) == (True, 4)


@pytest.mark.full
@each_kind
@each_path
def test_a_steady_mixed_precision_iteration_never_waits_for_the_device(kind, path):
    if reason := why_unavailable("cuda-emulated"):
        pytest.skip(reason)
    schedule, scaler = (
        CosineAnnealingDecay(0.1, 10),
        amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=2),
    )
    model, optimizer = amp.decorate(*build(kind, "cuda-emulated", "float32", schedule, **path), level="O2")
    history = []
    for value in (1, 1, np.inf, 1):
        before = values(model, optimizer)
        with counting_waits() as waits:
            with amp.auto_cast(level="O2"):
                loss = model(to_tensor([[value] * 3], "float32", place="cuda-emulated")).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            optimizer.clear_grad()
        history.append(
            (bool(waits), np.array_equal(values(model, optimizer), before), scaler.get_loss_scaling())
        )
    # The first step reads the flag, because a skipped one must not create state.
    assert history == [(True, False, 8), (False, False, 16), (False, True, 8), (False, False, 8)]
