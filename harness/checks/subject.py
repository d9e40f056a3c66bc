"""What is being judged: a place's op, or a user's kernel."""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from ..core.catalogue import catalogue
from ..core.errors import UsageError, require_one_of
from ..core.op import Op
from ..core.seam import Reply, Request
from ..inputs.sample import Sample
from ..oracle.model import MARGINS
from ..places.backend import Convention, Kernel
from ..places.isolation import options_for
from ..places.lookup import check_place, open_arrays, open_place, parsed, worker_options
from ..places.runner import Runner
from ..places.user_code import Address
from ..places.worker import Caller, worker_for, worker_with

Run = Callable[[Request], tuple[Reply, ...]]


@dataclass(frozen=True)
class Subject:
    op: Op
    dtype: str
    label: str  # the place, or the kernel's name
    run: Run
    arrays: str
    forward_precision: str = "strict"
    backward_precision: str = "strict"
    convention: Convention | None = None
    float32_attributes: bool = False
    output_dtypes: tuple[str, ...] | None = None  # where the op's roles do not say
    device: str = "cpu"  # of a user's own kernel
    out: bool = False
    is_place: bool = False
    has_vjp: bool = False
    # The options that let `opproof replay` make the call again. None if a user's kernel cannot be named.
    replay_options: Mapping[str, str | None] | None = field(default_factory=dict)
    caller: Caller | None = None  # if it runs in a worker

    @property
    def is_isolated(self) -> bool:
        """Whether the search can go on after a crash."""
        return self.is_place or self.caller is not None

    def exploring(self, *, a_crash: bool) -> AbstractContextManager[None]:
        """For the calls that shrink and diagnose a failure."""
        return self.caller.exploring(a_crash=a_crash) if self.caller else nullcontext()

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.convention.outputs if self.convention else self.op.outputs

    def dtypes_for(self, position: int, sample: Sample) -> tuple[str, ...]:
        """Those that an output may have, the usual one first."""
        if self.output_dtypes:
            return (self.output_dtypes[position],)
        op, name = self.op, self.outputs[position]
        name = name if name in op.outputs else op.outputs[position]  # a convention may rename or drop one
        usual = op.dtype_of(name, self.dtype, sample.attrs)
        if op.role(name) == "index":
            operand = dict(zip(op.inputs, sample.inputs, strict=False)).get(name)
            return (operand.dtype,) if operand else (usual, "int32")
        if self.convention and self.outputs[position] in self.convention.in_storage_type:
            return self.dtype, usual
        if op.role(name) == "storage":
            # A user's own operands may differ in dtype, and frameworks then promote.
            operands = zip(op.inputs, sample.inputs, strict=False)
            peers = [b.dtype for n, b in operands if b and op.role(n) == "storage" and n not in op.mixed]
            return tuple(dict.fromkeys((usual, *peers)))
        return (usual,)


def place_subject(
    op: Op, dtype: str, place: str, *, in_place: bool = False, beside: Collection[str] = ()
) -> Subject | None:
    """None if the place does not have the op. The workers of the places in `beside` keep running."""
    backend, device, mode = parsed(check_place(place))
    kernel = op.name + "_" * in_place
    caller = None if device in backend.in_process else Caller(worker_for(place, beside))
    names = caller.worker.kernel_names() if caller else open_place(place).kernels()
    if kernel not in names:
        _refuse_misspelling(place, kernel, names)
        return None
    run: Run = partial(caller.run, kernel) if caller else _in_process(place, kernel)
    if scratch := backend.scratch.get((mode, op.name), ()):
        op = replace(op, updated=op.updated + scratch)
    forward, backward = (declared_precision(place, op.name, dtype, way) for way in ("forward", "backward"))
    arrays, convention = place.partition(":")[0], backend.conventions.get(op.name)
    subject = Subject(
        op, dtype, place, run, arrays, forward, backward, convention, backend.float32_attributes
    )
    return replace(subject, is_place=True, caller=caller, replay_options=worker_options(place))


def declared_precision(place: str, op: str, dtype: str, direction: str) -> str:
    backend, _, mode = parsed(place)
    if mode in backend.tf32_modes and dtype == "float32":
        return "tf32"
    return (
        "loose" if (op, dtype, direction) in backend.loose and mode not in backend.strict_modes else "strict"
    )


def _refuse_misspelling(place: str, kernel: str, names: Collection[str]) -> None:
    """A backend's `LayerNorm` would otherwise go unjudged, as one more unsupported op."""

    def letters(name: str) -> tuple[str, bool]:
        return name.lower().replace("_", ""), name.endswith("_")

    for name in names:
        if letters(name) == letters(kernel) and name.removesuffix("_") not in catalogue():
            raise UsageError(f"{place} has a kernel named {name!r}, which is no op; spell it {kernel!r}")


def _in_process(place: str, kernel: str) -> Run:
    backend = open_place(place)
    return Runner(backend, backend.kernels()[kernel])


def kernel_subject(
    op: Op,
    dtype: str,
    kernel: Kernel | Address,
    *,
    arrays: str,
    device: str = "cpu",
    vjp: Kernel | Address | None = None,
    out: bool = False,
    precision: str = "strict",
) -> Subject:
    """A function runs in this process. One that is given by its address runs in a worker."""
    require_one_of("precision", precision, MARGINS)
    functions = {"kernel": kernel, **({} if vjp is None else {"vjp": vjp})}
    options: dict[str, str | None]
    if isinstance(kernel, Address):
        addresses = {role: address for role, address in functions.items() if isinstance(address, Address)}
        assert addresses == functions
        caller = Caller(worker_with(addresses, arrays, device))
        run: Run = partial(caller.run, "kernel")
        name, device = kernel.name, caller.worker.job.device
        options = {f"--{role}": str(address) for role, address in addresses.items()}
        options.update(options_for(arrays))
    else:
        callables = {role: _required_callable(role, function) for role, function in functions.items()}
        backend, caller = open_arrays(arrays, device), None
        run = Runner(backend, kernel, callables.get("vjp"))
        name, device = getattr(kernel, "__name__", type(kernel).__name__), backend.device
        options = {f"--{role}": address_of(function) for role, function in callables.items()}
    return Subject(
        op,
        dtype,
        label=f"{arrays} kernel {name}{'' if device == 'cpu' else f' on {device}'}",
        device=device,
        run=run,
        arrays=arrays,
        forward_precision=precision,
        backward_precision=precision,
        out=out,
        has_vjp=vjp is not None,
        replay_options=options if all(options.values()) else None,
        caller=caller,
    )


def _required_callable(role: str, function: object) -> Kernel:
    if not callable(function):
        raise UsageError(f"{role} must be callable, not {type(function).__name__}")
    return function


def address_of(function: Kernel) -> str | None:
    """FILE.py:NAME, for a function or a class at the top level of a file."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    path = getattr(module, "__file__", None)
    is_named = inspect.isfunction(function) or inspect.isclass(function)
    if not (is_named and path and getattr(module, function.__name__, None) is function):
        return None
    return f"{os.path.relpath(path)}:{function.__name__}"
