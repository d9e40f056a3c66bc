"""Running a saved case again, on any place or kernel."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.catalogue import find_op
from ..core.errors import UsageError
from ..core.op import Op
from ..core.result import Report
from ..inputs.sample import Sample, given_sample, plain_outputs
from ..places.backend import Kernel
from ..places.lookup import place_names, require_use_for_python
from ..places.user_code import Address
from .archive import check_shape
from .failure import clues_in, unsaved_failure
from .saved import load
from .subject import kernel_subject, place_subject
from .tally import Tally
from .trial import attempt


def replay(
    path: Path,
    *,
    place: str | None = None,
    kernel: Kernel | Address | None = None,
    vjp: Kernel | Address | None = None,
) -> Report:
    """By default on the place where it failed. A file never names code to run: a kernel must be passed."""
    saved = load(path)
    try:
        op = find_op(saved.op)
        sample = fitted(op, saved.sample)
    except UsageError as error:
        raise UsageError(f"cannot replay {path}: {error}") from error
    place = place or saved.place
    if kernel:
        subject = kernel_subject(
            op,
            sample.dtype,
            kernel,
            arrays=saved.arrays,
            device=saved.device,
            vjp=vjp,
            out=saved.out,
            precision=saved.precision,
        )
    elif not place:
        raise UsageError(
            f"{path} was saved from a kernel, not a place; pass --kernel FILE.py:FUNCTION, "
            f"or --place with one of {', '.join(place_names())}"
        )
    elif found := place_subject(op, sample.dtype, place):
        require_use_for_python([place])
        subject = found
    else:
        raise UsageError(f"nothing to check: {place} has no {op.name}")
    if sample.wanted and kernel and not vjp and saved.arrays == "numpy":
        raise UsageError(f"{path} checks a gradient; pass --vjp FILE.py:FUNCTION")

    trial, tally = attempt(subject, sample), Tally(subject)
    if trial.unsupported:
        raise UsageError(f"nothing to check: {subject.label} declines this case ({trial.unsupported})")
    tally.add(trial)
    failures = []
    if trial.findings:
        clues = clues_in(subject, sample, trial.findings[0])
        failure = unsaved_failure(subject, saved.description, trial.findings, clues)
        failures.append(replace(failure, saved=str(path)))
    return Report((tally.result(failures),))


def fitted(op: Op, sample: Sample) -> Sample:
    """An op may have gained optional inputs and attributes since the sample was saved."""
    checked = given_sample(op, sample.inputs, sample.attrs)
    sample = replace(sample, inputs=checked.inputs, attrs=checked.attrs)
    if not sample.invalid and not _is_consistent(op, sample):
        raise UsageError("it is damaged: its arrays do not fit each other")
    return sample


def _is_consistent(op: Op, sample: Sample) -> bool:
    shapes = tuple(np.shape(output) for output in plain_outputs(op, sample))
    for shape in shapes:
        check_shape(shape)
    cotangents_fit = len(sample.cotangents) == len(shapes) * bool(sample.wanted) and all(
        cotangent.shape == shape
        for cotangent, shape in zip(sample.cotangents, shapes, strict=False)
        if cotangent
    )
    earlier_fit = [b and b.shape for b in sample.earlier_inputs] in (
        [],
        [b and b.shape for b in sample.inputs],
    )
    return cotangents_fit and earlier_fit and sample.output_shapes in ((), shapes)
