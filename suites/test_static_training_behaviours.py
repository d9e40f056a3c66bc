"""Whole training steps as programs. behaviours.md lists the rows."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from opproof import impl, reference
from opproof.harness import check_result
from opproof.impl import L1Decay, ParamAttr, Tensor, amp, nn, ops, static, to_tensor
from opproof.impl.optimizer import Adam, ClipGradByGlobalNorm, Optimizer

from . import _places
from ._adam_oracle import Settings, check_step

place = _places.place


@pytest.fixture(autouse=True)
def _seeded() -> None:
    impl.seed(10)


class _Trainer:
    """A loss and its `minimize` as one program. Each run is judged as a step of Adam."""

    def __init__(
        self,
        loss: Callable[..., Tensor],
        optimizer: Optimizer,
        feed: Mapping[str, Any],
        scaler: amp.GradScaler | None = None,
    ) -> None:
        self.optimizer, self.feed = optimizer, feed
        with static.program_guard(static.Program()) as self.program:
            self.loss = loss(*(static.data(name, (None, *a.shape[1:]), a.dtype) for name, a in feed.items()))
            appended, pairs = (
                scaler.minimize(optimizer, scaler.scale(self.loss))
                if scaler
                else optimizer.minimize(self.loss)
            )
        assert appended == self.program.ops[-len(appended) :]
        assert [param for param, _ in pairs] == optimizer.parameters
        self.gradients = [gradient for _, gradient in pairs]

    def step(self, expected: Any, clip_norm: float | None = None) -> Any:
        """Returns the loss from before the update."""
        losses: list[Any] = []

        def run() -> None:
            loss, *gradients = static.Executor().run(self.program, self.feed, [self.loss, *self.gradients])
            losses.append(loss)
            for param, gradient in zip(self.optimizer.parameters, gradients, strict=True):
                param.grad = gradient

        check_step(self.optimizer, expected, clip_norm=clip_norm, step=run)
        self.optimizer.clear_grad()
        return losses[0].numpy()

    def count(self, op_type: str) -> int:
        return sum(op.type == op_type for op in self.program.ops)


def _uniform(*shape: int, dtype: str = "float32") -> Any:
    return np.random.default_rng(shape).random(shape).astype(dtype)


@pytest.mark.behaviour("ADAM-11")
def test_a_program_reads_its_betas_from_tensors_that_it_holds() -> None:
    conv, images = nn.Conv2D(3, 8, 3), _uniform(2, 3, 8, 8)
    betas = [to_tensor([beta], "float32") for beta in (0.85, 0.95)]
    optimizer = Adam(1e-5, betas[0], betas[1], parameters=conv.parameters(), weight_decay=0.01)
    trainer = _Trainer(lambda x: conv(x).mean(), optimizer, {"images": images})
    assert all(any(beta is held for held in trainer.program.parameters.values()) for beta in betas)
    for beta1 in (0.85, 0.5):
        betas[0].numpy()[0], weights = beta1, [param.numpy().copy() for param in conv.parameters()]
        loss = trainer.step(Settings(1e-5, beta1, 0.95, l2=0.01))
        check_result(lambda *operands: np.mean(reference.conv2d(*operands)), loss, images, *weights)


def _squared_sum_net(**options: Any) -> _Trainer:
    # Rows that differ: with equal ones the softmax is uniform, and the first layer gets no gradient.
    layers = [nn.Linear(2, 2, weight_attr=ParamAttr(each * _uniform(2, 2))) for each in (1, 2)]
    net, rng = nn.Sequential(*layers), np.random.default_rng(2021)
    feed = {"a": rng.random((2, 2), "float32"), "b": rng.random((2, 2), "float32"), "label": np.array([0, 1])}
    optimizer = Adam(0.01, parameters=net.parameters(), grad_clip=ClipGradByGlobalNorm(1), **options)
    return _Trainer(lambda a, b, label: ops.cross_entropy(net((a + b) ** 2), label), optimizer, feed)


@pytest.mark.behaviour("ADAM-20")
def test_every_way_to_state_the_step_trains_alike(place: str) -> None:
    hyper, endings = {"beta1": 0.75, "beta2": 0.875, "epsilon": 0.125}, set()
    for as_tensors, is_global, is_flat in itertools.product((False, True), repeat=3):
        given = {
            name: to_tensor([value], "float32") if as_tensors else value for name, value in hyper.items()
        }
        trainer = _squared_sum_net(
            **given, use_global_beta_pow=is_global, flatten_param_grads=is_flat, align_size=256
        )
        assert trainer.count("adam_update") == (1 if is_flat else 4)
        assert ("adam_0.global_beta_powers" in trainer.program.parameters) == is_global
        losses = [trainer.step(Settings(0.01, 0.75, 0.875, 0.125), clip_norm=1) for _ in range(10)]
        assert losses[-1] < losses[0] and trainer.loss.place == place
        endings.add((losses[-1].item(), *(param.numpy().tobytes() for param in trainer.optimizer.parameters)))
    assert len(endings) == 1


@pytest.mark.behaviour("ADAM-21")
def test_a_regularizer_of_its_own_turns_flattening_off() -> None:
    layer = nn.Linear(13, 1, weight_attr=ParamAttr(regularizer=L1Decay(0.1)))
    optimizer = Adam(0.01, parameters=layer.parameters(), flatten_param_grads=True)
    trainer = _Trainer(
        lambda x, y: ops.mse_loss(layer(x), y), optimizer, {"x": _uniform(4, 13), "y": _uniform(4, 1)}
    )
    assert (optimizer.flatten_param_grads, trainer.count("adam_update")) == (False, 2)
    trainer.step([Settings(0.01, l1=0.1), Settings(0.01)])


@pytest.mark.behaviour("ADAM-22")
def test_an_unknown_accumulator_is_named_and_can_then_be_added() -> None:
    program = _squared_sum_net(use_global_beta_pow=True).program
    with pytest.raises(ValueError, match=r"no variable named 'adam_0\.tmp'"):
        program.variable("adam_0.tmp")
    with static.program_guard(program):
        static.hold("adam_0.tmp", added := to_tensor([0.5], "float32"))
    assert program.variable("adam_0.tmp").shape == (1,)
    assert program.parameters["adam_0.tmp"] is added


@pytest.mark.behaviour("ADAM-23")
def test_the_global_powers_cannot_be_added_again() -> None:
    trainer, name = _squared_sum_net(use_global_beta_pow=True), "adam_0.global_beta_powers"
    with static.program_guard(trainer.program), pytest.raises(ValueError, match=f"already has .*'{name}'"):
        static.hold(name, to_tensor([[0.5, 0.5]], "float32"))
    trainer.step(Settings(0.01), clip_norm=1)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param("float32", marks=pytest.mark.behaviour("ADAM-31")),
        pytest.param("float16", marks=pytest.mark.behaviour("ADAM-32")),
    ],
)
def test_a_multi_tensor_program_gives_every_loss_of_the_plain_one(dtype: str, place: str) -> None:
    runs = []
    for use_multi_tensor in (False, True):
        impl.seed(10)
        layer = nn.Linear(2, 10)
        optimizer = Adam(0.01, parameters=layer.parameters(), use_multi_tensor=use_multi_tensor)
        scaler = amp.GradScaler(dtype == "float16", 128, incr_every_n_steps=2)
        amp.decorate(layer, optimizer, level="O2" if dtype == "float16" else "O1")
        feed = {"x": _uniform(2, 2, dtype=dtype)}
        trainer = _Trainer(lambda x, layer=layer: (layer(x) ** 2).mean(), optimizer, feed, scaler)
        assert trainer.count("adam_update") == (1 if use_multi_tensor else 2)
        runs.append([trainer.step(Settings(0.01)).item() for _ in range(5)])
        assert (layer.weight.dtype.name, layer.weight.place) == (dtype, place)
        assert ("master_weight" in optimizer.state_of(layer.weight)) == (dtype == "float16")
        assert scaler.get_loss_scaling() == (512 if dtype == "float16" else 1)
    assert runs[0] == runs[1] == sorted(set(runs[0]), reverse=True)


@pytest.mark.behaviour("ADAM-33")
def test_a_variable_is_no_learning_rate() -> None:
    params = nn.Linear(2, 2).parameters()
    with static.program_guard(static.Program()):
        rate: Any = static.data("rate", (1,))
        for use in (lambda: Adam(rate, parameters=params), lambda: Adam(parameters=params).set_lr(rate)):
            with pytest.raises(TypeError, match="learning_rate must be a number, not Variable"):
                use()


class _NetD:
    def __init__(self, *, offload: bool = False) -> None:
        self.layer = nn.Linear(16, 10, weight_attr=ParamAttr(0.01), bias_attr=ParamAttr(0))
        self.optimizer = Adam(0.01, parameters=self.layer.parameters(), epsilon_form="raw", offload=offload)
        self.feed = {"x": np.float32(np.arange(16) / 100).reshape(1, 1, 4, 4), "label": np.zeros(1, "int32")}

    def loss(self, x: Tensor, label: Tensor) -> Tensor:
        return ops.cross_entropy(self.layer(nn.Flatten()(x)), label)

    def in_a_program(self) -> list[Any]:
        trainer = _Trainer(self.loss, self.optimizer, self.feed)
        return [trainer.step(Settings(0.01, is_raw=True)) for _ in range(3)]

    def eagerly(self) -> Any:
        self.optimizer.clear_grad()
        loss = self.loss(*map(to_tensor, self.feed.values()))
        loss.backward()
        check_step(self.optimizer, Settings(0.01, is_raw=True))
        return loss.numpy()


@pytest.mark.behaviour("MS-01")
def test_the_loss_of_net_d_falls_in_a_program() -> None:
    assert _NetD().in_a_program() == list(np.array([2.3025851, 2.2630737, 2.2237475], "float32"))


@pytest.mark.behaviour("MS-02")
def test_eager_code_goes_on_from_where_the_program_stopped() -> None:
    net = _NetD()
    net.in_a_program()
    assert [net.eagerly().item() for _ in range(3)] == pytest.approx([2.1846159, 2.145689, 2.1069772])


@pytest.mark.behaviour("MS-03")
def test_an_offloaded_program_gives_the_third_loss_to_the_bit(place: str) -> None:
    net = _NetD(offload=True)
    assert net.in_a_program()[2] == np.float32(2.2237475)
    assert (net.layer.weight.place, net.optimizer.state_of(net.layer.weight)["moment1"].place) == (
        place,
        "cpu",
    )


@pytest.mark.behaviour("AMP-29")
def test_a_model_trained_at_o2_is_exported_in_float32(tmp_path: Path) -> None:
    rng, layer = np.random.default_rng(0), nn.Linear(784, 10)
    optimizer, scaler = Adam(1e-3, parameters=layer.parameters()), amp.GradScaler(init_loss_scaling=1024)
    amp.decorate(layer, optimizer, level="O2", save_dtype="float32")
    losses, samples = [], (rng.random((64, 784), "float32"), rng.integers(10, size=64))
    loader = impl.DataLoader(samples, 16, shuffle=True)
    for images, labels in itertools.chain.from_iterable(itertools.repeat(loader, 4)):
        with amp.auto_cast(level="O2"):
            loss = ops.cross_entropy(layer(images), labels)
        scaler.scale(loss).backward()
        scaler.minimize(optimizer, loss)
        optimizer.clear_grad()
        losses.append(float(loss))
    assert layer.weight.dtype == "float16" and sum(losses[-4:]) < sum(losses[:4])

    static.export(layer, tmp_path / "model", input_spec=[static.InputSpec((None, 784), name="image")])
    loaded, image = static.load(tmp_path / "model"), rng.standard_normal((1, 784), "float32")
    as_layer = loaded(to_tensor(image))
    (as_program,) = static.Executor().run(loaded.program, {"image": image}, loaded.fetch_list)
    assert as_layer.dtype == "float32" and as_layer.numpy().tobytes() == np.asarray(as_program).tobytes()
    check_result("linear", as_layer, image, *layer.state_dict().values())
