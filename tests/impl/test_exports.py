import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from opproof import impl
from opproof.impl import CheckpointError, amp, nn, ops, static
from opproof.impl.static import InputSpec, program_file

ROWS = [InputSpec((None, 3), name="rows")]
X = impl.to_tensor(np.random.default_rng(0).standard_normal((5, 3)), "float32")


def same(first, second):
    np.testing.assert_array_equal(np.asarray(first), np.asarray(second), strict=True)


def stored_dtypes(path):
    with safetensors.safe_open(path, "numpy") as file:
        return {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def model():
    impl.seed(1)
    layer = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.ReLU(), nn.Flatten(0))
    layer(X)
    return layer.eval()


def test_resnet18_gives_the_same_logits_in_a_process_that_never_builds_it(path, tmp_path):
    impl.seed(0)
    resnet = nn.resnet18()
    images = np.random.default_rng(0).standard_normal((5, 3, 64, 64)).astype("float32")
    with impl.no_grad():
        resnet(impl.Tensor(images))  # so that the running statistics matter
        expected = resnet.eval()(impl.Tensor(images))
    static.export(resnet, path, input_spec=[InputSpec((None, 3, 64, 64))])
    np.save(tmp_path / "images.npy", images)
    script = """
import sys
import numpy as np
from opproof import impl
logits = impl.static.load("model.safetensors")(impl.Tensor(np.load("images.npy")))
assert "opproof.impl.nn.resnet" not in sys.modules
np.save("logits.npy", logits.numpy())
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert np.ptp(expected.numpy(), axis=0).min() > 0
    same(np.load(tmp_path / "logits.npy"), expected)


def test_a_loaded_model_runs_as_a_layer_and_as_a_program(model, path):
    static.export(model, path, input_spec=ROWS)
    loaded = static.load(path)
    same(loaded(X), model(X))
    same(static.Executor().run(loaded.program, {"rows": X}, loaded.fetch_list)[0], model(X))
    assert str(loaded.program) == str(static.to_static(model, ROWS).program())
    assert (len(loaded.parameters()), len(loaded.buffers())) == (4, 2)


def test_the_stored_sample_still_loads():
    loaded = static.load(Path(__file__).parents[1] / "formats" / "program-1.safetensors")
    returned = loaded(impl.to_tensor([[1, 2], [3, -4], [0, 0]], "float32"))
    # relu(x·[[1, 2], [3, 4]]ᵀ), flattened and divided by the batch size
    np.testing.assert_allclose(returned["flat"], np.float32([5, 11, 0, 0, 0, 0]) / 3, rtol=1e-6)
    assert returned["version"] == 1


def test_a_loaded_model_has_the_gradients_of_the_original(model, path):
    def function(x):
        return ops.relu_(model(x * x.detach()) - 0.25), x.detach()

    static.export(function, path, input_spec=[InputSpec((None, 3), stop_gradient=False)])
    loaded, gradients = static.load(path), []
    for each, params in ((function, model.parameters()), (loaded, loaded.parameters())):
        x = impl.to_tensor(X, stop_gradient=False)
        y, detached = each(x)
        assert detached.stop_gradient
        gradients.append(impl.grad([y], [x, *params], [impl.Tensor(np.arange(20, dtype="float32"))]))
    for got, expected in zip(*gradients, strict=True):
        same(got, expected)


def test_a_model_whose_gradient_is_not_stored_offers_none(model, path):
    specs = [InputSpec((None, 3), stop_gradient=False)]
    static.export(static.to_static(model, specs, decompose=True), path)
    loaded = static.load(path)
    assert "batch_norm" not in [op.type for op in loaded.program.ops]
    assert loaded(X).stop_gradient
    np.testing.assert_allclose(loaded(X), model(X), rtol=1e-6)
    with pytest.raises(static.CaptureError, match="exported without a gradient"):
        loaded(impl.to_tensor(X, stop_gradient=False))


def test_a_training_program_exports_only_what_the_fetch_needs(path):
    layer = nn.Linear(3, 2)
    with static.program_guard(static.Program()) as program:
        logits = layer(static.data("x", (None, 3)))
        loss = ops.cross_entropy(logits, static.data("labels", (None,), "int64"))
        impl.optimizer.Adam(0.1, parameters=layer.parameters()).minimize(loss)
    static.Executor().run(program, {"x": X, "labels": np.array([0, 1, 1, 0, 1])})
    static.export(program, path, fetch_list=[logits])
    loaded = static.load(path)
    assert ([op.type for op in loaded.program.ops], list(loaded.program.inputs)) == (["linear"], ["x"])
    same(loaded(X)[0], layer(X))
    with pytest.raises(ValueError, match="after the forward pass"):
        static.export(program, path, fetch_list=["linear_0.weight@GRAD"])


def test_a_narrower_save_dtype_shrinks_the_file_and_keeps_the_computation(model, path):
    static.export(model, path, input_spec=ROWS, save_dtype="bfloat16")
    assert stored_dtypes(path) == {"BF16"}
    model.set_state_dict({k: v.astype("bfloat16").astype("float32") for k, v in model.state_dict().items()})
    same(static.load(path)(X), model(X))


def test_a_wider_save_dtype_is_computed_in_and_leaves_the_layer_alone(model, path):
    amp.decorate(model, level="O2", save_dtype="float32")
    static.export(model, path, input_spec=ROWS)
    assert (stored_dtypes(path), model[0].weight.dtype) == ({"F32"}, "float16")
    same(static.load(path)(X), model.astype("float32")(X))


def test_what_cannot_be_exported_is_refused_and_the_old_file_stays(model, path):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=r"batch_norm updates .*running_mean.*call eval\(\)"):
        static.export(model.train(), path, input_spec=ROWS)
    model.eval()[0].weight.numpy()[0, 0] = 1e6
    with pytest.raises(ValueError, match=r"0\.weight has values too large for the save dtype float16"):
        static.export(model, path, input_spec=ROWS, save_dtype="float16")
    with pytest.raises(ValueError, match="save_dtype must be"):
        static.export(model, path, input_spec=ROWS, save_dtype="int")
    with pytest.raises(TypeError, match="input_spec must be a list"):
        static.export(model, path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated or damaged"),
        (lambda data: b"", "truncated or damaged"),
        (lambda data: b"\x80\x04" + data, "not a safetensors file"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "does not match its checksum"),
        (lambda data: data.replace(b'\\"relu\\"', b'\\"selu\\"'), "does not match its checksum"),
        (lambda data: data.replace(b'\\"format\\": 1', b'\\"format\\": 2'), "later format 2"),
        (lambda data: data.replace(b'\\"state\\"', b'\\"stale\\"'), "damaged header"),
        (lambda data: safetensors.numpy.save({"w": np.ones(1)}), "holds tensors but no program"),
    ],
)
def test_a_damaged_or_later_file_is_refused_by_name(model, path, damage, message):
    static.export(model, path, input_spec=ROWS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CheckpointError, match=f"model.safetensors.*{message}"):
        static.load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"op": "os.system"}, "'os.system' is no op of inference"),
        ({"op": "adam_update"}, "no op of inference"),
        ({"op": "softmax_backward"}, "no op of inference"),
        ({"op": "group_norm_backward"}, "no op of inference"),
        ({"op": "sgd"}, "no op of inference"),
        ({"operands": ["rows", "nowhere", None]}, "nowhere"),
        ({"operands": ["rows", "rows", None]}, "linear|batch_norm"),
        ({"attrs": {"shape": {"formula": ["*", "text", 9]}}}, "is no attribute"),
        ({"attrs": {"shape": {"call": "print"}}}, "is no attribute"),
    ],
)
def test_a_file_can_name_nothing_but_checked_ops(model, path, changes, message):
    static.export(model, path, input_spec=ROWS)
    content = program_file.read(path)
    content["ops"][0] |= json.loads(json.dumps(changes))
    program_file.write(content, path)
    with pytest.raises(CheckpointError, match=f"holds no valid program.*({message})"):
        static.load(path)


def test_a_file_whose_op_has_no_operand_or_whose_constant_is_a_tensor_is_refused(model, path):
    static.export(model, path, input_spec=ROWS)
    content = program_file.read(path)
    empty = {**content["ops"][0], "op": "identity", "operands": [None], "flows": [False], "attrs": {}}
    for changes in ({"ops": [empty]}, {"returned": {"constant": X}}):
        program_file.write(content | changes, path)
        with pytest.raises(CheckpointError, match="holds no valid program"):
            static.load(path)


def test_gradients_survive_an_export_under_no_grad_and_reach_a_returned_weight(path):
    layer = nn.Linear(3, 2)
    with impl.no_grad():
        static.export(lambda x: (layer(x), layer.bias), path, input_spec=ROWS)
    loaded = static.load(path)
    y, bias = loaded(X)
    (y.sum() + bias.sum()).backward()
    same(loaded.parameters()[1].grad, np.float32([6, 6]))


def test_a_decomposed_op_refuses_the_sizes_that_the_composite_refuses(path):
    specs = [InputSpec((None, 3)), InputSpec((None,), "int64")]
    captured = static.to_static(ops.cross_entropy, specs, decompose=True)
    static.export(captured, path)
    for function in (captured, static.load(path)):
        assert float(function(X, impl.to_tensor([0, 1, 2, 0, 1]))) > 0
        with pytest.raises(ValueError, match=r"labels must have shape \(5,\), not \(1,\)"):
            function(X, impl.to_tensor([0]))


def test_loading_takes_no_memory_or_time_for_the_sizes_that_the_file_names(path):
    def loss(ids, labels):
        return ops.cross_entropy(ops.tanh(ops.embedding(X, ids) @ X.transpose((1, 0))), labels)

    static.export(loss, path, input_spec=[InputSpec((2,), "int64")] * 2)
    content = program_file.read(path)
    for entry in content["inputs"]:
        entry["shape"] = [2**45]
    program_file.write(content, path)
    assert static.load(path).program.variable("tanh_0").shape == (2**45, 5)
    content["inputs"][0]["shape"] = [2**45 + 1]
    program_file.write(content, path)
    with pytest.raises(CheckpointError, match="labels must have shape"):
        static.load(path)
