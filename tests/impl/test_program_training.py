"""A captured training step gives the bits of the eager one, whatever happens between the steps."""

import numpy as np
import pytest

from opproof import impl
from opproof.impl import amp, nn, ops, optimizer, static
from opproof.impl.devices import why_unavailable

CLIP = optimizer.ClipGradByGlobalNorm(0.5)
SPECS = [static.InputSpec((None,), "int64"), static.InputSpec((None,), "int64"), static.InputSpec(())]


class Trainer:
    def __init__(self, make, *, is_captured, level=None, sparse=False):
        impl.seed(3)
        self.model = nn.Sequential(nn.Embedding(9, 4, sparse=sparse), nn.BatchNorm(4), nn.Linear(4, 3))
        self.optimizer, self.level = make(self.model.parameters()), level
        self.scaler = amp.GradScaler(bool(level), init_loss_scaling=64, incr_every_n_steps=2)
        amp.decorate(self.model, self.optimizer, level=level or "O1")
        self.traces = 0
        self.step = static.to_static(self._step, SPECS) if is_captured else self._step

    def _step(self, ids, labels, factor):
        self.traces += 1
        with amp.auto_cast(bool(self.level), level=self.level or "O1"):
            loss = ops.cross_entropy(self.model(ids), labels)
        self.scaler.scale(loss * factor).backward()
        self.scaler.minimize(self.optimizer, loss)
        self.optimizer.clear_grad()
        return loss

    def run(self, seed, factor=1.0):
        rng = np.random.default_rng(seed)
        ids, labels = (impl.to_tensor(rng.integers(bound, size=3 + seed)) for bound in (9, 3))
        return float(self.step(ids, labels, impl.to_tensor(factor, "float32")))

    def state(self):
        kept = [self.optimizer.state_of(each) for each in self.model.parameters()]
        tensors = [*self.model.state_dict().values(), *(tensor for each in kept for tensor in each.values())]
        return (
            [tensor.numpy().tobytes() for tensor in tensors],
            self.scaler.state_dict(),
            self.scaler.found_inf,
        )


def both(make, **options):
    return [Trainer(make, is_captured=is_captured, **options) for is_captured in (False, True)]


def assert_steps_alike(trainers, seeds, factor=1.0):
    for seed in seeds:
        eager, captured = ((trainer.run(seed, factor), trainer.state()) for trainer in trainers)
        assert captured == eager


MAKERS = {
    "sgd": lambda params: optimizer.SGD(0.1, params, grad_clip=CLIP),
    "momentum": lambda params: optimizer.Momentum(0.1, parameters=params, use_multi_tensor=True),
    "adam": lambda params: optimizer.Adam(0.1, parameters=params, lazy_mode=True, grad_clip=CLIP),
    "flat": lambda params: optimizer.Adam(0.1, parameters=params, flatten_param_grads=True),
    "adamw": lambda params: optimizer.AdamW(0.1, parameters=params, use_global_beta_pow=True, offload=True),
}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("level", [None, "O1", "O2"])
@pytest.mark.parametrize("name", MAKERS)
def test_one_program_trains_as_eager_code_does(name, level, sparse):
    trainers = both(MAKERS[name], level=level, sparse=sparse)
    assert_steps_alike(trainers, range(3))
    if level:
        assert_steps_alike(trainers, [3], factor=np.inf)
        assert (trainers[1].scaler.found_inf, trainers[1].scaler.get_loss_scaling()) == (True, 64)
    assert_steps_alike(trainers, [4])
    assert trainers[1].traces == 1


@pytest.mark.parametrize("place", ["cuda-emulated", "cuda"])
@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_it_does_so_on_a_device(place, name):
    if reason := why_unavailable(place):
        pytest.skip(reason)
    with impl.on(place):
        trainers = both(MAKERS[name], level="O2", sparse=True)
        assert_steps_alike(trainers, range(2))
        assert_steps_alike(trainers, [2], factor=np.inf)


def test_the_program_follows_the_learning_rate():
    fixed = both(MAKERS["adam"])
    scheduled = both(lambda params: optimizer.Adam(optimizer.CosineAnnealingDecay(0.1, 4), parameters=params))
    for seed in range(3):
        assert_steps_alike(fixed, [seed])
        assert_steps_alike(scheduled, [seed])
        for first, second in zip(fixed, scheduled, strict=True):
            first.optimizer.set_lr(0.2 + seed)
            second.optimizer._schedule.step()
    assert fixed[1].traces == scheduled[1].traces == 1


@pytest.mark.parametrize("steps_before_saving", [0, 2])
@pytest.mark.parametrize("name", ["adam", "flat"])
def test_the_program_follows_a_loaded_state(name, steps_before_saving):
    trainers = both(MAKERS[name], level="O2")
    assert_steps_alike(trainers, range(steps_before_saving))
    parts = [(trainer.model, trainer.optimizer, trainer.scaler) for trainer in trainers]
    saved = [part.state_dict() for part in parts[0]]
    assert_steps_alike(trainers, range(3))
    for each in parts:
        for part, state in zip(each, saved, strict=True):
            part.set_state_dict(state)
    assert_steps_alike(trainers, range(3))
    assert trainers[1].traces == 1


def test_new_settings_of_the_scaler_are_captured_anew():
    trainers = both(MAKERS["sgd"], level="O1")
    assert_steps_alike(trainers, [0])
    for trainer in trainers:
        trainer.scaler.set_incr_ratio(8.0)
    assert_steps_alike(trainers, [1])
    assert (trainers[1].traces, trainers[1].scaler.get_loss_scaling()) == (2, 512)


def test_a_skipped_first_step_changes_no_later_step():
    trainers = both(MAKERS["adam"], level="O2")
    for trainer in trainers:
        trainer.run(0, np.inf)
    assert_steps_alike(trainers, range(2))


ROWS = impl.to_tensor(np.random.default_rng(0).standard_normal((4, 3)), "float32")


def snapshot(layer):
    grads = [p.grad.to_dense() if isinstance(p.grad, impl.SparseRows) else p.grad for p in layer.parameters()]
    return [None if each is None else each.numpy().tobytes() for each in (*layer.parameters(), *grads)]


def accumulating(layer, adam, loss, wrap):
    backward, step = wrap(lambda: loss().backward()), wrap(lambda: (adam.step(), adam.clear_grad()))
    return lambda: (backward(), backward(), loss().backward(), step(), backward())


def clearing_first(layer, adam, loss, wrap):
    return wrap(lambda: (layer.clear_gradients(), loss().backward(), adam.step()))


def never_clearing(layer, adam, loss, wrap):
    return wrap(lambda: (loss().backward(), adam.step()))


def with_an_eager_backward(layer, adam, loss, wrap):
    forward, step = wrap(lambda: adam.clear_grad() or loss()), wrap(adam.step)
    return lambda: (forward().backward(), step())


def with_an_eager_scaler(layer, adam, loss, wrap):
    scaler = amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=1)
    backward = wrap(lambda: scaler.scale(loss()).backward())
    return lambda: (adam.clear_grad(), backward(), scaler.step(adam), scaler.update())


def by_hand(layer, adam, loss, wrap):
    weight = layer[1].weight
    step = wrap(lambda: ops.sgd(weight, weight.grad, lr=0.1))
    return lambda: (loss().backward(), step())


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "loop",
    [accumulating, clearing_first, never_clearing, with_an_eager_backward, with_an_eager_scaler, by_hand],
)
def test_gradients_enter_and_leave_a_captured_function_as_an_eager_one(loop, sparse):
    ids, histories, traces = impl.to_tensor([1, 3, 1]), [], []

    def counting(function):
        return static.to_static(lambda: traces.append(None) or function())

    for wrap in (lambda function: function, counting):
        impl.seed(0)
        layer = nn.Sequential(nn.Embedding(5, 3, sparse=sparse), nn.Linear(3, 2))
        adam = optimizer.Adam(0.1, parameters=layer.parameters())
        iteration = loop(layer, adam, lambda layer=layer: (layer(ids) ** 2).sum(), wrap)
        histories.append([(iteration(), snapshot(layer))[1] for _ in range(5)])
    assert histories[0] == histories[1] and histories[0][0] != histories[0][1]
    assert len(traces) <= 3


def test_an_argument_collects_the_gradient_of_a_captured_backward_pass():
    backward = static.to_static(lambda x: (x * x).sum().backward())
    for start in (1.0, 3.0):
        x = impl.to_tensor([start], stop_gradient=False)
        backward(x)
        backward(x)
        assert float(x.grad) == 4 * start
    with pytest.raises(static.CaptureError, match="cannot go on into the eager ops"):
        backward(x * 2)
    sgd = optimizer.SGD(0.1, [x])
    with pytest.raises(static.CaptureError, match="an argument that has a hook or an optimizer"):
        static.to_static(lambda w: (w.backward(), sgd.step()))(x)


def test_a_second_backward_pass_is_refused_and_not_dropped():
    layer = nn.Linear(3, 2)

    @static.to_static
    def function(x):
        (loss := layer(x).sum()).backward()
        return loss

    with pytest.raises(static.CaptureError, match="keeps nothing for another"):
        (function(ROWS) + layer.bias.sum()).backward()


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: setattr(weight, "learning_rate", 0.5),
        lambda weight: setattr(weight, "regularizer", impl.L2Decay(0.5)),
        lambda weight: weight.register_hook(lambda gradient: gradient * 3),
    ],
)
def test_a_captured_step_follows_changes_to_a_parameter(change):
    endings = []
    for wrap in (lambda function: function, static.to_static):
        impl.seed(0)
        layer = nn.Linear(3, 2)
        sgd = optimizer.SGD(0.1, layer.parameters())
        step = wrap(lambda layer=layer, sgd=sgd: (layer(ROWS).backward(), sgd.step(), sgd.clear_grad()))
        step()
        change(layer.weight)
        step()
        endings.append(snapshot(layer))
    assert endings[0] == endings[1]


def test_a_failed_capture_leaves_the_scaler_and_the_gradients_as_they_were():
    layer, scaler = nn.Linear(3, 2), amp.GradScaler(init_loss_scaling=4)
    sgd = optimizer.SGD(1.0, layer.parameters())

    def step():
        sgd.clear_grad()
        scaler.scale(loss := layer(ROWS).sum()).backward()
        scaler.step(sgd)
        float(loss)
        scaler.update()

    step()
    before, bias = snapshot(layer), layer.bias.numpy().copy()
    with pytest.raises(static.CaptureError, match="is traced"):
        static.to_static(step)()
    assert snapshot(layer) == before
    step()
    np.testing.assert_array_equal(layer.bias, bias - 4)


def test_an_iteration_of_the_scaler_cannot_be_split_so_that_it_unscales_twice():
    layer, scaler = nn.Linear(3, 2), amp.GradScaler()
    sgd = optimizer.SGD(1.0, layer.parameters())
    scaler.scale(layer(ROWS).sum()).backward()
    with pytest.raises(static.CaptureError, match="all inside a captured function"):
        static.to_static(lambda: scaler.unscale_(sgd))()
    scaler.unscale_(sgd)
    with pytest.raises(static.CaptureError, match="all inside a captured function"):
        static.to_static(lambda: (scaler.step(sgd), scaler.update()))()
    np.testing.assert_array_equal(layer.bias.grad, [4, 4])


def test_minimize_never_steps_with_the_gradient_of_another_loss_or_scale():
    first, second = nn.Linear(3, 3), nn.Linear(3, 1)
    generator, critic = (optimizer.SGD(1.0, each.parameters()) for each in (first, second))
    with static.program_guard(static.Program()):
        score = second(first(static.data("x", (None, 3)))).sum()
        with pytest.raises(static.CaptureError, match="a loss that is not scaled"):
            amp.GradScaler().minimize(critic, score)
        critic.minimize(score)
        with pytest.raises(static.CaptureError, match="not from this loss"):
            generator.minimize(-score)


@pytest.mark.parametrize(
    "read",
    [
        lambda sgd, scaler: sgd.get_lr(),
        lambda sgd, scaler: sgd.state_dict(),
        lambda sgd, scaler: scaler.get_loss_scaling(),
        lambda sgd, scaler: scaler.found_inf,
        lambda sgd, scaler: scaler.state_dict(),
    ],
)
def test_a_number_that_changes_between_runs_cannot_be_captured(read):
    with pytest.raises(static.CaptureError, match="call it between runs"):
        static.to_static(read)(optimizer.SGD(1.0, nn.Linear(1, 1).parameters()), amp.GradScaler())
