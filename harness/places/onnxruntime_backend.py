"""ONNX Runtime as a place, forward only. Its ops are in `onnxruntime_ops`; this module loads without it."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from .backend import Convention, Kernel
from .numpy_backend import NumpyBackend

_REFUSALS = re.compile(
    # No kernel for this dtype.
    r"\[ONNXRuntimeError\] : 9 : NOT_IMPLEMENTED"
    # The operator's schema lacks this dtype, or wants one dtype throughout.
    r"|Type Error: Type 'tensor\(\w+\)' of input parameter \(x\d\)"
    r"|Type Error: Type parameter \(T\) of Optype \(\w+\) bound to different types"
)
_LOOSE = {
    ("attention", "float16"),  # the scores and the weights are stored in the half type
    ("celu", "float16"),  # alpha is cast to the type of x, as ONNX defines it
    ("celu", "bfloat16"),
    ("cross_entropy", "float16"),  # a chain of operators
    ("silu", "bfloat16"),  # ScaledSiLU is defined to round its sigmoid
}


def _with_rstd(y: Any, mean: Any, variance: Any, *, epsilon: Any, **attrs: Any) -> tuple[Any, Any, Any]:
    return y, mean, 1 / np.sqrt(variance + epsilon)


class OnnxRuntimeBackend(NumpyBackend):
    """The runtime reads NumPy's memory, so its arrays are NumPy's."""

    places = ("cpu",)
    requires = "onnxruntime"
    loose: ClassVar[Collection[tuple[str, str, str]]] = {(op, dtype, "forward") for op, dtype in _LOOSE}
    conventions: ClassVar[Mapping[str, Convention]] = {
        "layer_norm": Convention(_with_rstd, ("y", "mean", "rstd")),
    }

    @classmethod
    def notes(cls, device: str, mode: str) -> tuple[str, ...]:
        return ("ONNX Runtime is for inference, so only forward is judged",)

    def kernels(self) -> Mapping[str, Kernel]:
        from .onnxruntime_ops import KERNELS

        return KERNELS

    def declines(self, error: BaseException) -> bool:
        return super().declines(error) or bool(_REFUSALS.search(str(error)))
