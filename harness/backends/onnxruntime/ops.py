"""The catalogue's calls, each as a model of one ONNX operator.

ONNX Runtime has no operator for expm1, log1p, rsqrt, log_sigmoid, var, mse_loss or bce_with_logits. Its
wheel has none for optimizer steps, clipping or loss scaling, and cannot load either SwiGLU on the CPU.
"""

import ctypes
import importlib
import math
from functools import lru_cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

# At later opsets the runtime cannot load Swish, and bypasses its kernels for Attention and ReduceLogSumExp.
_OPSET = 24
_LATER_OPSETS = {"Celu": 28}  # the first with other dtypes than float32
_FATAL_ONLY = 4
_PROVIDER: dict[str, Any] = {}  # unless it is the CPU's
_REGISTERED: list[str] = []


def devices_of(name: str, plug_in: str) -> list[Any]:
    if plug_in not in _REGISTERED:
        onnxruntime.register_execution_provider_library(
            name, importlib.import_module(plug_in).get_library_path()
        )
        _REGISTERED.append(plug_in)
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]


def use_provider(name: str, index: int, plug_in: str) -> None:
    def start(model: bytes, options: Any) -> Any:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if plug_in:
            options.add_provider_for_devices([devices_of(name, plug_in)[index]], {})
        providers = None if plug_in else [(name, {"device_id": index} if index else {})]
        return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)

    _PROVIDER["start"] = start


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@lru_cache(maxsize=256)
def _session(operator: str, operands: tuple[Any, ...], outputs: int, attrs: tuple[Any, ...]) -> Any:
    """Each operand is a dtype and a shape, or None."""
    names = [f"x{i}" if operand else "" for i, operand in enumerate(operands)]
    inputs = [
        helper.make_tensor_value_info(name, _element_type(operand[0]), operand[1])
        for name, operand in zip(names, operands, strict=True)
        if operand
    ]
    node = helper.make_node(operator, names, [f"y{i}" for i in range(outputs)], **dict(attrs))
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], operator, inputs, results)
    opset = helper.make_opsetid("", _LATER_OPSETS.get(operator, _OPSET))
    model = helper.make_model_gen_version(graph, opset_imports=[opset])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    # Each cached session would keep an arena as large as its largest call.
    options.enable_cpu_mem_arena = False
    if _PROVIDER:
        return _PROVIDER["start"](model.SerializeToString(), options)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def _to_numpy(value: Any) -> Any:
    """By address, since `OrtValue.numpy` has no bfloat16."""
    array = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _run(operator: str, *inputs: Any, outputs: int = 1, **attrs: Any) -> Any:
    """A contiguous input is read where it lies. The runtime has no strides, so any other is copied."""
    # A last input that is named "" is valid ONNX, but crashes the loading of LayerNormalization.
    while inputs[-1] is None:
        inputs = inputs[:-1]
    # On the CPU, one session with symbolic sizes serves them all. Other providers may take only fixed ones.
    operands = tuple(
        None if x is None else (x.dtype, x.shape if _PROVIDER else (None,) * x.ndim) for x in inputs
    )
    session = _session(operator, operands, outputs, tuple(attrs.items()))
    dense = {f"x{i}": np.asarray(x, order="C") for i, x in enumerate(inputs) if x is not None}
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    feed = {name: wrap(x, _element_type(x.dtype)) for name, x in dense.items()}
    results = [_to_numpy(value) for value in session.run_with_ort_values(None, feed)]
    return results if outputs > 1 else results[0]


def _integers(*values: int) -> Any:
    return np.array(values, np.int64)


def _silu(x: Any) -> Any:
    """The standard operator has no bfloat16 kernels to expand into."""
    return _run("ScaledSiLU", x, domain="com.microsoft") if x.dtype.name == "bfloat16" else _run("Swish", x)


def _reduce(operator: str, x: Any, axis: Any, keepdims: bool) -> Any:
    return _run(operator, x, None if axis is None else _integers(*np.ravel(axis)), keepdims=keepdims)


def _reduce_something(operator: str, x: Any, axis: Any, keepdims: bool) -> Any:
    if not x.size and (axis is None or 0 in np.take(x.shape, np.ravel(axis))):
        raise NotImplementedError("in ONNX the mean of nothing is undefined, and its extremes are infinite")
    return _reduce(operator, x, axis, keepdims)


def _argmax(x: Any, *, axis: int | None, keepdims: bool) -> Any:
    if axis is None:
        return _run("ArgMax", x.reshape(-1), keepdims=False).reshape((1,) * x.ndim * keepdims)
    return _run("ArgMax", x, axis=axis, keepdims=keepdims)


def _transpose(x: Any, *, axes: tuple[int, ...]) -> Any:
    return _run("Transpose", x, perm=tuple(axis + x.ndim * (axis < 0) for axis in axes) or None)


def _slice(x: Any, *, axis: int, start: int | None, stop: int | None, step: int) -> Any:
    stop = np.iinfo(np.int64).max if stop is None else stop
    return _run("Slice", x, *map(_integers, (start or 0, stop, axis, step)))


def _scatter_add(x: Any, index: Any, source: Any, *, axis: int) -> Any:
    if x.itemsize == 2:  # the runtime says so too, but only if there is something to add
        raise NotImplementedError("ScatterElements cannot add in half precision")
    return _run("ScatterElements", x, index, source, axis=axis, reduction="add")


def _weights(x: Any, shape: Any, scale: Any, bias: Any) -> tuple[Any, Any]:
    """Where ONNX requires a scale or a bias, the neutral one stands for none."""
    dtype = next(array.dtype for array in (scale, bias, x) if array is not None)
    return np.ones(shape, dtype) if scale is None else scale, np.zeros(shape, dtype) if bias is None else bias


def _stash_type(x: Any) -> int:
    """That of a norm's statistics. By default it is float32, even for float64."""
    return TensorProto.DOUBLE if x.dtype == np.float64 else TensorProto.FLOAT


def _by_channel(operator: str, x: Any, scale: Any, bias: Any, *rest: Any, layout: str, **attrs: Any) -> Any:
    """ONNX has the channels second."""
    channel_axis = 1 if layout == "NCHW" else -1
    weights = _weights(x, x.shape[channel_axis], scale, bias)
    returned = _run(operator, np.moveaxis(x, channel_axis, 1), *weights, *rest, **attrs)
    y, *statistics = returned if isinstance(returned, list) else [returned]
    return np.moveaxis(y, 1, channel_axis), *statistics


def _group_norm(x: Any, scale: Any, bias: Any, *, epsilon: float, groups: int, data_layout: str) -> Any:
    attrs = {"epsilon": epsilon, "num_groups": groups, "stash_type": _stash_type(x)}
    return _by_channel("GroupNormalization", x, scale, bias, layout=data_layout, **attrs)


def _instance_norm(x: Any, scale: Any, bias: Any, *, epsilon: float, data_layout: str) -> Any:
    return _by_channel("InstanceNormalization", x, scale, bias, layout=data_layout, epsilon=epsilon)


def _batch_norm(
    x: Any,
    mean: Any,
    variance: Any,
    scale: Any,
    bias: Any,
    *,
    training: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
) -> Any:
    """ONNX's momentum is the share that is kept. Only training returns the statistics."""
    attrs = {"training_mode": True, "momentum": 1.0 - momentum, "outputs": 3} if training else {}
    operands = (x, scale, bias, mean, variance)
    return _by_channel("BatchNormalization", *operands, layout=data_layout, epsilon=epsilon, **attrs)


def _layer_norm(x: Any, scale: Any, bias: Any, *, epsilon: float, begin_norm_axis: int) -> Any:
    scale, _ = _weights(x, x.shape[begin_norm_axis:], scale, bias)
    attrs: dict[str, Any] = {"axis": begin_norm_axis, "epsilon": epsilon}
    if x.dtype == np.float64:  # the operator has no float64 statistics
        return _run("LayerNormalization", x, scale, bias, **attrs)
    y, *statistics = _run("LayerNormalization", x, scale, bias, outputs=3, **attrs)
    return y, *(statistic.reshape(x.shape[:begin_norm_axis]) for statistic in statistics)


def _rms_norm(x: Any, scale: Any, *, epsilon: float, begin_norm_axis: int) -> Any:
    scale, _ = _weights(x, x.shape[begin_norm_axis:], scale, None)
    if scale.dtype != x.dtype:
        raise NotImplementedError("RMSNormalization answers in the dtype of its scale")
    attrs: dict[str, Any] = {"axis": begin_norm_axis, "epsilon": epsilon, "stash_type": _stash_type(x)}
    # Only the runtime's older name for the operator has a bfloat16 kernel.
    operator = "SimplifiedLayerNormalization" if x.dtype.name == "bfloat16" else "RMSNormalization"
    return _run(operator, x, scale, **attrs)


def _cross_entropy(logits: Any, labels: Any, *, label_smoothing: float, **attrs: Any) -> Any:
    if label_smoothing:
        raise NotImplementedError("SoftmaxCrossEntropyLoss has no label smoothing")
    if logits.ndim == 1:
        return _run("SoftmaxCrossEntropyLoss", logits[None], labels[None], **attrs).reshape(())
    return _run("SoftmaxCrossEntropyLoss", logits, labels, **attrs)


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return _run("Gemm", rows, weight, bias, transB=True).reshape(*x.shape[:-1], len(weight))


def _windowed(operator: str, *inputs: Any, stride: Any, padding: Any, **attrs: Any) -> Any:
    return _run(operator, *inputs, strides=stride, pads=(*padding, *padding), **attrs)


def _adaptive_avg_pool2d(x: Any, *, output_size: tuple[int, int]) -> Any:
    if output_size != (1, 1):
        raise NotImplementedError("ONNX's only adaptive pooling is global")
    return _run("GlobalAveragePool", x)


def _rope(x: Any, cos: Any, sin: Any, *, interleaved: bool) -> Any:
    positions = np.tile(np.arange(x.shape[2], dtype=np.int64), (len(x), 1))
    return _run("RotaryEmbedding", x, cos, sin, positions, interleaved=interleaved)


KERNELS: dict[str, Any] = {
    "abs": lambda x: _run("Abs", x),
    "adaptive_avg_pool2d": _adaptive_avg_pool2d,
    "add": lambda a, b: _run("Add", a, b),
    "argmax": _argmax,
    "attention": lambda *inputs, causal, scale: _run("Attention", *inputs, is_causal=causal, scale=scale),
    "avg_pool2d": lambda x, *, kernel_size, **attrs: _windowed(
        "AveragePool", x, kernel_shape=kernel_size, **attrs
    ),
    "batch_norm": _batch_norm,
    "cast": lambda x, *, dtype: _run("Cast", x, to=_element_type(dtype)),
    "celu": lambda x, *, alpha: _run("Celu", x, alpha=alpha),
    "concat": lambda *xs, axis: _run("Concat", *xs, axis=axis),
    "conv2d": lambda *inputs, dilation, groups, **attrs: _windowed(
        "Conv", *inputs, dilations=dilation, group=groups, **attrs
    ),
    "cross_entropy": _cross_entropy,
    "cumsum": lambda x, *, axis: _run("CumSum", x, np.array(axis, np.int64)),
    "divide": lambda a, b: _run("Div", a, b),
    "elu": lambda x, *, alpha: _run("Elu", x, alpha=alpha),
    "embedding": lambda weight, indices: _run("Gather", weight, indices),
    "erf": lambda x: _run("Erf", x),
    "exp": lambda x: _run("Exp", x),
    "expand": lambda x, *, shape: _run("Expand", x, _integers(*(1 if n == -1 else n for n in shape))),
    "gather": lambda x, index, *, axis: _run("GatherElements", x, index, axis=axis),
    "gelu": lambda x, *, approximate: _run("Gelu", x, approximate="tanh" if approximate else "none"),
    "group_norm": _group_norm,
    "hardswish": lambda x: _run("HardSwish", x),
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "leaky_relu": lambda x, *, negative_slope: _run("LeakyRelu", x, alpha=negative_slope),
    "linear": _linear,
    "log": lambda x: _run("Log", x),
    "log_softmax": lambda x, *, axis: _run("LogSoftmax", x, axis=axis),
    "logsumexp": lambda x, *, axis, keepdims: _reduce("ReduceLogSumExp", x, axis, keepdims),
    "matmul": lambda a, b: _run("MatMul", a, b),
    "max": lambda x, *, axis, keepdims: _reduce_something("ReduceMax", x, axis, keepdims),
    "max_pool2d": lambda x, *, kernel_size, dilation, **attrs: _windowed(
        "MaxPool", x, kernel_shape=kernel_size, dilations=dilation, **attrs
    ),
    "maximum": lambda a, b: _run("Max", a, b),
    "mean": lambda x, *, axis, keepdims: _reduce_something("ReduceMean", x, axis, keepdims),
    "min": lambda x, *, axis, keepdims: _reduce_something("ReduceMin", x, axis, keepdims),
    "minimum": lambda a, b: _run("Min", a, b),
    "mish": lambda x: _run("Mish", x),
    "multiply": lambda a, b: _run("Mul", a, b),
    "pow": lambda a, b: _run("Pow", a, b),
    "relu": lambda x: _run("Relu", x),
    "reshape": lambda x, *, shape: _run("Reshape", x, _integers(*shape), allowzero=True),
    "rms_norm": _rms_norm,
    "rope": _rope,
    "scatter_add": _scatter_add,
    "selu": lambda x: _run("Selu", x),
    "sigmoid": lambda x: _run("Sigmoid", x),
    "silu": _silu,
    "slice": _slice,
    "softmax": lambda x, *, axis: _run("Softmax", x, axis=axis),
    "softplus": lambda x: _run("Softplus", x),
    "softsign": lambda x: _run("Softsign", x),
    "sqrt": lambda x: _run("Sqrt", x),
    "subtract": lambda a, b: _run("Sub", a, b),
    "sum": lambda x, *, axis, keepdims: _reduce("ReduceSum", x, axis, keepdims),
    "tanh": lambda x: _run("Tanh", x),
    "transpose": _transpose,
    "where": lambda condition, a, b: _run("Where", condition, a, b),
}
