"""From a fault to a failure: its message, its saved case, its script and the command that reruns it."""

import hashlib
import io
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.errors import UsageError
from ..core.files import write_atomically
from ..core.finding import Finding, Outcome, Wrong
from ..core.formats import FORMATS
from ..core.result import Failure
from ..core.seam import HANG, MEMORY
from ..core.text import command_line
from ..places import isolation
from ..places.lookup import open_place, parsed
from ..places.process import Died
from ..places.scripts import orders
from ..places.scripts.orders import CannotWrite, Claim, Script, Target, WriteScript
from ..places.scripts.writing import script_for
from ..places.worker import memory_limit, places_with_workers, worker_for
from .check import C, Check, Fault, Record, ScriptPlan
from .saved import FOLDER
from .subject import Subject

_MOST_NEIGHBOURS = 5


def described(check: Check[C], fault: Fault[C], record: Record) -> Failure:
    """What is wrong, on which case, by how much, and what passes nearby."""
    finding, description = fault.finding, check.describe(fault.smallest)
    alike = (f for f in fault.smallest.outcome.findings if f is not finding and f.check == finding.check)
    others = [f.label if f.check == "memory" else f.name for f in alike]
    passes_with = fault.diagnosis.passes_with[:_MOST_NEIGHBOURS]
    lines = [
        f"{check.subject.title}: {finding.headline} {record.lead}".rstrip(),
        *description.splitlines(),
        *finding.detail.splitlines(),
        record.remark,
        record.footprint,
        f"also wrong: {', '.join(others)}" if others else "",
        f"matches another formula: {'; '.join(record.formulas)}" if record.formulas else "",
        f"passes with: {'; '.join(passes_with)}" if passes_with else "",
        record.advice,
    ]
    # The case as it was found has more elements, and so shows a pattern better.
    picture = fault.first.finding.picture
    if picture and picture != finding.picture:
        picture = replace(picture, case=check.describe(fault.first))
    message = "\n  ".join(filter(None, lines))
    return Failure(finding.check, message, fault.cases, case=description, picture=picture or finding.picture)


def kept(failure: Failure, record: Record, subject: Subject, earlier: Path | None) -> Failure:
    """Saves the case, and for a framework writes a script that shows it. `earlier` held it already."""
    command, path = record.command, earlier
    if record.save:
        try:
            path = record.save()
        except (OSError, UsageError) as error:
            if not (path := earlier):
                return _with_line(failure, f"not saved: {error}")
        failure = replace(failure, saved=str(path))
        command = (
            ["opproof", "replay", str(path), *subject.rerun_options] if record.is_replayable else command
        )
    else:
        digest = hashlib.sha256(repr((command, failure.message)).encode()).hexdigest()
        path = FOLDER / f"{subject.name}-{digest[:8]}.py"
    if record.script and subject.is_place:
        failure = with_script(failure, subject.label, path.with_suffix(".py"), record.script)
    if earlier:
        # Or else the same command would fail in this folder and pass in another, for no visible reason.
        # A case that was renamed, or that an earlier release wrote, has just been saved under a second name.
        files = " and ".join(dict.fromkeys(map(str, (earlier, path))))
        why = "found by an earlier run, and not by this search"
        failure = _with_line(failure, f"{why}; every run tries it until you remove {files}")
    if command:
        return failure.with_rerun(command_line(command))
    return _with_line(failure, f"saved: {path}") if record.save else failure


def _with_line(failure: Failure, line: str) -> Failure:
    return replace(failure, message=f"{failure.message}\n  {line}".rstrip())


def with_script(failure: Failure, place: str, path: Path, plan: Callable[[], ScriptPlan]) -> Failure:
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
        return _with_line(failure, f"no script: {why}")
    needs = f", which reads {archive.name}" if script.arrays else ""
    return replace(_with_line(failure, f"script: {path}{needs}"), script=str(path))


def _ask(place: str, order: WriteScript) -> Script:
    backend, device, _ = parsed(place)
    if device in backend.in_process:
        answer = script_for(open_place(place), open_place(place).kernels(), order)
    else:
        # The worker of a place with which this one is being compared must keep running.
        worker = worker_for(place, beside=places_with_workers())
        answer = worker.ask(order, max(isolation.timeout(), 60), memory_limit())
    if isinstance(answer, str):
        raise CannotWrite(answer)
    return answer


def found_again(finding: Finding, outcome: Outcome) -> Finding:
    """A script is written only for a fault that shows a second time."""
    for other in outcome.continued().findings:
        if other.identity == finding.identity:
            return other
    raise CannotWrite("it did not fail in the same way again")


def claim_for(finding: Finding, target: Target | None = None) -> Claim:
    """What holds once the fault is fixed. `target` is the array that it is about."""
    match finding.kind:
        case Wrong.ACCEPTED | Wrong.OUT_OF_ORDER | Wrong.INVALID_CRASH:
            return orders.Raises()
        case Wrong.CRASH if finding.about == MEMORY:
            raise CannotWrite("it would take all the memory that it could")
        case Wrong.CRASH | Wrong.RAISED:
            return orders.Completes(isolation.timeout() if finding.about == HANG else None)
        case Wrong.TYPE:
            raise CannotWrite("the result is not an array")
        case Wrong.MODIFIED | Wrong.CHANGED if target:
            return orders.Unchanged(target)
        case Wrong.STRAY_WRITE if target:
            return orders.Fenced((target,))
        case Wrong.MISSING if target:
            return orders.Exists(target)
        case Wrong.SHAPE if target:
            return orders.Has(target, "shape", finding.shape)
        case Wrong.DTYPE if target:
            return orders.Has(target, "dtype", finding.dtype)
        case Wrong.VALUE if target and (miss := finding.miss):
            largest = FORMATS[finding.dtype].largest if finding.dtype in FORMATS else math.inf
            may_overflow = abs(miss.expected) + miss.allowed >= largest
            return orders.Near(target, miss.index, miss.expected, miss.allowed, may_overflow)
    raise CannotWrite("a script cannot check this kind of fault")
