import json
import math
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from opproof.impl import CheckpointError, DataLoader, Tensor, load, nn, restore, save, to_tensor
from opproof.impl.amp import GradScaler, decorate
from opproof.impl.optimizer import Adam

PATH = Path("run.safetensors")
FORMAT_1 = Path(__file__).parents[1] / "formats" / "checkpoint-1.safetensors"


def plain(value):
    """`value` in a form whose equality is that of types and bits."""
    if isinstance(value, Tensor):
        return value.dtype.name, value.shape, value.numpy().tobytes()
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    return [plain(item) for item in value] if isinstance(value, list) else repr(value)


def with_header(header, **arrays):
    text = header if isinstance(header, str) else json.dumps(header)
    return safetensors.numpy.save(arrays, {"opproof.checkpoint": text})


def test_any_bits_in_any_layout_come_back(dtype, laid_out, rng):
    bits = np.frombuffer(rng.bytes(512 * dtype.itemsize), dtype)  # NaNs with payloads among them
    arrays = [laid_out(bits.reshape(4, 8, 16)), bits[:0].reshape(0, 3), bits[:1].reshape(())]
    state = {"tensors": [Tensor(array) for array in (*arrays, np.broadcast_to(bits[:2], (3, 2)))]}
    save(state, PATH)
    assert plain(load(PATH)) == plain(state)
    assert load(PATH)["tensors"][0].numpy().flags.writeable


def test_plain_values_and_awkward_keys_come_back():
    state = {
        "z": [0.1 + 0.2, 5e-324, -0.0, 1.0, math.inf, -math.inf, math.nan, 2**80, True, None, "é\0", [], {}],
        "a.b": to_tensor([1], "int32"),
        "a": {"b": to_tensor([True]), "tensor": "a.b", "float": "inf", "dict": {}},
        "__metadata__": to_tensor(3, "uint8"),
        "": to_tensor(4),
    }
    save(state, PATH)
    assert plain(load(PATH)) == plain(state)


def test_numpy_scalars_and_tuples_come_back_as_numbers_and_lists():
    save({"values": (np.float32(0.5), np.int64(2), np.True_)}, str(PATH))
    assert plain(load(PATH)) == plain({"values": [0.5, 2, True]})


@pytest.mark.parametrize(
    "sample", [FORMAT_1, FORMAT_1.with_stem("checkpoint-1.summed")], ids=["bare", "summed"]
)
def test_a_checkpoint_of_format_1_opens_with_or_without_a_checksum(sample):
    expected = {
        "model": {"weight": to_tensor([[1.5, -2]], "bfloat16"), "steps": to_tensor(3)},
        "history": [0.1, math.inf, None, True, "text", 7],
    }
    assert plain(load(sample)) == plain(expected)


def test_flat_weights_pass_to_and_from_the_safetensors_library():
    weights = np.arange(6, dtype=np.float32).reshape(2, 3)
    safetensors.numpy.save_file({"fc.weight": weights}, PATH, {"format": "pt"})
    assert plain(load(PATH)) == plain({"fc.weight": Tensor(weights)})
    save({"fc.weight": Tensor(weights.T)}, PATH)
    assert np.array_equal(safetensors.numpy.load_file(PATH)["fc.weight"], weights.T)


def test_no_flipped_bit_changes_what_a_checkpoint_holds():
    state = {"w": to_tensor([1.5, 3], "float16"), "n": to_tensor([7], "int16"), "step": 41, "rate": [0.25]}
    save(state, PATH)
    whole = PATH.read_bytes()
    for at in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[at // 8] ^= 1 << at % 8
        PATH.write_bytes(damaged)
        with pytest.raises(CheckpointError):
            load(PATH)


def test_a_restore_from_a_damaged_file_changes_nothing():
    layer, other = nn.Linear(2, 2), nn.Linear(2, 2)
    save({"model": other.state_dict()}, PATH)
    PATH.write_bytes(PATH.read_bytes()[:-3] + b"\1\2\3")
    before = plain(layer.state_dict())
    with pytest.raises(CheckpointError, match="does not match its checksum"):
        restore(PATH, model=layer)
    assert plain(layer.state_dict()) == before


def test_a_file_cut_at_any_byte_is_refused():
    whole = FORMAT_1.read_bytes()
    for length in range(len(whole)):
        PATH.write_bytes(whole[:length])
        with pytest.raises(CheckpointError, match=f"{PATH} is truncated"):
            load(PATH)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_header({"format": 2, "state": "of a new kind"}), "has the later format 2"),
        (pickle.dumps({"weight": [1.0]}), "is not a safetensors file"),
        (with_header("{"), "has a damaged header"),
        (with_header({"format": "1"}), "has a damaged header.*no format number"),
        (with_header({"format": 1, "state": []}), "has a damaged header"),
        (
            with_header({"format": 1, "state": {"dict": {"w": {"tensor": "gone"}}}}),
            "has a damaged header.*gone",
        ),
        (
            with_header({"format": 1, "state": {"dict": {"w": [{"tensor": "w"}] * 2}}}, w=np.ones(1)),
            "has a damaged header",
        ),
        (
            safetensors.numpy.save({"w": np.zeros(1, "uint8")}).replace(b'"U8"', b'"Q8"'),
            "is truncated or damaged",
        ),
        (safetensors.numpy.save({"w": np.zeros(1, "float8_e5m2")}), "cannot be loaded: 'w' .* F8_E5M2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_its_name_and_the_cause(content, cause):
    PATH.write_bytes(content)
    with pytest.raises(CheckpointError, match=f"{PATH} {cause}"):
        load(PATH)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"a": [np.ones(1)]}, "'a.0' of type ndarray"),
        ({"a": {1: 2}}, "the key 1 of 'a'"),
        ({"a": Tensor(np.ones(1, complex))}, "'a', which has dtype complex128"),
        (nn.ReLU(), "takes a dict"),
    ],
)
def test_a_state_that_cannot_be_saved_leaves_the_previous_file(state, cause):
    save({"step": 1}, PATH)
    with pytest.raises(TypeError, match=cause):
        save(state, PATH)
    assert (load(PATH), list(Path().iterdir())) == ({"step": 1}, [PATH])


def test_a_path_that_cannot_be_used_is_named():
    for use in (load, lambda path: save({}, path)):
        with pytest.raises(FileNotFoundError, match="'absent/run'"):
            use("absent/run")
    with pytest.raises(OSError, match="not a regular file"):
        save({}, ".")


def test_a_save_keeps_a_link_and_the_permissions_of_the_file_it_replaces():
    save({"step": 1}, PATH)
    PATH.chmod(0o600)
    Path("latest").symlink_to(PATH)
    save({"step": 2}, "latest")
    assert (load(PATH), PATH.stat().st_mode & 0o777) == ({"step": 2}, 0o600)


def test_a_save_killed_midway_leaves_the_previous_file_whole():
    save({"step": 1}, PATH)
    # The kernel kills the process as it writes byte 4097, with no chance to clean up.
    script = f"""
import resource, signal
from opproof import impl
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
impl.save({{"step": 2, "weight": impl.to_tensor([1.0] * 4096)}}, "{PATH}")
"""
    assert subprocess.run([sys.executable, "-B", "-c", script]).returncode == -signal.SIGXFSZ
    assert [draft.stat().st_size for draft in Path().glob(".*.partial")] == [4096]
    assert load(PATH) == {"step": 1}


def training_parts(save_dtype=None):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1D(3))
    optimizer = Adam(learning_rate=0.01, parameters=model.parameters())
    decorate(model, optimizer, level="O2", save_dtype=save_dtype)
    samples = np.random.default_rng(0).standard_normal((20, 2)).astype(np.float16)
    scaler = GradScaler(init_loss_scaling=8.0, incr_every_n_steps=2)
    return {
        "model": model,
        "optimizer": optimizer,
        "scaler": scaler,
        "loader": DataLoader(samples, 4, shuffle=True),
    }


def train(steps, model, optimizer, scaler, loader):
    for _ in range(steps):
        scaler.scale((model(next(iter(loader))).astype("float32") ** 3).mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        model.clear_gradients()


def states(parts):
    return {name: part.state_dict() for name, part in parts.items()}


def test_a_restored_run_goes_on_bit_for_bit():
    first, second = training_parts(), training_parts()
    train(3, **first)
    save(states(first) | {"note": "kept"}, PATH)
    assert restore(PATH, **second) == {"note": "kept"}
    saved = plain(first["model"].state_dict())
    train(4, **first)
    train(4, **second)
    assert plain(first["model"].state_dict()) != saved
    assert plain(states(second)) == plain(states(first))


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("spoilt", ["model", "optimizer", "scaler", "loader"])
def test_a_restore_that_one_part_refuses_leaves_them_all(spoilt, steps):
    # Through float16, a state would not bring back the norm's float32 parameters.
    source, target = training_parts("float16"), training_parts("float16")
    train(3, **source)
    train(steps, **target)
    save(states(source) | {spoilt: {}}, PATH)
    before = plain([states(target), target["model"].parameters(), target["model"].buffers()])
    with pytest.raises(CheckpointError, match=f"{PATH} does not fit {spoilt}"):
        restore(PATH, **target)
    assert plain([states(target), target["model"].parameters(), target["model"].buffers()]) == before


def test_a_restore_needs_an_entry_and_a_state_for_each_part():
    save({"net": {}}, PATH)
    with pytest.raises(CheckpointError, match=r"no entry 'model'.*'net'"):
        restore(PATH, model=nn.ReLU())
    with pytest.raises(TypeError, match="net needs state_dict"):
        restore(PATH, net=3)
