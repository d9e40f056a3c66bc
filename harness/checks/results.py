"""`check_result`: judging a result that the user has already computed."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.catalogue import find_op
from ..core.errors import UsageError, require_one_of
from ..core.formats import FORMATS, Array
from ..core.op import Op
from ..core.result import ConformanceError, Failure, Report
from ..core.seam import Buffer, Foreign, Reply
from ..inputs.sample import Sample, given_sample, plain_outputs
from ..oracle.model import MARGINS
from ..places.lookup import backend_classes
from .failure import clues_in, failure_for, unsaved_failure
from .subject import Subject
from .tally import Tally
from .trial import attempt


def check_result(
    op: str | Op | Callable[..., Any], actual: Any, /, *inputs: Any, precision: str = "strict", **attrs: Any
) -> Report:
    """Hold `actual` to a catalogue op or a NumPy function of `inputs`, within a derived tolerance.

    `actual` is one array or a tuple of the leading outputs, from NumPy or any installed backend's framework.
    Raises ConformanceError if it is wrong, and ValueError if no element could be judged.
    """
    __tracebackhide__ = True
    require_one_of("precision", precision, MARGINS)
    outputs = tuple(map(_fetch, actual if isinstance(actual, tuple) else (actual,)))
    operands = [None if operand is None else _fetch_input(operand) for operand in inputs]
    if callable(op):
        declaration, sample, dtypes = _around_function(op, outputs, operands, attrs)
    else:
        declaration, dtypes = find_op(op), None
        sample = given_sample(declaration, operands, attrs)
    subject = Subject(
        declaration,
        sample.dtype,
        label="the given data",
        run=lambda request: (Reply(outputs),),
        arrays=_download(next(iter(inputs), None))[0],
        forward_precision=precision,
        backward_precision=precision,
        output_dtypes=dtypes,
        replay_options=None,
    )
    trial, tally = attempt(subject, sample), Tally(subject)
    tally.add(trial)
    if trial.findings:
        description, clues = sample.describe(declaration), clues_in(subject, sample, trial.findings[0])
        if callable(op):
            failure = unsaved_failure(subject, description, trial.findings, clues)
        else:
            failure = failure_for(subject, sample, description, trial.findings, clues)
        raise ConformanceError(_report(tally, [failure]))
    tally.require_evidence()
    return _report(tally, [])


def _report(tally: Tally, failures: Sequence[Failure]) -> Report:
    """Nothing says which device computed the data."""
    return Report((replace(tally.result(failures), device=None),))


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
