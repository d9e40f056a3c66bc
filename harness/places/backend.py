"""What a framework must supply to be judged, and how its outputs may differ from ours."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..core.formats import DEFAULT_DTYPES, Array, Shape, name_of
from ..core.seam import Request
from .hardware import CUDA, HOST, PLUG_IN, Device, cpu_model, kind_of
from .settings import Setting
from .training import Training


@dataclass(frozen=True)
class Convention:
    translate: Callable[..., Sequence[Any]]  # f(*outputs, inputs=the call's, **attrs), in NumPy
    outputs: tuple[str, ...]  # the names after translation
    in_storage_type: tuple[str, ...] = ()  # those that may come in the storage type whatever their role


def _with_rstd(y: Any, mean: Any, variance: Any, *, epsilon: Any, **unused: Any) -> tuple[Any, Any, Any]:
    return y, mean, 1 / np.sqrt(variance + epsilon)


def _with_biased_variance(
    y: Any, mean: Any, variance: Any, *, inputs: Sequence[Any], training: bool, momentum: Any, **unused: Any
) -> tuple[Any, Any, Any]:
    if not training or not math.prod(variance.shape):
        return y, mean, variance
    count = math.prod(y.shape) // math.prod(variance.shape)
    return y, mean, variance * ((count - 1) / count) + (1 - momentum) * inputs[2] / count


def _nan_without_freedom(y: Any, *, inputs: Sequence[Any], correction: int, **unused: Any) -> tuple[Any]:
    return (y if inputs[0].size > correction * y.size else np.full(y.shape, np.nan),)


RSTD = Convention(_with_rstd, ("y", "mean", "rstd"))
"""A norm returns 1/√(variance + ε) in place of the variance."""

BIASED_RUNNING_VARIANCE = Convention(_with_biased_variance, ("y", "running_mean", "running_variance"))
"""batch_norm moves its running variance towards the batch's biased one."""

NAN_WITHOUT_FREEDOM = Convention(_nan_without_freedom, ("y",))
"""var is NaN where no degree of freedom is left, and never infinite."""

NORM_IN_STORAGE_TYPE = Convention(
    lambda *outputs, **attrs: outputs, ("norm", "grad0", "grad1", "grad2"), in_storage_type=("norm",)
)
"""clip_by_global_norm may return its norm in the dtype of the gradients."""


if TYPE_CHECKING:
    from .scripts.dialect import Dialect

Kernel = Callable[..., Any]

_PLACE = re.compile(r"([A-Za-z_]\w*)(:\d+)?(?::(\w+))?", re.ASCII)


class Backend(ABC):
    """Registered under the `opproof.backends` entry point, whose name starts each of its places.

    The class holds data and is loaded without its framework. An instance is one device and mode.
    """

    places: ClassVar[tuple[str, ...]] = ("cpu",)  # each "device" or "device:mode"
    # If its framework takes plug-ins, any other name is a device, with these modes. An instance refuses one
    # that the framework lacks, with a UsageError.
    plug_in_modes: ClassVar[tuple[str, ...]] = ()
    array_devices: ClassVar[tuple[str, ...]] = ()  # for arrays that have no places: where they can be
    device_traits: ClassVar[Mapping[str, Device]] = {"cpu": HOST, "cuda": CUDA}  # another has none
    requires: ClassVar[str | None] = None  # the module to import
    distribution: ClassVar[str | None] = None  # its name on PyPI, if that is another
    extra: ClassVar[str | None] = None  # the extra that installs it, if that has another name
    oldest: ClassVar[tuple[int, ...]] = ()  # the first version of the framework that this adapter works with
    in_process: ClassVar[Collection[str]] = ()  # the devices whose places need no worker process
    emulated: ClassVar[Collection[str]] = ()  # the devices that only stand in for an accelerator
    # (op, dtype, "forward" or "backward") for the kernels that round after each step.
    loose: ClassVar[Collection[tuple[str, str, str]]] = ()
    strict_modes: ClassVar[Collection[str]] = ()  # those to which `loose` does not apply
    tf32_modes: ClassVar[Collection[str]] = ()  # those whose float32 products round their operands
    winograd: ClassVar[Collection[tuple[str, str]]] = ()  # (device, op) where a library may pick a transform
    # By mode and op, the inputs that the kernel may use as working memory.
    scratch: ClassVar[Mapping[tuple[str, str], tuple[str, ...]]] = {}
    float32_attributes: ClassVar[bool] = False  # it holds float attributes in float32, even for float64
    storage_dtypes: ClassVar[Collection[str]] = DEFAULT_DTYPES  # in which its own ops may be asked to run
    packs_four_bits: ClassVar[bool] = False  # its arrays hold such values two to a byte
    has_strides: ClassVar[bool] = True  # if not, cases that differ only in layout are left out
    # `upload` gives a CPU device the very memory, and touches none of it. Operands may then lie far apart.
    uploads_in_place: ClassVar[bool] = False
    has_one_tape: ClassVar[bool] = False  # `differentiate` ends the pullback of the call before it
    # Some calls are made under each of these: by its description, one of `process_settings` and a value.
    varied_settings: ClassVar[Mapping[str, tuple[str, Any]]] = {}
    dense_modes: ClassVar[tuple[str, ...]] = ()  # the modes that lack them all the same
    # By mode and effort, how many signatures of one op it can afford to compile. At least 2; by default, all.
    signatures: ClassVar[Mapping[str, Mapping[str, int]]] = {}
    conventions: ClassVar[Mapping[str, Convention]] = {}
    training: ClassVar[type[Training] | None] = None  # its optimizers, loss scaler and autocast
    # The module whose `Script` spells the framework in scripts. By default NAME_script, beside NAME_backend.
    script: ClassVar[str | None] = None

    shares_storage = False  # `view` cannot begin a storage of its own, so its `start` is always 0
    is_dense = False  # this device turned out to have no strides, so `view` is only asked to reshape

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(places := vars(cls).get("places"), str):
            raise TypeError(f"places must be a tuple, as in places = ({places!r},)")

    def __init__(self, device: str = "cpu", mode: str = "") -> None:
        self.device, self.mode = device, mode

    @classmethod
    def find_place(cls, name: str) -> tuple[str, str] | None:
        """The device and mode of "device[:mode]", if it has that place. `places` may not list all."""
        device, _, mode = name.partition(":")
        if name in cls.places:
            return device, mode
        if not (cls.plug_in_modes and (found := _PLACE.fullmatch(name))):
            return None
        kind, index, mode = found.groups("")
        if cls.is_listed(kind):
            is_valid = not cls.traits(kind).is_host and ":".join(filter(None, (kind, mode))) in cls.places
        else:
            is_valid = mode in cls.plug_in_modes
        return (kind + index, mode) if is_valid else None

    @classmethod
    def is_listed(cls, device: str) -> bool:
        """Of any other device, only the framework can say whether it is there, and what it can do."""
        return not cls.plug_in_modes or device in cls.places

    @classmethod
    def traits(cls, device: str) -> Device:
        return cls.device_traits.get(kind_of(device), Device() if cls.is_listed(device) else PLUG_IN)

    @classmethod
    def why_unavailable(cls, device: str) -> str | None:
        """It should be quick, and so is best answered without importing the framework."""
        if cls.requires is None or find_spec(cls.requires):
            return cls._why_too_old() if cls.oldest else None
        if not cls.__module__.startswith("opproof."):  # a third party's framework is no extra of ours
            return f"{cls.requires} is not installed"
        extra = cls.extra or cls.requires
        command = f'pip install ".[{extra}]"'
        return (
            f"{cls.requires} is not installed; install the extra opproof[{extra}] (in a checkout: {command})"
        )

    @classmethod
    def _why_too_old(cls) -> str | None:
        installed = cls.installed_version() or ""
        numbers = tuple(map(int, re.findall(r"\d+", installed)[: len(cls.oldest)]))
        if not any(numbers) or numbers >= cls.oldest:  # a build from source may call itself 0.0.0
            return None
        needed = ".".join(map(str, cls.oldest))
        return f"{cls.requires} {installed} is too old for opproof's adapter, which needs {needed} or later"

    @classmethod
    def installed_version(cls) -> str | None:
        """Of the framework, in this interpreter."""
        # Slow to import, and every crash costs a new worker.
        from importlib.metadata import PackageNotFoundError, packages_distributions, version

        name = cls.distribution or cls.requires
        try:
            return version(name) if name else None
        except PackageNotFoundError:
            # A build for an accelerator often has a name of its own.
            return next(map(version, packages_distributions().get(cls.requires or "", ())), None)

    @classmethod
    def device_model(cls, device: str) -> str | None:
        """For reports. It is asked in the harness's process, and so should not import the framework."""
        model = cpu_model if device in cls.emulated else cls.traits(device).model
        return model() if model else None

    @classmethod
    def notes(cls, device: str, mode: str) -> tuple[str, ...]:
        """What every result of a place should say, such as the settings that it changes."""
        return ()

    @classmethod
    def dialect(cls) -> "type[Dialect] | None":
        """None if its faults get no scripts."""
        name = cls.script or f"{cls.__module__.removesuffix('_backend')}_script"
        dialect: type[Dialect] | None = import_module(name).Script if cls.script or find_spec(name) else None
        return dialect

    def own_model(self) -> str | None:
        """The name of the hardware, for a device that is not listed."""
        return None

    def probe_strides(self) -> None:
        """Sets `is_dense`, unless a view has the strides that it was given and follows its memory."""
        try:
            memory = self.upload(np.zeros(8, np.float32))
            view = self.view(memory, 0, (2, 2), (1, 3), 1)
            self.overwrite(memory, np.arange(8, dtype=np.float32))
            self.is_dense = not np.array_equal(np.asarray(self.download(view)), [[1, 4], [2, 5]])
        except Exception:
            self.is_dense = True

    def require_dtype(self, dtype: np.dtype[Any], moved: Callable[[Array], Any]) -> None:
        """A device may refuse a dtype in any words, or narrow it."""
        if dtype not in self._holds:
            try:
                back = self.download(moved(np.ones(2, dtype)))
                self._holds[dtype] = back is not None and back.dtype == dtype
            except Exception:
                # If it holds nothing, it is broken.
                if dtype == np.float32:
                    raise
                self._holds[dtype] = False
        if not self._holds[dtype]:
            raise NotImplementedError(f"{self.device} has no {name_of(dtype)}")

    @cached_property
    def _holds(self) -> dict[np.dtype[Any], bool]:
        return {}

    def without_fallback(self) -> AbstractContextManager[None]:
        """Around a kernel. It raises NotImplementedError if the framework ran that on the CPU."""
        return nullcontext()

    def take_launches(self) -> tuple[str, ...]:
        """The hand-written device kernels that have run since this was last asked."""
        return ()

    def open_training(self) -> Training:
        if self.training is None:
            raise NotImplementedError("it has no optimizers, loss scaler or autocast")
        return self.training(self)

    def kernels(self) -> Mapping[str, Kernel]:
        """The framework's own ops, called as the references are. "name_" overwrites its first input."""
        return {}

    def calling(self, request: Request) -> AbstractContextManager[None]:
        """The framework's settings for one call, a user's kernel's too. They must not outlast it."""
        return nullcontext()

    def process_settings(self) -> Mapping[str, Setting]:
        """Those of the framework that a kernel must leave as it found them."""
        return {}

    @abstractmethod
    def upload(self, memory: Array) -> Any:
        """Flat memory on the device. It may be the very memory given."""

    @abstractmethod
    def view(self, memory: Any, start: int, shape: Shape, strides: Shape, offset: int) -> Any:
        """An array over uploaded memory. Its storage begins at `start`, its elements `offset` later."""

    @abstractmethod
    def download(self, array: Any) -> Array | None:
        """The values, once the device has finished. None for anything but this framework's arrays."""

    def as_pairs(self, array: Any, dtype: str) -> Any:
        """An array of bytes, as the framework's type for two four-bit values. By default it has none."""
        return array

    def synchronize(self) -> None:
        """Wait for the whole device. It raises if a kernel has left the device unusable."""
        return None

    def device_of(self, array: Any) -> str:
        """Of one of this framework's arrays, as `device=` would name it."""
        return self.device

    def strays(self, array: Any) -> str | None:
        """The device of an array of this framework, if that is not this backend's."""
        return None

    def overwrite(self, memory: Any, values: Array) -> None:
        memory[...] = self.upload(values)

    def declines(self, error: BaseException) -> bool:
        """Whether an exception says that the call is not supported, as opposed to that something broke."""
        return isinstance(error, NotImplementedError)

    def differentiate(
        self, function: Kernel, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Any, Callable[[Sequence[Any]], Sequence[Any]] | None]:
        """What `function(*inputs)` returns, and its pullback, or None if the result has no gradient.

        The pullback takes one cotangent or None for each output, and gives a gradient or None for each
        wanted input.
        """
        return function(*inputs), None


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)


def out_keyword(out: tuple[Any, ...]) -> dict[str, Any]:
    """How a kernel is given outputs that were allocated for it, if any were."""
    return {"out": out if len(out) > 1 else out[0]} if out else {}


def outputs_of(returned: Any, out: tuple[Any, ...]) -> tuple[Any, ...]:
    """A kernel that was given `out` answers in it: in the leading ones, if it returns only those."""
    if not out:
        return as_tuple(returned)
    return out if returned is None else out[: len(as_tuple(returned))]
