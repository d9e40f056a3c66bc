"""Checks of a user's kernel: `check_op` in this process, `opproof check` in a worker, and `check_result`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks.call import Call, CallCheck, Given
from ..checks.call.scope import Gradients, Where, checked_gradients
from ..checks.call.subject import UNNAMED, KernelSubject, kernel_subject
from ..core.catalogue import find_op
from ..core.errors import UsageError, own_memory
from ..core.formats import DTYPES, FORMATS, SMALL_FLOATS
from ..core.op import Op
from ..core.result import Report, Result
from ..core.seam import Buffer, Foreign, Reply
from ..engine.check import Fault, Record
from ..engine.search import judge
from ..inputs.sample import Sample, given_sample
from ..inputs.shapes import Shapes, stated_shapes
from ..known.lists import Known
from ..oracle.arithmetic import names_in
from ..oracle.devices import device_for
from ..oracle.model import ErrorModel
from ..oracle.trace import Trace
from ..places.backend import Kernel
from ..places.lookup import download
from ..places.user_code import Address
from . import checked_request, own_results, verdict_of


def check_op(
    op: str | Op,
    kernel: Kernel,
    *,
    arrays: str = "numpy",
    device: str = "cpu",
    dtypes: Iterable[object] | None = None,
    vjp: Kernel | None = None,
    gradients: Gradients = None,
    out: bool = False,
    precision: str = "strict",
    shapes: Shapes | None = None,
    where: Where | None = None,
    effort: str = "standard",
    seed: int = 0,
    huge: bool = False,
) -> Report:
    """Judge `kernel`, called as the op's reference is, on generated inputs and with derived tolerances.

    Gradients are checked through the framework's autograd, or through `vjp(cotangent, *inputs, **attrs)`.
    `gradients` is False for a forward-only kernel, or names the inputs that have one. With `out=True` the
    outputs are allocated here and passed as `out=`. `shapes` states the sizes that the kernel is built for,
    and `where` keeps the cases for which it is true. `huge` adds a call past 2³¹ elements.

    Raises ConformanceError if the kernel is wrong, InconclusiveError if the check could not have shown that,
    and ValueError if nothing ran. Failures that earlier checks of it saved are tried first.
    """
    __tracebackhide__ = True
    declaration, names = find_op(op), checked_request(dtypes, where, effort)
    how: dict[str, Any] = {"arrays": arrays, "device": device, "vjp": vjp, "out": out, "precision": precision}
    options = _options(declaration, gradients, shapes, effort=effort, seed=seed, huge=huge)

    def check_in(dtype: str) -> CallCheck:
        return CallCheck(kernel_subject(declaration, dtype, kernel, **how), where=where, **options)

    report = Report(tuple(own_results(check_in, kernel, names, are_named=dtypes is not None)), seed, effort)
    return verdict_of(report, nothing_to_check)


def _options(op: Op, gradients: Gradients, shapes: Shapes | None, **others: Any) -> dict[str, Any]:
    return {"gradients": checked_gradients(op, gradients), "shapes": stated_shapes(op, shapes), **others}


def nothing_to_check(report: Report) -> UsageError:
    cure = "if the kernel has fixed sizes, state them with shapes= or --shape"
    return UsageError(f"nothing to check: `where` or NotImplementedError left no case; {cure}\n{report}")


def check_file(
    op: Op,
    kernel: Address,
    *,
    home: Address | None = None,
    dtypes: Iterable[object] | None,
    effort: str,
    seed: int,
    huge: bool,
    known: Known,
    gradients: Gradients = None,
    shapes: Shapes | None = None,
    **how: Any,
) -> Report:
    """`how` is as for `check_op`. If interrupted, it returns what it has, with other dtypes as missing.

    `home` is the address of an op of the user's own.
    """
    names = checked_request(dtypes, None, effort)
    options = _options(op, gradients, shapes, effort=effort, seed=seed, huge=huge)

    def check_in(dtype: str) -> CallCheck:
        subject = kernel_subject(op, dtype, kernel, **how)
        own = {"--reference": str(home)} if home else {}
        return CallCheck(replace(subject, replay_options={**own, **subject.replay_options}), **options)

    results: list[Result] = []
    with suppress(KeyboardInterrupt):
        for result in own_results(check_in, kernel, names, known, are_named=dtypes is not None):
            results.append(result)
    label = results[0].place if results else str(kernel)
    return Report(
        tuple(results), seed, effort, tuple((label, op.name, name) for name in names[len(results) :])
    )


def check_result(
    op: str | Op | Callable[..., Any], actual: Any, /, *inputs: Any, precision: str = "strict", **attrs: Any
) -> Report:
    """Hold `actual` to a catalogue op or a NumPy function of `inputs`, within a derived tolerance.

    `actual` is one array or a tuple of the leading outputs, from NumPy or any installed backend's framework.
    Raises ConformanceError if it is wrong, and InconclusiveError if this data could not have shown that.
    """
    __tracebackhide__ = True
    names_in(precision)
    with own_memory("reading the given data"):
        outputs = tuple(map(_fetch, actual if isinstance(actual, tuple) else (actual,)))
        operands = [None if operand is None else _fetch_input(operand) for operand in inputs]
        if callable(op):
            declaration, sample, dtypes = _around_function(op, outputs, operands, attrs)
        else:
            declaration, dtypes = find_op(op), None
            sample = given_sample(declaration, operands, attrs)
    arrays = download(first := next(iter(inputs), None))[0]
    subject = KernelSubject(
        name=declaration.name,
        op=declaration,
        dtype=sample.dtype,
        label="the given data",
        run=lambda request: (Reply(outputs),),
        arrays=arrays,
        reference_device=device_for(arrays, getattr(first, "device", None)),
        output_dtypes=tuple((dtype,) for dtype in dtypes or ()),
        replay_options={"--kernel": UNNAMED},
    )
    check = (_FunctionCheck if callable(op) else CallCheck)(subject.at(precision))
    (result,) = judge([check], [Given(sample, sample.describe(declaration))])
    # Nothing says which device computed the data.
    return verdict_of(
        Report((replace(result, device=None),)), lambda report: UsageError("nothing was judged")
    )


class _FunctionCheck(CallCheck):
    def record(self, fault: Fault[Call], *, may_run: bool) -> Record:
        """Nothing could replay a call of a bare function."""
        return replace(super().record(fault, may_run=may_run), save=None)


def _fetch(array: Any) -> Buffer | Foreign:
    values = download(array)[1]
    if values is None:
        return Foreign(type(array).__name__)
    return Buffer.over(values) if values.dtype.kind in "biufV" else Foreign(f"of dtype {values.dtype}")


def _fetch_input(array: Any) -> Buffer:
    fetched = _fetch(array)
    if isinstance(fetched, Foreign):
        raise UsageError(f"an input must be an array of real numbers, not {fetched.type_name}")
    return fetched


def _around_function(
    function: Callable[..., Any],
    outputs: Sequence[Buffer | Foreign],
    inputs: Sequence[Buffer | None],
    attrs: Mapping[str, Any],
) -> tuple[Op, Sample, tuple[str, ...]]:
    """A declaration for a bare function. It has no dtype roles, so the narrowest dtype sets the model."""
    for output in outputs:
        if isinstance(output, Buffer) and not _is_exact(output) and output.dtype not in DTYPES:
            raise UsageError(
                f"a result in {output.dtype} cannot be judged; the dtypes are {', '.join(DTYPES)}"
            )
    inputs = [buffer and _widened(buffer) for buffer in inputs]
    floats = [b.dtype for b in (*outputs, *inputs) if isinstance(b, Buffer) and b.dtype in FORMATS]
    dtype = max(floats, key=lambda name: FORMATS[name].unit_roundoff, default="float32")

    names = tuple(f"input {i}" for i in range(len(inputs)))
    op = Op(function, lambda pick: {}, name=getattr(function, "__name__", "function"), inputs=names)
    sample = Sample(dtype, tuple(inputs), attrs)
    count = len(Trace(op, ErrorModel(FORMATS[dtype]), sample.arrays(), attrs, records=True).results())
    op = replace(op, outputs=("y",) if count == 1 else tuple(f"y{i}" for i in range(count)))
    return op, sample, tuple(output.dtype if isinstance(output, Buffer) else dtype for output in outputs)


def _is_exact(buffer: Buffer) -> bool:
    dtype = buffer.values().dtype
    return dtype.kind in "biu" or bool(np.can_cast(dtype, np.int64))


def _widened(buffer: Buffer) -> Buffer:
    """In its own dtype, the reference's arithmetic on it would wrap or round."""
    values = buffer.values()
    if buffer.dtype in (*FORMATS, *SMALL_FLOATS, "bool"):
        return buffer
    for wide in (np.int64,) if _is_exact(buffer) else (np.float32, np.float64):
        if np.can_cast(values.dtype, wide) or (wide is np.int64 and (values < 2**63).all()):
            return Buffer.of(values.astype(wide))
    raise UsageError(f"an input in {buffer.dtype} does not fit in float64 or int64")
