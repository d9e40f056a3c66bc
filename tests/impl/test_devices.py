"""Tensors, layers, loaders and checkpoints on a device."""

import copy
import subprocess
import sys
import threading

import numpy as np
import pytest

from opproof import impl
from opproof.impl import Parameter, SparseRows, Tensor, devices, nn, ops, to_tensor


def test_importing_impl_imports_neither_cupy_nor_numba():
    code = "import sys, opproof.impl; assert not {'cupy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_unknown_place_is_refused():
    with pytest.raises(ValueError, match="place must be 'cpu', 'cuda' or 'cuda-emulated', not 'gpu'"):
        to_tensor([1.0]).to("gpu")


def test_a_machine_without_cupy_is_told_so(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    monkeypatch.setattr(devices, "_why_no_gpu", devices._why_no_gpu.__wrapped__)
    with pytest.raises(RuntimeError, match="'cuda' is unavailable: CuPy is not installed"):
        nn.Linear(1, 1).to("cuda")


def test_a_round_trip_keeps_every_bit(device, dtype, laid_out, rng):
    host = laid_out(np.frombuffer(rng.bytes(24 * dtype.itemsize), dtype).reshape(2, 3, 4))
    there = Tensor(host).to(device)
    assert (there.place, there.to(device) is there) == (device, True)
    assert there.to("cpu").numpy().tobytes() == copy.deepcopy(there).numpy().tobytes() == host.tobytes()


def test_a_device_array_is_wrapped_without_a_copy_and_read_with_one(device):
    array = devices.device_named(device).upload(np.zeros(2))
    tensor, copied = Tensor(array), to_tensor(array)
    tensor.numpy()[0], array[1] = 5, 3
    assert (tensor.numpy().tolist(), copied.numpy().tolist(), copied.place) == ([0, 3], [0, 0], device)
    assert repr(tensor) == f"Tensor([0., 3.], dtype=float64, place={device}, stop_gradient=True)"
    with pytest.raises(TypeError, match=f"a tensor on {device} does not convert"):
        np.asarray(tensor)


def test_a_gradient_returns_to_the_place_and_dtype_of_its_leaf(device):
    x = to_tensor([1, 2], "float32", stop_gradient=False)
    with impl.amp.auto_cast(level="O2"):
        there = x.to(device)
    ((there * there).to("cpu") + x).backward()
    assert (there.dtype, x.grad.place, x.grad.numpy().tolist()) == ("float32", "cpu", [3, 5])


def test_the_default_place_holds_in_its_block_and_thread(device):
    seen, host = [], to_tensor([1])
    with impl.on(device):
        made = [
            to_tensor([1]),
            *nn.BatchNorm(2).state_dict().values(),
            next(iter(impl.DataLoader(np.ones(2)))),
        ]
        kept = [to_tensor([1], place="cpu"), to_tensor(host), Tensor(np.ones(1))]
        thread = threading.Thread(target=lambda: seen.append(to_tensor([1])))
        thread.start()
        thread.join()
    assert {tensor.place for tensor in made} == {device}
    assert [tensor.place for tensor in (*kept, *seen, to_tensor([1]))] == ["cpu"] * 5


@pytest.mark.parametrize(
    "call",
    [
        lambda there, here: there + here,
        lambda there, here: ops.sgd(there, here, lr=1),
        lambda there, here: ops.embedding(there, to_tensor([0])),
        lambda there, here: (Parameter(there._array) * 2).backward(here),
        lambda there, here: SparseRows(to_tensor([0, 1]), there, 2),
    ],
)
def test_tensors_on_two_places_are_refused_by_name(call, device):
    there, here = to_tensor(np.ones((2, 2)), place=device), to_tensor(np.ones((2, 2)))
    with pytest.raises(ValueError, match=rf"cpu.*{device}|{device}.*cpu"):
        call(there, here)
    assert (there.numpy() == 1).all()


@pytest.mark.parametrize("others", [0, 20])
def test_overlaps_on_a_device_are_exact(others, device):
    xp = devices.device_named(device).xp
    whole, rest = xp.ones(8), [Tensor(xp.ones(2)) for _ in range(others)]
    ops.clip_by_global_norm(Tensor(whole[::2]), Tensor(whole[1::2]), *rest, max_norm=1)
    with pytest.raises(ValueError, match=r"grads\[0\] is updated in place, but overlaps grads\[1\]"):
        ops.clip_by_global_norm(Tensor(whole[::2]), Tensor(whole[6:]), *rest, max_norm=1)


def test_a_user_defined_backward_gets_and_must_return_tensors_on_the_device(device):
    class Twice(impl.PyLayer):
        @staticmethod
        def forward(ctx, x, place):
            ctx.place = place
            return x * 2, x * 2

        @staticmethod
        def backward(ctx, used, unused):
            return (2 * (used + unused)).to(ctx.place)

    x = to_tensor([1.0], stop_gradient=False, place=device)
    Twice.apply(x, device)[0].backward()
    with pytest.raises(ValueError, match=f"Twice.backward is on cpu, but its input is on {device}"):
        Twice.apply(x, "cpu")[0].backward()
    assert float(x.grad) == 2


def test_a_layer_moves_with_its_gradients_and_buffers_and_keeps_its_objects(device):
    model = nn.Sequential(nn.Embedding(5, 3, sparse=True), nn.BatchNorm(3))
    members, loss = [*model.parameters(), *model.buffers()], model(to_tensor([0, 4, 4])).sum()
    loss.backward()
    assert model.to(device) is model
    assert all(a is b for a, b in zip(members, [*model.parameters(), *model.buffers()], strict=True))
    loss.backward()
    assert {each.place for each in (*members, *(param.grad for param in model.parameters()))} == {device}
    assert model[1].bias.grad.numpy().tolist() == [6, 6, 6]


def test_a_checkpoint_loads_onto_the_place_of_each_parameter(device, tmp_path):
    saved = nn.Linear(3, 2, dtype="bfloat16").to(device)
    impl.save({"model": saved.state_dict()}, tmp_path / "model")
    for place in ("cpu", device):
        model = nn.Linear(3, 2, dtype="bfloat16").to(place)
        impl.restore(tmp_path / "model", model=model)
        assert (model.weight.place, model.weight.numpy().tobytes()) == (place, saved.weight.numpy().tobytes())


def test_a_loader_takes_samples_from_any_place_and_sends_batches_to_its_own(device):
    values = to_tensor([1, 2, 3], place=device)
    for dataset in ((values, np.arange(3)), [(to_tensor(k + 1, place=device), k) for k in range(3)]):
        batch = next(iter(impl.DataLoader(dataset, 2, place=device)))
        assert [(each.place, each.numpy().tolist()) for each in batch] == [(device, [1, 2]), (device, [0, 1])]


def test_where_keeps_bfloat16_and_argmax_finds_the_first_nan(device):
    x = to_tensor([1, np.nan, 3, np.nan], "bfloat16", place=device)
    assert ops.where(to_tensor(True, place=device), x, x).dtype == "bfloat16"
    assert ops.argmax(x).numpy() == 1


@pytest.mark.parametrize("repeats", [1, 2, 5, 33])
def test_scattered_terms_reach_only_their_own_row(repeats, device):
    rows = np.random.default_rng(0).permutation(np.repeat([0, 2, 3], repeats))
    values = np.array([1.0, 0, np.inf, 3])[rows]
    dense = SparseRows(to_tensor(rows), to_tensor(values), 4).to(device).to_dense()
    assert dense.numpy().tolist() == [repeats, 0, np.inf, 3 * repeats]


@pytest.mark.parametrize(
    ("op", "gradient"),
    [
        (ops.abs, [1, -1, 1, 0]),
        (ops.max, [0, 0, 1, 0]),
        (ops.min, [0, 1, 0, 0]),
        (lambda x: ops.maximum(x, 2e-39), [0, 0, 1, 0]),
        (lambda x: ops.max_pool2d(x.reshape((1, 1, 2, 2)), kernel_size=2), [0, 0, 1, 0]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_gradient_tells_subnormals_apart(op, gradient, dtype, device):
    x = to_tensor([1e-39, -1e-39, 3e-39, 0], dtype, stop_gradient=False, place=device)
    op(x).backward()
    assert (x.grad.numpy().tolist(), ops.argmax(x).numpy()) == (gradient, 2)


def test_a_parameter_is_its_master_rounded_where_that_lies_at_a_tie(device):
    """99.6875 · 0.98 − 0.1 is a tie of float16 in float32, and lies just beside it in float64."""
    param = to_tensor([99.6875], "float16", stop_gradient=False, place=device)
    param.grad = to_tensor([1.0], "float16", place=device)
    lion = impl.optimizer.Lion(0.1, [param], weight_decay=0.2, multi_precision=True)
    lion.step()
    assert param.numpy() == lion.state_of(param)["master_weight"].numpy().astype(np.float16)
