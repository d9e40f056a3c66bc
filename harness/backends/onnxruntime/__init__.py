"""ONNX Runtime as a place, forward only. Its ops are in `ops`; this module loads without it."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import ClassVar

import numpy as np

from ...core.errors import UsageError
from ...core.seam import FALLS_BACK
from ...places.backend import BIASED_RUNNING_VARIANCE, RSTD, Convention, Kernel
from .. import without_tf32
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
    plug_in_modes = ("",)
    requires = "onnxruntime"
    oldest = (1, 32)
    script = f"{__name__}.script"
    provider: tuple[str, int, str] | None = None  # the arguments of `use_provider`, unless it is the CPU's
    float32_attributes = True
    winograd = (("cuda", "conv2d"), ("tensorrt", "conv2d"))
    loose: ClassVar[Collection[tuple[str, str, str]]] = {(op, dtype, "forward") for op, dtype in _LOOSE}
    conventions: ClassVar[Mapping[str, Convention]] = {
        "batch_norm": BIASED_RUNNING_VARIANCE,
        "layer_norm": RSTD,
    }

    @classmethod
    def find_place(cls, name: str) -> tuple[str, str] | None:
        """A provider goes by its name in any case, with or without its ending."""
        return super().find_place(re.sub("executionprovider", "", name.lower()))

    def __init__(self, device: str = "cpu", mode: str = "") -> None:
        super().__init__(device, mode)
        if not self.is_listed(device):
            from .providers import provider_named

            self.provider = provider_named(device)

    def kernels(self) -> Mapping[str, Kernel]:
        from .ops import KERNELS, use_provider

        if self.provider:
            without_tf32()
            use_provider(*self.provider)
            try:
                with suppress(NotImplementedError), self.without_fallback():
                    KERNELS["relu"](np.ones(1, np.float32))
            except Exception as error:
                if "EP_FAIL" in str(error):
                    raise UsageError(f"{self.provider[0]} does not start: {error}") from error
        return KERNELS

    @contextmanager
    def without_fallback(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if "fallback to CPU EP has been explicitly disabled" in str(error):
                raise NotImplementedError(f"the operator {FALLS_BACK}") from None
            raise

    def declines(self, error: BaseException) -> bool:
        return super().declines(error) or bool(_REFUSALS.search(str(error)))
