"""An optimizer's saved state, its schedules, and parameters that are recast under it."""

import copy

import numpy as np
import pytest

from opproof.impl import Parameter, Tensor, load, save, to_tensor
from opproof.impl.optimizer import SGD, Adam, AdamW, CosineAnnealingDecay, Momentum, NoamDecay

KINDS = [SGD, Momentum, Adam, lambda *args, **options: AdamW(*args, use_global_beta_pow=True, **options)]


def parameters(*dtypes):
    rng = np.random.default_rng(0)
    return [Parameter(rng.normal(size=(3, 2 + at)).astype(dtype).T) for at, dtype in enumerate(dtypes)]


def train(optimizer, *steps, idle=()):
    for step in steps:
        rng = np.random.default_rng(step)
        for position, param in enumerate(optimizer.parameters):
            grad = to_tensor(rng.normal(size=param.shape), param.dtype)
            param.grad = None if position in idle else grad
        optimizer.step()
    return optimizer


def plain(state):
    if isinstance(state, Tensor):
        return state.dtype.name, state.shape, state.numpy().tobytes()
    return {key: plain(value) for key, value in state.items()} if isinstance(state, dict) else state


def everything(optimizer):
    return plain(optimizer.state_dict()), list(map(plain, optimizer.parameters))


def recast(optimizer, *positions):
    optimizer.multi_precision = True
    optimizer._before_recast()
    for position in positions:
        optimizer.parameters[position]._recast("float16")


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("done", [(), (0, 1)])
@pytest.mark.parametrize(("was_flat", "is_flat"), [(False, True), (True, False)])
def test_a_resumed_run_is_the_uninterrupted_one(make, done, was_flat, is_flat):
    dtypes = ("float64", "float32", "float16", "bfloat16")
    old = make(0.1, parameters=parameters(*dtypes), multi_precision=True, flatten_param_grads=was_flat)
    train(old, *done, idle=[1]).set_lr(0.03)
    save(old.state_dict(), "state")
    # The new one has a past of its own, which must not show.
    new = train(
        make(0.7, parameters=parameters(*dtypes), multi_precision=True, flatten_param_grads=is_flat), 9
    )
    for source, target in zip(old.parameters, new.parameters, strict=True):
        target.numpy()[...] = source.numpy()
    new.set_state_dict(load("state"))
    assert not new.state_of(new.parameters[1])
    assert everything(train(new, 2, 3)) == everything(train(old, 2, 3))


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_snapshot_shares_no_memory_and_live_state_stays_live(is_flat):
    (param,) = parameters("float16")
    optimizer = train(Adam(parameters=[param], multi_precision=True, flatten_param_grads=is_flat), 0)
    live, saved = dict(optimizer.state_of(param)), optimizer.state_dict()
    first, before = plain(live), plain(saved)
    train(optimizer, 1)
    assert all(plain(live)[name] != first[name] for name in live)
    optimizer.set_state_dict(saved)
    assert plain(live) == first
    train(optimizer, 2)
    assert plain(saved) == before


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("done", [(), (0, 1)])
@pytest.mark.parametrize("is_flat", [False, True])
def test_masters_start_from_the_unrounded_values_and_keep_the_state(make, done, is_flat):
    twin, optimizer = (
        train(make(0.1, parameters=parameters("float32", "float32"), flatten_param_grads=is_flat), *done)
        for _ in range(2)
    )
    recast(optimizer, 0)
    assert bool(optimizer.state_of(optimizer.parameters[0])) == bool(done)
    for each in (twin, optimizer):
        for param in each.parameters:
            param.grad = to_tensor(np.full(param.shape, 0.25), param.dtype)
        each.step()
    expected = [dict(twin.state_of(param)) for param in twin.parameters]
    expected[0]["master_weight"] = twin.parameters[0]
    assert [plain(dict(optimizer.state_of(param))) for param in optimizer.parameters] == list(
        map(plain, expected)
    )


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("done", [(), (0, 1)])
def test_master_weights_can_be_loaded_before_the_recast(make, done):
    old = make(0.1, parameters=parameters("float32", "float32"))
    recast(old, 0)
    train(old, *done)
    new = make(0.1, parameters=[Parameter(param.numpy().astype("float32")) for param in old.parameters])
    new.set_state_dict(old.state_dict())
    assert "master_weight" not in new.state_of(new.parameters[0])
    recast(new, 0)
    assert everything(train(new, 2)) == everything(train(old, 2))


def test_a_float32_step_outdates_a_loaded_master():
    param = Parameter(np.ones(1, "float32"))
    optimizer = SGD(2.0**-20, [param])
    loaded = {"0": {"master_weight": to_tensor([1 + 2.0**-15], "float32")}}
    optimizer.set_state_dict(optimizer.state_dict() | {"state": loaded})
    param.grad = to_tensor([1], "float32")
    optimizer.step()
    recast(optimizer, 0)
    assert float(optimizer.state_of(param)["master_weight"]) == 1 - 2.0**-20


@pytest.mark.parametrize("shared", [False, True])
def test_the_state_follows_its_parameter_into_another_dtype(shared):
    (param,) = parameters("float64")
    optimizer = train(Adam(parameters=[param], use_global_beta_pow=shared, multi_precision=True), 0, 1)
    before = {name: tensor.numpy() for name, tensor in optimizer.state_of(param).items()}
    param._recast("float32")
    assert plain(dict(optimizer.state_of(param))) == {
        n: plain(to_tensor(a, "float32")) for n, a in before.items()
    }
    param._recast("bfloat16")
    assert "master_weight" in optimizer.state_of(param)
    optimizer.multi_precision = False
    dtypes = [tensor.dtype for tensor in train(optimizer, 2).state_of(param).values()]
    assert dtypes == ["bfloat16", "bfloat16", "float32", "float32"]


MISSING = object()


@pytest.mark.parametrize(
    ("path", "value", "error", "message"),
    [
        ("optimizer", "AdamW", ValueError, "optimizer is 'AdamW' in the saved state, but 'Adam' here"),
        ("learning_rate", MISSING, ValueError, "lacks the key 'learning_rate'"),
        ("learning_rate", "0.1", TypeError, "learning_rate must be a number"),
        ("epoch", 3, ValueError, "has the unexpected key 'epoch'"),
        ("schedule", None, ValueError, "schedule is None in the saved state, but NoamDecay here"),
        ("schedule.kind", "CosineAnnealingDecay", ValueError, "schedule.kind is 'CosineAnnealingDecay'"),
        ("schedule.last_epoch", -1, ValueError, "schedule.last_epoch must be at least 0"),
        ("state", [], TypeError, "state must be a dict, not list"),
        ("state.1", MISSING, ValueError, "state is for 1 parameters, but this optimizer has 2"),
        ("state.1", 3, TypeError, "state.1 must be a dict"),
        ("state.1", {}, ValueError, "beta_powers.1 has the unexpected key 'beta1_pow'"),
        ("state.1.moment2", MISSING, ValueError, "state.1 lacks the key 'moment2'"),
        ("state.1.velocity", to_tensor(1.0), ValueError, "state.1 has the unexpected key 'velocity'"),
        ("state.1.moment2", np.ones((3, 3), "float16"), TypeError, "state.1.moment2 must be a Tensor"),
        ("state.1.moment2", Tensor(np.ones((3, 3), "float32")), TypeError, "moment2 must have dtype float16"),
        ("state.1.moment2", Tensor(np.ones(9, "float16")), ValueError, r"moment2 must have shape \(3, 3\)"),
        ("state.1.master_weight", Tensor(np.ones((3, 3), "float32")), ValueError, "needs multi_precision"),
        ("state.0.master_weight", Tensor(np.ones((2, 3), "float32")), ValueError, "narrower parameter"),
        ("beta_powers", MISSING, ValueError, "lacks the key 'beta_powers'"),
        ("beta_powers.1", {}, ValueError, "beta_powers.1 lacks the key 'beta1_pow'"),
        ("beta_powers.1.beta2_pow", to_tensor([0.5]), TypeError, "1.beta2_pow must have dtype float32"),
        ("beta_powers.1.beta2_pow", to_tensor([1], "float32"), ValueError, r"beta2_pow must lie in \[0, 1\)"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_by_key_and_changes_nothing(path, value, error, message):
    schedules = [NoamDecay(4, 10) for _ in range(2)]
    schedules[0].step()
    source, target = (
        train(Adam(schedule, parameters=parameters("float64", "float16")), *steps)
        for schedule, steps in zip(schedules, [(0, 1), (2,)], strict=True)
    )
    saved = holder = source.state_dict()
    *trail, key = path.split(".")
    for name in trail:
        holder = holder[name]
    holder[key] = value
    if value is MISSING:
        del holder[key]
    before = everything(target)
    with pytest.raises(error, match=message):
        target.set_state_dict(saved)
    assert everything(target) == before


def test_a_saved_schedule_is_not_dropped_silently():
    params = parameters("float32")
    with pytest.raises(ValueError, match="this optimizer has a fixed learning rate"):
        SGD(0.1, params).set_state_dict(SGD(NoamDecay(4, 10), params).state_dict())


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (CosineAnnealingDecay(5, 3, eta_min=1), {0: 5, 1: 4, 2: 2, 3: 1, 4: 2, 6: 5}),
        (NoamDecay(16, 4, learning_rate=8), {0: 0, 1: 0.25, 3: 0.75, 4: 1, 9: 2 / 3, 16: 0.5}),
    ],
)
def test_a_step_uses_the_rate_that_its_schedule_has_reached(schedule, rates):
    param = Parameter(np.zeros(()))
    param.grad, optimizer, used = to_tensor(-1.0), SGD(schedule, [param]), {}
    for epoch in range(max(rates) + 1):
        param.numpy()[...] = 0
        optimizer.step()
        used[epoch] = float(param)
        schedule.step()
    assert {epoch: used[epoch] for epoch in rates} == pytest.approx(rates)


def test_a_copy_of_an_optimizer_is_refused_because_it_would_save_stale_state():
    with pytest.raises(TypeError, match="cannot be copied or pickled; load its state_dict"):
        copy.deepcopy(Adam(0.1, parameters=[Parameter(np.ones(3))]))
