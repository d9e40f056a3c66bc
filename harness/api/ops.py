"""Checks of a user's kernel: `check_op` in this process, `opproof check` in a worker, and `check_result`."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks.call import Call, CallCheck, Given
from ..checks.call.scope import Where
from ..checks.call.subject import UNNAMED, KernelSubject, kernel_subject
from ..core.catalogue import find_op
from ..core.errors import UsageError, require_one_of
from ..core.formats import FORMATS, Array
from ..core.op import Op
from ..core.result import Report, Result
from ..core.seam import Buffer, Foreign, Reply
from ..engine.check import Fault, Record
from ..engine.search import judge
from ..inputs.sample import Sample, given_sample, plain_outputs
from ..known.lists import Known
from ..oracle.arithmetic import PRECISIONS
from ..places.backend import Kernel
from ..places.lookup import backend_classes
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
    out: bool = False,
    precision: str = "strict",
    where: Where | None = None,
    effort: str = "standard",
    seed: int = 0,
    huge: bool = False,
) -> Report:
    """Judge `kernel`, called as the op's reference is, on generated inputs and with derived tolerances.

    Gradients are checked through the framework's autograd, or through `vjp(cotangent, *inputs, **attrs)`.
    With `out=True` the outputs are allocated here and passed as `out=`. `where` keeps the cases for which it
    is true. `huge` adds a call past 2³¹ elements. Raises ConformanceError if the kernel is wrong, and
    ValueError if nothing could be judged. Failures that earlier checks of it saved are tried first.
    """
    __tracebackhide__ = True
    declaration, names = find_op(op), checked_request(dtypes, where, effort)
    how: dict[str, Any] = {"arrays": arrays, "device": device, "vjp": vjp, "out": out, "precision": precision}

    def check_in(dtype: str) -> CallCheck:
        subject = kernel_subject(declaration, dtype, kernel, **how)
        return CallCheck(subject, where=where, effort=effort, seed=seed, huge=huge)

    report = Report(tuple(own_results(check_in, kernel, names)), seed, effort)
    return verdict_of(report, nothing_to_check)


def nothing_to_check(report: Report) -> UsageError:
    cause = "`where` or NotImplementedError left no case that a wrong kernel could fail"
    return UsageError(f"nothing to check: {cause}\n{report}")


def check_file(
    op: str,
    kernel: Address,
    *,
    dtypes: Iterable[object] | None,
    effort: str,
    seed: int,
    huge: bool,
    known: Known,
    **how: Any,
) -> Report:
    """`how` is as for `check_op`. If interrupted, it returns what it has, with other dtypes as missing."""
    declaration, names = find_op(op), checked_request(dtypes, None, effort)

    def check_in(dtype: str) -> CallCheck:
        return CallCheck(
            kernel_subject(declaration, dtype, kernel, **how), effort=effort, seed=seed, huge=huge
        )

    results: list[Result] = []
    with suppress(KeyboardInterrupt):
        for result in own_results(check_in, kernel, names, known):
            results.append(result)
    label = results[0].place if results else str(kernel)
    return Report(tuple(results), seed, effort, tuple((label, op, name) for name in names[len(results) :]))


def check_result(
    op: str | Op | Callable[..., Any], actual: Any, /, *inputs: Any, precision: str = "strict", **attrs: Any
) -> Report:
    """Hold `actual` to a catalogue op or a NumPy function of `inputs`, within a derived tolerance.

    `actual` is one array or a tuple of the leading outputs, from NumPy or any installed backend's framework.
    Raises ConformanceError if it is wrong, and ValueError if no element could be judged.
    """
    __tracebackhide__ = True
    require_one_of("precision", precision, PRECISIONS)
    outputs = tuple(map(_fetch, actual if isinstance(actual, tuple) else (actual,)))
    operands = [None if operand is None else _fetch_input(operand) for operand in inputs]
    if callable(op):
        declaration, sample, dtypes = _around_function(op, outputs, operands, attrs)
    else:
        declaration, dtypes = find_op(op), None
        sample = given_sample(declaration, operands, attrs)
    subject = KernelSubject(
        name=declaration.name,
        op=declaration,
        dtype=sample.dtype,
        label="the given data",
        run=lambda request: (Reply(outputs),),
        arrays=_download(next(iter(inputs), None))[0],
        output_dtypes=dtypes,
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


def _download(array: Any) -> tuple[str, Array | None]:
    """Which kind of array it is, and its values."""
    # Some frameworks' backends take NumPy's arrays too.
    for name, backend in {"numpy": backend_classes()["numpy"], **backend_classes()}.items():
        # An array cannot come from a framework that nobody has imported.
        if backend.requires is None or backend.requires in sys.modules:
            values = backend().download(array)
            if values is not None:
                return name, values
    return "numpy", np.asarray(array) if isinstance(array, int | float) else None


def _fetch(array: Any) -> Buffer | Foreign:
    values = _download(array)[1]
    if values is None:
        return Foreign(type(array).__name__)
    return Buffer.of(values) if values.dtype.kind in "biufV" else Foreign(f"of dtype {values.dtype}")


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
    floats = [b.dtype for b in (*outputs, *inputs) if isinstance(b, Buffer) and b.dtype in FORMATS]
    if not floats:
        raise UsageError(f"check_result needs an array in one of {', '.join(FORMATS)}")
    dtype = max(floats, key=lambda name: FORMATS[name].unit_roundoff)

    names = tuple(f"input {i}" for i in range(len(inputs)))
    op = Op(function, lambda pick: {}, name=getattr(function, "__name__", "function"), inputs=names)
    sample = Sample(dtype, tuple(inputs), attrs)
    count = len(plain_outputs(op, sample))
    op = replace(op, outputs=("y",) if count == 1 else tuple(f"y{i}" for i in range(count)))
    return op, sample, tuple(output.dtype if isinstance(output, Buffer) else dtype for output in outputs)
