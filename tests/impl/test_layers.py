from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch_resnet import resnet_logits

from opproof import impl
from opproof.impl import ParamAttr, Tensor, nn, ops, to_tensor

F64 = {"dtype": "float64"}
PAIRS = {
    "Linear": (lambda: nn.Linear(3, 5, **F64), lambda: torch.nn.Linear(3, 5), (2, 4, 3)),
    "Linear, no bias": (
        lambda: nn.Linear(3, 5, bias_attr=False, **F64),
        lambda: torch.nn.Linear(3, 5, bias=False),
        (2, 3),
    ),
    "Conv2D": (
        lambda: nn.Conv2D(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2, **F64),
        lambda: torch.nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2),
        (2, 4, 7, 6),
    ),
    "MaxPool2D": (
        lambda: nn.MaxPool2D(3, 2, 1, dilation=2, ceil_mode=True),
        lambda: torch.nn.MaxPool2d(3, 2, 1, dilation=2, ceil_mode=True),
        (2, 2, 8, 7),
    ),
    "AvgPool2D": (
        lambda: nn.AvgPool2D(3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda: torch.nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        (2, 2, 8, 7),
    ),
    "AdaptiveAvgPool2D": (
        lambda: nn.AdaptiveAvgPool2D((3, 2)),
        lambda: torch.nn.AdaptiveAvgPool2d((3, 2)),
        (2, 2, 8, 7),
    ),
    "BatchNorm": (lambda: nn.BatchNorm(3, **F64), lambda: torch.nn.BatchNorm1d(3), (5, 3)),
    "BatchNorm1D": (lambda: nn.BatchNorm1D(3, **F64), lambda: torch.nn.BatchNorm1d(3), (2, 3, 4)),
    "BatchNorm2D": (
        lambda: nn.BatchNorm2D(3, momentum=0.3, epsilon=0.5, **F64),
        lambda: torch.nn.BatchNorm2d(3, momentum=0.3, eps=0.5),
        (2, 3, 4, 2),
    ),
    "BatchNorm3D": (lambda: nn.BatchNorm3D(3, **F64), lambda: torch.nn.BatchNorm3d(3), (2, 3, 2, 2, 2)),
    "LayerNorm": (
        lambda: nn.LayerNorm((2, 3), epsilon=0.5, **F64),
        lambda: torch.nn.LayerNorm((2, 3), eps=0.5),
        (4, 2, 3),
    ),
    "GroupNorm": (
        lambda: nn.GroupNorm(2, 6, epsilon=0.5, **F64),
        lambda: torch.nn.GroupNorm(2, 6, eps=0.5),
        (2, 6, 3),
    ),
    "Sequential": (
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(6, 4, **F64), nn.ReLU()),
        lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 4), torch.nn.ReLU()),
        (5, 2, 3),
    ),
}


def state_bytes(layer):
    return {key: tensor.numpy().tobytes() for key, tensor in layer.state_dict().items()}


def small_model(**options):
    return nn.Sequential(nn.Linear(3, 4, **options), nn.BatchNorm1D(4, **options), nn.Linear(4, 2, **options))


@pytest.mark.parametrize("name", PAIRS)
def test_a_layer_trains_and_evaluates_as_its_twin_in_pytorch(name, rng, assert_rounded):
    make, make_twin, shape = PAIRS[name]
    layer, twin = make(), make_twin().double()
    for parameter in twin.parameters():
        parameter.data = torch.from_numpy(rng.standard_normal(parameter.shape))
    layer.set_state_dict({key: to_tensor(value.numpy()) for key, value in twin.state_dict().items()})
    for mode in ("train", "eval"):
        values = rng.standard_normal(shape)
        x, twin_x = to_tensor(values, stop_gradient=False), torch.tensor(values, requires_grad=True)
        y, twin_y = getattr(layer, mode)()(x), getattr(twin, mode)()(twin_x)
        cotangent = rng.standard_normal(y.shape)
        y.backward(Tensor(cotangent))
        twin_y.backward(torch.from_numpy(cotangent))
        assert_rounded(y, twin_y.detach().numpy())
        for ours, theirs in zip([x, *layer.parameters()], [twin_x, *twin.parameters()], strict=True):
            assert_rounded(ours.grad, theirs.grad.numpy())
        for key, value in layer.state_dict().items():
            assert_rounded(value, twin.state_dict()[key].numpy())


@pytest.mark.parametrize(
    "make", [nn.BatchNorm, lambda channels, **options: nn.GroupNorm(2, channels, **options)]
)
def test_channels_last_is_channels_first_transposed(make, rng, assert_rounded):
    x = rng.standard_normal((3, 4, 5))
    expected = make(4, **F64)(Tensor(x)).numpy().swapaxes(1, 2)
    assert_rounded(make(4, data_layout="NHWC", **F64)(Tensor(x.swapaxes(1, 2))), expected)


@pytest.mark.parametrize(("small_images", "size"), [(True, 8), (False, 33)])
def test_a_resnet_has_the_gradients_of_pytorch(small_images, size, rng):
    impl.seed(0)
    model = nn.ResNet((2, 1), (3, 5), num_classes=4, in_channels=2, small_images=small_images, **F64)
    weights = {key: torch.from_numpy(value.numpy()) for key, value in model.state_dict().items()}
    for key, _ in model.named_parameters():
        weights[key].requires_grad_()
    x, labels = rng.standard_normal((4, 2, size, size)), np.array([3, 0, 1, 1])
    ops.cross_entropy(model(Tensor(x)), Tensor(labels)).backward()
    logits = resnet_logits(weights, torch.from_numpy(x), (2, 1), small_images=small_images, training=True)
    torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels)).backward()
    for key, parameter in model.named_parameters():
        np.testing.assert_allclose(parameter.grad.numpy(), weights[key].grad.numpy(), rtol=0, atol=1e-12)


def test_members_are_found_once_through_attributes_and_lists():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.gain = impl.Parameter(np.ones(1))
            self.constant = to_tensor(1.0)
            self.register_buffer("count", to_tensor(0))
            self.first = self.again = nn.Linear(1, 1)
            self.more = [nn.Linear(1, 1), nn.Linear(1, 1, bias_attr=False)]
            self.more[0].weight = self.first.weight
            self.first.parent = self

    net = Net()
    keys = ["gain", "count", "first.weight", "first.bias", "more.0.bias", "more.1.weight"]
    assert list(net.state_dict()) == keys
    assert [key for key, _ in net.named_parameters()] == [key for key in keys if key != "count"]
    assert net.sublayers(include_self=True) == [net, *net.sublayers()] == [net, net.first, *net.more]
    assert net.buffers() == [net.count]
    net.more = []
    assert net.parameters() == [net.gain, net.first.weight, net.first.bias]


def test_sequential_calls_a_repeated_layer_each_time():
    double = nn.Linear(1, 1, weight_attr=ParamAttr(2), bias_attr=False)
    model = nn.Sequential(double, double, double)
    model(to_tensor([1], "float32")).backward()
    assert (len(model), model[-1], float(double.weight.grad)) == (3, double, 12)
    model.clear_gradients()
    assert double.weight.grad is None


def test_a_seed_fixes_initial_values_whatever_other_threads_draw():
    def built(seed, meanwhile=lambda: None):
        impl.seed(seed)
        meanwhile()
        return state_bytes(small_model())

    with ThreadPoolExecutor(1) as other_thread:
        assert built(1) == built(1, lambda: other_thread.submit(built, 2).result()) != built(2)
    assert state_bytes(small_model()) != state_bytes(small_model())


def test_default_weights_fill_the_range_of_their_fan_in():
    impl.seed(0)
    for layer in (nn.Linear(16, 200), nn.Conv2D(8, 200, 2, groups=2)):
        weight = layer.weight.numpy()
        assert -0.25 <= weight.min() < -0.24 and 0.24 < weight.max() <= 0.25
        assert not layer.bias.numpy().any()


def test_param_attr_sets_values_rate_and_regularizer(dtype):
    values, decay = np.array([[1.0, 2.0]]), impl.L1Decay(0.1)
    weight_attr = ParamAttr(values, learning_rate=0.5, regularizer=decay)
    layer = nn.Linear(2, 1, weight_attr=weight_attr, bias_attr=ParamAttr(3, trainable=False), dtype=dtype)
    values[...] = 0
    y = layer(to_tensor([10, 100], dtype))
    y.backward()
    assert (float(y), y.dtype, layer.bias.grad) == (213, dtype, None)
    assert (layer.weight.learning_rate, layer.weight.regularizer) == (0.5, decay)


def test_astype_keeps_each_parameter_and_converts_its_gradient(rng):
    model = small_model()
    model(to_tensor(rng.standard_normal((5, 3)), "float32")).backward()
    before = [(each, each.numpy().copy(), each.grad.numpy()) for each in model.parameters()]
    model.astype("float16")
    for parameter, (same, values, gradient) in zip(model.parameters(), before, strict=True):
        assert parameter is same
        assert parameter.numpy().tobytes() == values.astype(np.float16).tobytes()
        assert parameter.grad.numpy().tobytes() == gradient.astype(np.float16).tobytes()
    assert model[1].running_var.dtype == np.float32
    assert model.astype("float64")[1].running_var.dtype == np.float64


def test_a_state_is_a_snapshot_that_loads_without_sharing_memory():
    model, other = small_model(), small_model()
    expected, state = state_bytes(model), model.state_dict()
    model[0].weight.numpy()[...] = 7
    other.set_state_dict(state)
    state["2.weight"].numpy()[...] = 7
    assert state_bytes(other) == expected


def test_a_state_in_the_save_dtype_fits_its_own_model_and_a_fresh_one():
    model, fresh = small_model().astype("float16"), small_model()
    model._save_dtype = "float32"
    weight, state = model[0].weight.numpy().copy(), model.state_dict()
    model[0].weight.numpy()[...] = 0
    for target, dtype in ((model, np.float16), (fresh, np.float32)):
        target.set_state_dict(state)
        assert target[0].weight.numpy().tobytes() == weight.astype(dtype).tobytes()


def test_loading_a_state_invalidates_a_graph_that_saved_the_old_weights():
    layer = nn.Linear(1, 1)
    y = layer(to_tensor([1], "float32", stop_gradient=False))
    layer.set_state_dict(nn.Linear(1, 1).state_dict())
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


@pytest.mark.parametrize(
    ("spoil", "error", "cause"),
    [
        (lambda state: state.pop("2.bias"), ValueError, "lacks '2.bias'"),
        (lambda state: state.update(extra=1), ValueError, "unknown 'extra'"),
        (
            lambda state: state.update({"2.bias": to_tensor([1], "float32")}),
            ValueError,
            r"'2.bias' has shape",
        ),
        (
            lambda state: state.update({"2.bias": to_tensor([1.0, 2])}),
            TypeError,
            "'2.bias' has dtype float64",
        ),
        (lambda state: state.update({"2.bias": [1, 2]}), TypeError, "'2.bias' must be a Tensor"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_by_key_and_changes_nothing(spoil, error, cause):
    model, state = small_model(), small_model().state_dict()
    before = state_bytes(model)
    spoil(state)
    with pytest.raises(error, match=cause):
        model.set_state_dict(state)
    assert state_bytes(model) == before


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: nn.Linear(0, 1), ValueError, "in_features"),
        (lambda: nn.Linear(1, 1, dtype="int32"), ValueError, "dtype must be float64"),
        (lambda: nn.Linear(1, 1, weight_attr=False), TypeError, "weight_attr must be a ParamAttr"),
        (lambda: nn.Linear(2, 3, weight_attr=ParamAttr(np.ones((2, 3)))), ValueError, r"needs \(3, 2\)"),
        (lambda: nn.Conv2D(3, 4, 1, groups=2), ValueError, "3 in_channels do not divide"),
        (lambda: nn.GroupNorm(4, 6), ValueError, "6 channels do not divide"),
        (lambda: nn.GroupNorm(1, 6)(to_tensor(np.ones((2, 3)))), ValueError, "needs 6 channels"),
        (lambda: nn.BatchNorm2D(3)(to_tensor(np.ones((2, 3)))), ValueError, "needs rank 4"),
        (lambda: nn.LayerNorm(2)(to_tensor(np.ones((2, 3)))), ValueError, r"ends in \(2,\)"),
        (lambda: nn.LayerNorm(2)(np.ones(2)), TypeError, "must be a Tensor"),
        (lambda: nn.Sequential(ops.relu), TypeError, "argument 0 must be a Layer"),
        (lambda: nn.ResNet((1, 1), (4,)), ValueError, "an entry for each stage"),
        (lambda: nn.ReLU().astype("half-ish"), ValueError, "not 'half-ish'"),
        (lambda: nn.Linear(1, 1).register_buffer("bias", to_tensor(1)), ValueError, "not in use"),
        (lambda: nn.Layer()(1), NotImplementedError, "does not define forward"),
        (lambda: impl.seed(-1), ValueError, "seed"),
    ],
)
def test_an_invalid_layer_or_call_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
