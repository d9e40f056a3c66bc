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
_MATMUL = {"inputs": {"X": "a", "Y": "b"}, "outputs": {"Out": "y"}}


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


def _op_type(name: str, op: str, slots: dict[str, dict[str, str]], **more: Any) -> OpType:
    return OpType(name, op, slots["inputs"], slots["outputs"], **more)


OP_TYPES = (
    *(_op_type(name, name, _UNARY) for name in ("gelu", "mean", "relu", "softmax", "sum")),
    *(_op_type(f"reduce_{op}", op, _UNARY, attrs=_reduce) for op in ("mean", "sum")),
    *(_op_type(name, "matmul", _MATMUL, attrs=_matmul) for name in ("matmul", "matmul_v2")),
    *(_op_type(name, "adam_raw", _ADAM, attrs=_adam) for name in ("adam", "adam_raw")),
    _op_type("group_norm", "group_norm", _NORM, attrs=_group_norm),
    _op_type("layer_norm", "layer_norm", _NORM, attrs=_layer_norm, flat_outputs=("mean", "variance")),
)
