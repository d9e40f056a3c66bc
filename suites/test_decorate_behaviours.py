"""`decorate`: what it converts, returns and refuses. behaviours.md lists the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from opproof import impl
from opproof.harness import check_result
from opproof.impl import DataParallel, Tensor, amp, nn
from opproof.impl.optimizer import Adam

_RATE = 0.01


def _model(seed: int = 0) -> nn.Linear:
    impl.seed(seed)
    return nn.Linear(5, 3, bias_attr=False)


def _adam(model: nn.Layer, multi_precision: bool = False) -> Adam:
    # float16 moments cannot hold the default ε.
    return Adam(_RATE, epsilon=1e-3, parameters=model.parameters(), multi_precision=multi_precision)


def _dtypes(*models: nn.Layer) -> set[str]:
    return {parameter.dtype.name for model in models for parameter in model.parameters()}


@pytest.mark.behaviour("AMP-22")
def test_what_is_no_layer_or_no_optimizer_is_refused_before_anything_changes() -> None:
    model = _model()
    optimizer = _adam(model)
    refusals: list[tuple[Any, Any, str]] = [
        (object(), optimizer, "models must be one Layer or a list, not object"),
        ([model, object()], optimizer, "models must be one Layer or a list, not object"),
        (model, object(), "optimizers must be one Optimizer or a list, not object"),
        (model, [optimizer, model], "optimizers must be one Optimizer or a list, not Linear"),
    ]
    for models, optimizers, message in refusals:
        with pytest.raises(TypeError, match=message):
            amp.decorate(models, optimizers, level="O2")
    assert (_dtypes(model), optimizer.multi_precision) == ({"float32"}, False)


@pytest.mark.behaviour("AMP-23")
def test_a_model_that_is_wrapped_for_data_parallelism_is_refused_at_o2() -> None:
    pytest.importorskip("mpi4py")
    wrapped = DataParallel(_model())
    optimizer = _adam(wrapped)
    with pytest.raises(RuntimeError, match="before it is wrapped in DataParallel"):
        amp.decorate(wrapped, optimizer, level="O2")
    assert (_dtypes(wrapped), optimizer.multi_precision) == ({"float32"}, False)


@pytest.mark.behaviour("AMP-24")
def test_a_save_dtype_that_is_no_float_is_refused() -> None:
    model = _model()
    with pytest.raises(ValueError, match=r"save_dtype must be .* not 'int'"):
        amp.decorate(model, level="O2", save_dtype="int")
    assert _dtypes(model) == {"float32"}


@pytest.mark.behaviour("AMP-25")
@pytest.mark.parametrize(("master_weight", "expected"), [(None, True), (True, True), (False, False)])
def test_master_weight_decides_for_every_optimizer(master_weight: bool | None, expected: bool) -> None:
    models = [_model(0), _model(1)]
    optimizers = [_adam(models[0], multi_precision=False), _adam(models[1], multi_precision=True)]
    unrounded = [model.weight.numpy().copy() for model in models]
    amp.decorate(models, optimizers, level="O2", master_weight=master_weight)

    gradient = np.random.default_rng(0).normal(size=(3, 5)).astype("float16")
    for model, optimizer, start in zip(models, optimizers, unrounded, strict=True):
        assert (model.weight.dtype.name, optimizer.multi_precision) == ("float16", expected)
        model.weight.grad = Tensor(gradient)
        optimizer.step()
        state = optimizer.state_of(model.weight)
        assert ("master_weight" in state) == expected
        weight, dtype = state.get("master_weight", model.weight), "float32" if expected else "float16"
        operands = [each.astype(dtype) for each in (start, gradient, 0 * start, 0 * start)]
        stepped = (weight, state["moment1"], state["moment2"])
        check_result("adam", stepped, *operands, step=1, lr=_RATE, epsilon=1e-3)
        np.testing.assert_array_equal(model.weight.numpy(), weight.numpy().astype("float16"))


@pytest.mark.behaviour("AMP-26")
@pytest.mark.parametrize("optimizer_form", ["none", "one", "list"])
@pytest.mark.parametrize("model_form", ["one", "list of one", "list of two"])
def test_the_result_mirrors_the_arguments(model_form: str, optimizer_form: str) -> None:
    layers = [_model(0), _model(1)] if model_form == "list of two" else [_model()]
    adams = [_adam(layer) for layer in layers]
    models: Any = layers[0] if model_form == "one" else list(layers)
    optimizers: Any = {"none": None, "one": adams[0], "list": list(adams)}[optimizer_form]
    result = amp.decorate(models, optimizers, level="O2")
    assert _dtypes(*layers) == {"float16"}
    assert result == (models if optimizers is None else (models, optimizers))


@pytest.mark.behaviour("AMP-27")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "make_norm", [nn.LayerNorm, nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D]
)
def test_norms_keep_float32_parameters(make_norm: Callable[[int], nn.Layer], dtype: str) -> None:
    alone, nested, linear = make_norm(1), make_norm(1), _model()
    rounded = linear.weight.numpy().astype(dtype)
    amp.decorate([alone, nn.Sequential(linear, nn.Sequential(nested))], level="O2", dtype=dtype)
    np.testing.assert_array_equal(linear.weight.numpy(), rounded, strict=True)
    for norm in (alone, nested):
        assert {tensor.dtype.name for tensor in (*norm.parameters(), *norm.buffers())} == {"float32"}
