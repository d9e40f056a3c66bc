"""A kernel to judge: a place's op, or a user's own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from ...core.catalogue import catalogue
from ...core.errors import UsageError
from ...core.formats import DTYPES, FORMATS, SMALL_FLOATS, is_half
from ...core.op import Op
from ...core.seam import Reply, Request
from ...engine.declared import declared_for
from ...engine.naming import address_of, distinct_name
from ...engine.subject import Subject, backends_precision, declared_precision, on_place
from ...inputs.sample import Sample
from ...oracle.arithmetic import names_in
from ...oracle.devices import HOST, Device, device_for
from ...places.backend import Backend, Convention, Kernel
from ...places.isolation import options_for
from ...places.lookup import backend_classes, check_place, open_arrays, open_place, parsed
from ...places.runner import Runner
from ...places.user_code import Address
from ...places.worker import Caller, worker_for, worker_with

Run = Callable[[Request], tuple[Reply, ...]]

UNNAMED = "FILE.py:FUNCTION"  # in a command, for a kernel that has no address


@dataclass(frozen=True, kw_only=True)
class KernelSubject(Subject):
    op: Op
    run: Run
    forward_precision: str = "strict"
    backward_precision: str = "strict"
    convention: Convention | None = None
    float32_attributes: bool = False
    promotes: bool = False  # its results are float32, where they would have the storage type
    output_dtypes: tuple[tuple[str, ...], ...] | None = None  # where the op's roles do not say
    views: tuple[bool, ...] | None = None  # which outputs are, where no plain run of the op can say
    out: bool = False
    has_vjp: bool = False
    function: Kernel | None = None  # a user's own, if it runs in this process
    reference_device: Device = HOST  # for the plain run of a large call

    def at(self, precision: str) -> "KernelSubject":
        return replace(self, forward_precision=precision, backward_precision=precision)

    @property
    def outputs(self) -> tuple[str, ...]:
        if not self.convention:
            return self.op.outputs
        # A convention names only the first members of a list.
        names, listed = self.convention.outputs, self.op.listed
        return names + listed[listed.index(names[-1]) + 1 :] if names[-1] in listed else names

    @property
    def has_backward(self) -> bool:
        return self.has_vjp or backend_classes()[self.arrays].differentiate is not Backend.differentiate

    def dtypes_for(self, position: int, sample: Sample) -> tuple[str, ...]:
        """Those that an output may have, the usual one first."""
        if self.output_dtypes:
            return self.output_dtypes[position]
        op, name = self.op, self.outputs[position]
        name = name if name in op.outputs else op.outputs[position]  # a convention may rename or drop one
        usual = op.dtype_of(name, self.dtype, sample.attrs)
        if op.role(name) == "index":
            operand = dict(zip(op.inputs, sample.inputs, strict=False)).get(name)
            return (operand.dtype,) if operand else (usual, "int32")
        if self.convention and self.outputs[position] in self.convention.in_storage_type:
            return self.dtype, usual
        if op.role(name) == "storage" and self.promotes and name not in op.updated:
            return ("float32",)
        if op.role(name) == "storage":
            # A user's own operands may differ in dtype, and frameworks then promote.
            operands = zip(op.inputs, sample.inputs, strict=False)
            peers = [b.dtype for n, b in operands if b and op.role(n) == "storage" and n not in op.mixed]
            # And a sum of integers is often widened.
            wider = () if usual in FORMATS | SMALL_FLOATS else ("int64", "int32") * op.widens
            return tuple(dict.fromkeys((usual, *peers, *wider)))
        return (usual,)


def place_subject(
    op: Op, dtype: str, place: str, *, in_place: bool = False, beside: Collection[str] = ()
) -> KernelSubject | None:
    """None if the place lacks the op or the dtype. The workers of the places in `beside` keep running."""
    backend, device, mode = parsed(check_place(place))
    if not (op.takes(dtype) and dtype in backend.storage_dtypes):
        return None
    kernel = op.name + "_" * in_place
    caller = None if device in backend.in_process else Caller(worker_for(place, beside))
    names = caller.worker.kernel_names() if caller else open_place(place).kernels()
    if kernel not in names:
        _refuse_misspelling(place, kernel, names)
        return None
    run: Run = partial(caller.run, kernel) if caller else _in_process(place, kernel)
    scratch = backend.scratch.get((mode, op.name), ())
    precisions = {way: declared_precision(place, op.name, dtype, way) for way in ("forward", "backward")}
    own, there = (
        {way: backends_precision(place, op.name, dtype, way) for way in precisions},
        on_place(place, op.name, dtype),
    )
    notes = [
        *there.notes,
        *(f"{way} is declared {p}" for way, p in own.items() if p not in ("strict", "tf32")),
    ]
    notes += [f"{name} is declared to be working memory, and may be overwritten" for name in scratch]
    return KernelSubject(
        **vars(replace(there, caller=caller, notes=tuple(notes))),
        op=replace(op, updated=op.updated + scratch) if scratch else op,
        run=run,
        forward_precision=precisions["forward"],
        backward_precision=precisions["backward"],
        convention=backend.conventions.get(op.name),
        float32_attributes=backend.float32_attributes,
        promotes=is_half(dtype) and op.name in declared_for(place).promoted,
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
) -> KernelSubject:
    """A function runs in this process. One that is given by its address runs in a worker."""
    names_in(precision)
    if not op.takes(dtype):
        raise UsageError(f"{op.name} takes no {dtype}; its dtypes are {', '.join(filter(op.takes, DTYPES))}")
    functions = {"kernel": kernel, **({} if vjp is None else {"vjp": vjp})}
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
        name, device = distinct_name(kernel), backend.device
        options = {f"--{role}": address_of(function) or UNNAMED for role, function in callables.items()}
    is_host = backend_classes()[arrays].traits(device).is_host
    return KernelSubject(
        name=op.name,
        op=op,
        dtype=dtype,
        label=f"{arrays} kernel {name}{'' if is_host else f' on {device}'}",
        device=device,
        run=run,
        arrays=arrays,
        forward_precision=precision,
        backward_precision=precision,
        out=out,
        has_vjp=vjp is not None,
        function=None if isinstance(kernel, Address) else kernel,
        reference_device=HOST if caller else device_for(arrays, device),
        replay_options=options,
        caller=caller,
    )


def _required_callable(role: str, function: object) -> Kernel:
    if not callable(function):
        raise UsageError(f"{role} must be callable, not {type(function).__name__}")
    return function
