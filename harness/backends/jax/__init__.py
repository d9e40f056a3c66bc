"""JAX and optax as a place. This module loads without them; calls that need translating are in `ops`."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import numpy as np

from ...core.errors import UsageError
from ...core.formats import DEFAULT_DTYPES, Array, Shape
from ...core.seam import Request, strided_view
from ...places.backend import NAN_WITHOUT_FREEDOM, NORM_IN_STORAGE_TYPE, Backend, Kernel, as_tuple
from ...places.settings import Setting
from .. import BACKWARD, BOTH, FORWARD, Row, Rows
from .training import JaxTraining, Parameter

# Each compiled program holds about 2 MB, and JAX keeps thousands.
_MOST_PROGRAMS = 400
_COMPILATION = "/jax/core/compile/backend_compile_duration"
_SETTINGS = ("jax_default_matmul_precision", "jax_numpy_rank_promotion", "jax_debug_nans", "jax_disable_jit")
ROWS = Rows(
    Row("abs argmax cumsum exp log matmul max mean min reshape sum transpose", "jax.numpy"),
    Row("var", "jax.numpy", convention=NAN_WITHOUT_FREEDOM),
    Row("relu", "jax.nn"),
    # A chain of primitives, each of which rounds to the half type. So do the Python scalars that they take.
    Row("expm1", "jax.numpy", BOTH),
    Row("celu elu gelu leaky_relu log_sigmoid mish selu sigmoid silu softplus", "jax.nn", BOTH),
    Row("log_softmax logsumexp softmax", "jax.nn", BOTH),
    Row("hardswish", "jax.nn:hard_swish", BOTH),
    Row("attention bce_with_logits cross_entropy instance_norm layer_norm mse_loss", loose=BOTH),
    Row("adam adamw momentum scatter_add sgd", loose=FORWARD),
    Row("clip_by_global_norm", loose=FORWARD, convention=NORM_IN_STORAGE_TYPE),
    # XLA multiplies by the reciprocal of a broadcast divisor, and the derivative is a chain.
    Row("divide", "jax.numpy", BOTH),
    # Only the derivative is a chain.
    Row("log1p pow sqrt tanh", "jax.numpy", BACKWARD),
    Row("erf", "jax.scipy.special", BACKWARD),
    Row("rsqrt", "jax.lax", BACKWARD),
    # Partial sums are stored. That excuses a few terms, and long sums still fail.
    Row("add maximum minimum multiply subtract where", "jax.numpy", BACKWARD),
    Row("embedding expand gather max_pool2d", loose=BACKWARD),
)
# How optax refuses an ε that float16 cannot hold.
_REFUSAL = "is smaller than the smallest normal"


def _beyond(indices: Any, size: int, ignored: int | None = None) -> bool:
    values = np.asarray(indices)
    return bool(np.any((values >= size) & (values != ignored)))


# JAX documents a result for an index out of range: NaN from a read, and nothing from a write.
_IS_OUT_OF_RANGE: dict[str, Kernel] = {
    "cross_entropy": lambda x, labels, *, ignore_index, **attrs: _beyond(
        labels, x.shape[:2][-1], ignore_index
    ),
    "embedding": lambda weight, indices: _beyond(indices, weight.shape[0]),
    "gather": lambda x, index, *, axis: -x.ndim <= axis < x.ndim and _beyond(index, x.shape[axis]),
    "scatter_add": lambda x, index, _, *, axis: -x.ndim <= axis < x.ndim and _beyond(index, x.shape[axis]),
}


class JaxBackend(Backend):
    places = ("cpu", "cpu:jit")
    plug_in_modes = ("", "jit")
    requires = "jax"
    oldest = (0, 10)
    script = f"{__name__}.script"
    training = JaxTraining
    has_strides = False
    winograd = (("gpu", "conv2d"), ("cuda", "conv2d"), ("rocm", "conv2d"))
    signatures: ClassVar[Mapping[str, Mapping[str, int]]] = {
        "": {"quick": 5, "standard": 40},
        "jit": {"quick": 6, "standard": 60},
    }
    conventions, loose = ROWS.conventions, ROWS.loose

    @classmethod
    def notes(cls, device: str, mode: str) -> tuple[str, ...]:
        return () if cls.is_listed(device) else ('the precision of matrix products is "highest"',)

    def __init__(self, device: str = "cpu", mode: str = "") -> None:
        if "jax" not in sys.modules:
            # Or the first of several workers takes most of the device's memory.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        super().__init__(device, mode)
        self._jax = jax
        if not self.is_listed(device):
            try:
                self._device  # noqa: B018
            except (RuntimeError, IndexError) as error:
                raise UsageError(f"JAX {jax.__version__} has no device {device!r} ({error})") from error

    @cached_property
    def _device(self) -> Any:
        platform, _, index = self.device.partition(":")
        return self._jax.devices(platform)[int(index or 0)]

    def own_model(self) -> str | None:
        return str(self._device.device_kind)

    def kernels(self) -> Mapping[str, Kernel]:
        # Only a place asks for these, and before JAX has started its threads.
        os.environ.setdefault("PJRT_NPROC", "1")
        from .ops import KERNELS, jitted

        if not self.is_listed(self.device):
            # By default a GPU multiplies float32 as tf32, and a TPU as bfloat16.
            self.process_settings()["jax_default_matmul_precision"].set("highest")
        kernels = {name: jitted(kernel) if self.mode == "jit" else kernel for name, kernel in KERNELS.items()}
        return kernels | {name: _in_range(kernels[name], test) for name, test in _IS_OUT_OF_RANGE.items()}

    def calling(self, request: Request) -> AbstractContextManager[None]:
        dtypes = [buffer and buffer.dtype for buffer in request.inputs]
        # Indices may narrow to 32 bits, as they do for any user. A counter must come back as it came.
        has_wide_state = any(dtype == "int64" for i, dtype in enumerate(dtypes) if i in request.updated)
        casts = [value for value in request.attrs.values() if isinstance(value, str)]
        return self.settings(x64="float64" in dtypes + casts or has_wide_state)

    @contextmanager
    def settings(self, *, x64: bool) -> Iterator[None]:
        """64-bit mode changes how scalars promote, so it is switched on only for the calls that need it."""
        jax, compiled = self._jax, _compilations()
        if len(compiled) > _MOST_PROGRAMS:
            jax.clear_caches()
            compiled.clear()
        with jax.enable_x64(x64 or jax.enable_x64.value), jax.default_device(self._device):
            yield

    def process_settings(self) -> Mapping[str, Setting]:
        config = self._jax.config
        return {
            name: Setting(partial(getattr, config, name), partial(config.update, name)) for name in _SETTINGS
        }

    def upload(self, memory: Array) -> Array:
        if not self.is_listed(self.device) and memory.dtype.name in DEFAULT_DTYPES:
            self.require_dtype(memory.dtype, self._moved)
        return memory

    def _moved(self, values: Array) -> Any:
        with self._jax.enable_x64(values.dtype == np.float64 or self._jax.enable_x64.value):
            return self._jax.device_put(values, self._device)

    def view(self, memory: Array, start: int, shape: Shape, strides: Shape, offset: int) -> Any:
        """A dense copy: an array has no strides, and must not change when the memory is refilled."""
        return self._moved(strided_view(memory, shape, strides, start + offset).copy())

    def download(self, array: Any) -> Array | None:
        held = array.value if isinstance(array, Parameter) else array
        # The guard bands stay in NumPy.
        return np.asarray(held) if isinstance(held, self._jax.Array | np.ndarray) else None

    def device_of(self, array: Any) -> str:
        device = min(array.devices(), key=lambda device: device.id)
        # A plug-in may be registered under another name than its devices give.
        from jax.extend.backend import backends

        platform = next(name for name, client in backends().items() if client is device.client)
        return "cpu" if platform == "cpu" else f"{platform}:{self._jax.devices(platform).index(device)}"

    def strays(self, array: Any) -> str | None:
        is_elsewhere = isinstance(array, self._jax.Array) and self._device not in array.devices()
        return str(array.device) if is_elsewhere else None

    def declines(self, error: BaseException) -> bool:
        return super().declines(error) or _REFUSAL in str(error) or str(error).startswith("UNIMPLEMENTED:")

    def differentiate(
        self, function: Kernel, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Any, Callable[[Sequence[Any]], Sequence[Any]] | None]:
        jax = self._jax

        def of_wanted(*leaves: Any) -> tuple[Any, ...]:
            return as_tuple(
                function(*(dict(enumerate(inputs)) | dict(zip(wanted, leaves, strict=True))).values())
            )

        try:
            outputs, vjp = jax.vjp(of_wanted, *(inputs[position] for position in wanted))
        except jax.errors.TracerArrayConversionError:
            # A forward-only kernel that leaves JAX through NumPy.
            return function(*inputs), None

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            given = zip(cotangents, outputs, strict=True)
            return list(vjp(tuple(self._zeros_for(y) if seed is None else seed for seed, y in given)))

        return outputs, pullback

    def _zeros_for(self, output: Any) -> Array:
        is_float = self._jax.numpy.issubdtype(output.dtype, np.inexact)
        return np.zeros(output.shape, output.dtype if is_float else self._jax.dtypes.float0)


def _in_range(kernel: Kernel, is_out_of_range: Kernel) -> Kernel:
    def checked(*inputs: Any, **attrs: Any) -> Any:
        if is_out_of_range(*inputs, **attrs):
            raise NotImplementedError("JAX defines a result for an index out of range")
        return kernel(*inputs, **attrs)

    return checked


@cache
def _compilations() -> list[str]:
    """It grows by one whenever this process compiles a program."""
    from jax import monitoring

    events: list[str] = []
    monitoring.register_event_duration_secs_listener(
        lambda event, *details, **tags: events.append(event) if event == _COMPILATION else None
    )
    return events
