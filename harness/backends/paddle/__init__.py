"""Paddle as a place. This module loads without Paddle; calls that need translating are in `ops`."""

import itertools
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ...core.errors import UsageError
from ...core.formats import DTYPES, Array, Shape
from ...core.seam import FALLS_BACK, Request
from ...places.backend import BIASED_RUNNING_VARIANCE, Convention, Kernel, as_tuple
from ...places.settings import Setting, set_to
from .. import BACKWARD, BOTH, FORWARD, Row, Rows, ZeroCopyBackend, without_tf32
from .training import PaddleTraining

_REFUSALS = re.compile(
    # The dispatcher has no kernel for the dtype.
    r"NotFound(\)|Error:) The kernel .* is not registered|There are no kernels which are registered"
    # The same, found by a static op's Python wrapper.
    r"|The data type of '\w+' in \w+ must be .* but received (float16|uint16|bfloat16)"
    # Or as the op is added to a program.
    r"|\(InvalidType\) Check data type error for op|kernel output args \(0\) defs should equal"
    # Calls that it refuses by design.
    r"|'begin_norm_axis' in Op\(LayerNorm\) should be greater than zero"
    r"|MKL-DNN Layer Norm supports only last logical axis"
    r"|'epsilon' in Op\(\w+\) should be between ?0.0 and 0.001"
    r"|don't support weight_decay with sparse parameters"
)
_FALLBACK = "FLAGS_enable_api_kernel_fallback"
_NO_FALLBACK = re.compile(rf"of kernel `(\w+)` is not registered.*{_FALLBACK}", re.DOTALL)


def _zeroed_from_an_overflow_on(found_inf: Any, *grads: Any, **attrs: Any) -> list[Any]:
    """Paddle says not to use the gradients after an overflow. It multiplies the rest of the list by 0."""
    spoilt = itertools.accumulate((not np.all(np.isfinite(grad)) for grad in grads), operator.or_)
    return [
        found_inf,
        *(grad * 0 if is_spoilt else grad for grad, is_spoilt in zip(grads, spoilt, strict=True)),
    ]


_UNSCALE = Convention(_zeroed_from_an_overflow_on, ("found_inf", "grad0", "grad1", "grad2"))
_FUNCTIONAL = "paddle.nn.functional"
ROWS = Rows(
    Row("abs add cast cumsum divide exp expand log log1p maximum minimum reshape rsqrt sqrt", "paddle"),
    Row("subtract tanh where", "paddle"),
    Row("celu conv2d elu gelu hardswish leaky_relu log_sigmoid mish mse_loss relu selu", _FUNCTIONAL),
    Row("sigmoid silu softmax softplus softsign swiglu", _FUNCTIONAL),
    Row("bce_with_logits", f"{_FUNCTIONAL}:binary_cross_entropy_with_logits"),
    Row("batch_norm", convention=BIASED_RUNNING_VARIANCE),
    Row("check_finite_and_unscale", convention=_UNSCALE),
    # Chains of tensor ops.
    Row("attention", loose=BOTH),
    Row("sgd", loose=FORWARD),
    # oneDNN's approximations can turn over a rounding to bfloat16.
    Row("log_softmax", _FUNCTIONAL, FORWARD),
    # The formula is evaluated in the half type.
    Row("erf expm1 pow", "paddle", BACKWARD),
    # Each part of a gradient is stored, and then they are summed.
    Row("matmul multiply", "paddle", BACKWARD),
    Row("adaptive_avg_pool2d", _FUNCTIONAL, BACKWARD),
    Row("avg_pool2d embedding max_pool2d", loose=BACKWARD),
    # The same, and the product is stored before the bias is added. This form's weight is (outputs, inputs).
    Row("linear", "paddle.compat.nn.functional", BOTH),
)


class PaddleBackend(ZeroCopyBackend):
    places = ("cpu", "cpu:static")
    plug_in_modes = ("",)  # a program falls back to the CPU unseen
    requires = "paddle"
    oldest = (3, 3)
    uploads_in_place = True
    varied_settings: ClassVar[Mapping[str, tuple[str, Any]]] = {
        "under a default dtype of float64": ("default dtype", "float64"),
        "under no_grad": ("grad mode", False),
    }
    script = f"{__name__}.script"
    distribution = "paddlepaddle"
    training = PaddleTraining
    winograd = (("gpu", "conv2d"),)
    dense_modes = ("static",)
    float32_attributes = True
    conventions, loose = ROWS.conventions, ROWS.loose

    @classmethod
    def notes(cls, device: str, mode: str) -> tuple[str, ...]:
        return ("a program is fed contiguous copies, so layouts and stray writes are not seen",) * (
            mode == "static"
        )

    def __init__(self, device: str = "cpu", mode: str = "") -> None:
        # Otherwise it logs every exception in a backward pass, and each start of the executor.
        os.environ.setdefault("GLOG_minloglevel", "2")
        import paddle

        super().__init__(device, mode)
        self._paddle, self._is_host = paddle, self.is_listed(device)
        if not self._is_host:
            try:
                self._place = paddle.device._convert_to_place(device)
            except ValueError as error:
                cause = " ".join(str(error).split())
                raise UsageError(f"Paddle {paddle.__version__} has no device {device!r} ({cause})") from error
            self.shares_storage = True
            self.probe_strides()

    def kernels(self) -> Mapping[str, Kernel]:
        from .ops import KERNELS
        from .static import as_program

        # Only a place asks for these. Its crashes are reported by the harness, without Paddle's stack dump.
        self._paddle.disable_signal_handler()
        self._paddle.set_device(self.device)
        if not self._is_host:
            without_tf32()
        if self.mode == "static":
            # Ops run in the caller's thread, and not in a pool that each executor starts.
            self._paddle.set_flags({"FLAGS_enable_pir_in_executor_trace_run": True})
            # A program has no sparse gradients: there, even a sparse embedding gives a dense one.
            return {name: partial(as_program, KERNELS[name]) for name in KERNELS if name != "sparse_adam"}
        return {**KERNELS, "relu_": self._paddle.nn.functional.relu_}

    @contextmanager
    def calling(self, request: Request) -> Iterator[None]:
        """A test may have switched static mode on, in which no eager tensor can be touched."""
        with set_to(self.process_settings()["dynamic mode"], True):
            yield

    def process_settings(self) -> Mapping[str, Setting]:
        paddle = self._paddle
        return {
            "default dtype": Setting(paddle.get_default_dtype, paddle.set_default_dtype),
            "grad mode": Setting(paddle.is_grad_enabled, paddle.set_grad_enabled),
            "dynamic mode": Setting(
                paddle.in_dynamic_mode,
                lambda is_on: paddle.disable_static() if is_on else paddle.enable_static(),
            ),
        }

    def upload(self, memory: Array) -> Any:
        if self._is_host:
            return super().upload(memory)
        self.require_dtype(memory.dtype, self._moved)
        return self._moved(memory)

    def _moved(self, values: Array) -> Any:
        bits = values.view(np.uint16) if values.dtype == DTYPES["bfloat16"] else values
        return self._paddle.Tensor(value=bits, place=self._place)

    def overwrite(self, memory: Any, values: Array) -> None:
        if self._is_host:
            return super().overwrite(memory, values)
        memory.copy_(self._moved(values), True)
        return None

    def view(self, memory: Any, start: int, shape: Shape, strides: Shape, offset: int) -> Any:
        if self.is_dense:
            # Without a kernel, which the device may lack.
            alias = self._paddle.Tensor()
            alias.get_tensor()._share_data_with(memory.get_tensor())._set_dims(shape)
            return alias
        if self.shares_storage:
            return self._paddle.as_strided(memory, shape, strides, offset * memory.element_size()).detach()
        # A storage of its own, so that only an "offset" operand has a storage offset.
        values = memory.values[start:]
        if values.dtype == DTYPES["bfloat16"]:
            values = values.view(np.uint16)  # which to Paddle means bfloat16
        storage = self._paddle.Tensor(value=values, place=self._paddle.CPUPlace(), zero_copy=True)
        return self._paddle.as_strided(storage, shape, strides, offset * values.itemsize).detach()

    def download(self, array: Any) -> Array | None:
        if not isinstance(array, self._paddle.Tensor) or not array.is_dense():
            return super().download(array)
        values: Array = array.numpy()
        return values.view(DTYPES["bfloat16"]) if array.dtype == self._paddle.bfloat16 else values

    def device_of(self, array: Any) -> str:
        name = str(getattr(array, "place", "cpu")).removeprefix("Place(").removesuffix(")")
        return "cpu" if name.endswith("_pinned") else name

    def strays(self, array: Any) -> str | None:
        is_elsewhere = isinstance(array, self._paddle.Tensor) and array.place.is_cpu_place()
        return "cpu" if is_elsewhere and array.size else None

    def synchronize(self) -> None:
        if not self._is_host:
            self._paddle.device.synchronize(self._place)

    @contextmanager
    def without_fallback(self) -> Iterator[None]:
        if self._is_host:
            yield
            return
        flags = self._paddle.base.core.globals()
        setting = Setting(partial(flags.__getitem__, _FALLBACK), partial(flags.__setitem__, _FALLBACK))
        try:
            with set_to(setting, False):
                yield
        except Exception as error:
            if found := _NO_FALLBACK.search(str(error)):
                raise NotImplementedError(f"{found[1]} {FALLS_BACK}") from None
            raise

    def declines(self, error: BaseException) -> bool:
        # A program hands bfloat16 to oneDNN, which says no more than this on a processor without it.
        lacks_bfloat16 = str(error) == "std::exception" and not self._paddle.base.core.supports_bfloat16()
        return super().declines(error) or lacks_bfloat16 or bool(_REFUSALS.search(str(error)))

    def differentiate(
        self, function: Kernel, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Any, Callable[[Sequence[Any]], Sequence[Any]] | None]:
        if self.mode == "static":
            from .static import as_program, gradients

            return as_program(function, *inputs), partial(gradients, function, inputs, wanted)
        leaves = [inputs[position] for position in wanted]
        for leaf in leaves:
            leaf.stop_gradient = False
        with self._paddle.enable_grad():
            returned = function(*inputs)
        outputs = as_tuple(returned)
        live = [i for i, output in enumerate(outputs) if not getattr(output, "stop_gradient", True)]

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            used = [i for i in live if cotangents[i] is not None]
            roots, seeds = [outputs[i] for i in used], [cotangents[i] for i in used]
            return list(self._paddle.grad(roots, leaves, seeds, allow_unused=True))

        return returned, pullback if live else None
