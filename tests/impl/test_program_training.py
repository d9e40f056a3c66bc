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
