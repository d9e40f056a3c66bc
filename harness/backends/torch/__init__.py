"""PyTorch as a place. This module loads without PyTorch; calls that need translating are in `ops`."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

from ...core.errors import UsageError
from ...core.formats import DTYPES, FOUR_BITS, Array, Shape, is_foreign, name_of, unpacked
from ...core.seam import Request
from ...places.backend import NORM_IN_STORAGE_TYPE, RSTD, Backend, Kernel, as_tuple
from ...places.hardware import CUDA, PLUG_IN, kind_of, why_no_driver
from ...places.settings import Setting
from .. import BACKWARD, BOTH, FORWARD, Row, Rows
from .training import TorchTraining

# How PyTorch stops a forward-only kernel that leaves autograd through .numpy(), DLPack or out=.
_OUTSIDE_AUTOGRAD = r"call numpy\(\) on Tensor that requires grad|that require gradient|with out="
_REFUSALS = re.compile(
    f"{_OUTSIDE_AUTOGRAD}|Attempting to unscale FP16 gradients|no autograd formula was registered"
    "|No working C\\+\\+ compiler"
)
_PRODUCTS = ("attention", "conv2d", "linear", "matmul")
_NORM = replace(RSTD, in_storage_type=("mean", "rstd"))
_FUNCTIONAL = "torch.nn.functional"
ROWS = Rows(
    Row("abs add exp log maximum minimum relu relu_ reshape sqrt subtract tanh where", "torch"),
    Row("celu elu hardswish leaky_relu mish selu silu softplus", _FUNCTIONAL),
    # Kernels that store an intermediate in the half type, or are a chain of tensor ops.
    Row("rsqrt", "torch", BOTH),
    Row("linear mse_loss softsign", _FUNCTIONAL, BOTH),
    Row("bce_with_logits", f"{_FUNCTIONAL}:binary_cross_entropy_with_logits", BOTH),
    Row("attention cross_entropy instance_norm log_softmax logsumexp softmax", loose=BOTH),
    Row("adam adamw momentum rope sgd sparse_adam", loose=FORWARD),
    Row("clip_by_global_norm", loose=FORWARD, convention=NORM_IN_STORAGE_TYPE),
    # Autograd's formula is a chain of tensor ops.
    Row("divide erf expm1 log1p pow sigmoid", "torch", BACKWARD),
    Row("log_sigmoid", f"{_FUNCTIONAL}:logsigmoid", BACKWARD),
    Row("var", loose=BACKWARD),
    # Forward stored the statistics in the half type.
    Row("batch_norm", loose=BACKWARD),
    Row("group_norm layer_norm", loose=BACKWARD, convention=_NORM),
    # Each part of a gradient is stored, and then they are summed.
    Row("matmul multiply", "torch", BACKWARD),
    Row("adaptive_avg_pool2d avg_pool2d conv2d max_pool2d", _FUNCTIONAL, BACKWARD),
    Row("embedding", loose=BACKWARD),
    Row(
        "ceil clamp floor greater greater_equal less less_equal not_equal round sign trunc tril triu", "torch"
    ),
    Row("logical_and logical_not logical_or masked_fill", "torch"),
    Row("equal", "torch:eq"),
    Row("acos addmm asin atan atan2 cos reciprocal remainder sin tan", "torch", BACKWARD),
    Row("avg_pool1d avg_pool3d conv1d conv3d max_pool1d max_pool3d", _FUNCTIONAL, BACKWARD),
    Row("conv_transpose2d kl_div", _FUNCTIONAL, BOTH),
    Row("linear_cross_entropy", loose=BOTH),
    Row("adadelta adagrad adamax muon nadam radam rmsprop", loose=FORWARD),
    Row(
        "cumprod embedding_bag grid_sample index_add interpolate lstm_cell normalize prod",
        loose=BOTH,
    ),
    Row("grouped_matmul pad vector_norm", loose=BACKWARD),
)


class TorchBackend(Backend):
    places = (
        *("cpu", "cpu:compile", "cpu:foreach", "cpu:fused"),
        *("cuda", "cuda:foreach", "cuda:fused", "cuda:tf32"),
    )
    plug_in_modes = ("", "compile", "foreach", "fused")
    requires = "torch"
    oldest = (2, 6)
    uploads_in_place = packs_four_bits = True
    storage_dtypes = tuple(name for name in DTYPES if name not in FOUR_BITS)
    varied_settings: ClassVar[Mapping[str, tuple[str, Any]]] = {
        "under a default dtype of float64": ("default dtype", "float64"),
        "under deterministic algorithms": ("deterministic algorithms", 2),  # torch.empty then holds NaN
        "on 3 threads": ("threads", 3),
        "without oneDNN": ("mkldnn.enabled", False),
        "under no_grad": ("grad mode", False),
    }
    script = f"{__name__}.script"
    training = TorchTraining
    strict_modes = ("fused",)
    tf32_modes = ("tf32",)
    winograd = (("cuda", "conv2d"),)
    signatures: ClassVar[Mapping[str, Mapping[str, int]]] = {"compile": {"quick": 6, "standard": 24}}
    # Nesterov's direction is formed in the gradient.
    scratch: ClassVar[Mapping[tuple[str, str], tuple[str, ...]]] = {("foreach", "momentum"): ("grad",)}
    conventions, loose = ROWS.conventions, ROWS.loose

    @classmethod
    def why_unavailable(cls, device: str) -> str | None:
        return super().why_unavailable(device) or (why_no_driver() if cls.traits(device) is CUDA else None)

    @classmethod
    def notes(cls, device: str, mode: str) -> tuple[str, ...]:
        state = "on" if mode == "tf32" else "off"
        note = f"TF32 is {state}, and half-precision products accumulate in float32"
        return (note,) if cls.traits(device) is CUDA else ()

    def __init__(self, device: str = "cpu", mode: str = "") -> None:
        if "torch" not in sys.modules:
            # Between calls, OpenMP's threads would spin on the cores that the reference needs.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        import torch

        super().__init__(device, mode)
        self._torch = torch
        self._is_plug_in = self.traits(device) is PLUG_IN
        if self.traits(device) is CUDA and not torch.cuda.is_available():
            raise UsageError(f"PyTorch {torch.__version__} sees no GPU")
        if not self.is_listed(device):
            from .devices import require_device

            require_device(device)
        if self._is_plug_in:
            # A pointer into a device's storage need not be one to that device.
            self.shares_storage = True
            self.probe_strides()

    def own_model(self) -> str | None:
        name = getattr(self._module, "get_device_name", None)
        return name and str(name(self._torch.device(self.device).index or 0))

    @property
    def _module(self) -> Any:
        """Such as torch.xpu. A plug-in may have none."""
        return getattr(self._torch, kind_of(self.device), None)

    def without_fallback(self) -> AbstractContextManager[None]:
        if not self._is_plug_in:
            return nullcontext()
        from .devices import refusing_fallback

        return refusing_fallback(kind_of(self.device))

    def kernels(self) -> Mapping[str, Kernel]:
        from .ops import KERNELS, in_mode, set_product_precision

        # Only a place asks for these. A user's own kernel keeps whatever settings its user chose.
        if self.traits(self.device) is CUDA:
            set_product_precision(tf32=self.mode == "tf32")
        if ":" in self.device and hasattr(self._module, "set_device"):
            self._module.set_device(self._torch.device(self.device).index)
        if self.mode == "compile":
            from .compiled import compiled

            return compiled(KERNELS | in_mode(""))
        if self.mode == "tf32":
            return {name: KERNELS[name] for name in _PRODUCTS}
        return in_mode(self.mode) if self.mode else {**KERNELS, **in_mode("")}

    def calling(self, request: Request) -> AbstractContextManager[None]:
        """Whatever mode the caller is in, a gradient can be taken."""
        return self._torch.inference_mode(False)

    def process_settings(self) -> Mapping[str, Setting]:
        from .settings import SETTINGS

        return SETTINGS

    def upload(self, memory: Array) -> Any:
        if self._is_plug_in:
            self.require_dtype(memory.dtype, self._moved)
        return self._moved(memory)

    def _moved(self, memory: Array) -> Any:
        name = name_of(memory.dtype)
        if name in FOUR_BITS or not hasattr(self._torch, name):
            raise NotImplementedError(f"this PyTorch has no tensor of single {name} values")
        tensor = self._torch.from_numpy(memory.view(f"i{memory.itemsize}") if is_foreign(name) else memory)
        tensor = (tensor.view(getattr(self._torch, name)) if is_foreign(name) else tensor).to(self.device)
        self.synchronize()
        return tensor

    def as_pairs(self, array: Any, dtype: str) -> Any:
        return array.view(getattr(self._torch, dtype + "_x2" * dtype.startswith("float")))

    def overwrite(self, memory: Any, values: Array) -> None:
        memory.copy_(self.upload(values))
        self.synchronize()

    def view(self, memory: Any, start: int, shape: Shape, strides: Shape, offset: int) -> Any:
        if self.is_dense:
            return memory.reshape(shape).detach()
        if self.shares_storage:
            return memory.as_strided(shape, strides, offset).detach()
        # A storage of its own, so that only an "offset" operand has a storage offset.
        storage = memory.untyped_storage()[start * memory.element_size() :]
        return memory.new_empty(0).set_(storage, offset, shape, strides)

    def download(self, array: Any) -> Array | None:
        if not isinstance(array, self._torch.Tensor) or array.is_sparse:
            return None
        self.synchronize()
        host = array.detach().cpu()
        if host.dtype == self._torch.bfloat16:
            return host.view(self._torch.int16).numpy(force=True).view(DTYPES["bfloat16"])
        if (name := str(host.dtype).removeprefix("torch.")).startswith("float8"):
            return host.view(self._torch.uint8).numpy(force=True).view(name)
        if name.removesuffix("_x2") in FOUR_BITS:
            return unpacked(host.view(self._torch.uint8).numpy(force=True), name.removesuffix("_x2"))
        return host.numpy(force=True)

    def device_of(self, array: Any) -> str:
        return str(array.device)

    def strays(self, array: Any) -> str | None:
        names = (array.device.type, str(array.device)) if isinstance(array, self._torch.Tensor) else ()
        is_elsewhere = bool(names) and self.device not in names
        return str(array.device) if is_elsewhere else None

    def declines(self, error: BaseException) -> bool:
        if self._is_plug_in and re.search("float64|double|fp64", str(error), re.IGNORECASE):
            # PyTorch itself may ask for it, as its loss scaler does.
            try:
                self.require_dtype(DTYPES["float64"], self._moved)
            except NotImplementedError:
                return True
        lacks_compiler = self.mode == "compile" and str(error).startswith(
            f"KeyError: {kind_of(self.device)!r}"
        )
        return super().declines(error) or lacks_compiler or bool(_REFUSALS.search(str(error)))

    def differentiate(
        self, function: Kernel, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Any, Callable[[Sequence[Any]], Sequence[Any]] | None]:
        leaves = [inputs[position].requires_grad_() for position in wanted]
        with self._torch.enable_grad():
            returned = function(*inputs)
        outputs = as_tuple(returned)
        live = [i for i, output in enumerate(outputs) if getattr(output, "requires_grad", False)]

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            used = [i for i in live if cotangents[i] is not None]
            roots, seeds = (tuple([each[i] for i in used]) for each in (outputs, cotangents))
            if self._torch.overrides.has_torch_function((*roots, *leaves)):
                return list(self._torch.autograd.grad(roots, leaves, seeds, allow_unused=True))
            # As that function, which imports SymPy to compare shapes that are known to be equal.
            run = self._torch.autograd.graph._engine_run_backward
            return list(run(roots, seeds, False, False, tuple(leaves), True, accumulate_grad=False))

        return returned, pullback if live else None

    def synchronize(self) -> None:
        # A kernel that was given CPU tensors may still have used the GPU.
        if self._torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self._torch.cuda.synchronize(self.device if self.traits(self.device) is CUDA else None)
        if self._is_plug_in and hasattr(self._module, "synchronize"):
            self._module.synchronize()
