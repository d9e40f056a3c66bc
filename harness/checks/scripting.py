"""What the script for a failure should check, and the file that it goes in."""

import io
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..core.errors import UsageError
from ..core.files import write_atomically
from ..core.formats import FORMATS, widened
from ..core.result import Failure
from ..core.seam import Buffer, Foreign, Reply, Request
from ..inputs.sample import Sample
from ..oracle.verdict import Expected, Miss, judge
from ..places import isolation
from ..places.lookup import open_place, parsed, place_names
from ..places.process import Died
from ..places.scripts import orders
from ..places.scripts.orders import CannotWrite, Claim, ManyCalls, OneCall, Script, Target, WriteScript
from ..places.scripts.writing import script_for
from ..places.worker import memory_limit, worker_for
from .comparison import CRASH, Finding
from .expectations import Expectations
from .subject import Subject
from .trial import request_for

Plan = tuple[OneCall | ManyCalls, Claim]
NOT_AGAIN = "it did not fail in the same way again"


def with_script(failure: Failure, place: str, path: Path, plan: Callable[[], Plan]) -> Failure:
    """Writes the script if the place's backend has them, and says in the message where it is or why not."""
    archive = path.with_name(f"{path.stem}-arrays.npz")
    try:
        if parsed(place)[0].dialect() is None:
            return failure
        script = _ask(place, WriteScript(failure.message, *plan(), archive.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        if script.arrays:
            content = io.BytesIO()
            np.savez(content, allow_pickle=False, **script.arrays)
            write_atomically(archive, content.getvalue())
        write_atomically(path, script.text.encode())
    except Exception as error:  # the failure itself must still be reported
        why = str(error) if isinstance(error, CannotWrite | Died | OSError | UsageError) else repr(error)
        return replace(failure, message=f"{failure.message}\n  no script: {why}".rstrip())
    needs = f", which reads {archive.name}" if script.arrays else ""
    return replace(failure, message=f"{failure.message}\n  script: {path}{needs}", script=str(path))


def _ask(place: str, order: WriteScript) -> Script:
    backend, device, _ = parsed(place)
    if device in backend.in_process:
        answer = script_for(open_place(place), open_place(place).kernels(), order)
    else:
        # The worker of a place with which this one is being compared must keep running.
        worker = worker_for(place, beside=place_names())
        answer = worker.ask(order, max(isolation.timeout(), 60), memory_limit())
    if isinstance(answer, str):
        raise CannotWrite(answer)
    return answer


def call_plan(subject: Subject, sample: Sample, finding: Finding) -> Plan:
    request = request_for(subject, sample)
    # A fault that needs no second call is shown without one.
    request = replace(request, repeated=finding.check == "determinism")
    if sample.invalid and finding.check == "error":
        claim: Claim = orders.Raises()
    else:
        claim = claim_for(subject, sample, finding, lambda: subject.run(request)[-1])
    return action_for(subject, request, finding), claim


def action_for(subject: Subject, request: Request, finding: Finding) -> OneCall:
    is_forward = finding.check in ("output", "state") or finding.about.startswith("the kernel")
    # In a worker it goes by a name, which for the form that works in place is not the op's.
    kernel = subject.run.args[0] if isinstance(subject.run, partial) else subject.op.name
    return OneCall(kernel, request, subject.op.inputs, len(subject.outputs), not is_forward)


def survival(finding: Finding) -> Claim:
    if finding.about != CRASH:
        return orders.Completes()
    if finding.detail.startswith("it held more than"):
        raise CannotWrite("it would take all the memory that it could")
    return orders.Completes(isolation.timeout() if finding.detail.startswith("no answer") else None)


def claim_for(subject: Subject, sample: Sample, finding: Finding, reply_of: Callable[[], Reply]) -> Claim:
    """A finding is in words, so the call is made again for its numbers."""
    if finding.check == "error":
        return survival(finding)
    if finding.check == "memory":
        target = _operand(subject, finding.about)
        return orders.Unchanged(target) if finding.headline.endswith("modified") else orders.Fenced((target,))
    op, reply, expectations = subject.op, reply_of(), Expectations(subject, sample)
    if reply.raised and finding.check == "determinism":
        return survival(finding)
    if reply.raised and not reply.outputs:
        raise CannotWrite(NOT_AGAIN)
    gradients = {f"d{op.inputs[i]}": Target(f"d{op.inputs[i]}", orders.GRADIENT, i) for i in sample.wanted}
    if finding.headline.startswith("tied"):
        return _shares(tuple(gradients.values()), sample, reply)
    got: Buffer | Foreign | None
    if finding.check == "state":
        target = Target(finding.about, orders.INPUT, op.inputs.index(finding.about))
        got = reply.overwritten.get(target.position, sample.inputs[target.position])
        assert got
        expected, dtype = expectations.output(op.outputs.index(finding.about), got), ""
    elif finding.about in subject.outputs[: len(reply.outputs)] and finding.check != "gradient":
        target = Target(finding.about, orders.OUTPUT, subject.outputs.index(finding.about))
        got = reply.outputs[target.position]
        expected, dtype = (
            expectations.output(target.position, got),
            subject.dtypes_for(target.position, sample)[0],
        )
    elif finding.about in gradients:
        target = gradients[finding.about]
        got, operand = (reply.gradients or {}).get(target.position), sample.inputs[target.position]
        if got is None or operand is None:
            return orders.Exists(target)
        expected, dtype = expectations.gradient(target.position, len(reply.outputs), got), operand.dtype
    else:
        raise CannotWrite("a script cannot check this kind of fault")
    return _about_an_array(finding, target, got, expected, dtype)


def _about_an_array(
    finding: Finding, target: Target, got: Buffer | Foreign, expected: Expected, dtype: str
) -> Claim:
    if isinstance(got, Foreign):
        raise CannotWrite("the result is not an array")
    if got.shape != expected.value.shape:
        return orders.Has(target, "shape", expected.value.shape)
    if "wrong dtype" in finding.headline:
        return orders.Has(target, "dtype", dtype)
    if miss := judge(got.values(), expected).miss:
        return near(target, miss, got.dtype)
    raise CannotWrite(NOT_AGAIN)


def near(target: Target, miss: Miss, dtype: str) -> orders.Near:
    largest = FORMATS[dtype].largest if dtype in FORMATS else math.inf
    return orders.Near(
        target, miss.index, miss.expected, miss.allowed, abs(miss.expected) + miss.allowed >= largest
    )


def _operand(subject: Subject, about: str) -> Target:
    kind, _, name = about.rpartition(" ")
    if kind == "input":
        return Target(name, orders.INPUT, subject.op.inputs.index(name))
    return Target("the cotangent", orders.COTANGENT, 0)


def _shares(targets: tuple[Target, ...], sample: Sample, reply: Reply) -> Claim:
    """A share is lost or doubled whole, so half the gap tells that from rounding."""
    given, returned = (
        float(sum(widened(b.values()).sum() for b in buffers if isinstance(b, Buffer)))
        for buffers in (sample.cotangents, (reply.gradients or {}).values())
    )
    return orders.AddUp(targets, given, abs(returned - given) / 2)
