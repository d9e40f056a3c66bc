import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from . import _windows
from ._calls import INFINITIES, INTEGERS, shaped

# The axes of a and b. B and H are batch axes, and 1 is an axis that broadcasts.
_FORMS = (
    "MK,KN",
    "BMK,BKN",
    "BMK,KN",
    "MK,BKN",
    "BHMK,BHKN",
    "B1MK,1HKN",
    "K,KN",
    "MK,K",
    "K,K",
    "BMK,K",
    "K,BKN",
)
_USUAL_SIZES = {"B": 2, "H": 3, "M": 3, "N": 4, "K": 5}
_MOST_TAPS = 2**23


def _matmul(pick: Picker) -> dict[str, Any]:
    form = pick.one_of("form", *_FORMS)
    sizes = {"1": 1} | {axis: pick.size(axis, usual) for axis, usual in _USUAL_SIZES.items() if axis in form}
    a, b = (tuple(sizes[axis] for axis in axes) for axes in form.split(","))
    return {"a": a, "b": b}


def _linear(pick: Picker) -> dict[str, Any]:
    rows, outputs, inputs = (
        pick.shape("rows", ranks=(1, 0, 2)),
        pick.size("outputs", 4),
        pick.size("inputs", 3),
    )
    return {"x": (*rows, inputs), "weight": (outputs, inputs), "bias": (outputs,)}


def _conv(pick: Picker, rank: int = 2) -> dict[str, Any]:
    samples, groups = pick.size("samples", 2), pick.size("groups", 2, least=1)
    filters, width = pick.size("filters per group", 2, least=1), pick.size("channels per group", 3, least=1)
    kernel, padding, dilation = (
        f(pick, rank) for f in (_windows.kernel_size, _windows.padding, _windows.dilation)
    )
    least = [d * (k - 1) + 1 - 2 * p for k, p, d in zip(kernel, padding, dilation, strict=True)]
    stride = _windows.stride(pick, rank)
    attrs = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    x = (samples, groups * width, *_windows.image(pick, least, stride))
    return {"x": x, "weight": (groups * filters, width, *kernel), "bias": (groups * filters,), **attrs}


def _conv_transpose2d(pick: Picker) -> dict[str, Any]:
    call = _conv(pick)
    (samples, channels, *image), (filters, _, *kernel) = call["x"], call["weight"]
    kernel = [min(size, 4) for size in kernel]  # as decoders have it
    further = pick.one_of("output_padding", (1, 0), (0, 0), (1, 2))
    # The input grows until the padding leaves an output.
    least = [
        1 + -(-max(2 * p - d * (k - 1), 0) // s)
        for k, p, d, s in zip(kernel, call["padding"], call["dilation"], call["stride"], strict=True)
    ]
    # Each pixel becomes a stride's worth of windows, so a long input would take gigabytes to judge.
    sizes, each = [samples, *image], channels * math.prod((*kernel, *call["stride"]))
    while math.prod(sizes) * each > _MOST_TAPS and max(sizes) > 1:
        sizes[sizes.index(max(sizes))] -= max(sizes) // 2
    return call | {
        "x": (sizes[0], channels, *map(max, sizes[1:], least)),
        "weight": (channels, filters // call["groups"], *kernel),
        "output_padding": tuple(
            min(more, step - 1) for more, step in zip(further, call["stride"], strict=True)
        ),
    }


def _causal_conv1d(pick: Picker) -> dict[str, Any]:
    x = pick.size("samples", 2), pick.size("channels", 3, least=1), pick.size("length", 6, least=1)
    weight = (x[1], pick.one_of("taps", 4, 2, 3, 1))
    return {"x": x, "weight": weight, "bias": x[1:2], "activation": pick.one_of("activation", None, "silu")}


def _addmm(pick: Picker) -> dict[str, Any]:
    m, n, k = (pick.size(axis, _USUAL_SIZES[axis]) for axis in "MNK")
    biases = {"full": (m, n), "row": (n,), "column": (m, 1), "scalar": ()}
    factors = {"beta": pick.one_of("beta", 0.5, 1.0, 0.0), "alpha": pick.one_of("alpha", -1.5, 1.0)}
    return {"bias": biases[pick.one_of("bias", *biases)], "a": (m, k), "b": (k, n), **factors}


def _any_nonfinite_weight(x: Any, weight: Any, bias: Any, **attrs: Any) -> dict[str, Any]:
    return {"weight": ~np.isfinite(weight)}


def _gradients_beside_nonfinite(x: Any, weight: Any, bias: Any, **attrs: Any) -> dict[str, Any]:
    """A kernel may multiply any element by the zeros that it pads with."""
    return {"dx": not np.isfinite(weight).all(), "dweight": not np.isfinite(x).all()}


def _nonfinite_weights(x: Any, weight: Any, bias: Any, **attrs: Any) -> dict[str, Any]:
    """One kernel multiplies them by the padding, or by the zeros between strides. Another skips those."""
    meets_zeros = np.any(attrs["padding"]) or np.any(np.greater(attrs["stride"], 1))
    return {"weight": ~np.isfinite(weight) & meets_zeros}


def _channels_of_nonfinite_weights(x: Any, weight: Any, bias: Any, *, groups: int, **attrs: Any) -> Any:
    """A backward pass that is a convolution pads the cotangent, and so multiplies them by zeros too."""
    filters, channels, *window = weight.shape
    if max(window) == 1 and not np.any(np.greater(attrs["stride"], 1)):
        return {}
    by_group = ~np.isfinite(weight).reshape(groups, filters // groups, channels, *window)
    return {"dx": by_group.any(axis=(1, *range(3, by_group.ndim))).reshape(-1, *[1] * len(window))}


def _layer(inputs: int, filters: int, size: int, kernel: int, stride: int) -> dict[str, Any]:
    channels = {"samples": 1, "groups": 1, "channels per group": inputs, "filters per group": filters}
    window = {"kernel": (kernel, kernel), "stride": (stride, stride), "padding": (kernel // 2, kernel // 2)}
    return channels | window | {"height": size, "width": size}


_convolution = partial(
    Op, unspecified_where=_nonfinite_weights, unspecified_results=_channels_of_nonfinite_weights
)
_padded = partial(
    Op, unspecified_where=_any_nonfinite_weight, unspecified_results=_gradients_beside_nonfinite
)

OPS = (
    Op(
        reference.matmul,
        _matmul,
        exact_dtypes=INTEGERS,
        invalid={"inner sizes that differ": {"b": (4, 4)}},
        models={
            "GPT-2, scores": {"form": "BMK,BKN", "B": 12, "M": 256, "K": 64, "N": 256},
            "Llama, projection": {"M": 16, "K": 4096, "N": 4096},
        },
    ),
    Op(
        reference.linear,
        _linear,
        invalid={
            "inputs that differ in number": {"weight": (4, 2)},
            "a bias that is too short": {"bias": (3,)},
        },
        models={
            "ResNet-50, classifier": {**shaped("rows", 32), "inputs": 2048, "outputs": 1000},
            "GPT-2, feed-forward": {**shaped("rows", 1, 128), "inputs": 768, "outputs": 3072},
            "Llama, projection": {**shaped("rows", 1, 16), "inputs": 4096, "outputs": 4096},
        },
    ),
    _convolution(
        reference.conv2d,
        _conv,
        lookalikes={
            "a true convolution, with the weight flipped": lambda x, weight, bias, **attrs: reference.conv2d(
                x, weight[..., ::-1, ::-1], bias, **attrs
            )
        },
        large=_windows.LARGE_DILATED,
        invalid={"a weight with too few channels": {"weight": (4, 2, 3, 2)}},
        models={
            "ResNet-50, stem": _layer(3, 64, 224, 7, 2),
            "ResNet-50, first stage": _layer(64, 64, 56, 3, 1),
            "ResNet-50, last stage": _layer(2048, 512, 7, 1, 1),
        },
    ),
    _convolution(
        reference.conv1d,
        partial(_conv, rank=1),
        large=_windows.LARGE_1D,
        models={
            "Whisper, stem": {"groups": 1, "channels per group": 80, "filters per group": 384, "width": 3000}
        },
    ),
    _convolution(
        reference.conv3d,
        partial(_conv, rank=3),
        models={
            "a video network": {"channels per group": 16, "filters per group": 16, "height": 28, "width": 28}
        },
    ),
    _padded(reference.conv_transpose2d, _conv_transpose2d, models={"a decoder": _layer(128, 64, 16, 3, 2)}),
    _padded(
        reference.causal_conv1d,
        _causal_conv1d,
        unspecified=INFINITIES,
        is_composite=True,
        models={"Mamba": {"samples": 1, "channels": 1536, "length": 256, "activation": "silu"}},
    ),
    Op(
        reference.addmm,
        _addmm,
        unspecified=INFINITIES,  # alpha may go on an operand first, and overflow there
        invalid={"inner sizes that differ": {"b": (4, 4)}},
        models={
            "GPT-2, feed-forward": {"M": 128, "K": 768, "N": 3072, "bias": "row", "beta": 1.0, "alpha": 1.0}
        },
    ),
)
