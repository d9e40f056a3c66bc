"""ONNX Runtime as a place, forward only. Its ops are in `ops`; this module loads without it."""

import re
from collections.abc import Collection, Mapping
from typing import ClassVar

from ...places.backend import BIASED_RUNNING_VARIANCE, RSTD, Convention, Kernel
from ..numpy import NumpyBackend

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


class OnnxRuntimeBackend(NumpyBackend):
    """The runtime reads NumPy's memory, so its arrays are NumPy's."""

    places = ("cpu",)
    requires = "onnxruntime"
    oldest = (1, 32)
    script = f"{__name__}.script"
    float32_attributes = True
    loose: ClassVar[Collection[tuple[str, str, str]]] = {(op, dtype, "forward") for op, dtype in _LOOSE}
    conventions: ClassVar[Mapping[str, Convention]] = {
        "batch_norm": BIASED_RUNNING_VARIANCE,
        "layer_norm": RSTD,
    }

    def kernels(self) -> Mapping[str, Kernel]:
        from .ops import KERNELS

        return KERNELS

    def declines(self, error: BaseException) -> bool:
        return super().declines(error) or bool(_REFUSALS.search(str(error)))
