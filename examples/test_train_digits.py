"""train_digits.py learns in every mode, resumes exactly, and trains as PyTorch does."""

import re
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from opproof import impl

pytestmark = pytest.mark.full

MODES = [(None, "float32"), ("O1", "float16"), ("O1", "bfloat16"), ("O2", "float16"), ("O2", "bfloat16")]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import train_digits

    return train_digits


def flags(level, dtype):
    return ["--dtype", dtype, *(["--level", level] if level else [])]


@pytest.mark.parametrize(("level", "dtype"), MODES)
def test_each_mode_reaches_97_percent(script, level, dtype, monkeypatch, capsys):
    conv_dtypes, forward = set(), impl.nn.Conv2D.forward

    def watched(layer, x):
        y = forward(layer, x)
        conv_dtypes.add((layer.weight.dtype.name, y.dtype.name))
        return y

    monkeypatch.setattr(impl.nn.Conv2D, "forward", watched)
    training = script.main(flags(level, dtype))
    assert conv_dtypes == {(dtype if level == "O2" else "float32", dtype)}
    assert (training.scaler.get_loss_scaling() > 1) == (dtype == "float16")

    images, labels = training.test_set
    with training.precision:
        predicted = training.model.eval()(impl.Tensor(images)).numpy().astype("float32").argmax(axis=1)
    accuracy = np.mean(predicted == labels)
    assert accuracy >= 0.97
    assert capsys.readouterr().out.endswith(f"test accuracy: {accuracy:.2%}\n")


def test_no_test_image_is_trained_on(script):
    train, test = ({image.tobytes() for image in images} for images, _ in script.split_digits("float32", 0))
    assert (len(train), len(test), len(train & test)) == (1347, 450, 0)


def contents(state):
    if isinstance(state, dict):
        return {key: contents(value) for key, value in state.items()}
    return (state.dtype, state.numpy().tobytes()) if isinstance(state, impl.Tensor) else state


@pytest.mark.parametrize(("level", "dtype"), [(None, "float32"), ("O2", "float16"), ("O2", "bfloat16")])
def test_a_resumed_run_equals_an_uninterrupted_one_bit_for_bit(script, level, dtype, tmp_path, capsys):
    def finished(name, *more):
        script.main([*flags(level, dtype), "--epochs", "2", "--checkpoint", str(tmp_path / name), *more])
        return contents(impl.load(tmp_path / name)), capsys.readouterr().out.splitlines()

    interrupted = script.Training(level, dtype, epochs=2)
    interrupted.epoch()
    for batch in islice(interrupted.loader, 5):
        interrupted.step(*batch)
    interrupted.save(tmp_path / "resumed")
    halfway = contents(impl.load(tmp_path / "resumed"))

    (whole, whole_log), (resumed, resumed_log) = finished("whole"), finished("resumed", "--resume")
    assert resumed == whole
    assert halfway["model"] != whole["model"]
    assert [line[:8] for line in resumed_log] == ["epoch  2", "test acc"]
    assert resumed_log[-1] == whole_log[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dtype", "float16"], "they need a --level"),
        (["--level", "O1", "--dtype", "float32"], "--level needs --dtype float16 or bfloat16"),
        (["--epochs", "0"], "--epochs must be at least 1"),
        (["--resume"], "--resume needs --checkpoint"),
        (["--checkpoint", "absent/file"], "does not exist"),
        (["--resume", "--checkpoint", "absent"], "cannot resume: .*No such file"),
        (["--resume", "--checkpoint", "saved", "--level", "O1"], "cannot resume: saved was trained with"),
    ],
)
def test_bad_arguments_are_explained(script, arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script.Training(None, "float32").save(Path("saved"))
    with pytest.raises(SystemExit, match="2"):
        script.main(arguments)
    assert re.search(message, capsys.readouterr().err)


def torch_logits(weights, x):
    def normalised_conv(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(x, None, None, weights[f"{norm}.weight"], weights[f"{norm}.bias"], True)

    def residual(x, block, stride):
        hidden = normalised_conv(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        return normalised_conv(hidden, f"{block}.conv2", f"{block}.bn2")

    x = normalised_conv(x, "conv1", "bn1").relu()
    x = (residual(x, "layer1.0", 1) + x).relu()
    shortcut = normalised_conv(x, "layer2.0.downsample.0", "layer2.0.downsample.1", 2)
    x = (residual(x, "layer2.0", 2) + shortcut).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_the_first_20_float64_losses_match_pytorch(script, request):
    # On tensors this small, more threads only wait for each other.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    training = script.Training(None, "float64")
    weights = {
        name: torch.tensor(parameter.numpy(), requires_grad=True)
        for name, parameter in training.model.named_parameters()
    }
    optimizer = torch.optim.SGD(
        weights.values(),
        script.LEARNING_RATE,
        script.MOMENTUM,
        weight_decay=script.WEIGHT_DECAY,
        nesterov=True,
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, script.EPOCHS * len(training.loader))

    ours, theirs = [], []
    for images, labels in islice(training.loader, 20):
        logits = torch_logits(weights, torch.tensor(images.numpy()))
        loss = functional.cross_entropy(logits, torch.tensor(labels.numpy()))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        theirs.append(loss.item())
        ours.append(training.step(images, labels))

    assert len(theirs) == 20
    assert theirs[-1] < 0.75 * theirs[0]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)
