"""An ATen call as a call of the catalogue's, which any place can run."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.catalogue import catalogue
from ...core.errors import UsageError
from ...core.formats import FORMATS
from ...core.op import Op
from ...core.seam import Buffer
from ...inputs.model_calls import ModelCall, require_valid
from ...inputs.sample import Sample
from ...oracle.aten.table import arguments, name_of
from ...places.binding import Slot
from .calls import OpCall

Given = Mapping[str, Any]
Row = Callable[[Given], tuple[str, Given]]  # the op, and its inputs and attributes

_SPELT = {
    "mul": "multiply",
    "div": "divide",
    "sub": "subtract",
    "neg": "negative",
    "mm": "matmul",
    "bmm": "matmul",
}


def _as(op: str, **sources: str) -> Row:
    return lambda given: (op, {name: given[source] for name, source in sources.items()})


def _reduction(op: str) -> Row:
    return lambda given: (
        op,
        {"x": given["self"], "axis": given.get("dim") or None, "keepdims": bool(given.get("keepdim"))},
    )


def _convolution(given: Given) -> tuple[str, Given]:
    names = (
        "weight",
        "bias",
        "stride",
        "padding",
        "dilation",
        "groups",
        *["output_padding"] * given["transposed"],
    )
    op = f"conv{'_transpose' * given['transposed']}{len(given['input'].shape) - 2}d"
    return op, {"x": given["input"], **{name: given[name] for name in names}}


def _max_pool(given: Given) -> tuple[str, Given]:
    sizes = {name: (list(given[name] or given["kernel_size"]) * 2)[:2] for name in _WINDOW}
    return "max_pool2d", {"x": given["self"], "ceil_mode": given["ceil_mode"], **sizes}


def _layer_norm(given: Given) -> tuple[str, Given]:
    axis = len(given["input"].shape) - len(given["normalized_shape"])
    return "layer_norm", {**_as("", **_NORM)(given)[1], "begin_norm_axis": axis}


_WINDOW = ("kernel_size", "stride", "padding", "dilation")
_NORM = {"x": "input", "scale": "weight", "bias": "bias", "epsilon": "eps"}
_ATTENTION = _as("attention", query="query", key="key", value="value", causal="is_causal", scale="scale")
_BATCH_NORM = _as(
    "batch_norm", **_NORM, running_mean="running_mean", running_variance="running_var", training="training"
)
_ROWS: dict[str, Row] = {
    "addmm": _as("addmm", bias="self", a="mat1", b="mat2", beta="beta", alpha="alpha"),
    "gelu": lambda given: ("gelu", {"x": given["self"], "approximate": given["approximate"] == "tanh"}),
    "embedding": _as("embedding", weight="weight", indices="indices"),
    "native_group_norm": _as("group_norm", **_NORM, groups="group"),
    "native_layer_norm": _layer_norm,
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    **dict.fromkeys(("native_batch_norm", "cudnn_batch_norm"), _BATCH_NORM),
    **dict.fromkeys(("_softmax", "_safe_softmax"), _as("softmax", x="self", axis="dim")),
    "_log_softmax": _as("log_softmax", x="self", axis="dim"),
    "cumsum": _as("cumsum", x="self", axis="dim"),
    **{name: _reduction(name) for name in ("sum", "mean", "logsumexp")},
    **{
        f"_scaled_dot_product_{kind}": _ATTENTION
        for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
    },
}
# By each backward op: its forward one, and the input that each of its results is the gradient of.
_BACKWARD = {
    "native_layer_norm_backward": ("native_layer_norm", ("x", "scale", "bias")),
    "native_group_norm_backward": ("native_group_norm", ("x", "scale", "bias")),
    "embedding_dense_backward": ("embedding", ("weight",)),
    "convolution_backward": ("convolution", ("x", "weight", "bias")),
}


def _translated(call: OpCall, name: str) -> tuple[str, Given]:
    """As a call of the op of this name. An argument that it lacks is None."""
    if name in _ROWS:
        return _ROWS[name](defaultdict(lambda: None, arguments(call.op, *call.around(call.inputs))))
    return _plain(_SPELT.get(name, name), call)


def as_gradients(call: OpCall, dtype: str) -> tuple[Op, Sample, Sequence[str]] | None:
    """For a backward op: the call whose gradients it computes, and the names of those."""
    forward, names = _BACKWARD.get(name_of(call.op), ("", ()))
    name, values = _translated(call, forward)
    if (op := catalogue().get(name)) is None:
        return None
    attrs = {key: tuple(x) if isinstance(x, list) else x for key, x in values.items() if key in op.attributes}
    inputs, wanted = tuple(map(values.get, op.inputs)), tuple(map(op.inputs.index, names))
    return op, Sample(dtype, inputs, op.complete_attrs(attrs), (), wanted, call.inputs[:1]), names


def catalogued(call: OpCall) -> ModelCall | None:
    """None if the catalogue has no such call."""
    (op, values), floats = _translated(call, name_of(call.op)), [x for x in call.inputs if x.dtype in FORMATS]
    if op not in catalogue() or not (floats and values):
        return None
    arrays = {name: x for name, x in values.items() if isinstance(x, Buffer)}
    attrs = {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}
    found = ModelCall(
        op,
        floats[0].dtype,
        {name: x.shape for name, x in arrays.items()},
        {name: x for name, x in attrs.items() if name not in catalogue()[op].inputs},
        {"indices": arrays["weight"].shape[0]} if op == "embedding" else {},
    )
    try:
        require_valid(found)
    except UsageError:
        return None
    return found


def _plain(name: str, call: OpCall) -> tuple[str, Given]:
    """An op of one name in both, with no attribute. A number stands as a scalar operand."""
    op = catalogue().get(name)
    if op is None or op.attributes or op.listed or len(call.binding.args) != len(op.inputs):
        return name, {}
    scalar = Buffer("float32", (), (), 0, b"")
    operands = (call.inputs[x.position] if isinstance(x, Slot) else scalar for x in call.binding.args)
    return name, dict(zip(op.inputs, operands, strict=True))
