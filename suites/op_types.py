"""Paddle's op types, slots and attributes, for `OpTest`."""

from typing import Any

from opproof.harness import OpType

_UNARY = {"inputs": {"X": "x"}, "outputs": {"Out": "y"}}
_NORM = {
    "inputs": {"X": "x", "Scale": "scale", "Bias": "bias"},
    "outputs": {"Y": "y", "Mean": "mean", "Variance": "variance"},
}
_ADAM_STATE = {
    "Param": "param",
    "Moment1": "moment1",
    "Moment2": "moment2",
    "Beta1Pow": "beta1_pow",
    "Beta2Pow": "beta2_pow",
}
_ADAM_INPUTS = {
    "Grad": "grad",
    "LearningRate": "lr",
    "Beta1Tensor": "beta1_tensor",
    "Beta2Tensor": "beta2_tensor",
    "EpsilonTensor": "epsilon_tensor",
    "SkipUpdate": "skip_update",
}
_ADAM = {
    "inputs": _ADAM_STATE | _ADAM_INPUTS,
    "outputs": {f"{slot}Out": name for slot, name in _ADAM_STATE.items()},
}
_BINARY = {"inputs": {"X": "a", "Y": "b"}, "outputs": {"Out": "y"}}
_CONV = {"inputs": {"Input": "x", "Filter": "weight"}, "outputs": {"Output": "y"}}
_WINDOW: dict[str, Any] = {"strides": "stride", "paddings": "padding", "dilations": "dilation"}
_SCAN_MODES = ("exclusive", "flatten", "reverse")
_AS_IN_PADDLE = (
    "abs", "celu", "elu", "erf", "exp", "expm1", "gelu", "log", "log1p", "log_softmax", "mean", "mish",
    "relu", "rsqrt", "selu", "sigmoid", "silu", "softmax", "sqrt", "sum", "tanh",
)  # fmt: skip
_ELEMENTWISE = {
    "add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "pow", "max": "maximum",
    "min": "minimum",
}  # fmt: skip


def _adam(attrs: dict[str, Any]) -> dict[str, Any]:
    """These two concern sparse gradients only."""
    return {
        name: v for name, v in attrs.items() if name not in ("lazy_mode", "min_row_size_to_use_multithread")
    }


def _group_norm(attrs: dict[str, Any]) -> dict[str, Any]:
    return attrs | {"data_layout": "NCHW"} if attrs.get("data_layout") == "AnyLayout" else attrs


def _layer_norm(attrs: dict[str, Any]) -> dict[str, Any]:
    return {"begin_norm_axis": 1} | attrs


def _matmul(attrs: dict[str, Any]) -> dict[str, Any]:
    rest = dict(attrs)
    for name in ("trans_x", "trans_y"):
        if rest.pop(name, False):
            raise ValueError(f"matmul has no {name}; pass the transposed array, whose strides are kept")
    return rest


def _reduce(attrs: dict[str, Any]) -> dict[str, Any]:
    rest = dict(attrs)
    axis, keepdims = rest.pop("dim", (0,)), rest.pop("keep_dim", False)
    everything = rest.pop("reduce_all", False) or axis == ()
    return {"axis": None if everything else axis, "keepdims": keepdims} | rest


def _restated(
    defaults: dict[str, Any] | None = None, only: dict[str, Any] | None = None, **renamed: str
) -> Any:
    """Paddle's `defaults` apply, the attributes in `only` must have that value, and others are renamed."""

    def restate(attrs: dict[str, Any]) -> dict[str, Any]:
        rest = (defaults or {}) | attrs
        for name, value in (only or {}).items():
            if rest.pop(name, value) != value:
                raise ValueError(f"the catalogue's op has no {name} other than {value!r}")
        return {renamed.get(name, name): value for name, value in rest.items()}

    return restate


def _op_type(name: str, op: str, slots: dict[str, dict[str, str]], **more: Any) -> OpType:
    return OpType(name, op, slots["inputs"], slots["outputs"], **more)


OP_TYPES = (
    *(_op_type(name, name, _UNARY) for name in _AS_IN_PADDLE),
    _op_type("hard_swish", "hardswish", _UNARY),
    _op_type("logsigmoid", "log_sigmoid", _UNARY),
    _op_type("leaky_relu", "leaky_relu", _UNARY, attrs=_restated({"alpha": 0.02}, alpha="negative_slope")),
    _op_type("softplus", "softplus", _UNARY, attrs=_restated(only={"beta": 1, "threshold": 20})),
    _op_type("cumsum", "cumsum", _UNARY, attrs=_restated(only=dict.fromkeys(_SCAN_MODES, False))),
    *(_op_type(f"reduce_{op}", op, _UNARY, attrs=_reduce) for op in ("max", "mean", "min", "sum")),
    *(
        _op_type(f"elementwise_{name}", op, _BINARY, attrs=_restated(only={"axis": -1}))
        for name, op in _ELEMENTWISE.items()
    ),
    _op_type("where", "where", {**_BINARY, "inputs": {"Condition": "condition", **_BINARY["inputs"]}}),
    _op_type("conv2d", "conv2d", _CONV, attrs=_restated(only={"data_format": "NCHW"}, **_WINDOW)),
    *(_op_type(name, "matmul", _BINARY, attrs=_matmul) for name in ("matmul", "matmul_v2")),
    *(_op_type(name, "adam_raw", _ADAM, attrs=_adam) for name in ("adam", "adam_raw")),
    _op_type("group_norm", "group_norm", _NORM, attrs=_group_norm),
    _op_type("layer_norm", "layer_norm", _NORM, attrs=_layer_norm, flat_outputs=("mean", "variance")),
)
