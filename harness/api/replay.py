"""Running a saved failure again, on any place, kernel or class."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from ..checks.call import Call, CallCheck, Given
from ..checks.call import saved as cases
from ..checks.call.subject import kernel_subject, place_subject
from ..checks.kernel.building import Options, kernel_check
from ..checks.kernel.saving import ATEN, saved_example
from ..checks.sequence import SequenceCheck
from ..checks.sequence import saved as sequences
from ..checks.sequence.profile import plain_profile, probed
from ..checks.sequence.subject import class_subject, place_optimizers
from ..core.catalogue import find_op, optimizer_models
from ..core.errors import UsageError
from ..core.files import blaming
from ..core.finding import Outcome
from ..core.result import Report, Result
from ..engine.evidence import Totals
from ..engine.saved import kind_of
from ..engine.search import replay
from ..places.backend import Kernel
from ..places.lookup import check_place, open_arrays, parsed, place_names, require_use_for_python
from ..places.user_code import Address
from .own_op import declared, member_at

Code: TypeAlias = Kernel | Address | None
_TO_LEAVE_OUT = "to judge only its outputs, pass --forward-only"


def replay_file(
    path: Path,
    *,
    place: str | None = None,
    kernel: Code = None,
    vjp: Code = None,
    reference: Address | None = None,
    forward_only: bool = False,
) -> Report:
    """By default on the place where it failed. A file never names code to run: that must be passed."""
    if kind_of(path) != sequences.KIND:
        saved = cases.load(path)
        if forward_only:
            saved = replace(saved, sample=replace(saved.sample, wanted=(), cotangents=()))
        if isinstance(saved.call, dict) and ATEN in saved.call:
            return Report((_replay_op_call(path, saved, place, kernel or reference),))
        if saved.call is not None:
            return Report((_replay_example(path, saved, reference, kernel),))
        return Report((_replay_call(path, saved, place, kernel, vjp, reference),))
    if reference:
        raise UsageError(f"{path} holds a sequence of calls, which has no use for --reference")
    if vjp or forward_only:
        raise UsageError(f"{path} holds a sequence of calls, which has no use for --vjp or --forward-only")
    return Report((_replay_sequence(path, place, kernel),))


class _SavedCall(CallCheck):
    def count(self, totals: Totals, case: Call, outcome: Outcome) -> None:
        """The gradient or the state that goes unseen may be what was wrong."""
        super().count(totals, case, outcome)
        totals.lacking.update(dict.fromkeys(outcome.lacking))
        raised = outcome.reply and outcome.reply.raised
        if raised and raised.unsupported and raised.in_backward and not self._sample(case).invalid:
            totals.lacking[f"backward declines this case ({raised.message}); {_TO_LEAVE_OUT}"] = None


def _replay_op_call(path: Path, saved: cases.SavedCase, place: str | None, code: Code) -> Result:
    """One of a model's. It runs in this process, as it did then."""
    place = place or f"torch:{saved.device}"
    if code or not place.startswith("torch:") or parsed(check_place(place))[2]:
        raise UsageError(f"{path} holds a call of a PyTorch op; pass only --place torch:DEVICE")
    from ..checks.model.run import replay_call

    with blaming(f"cannot replay {path}"):
        return replay_call(path, saved, parsed(place)[1])


def _replay_example(path: Path, saved: cases.SavedCase, reference: Address | None, kernel: Code) -> Result:
    """The saved call becomes the example."""
    if not (reference and kernel):
        raise UsageError(
            f"{path} needs --reference FILE.py:NAME and --kernel FILE.py:NAME, or a rerun of its check"
        )
    with blaming(f"cannot replay {path}"):
        code, sample = member_at(reference), saved.sample
        example = saved_example(code, saved, open_arrays(saved.arrays, saved.device))
        wanted = [example.examples[position].name for position in sample.wanted]
        options = Options(gradients=wanted, precision=saved.precision, name=saved.op, out=saved.out)
        check = kernel_check(code, kernel, example, None, options)
    return replay(check, Given(sample, saved.description), path)


def _replay_call(
    path: Path, saved: cases.SavedCase, place: str | None, kernel: Code, vjp: Code, reference: Address | None
) -> Result:
    with blaming(f"cannot replay {path}"):
        op = declared(str(reference))[0] if reference else find_op(saved.op)
        sample = cases.fitted(op, saved.sample)
    if kernel:
        how: dict[str, Any] = {
            name: getattr(saved, name) for name in ("arrays", "device", "out", "precision")
        }
        subject = kernel_subject(op, sample.dtype, kernel, vjp=vjp, **how)
    elif not (place := place or saved.place):
        raise UsageError(
            f"{path} was saved from a kernel, not a place; pass --kernel FILE.py:FUNCTION, "
            f"or --place with one of {', '.join(place_names())}"
        )
    elif found := place_subject(op, sample.dtype, place):
        require_use_for_python([place])
        subject = found
    else:
        raise UsageError(f"nothing to check: {place} has no {op.name}")
    if sample.wanted and not subject.has_backward:
        cure = "pass --vjp FILE.py:FUNCTION" if kernel else f"{place} has none"
        raise UsageError(f"{path} checks a gradient; {cure}; {_TO_LEAVE_OUT}")
    return replay(_SavedCall(subject), Given(sample, saved.description), path)


def _replay_sequence(path: Path, place: str | None, make: Code) -> Result:
    saved = sequences.load(path)
    if make:
        how: dict[str, Any] = {
            name: getattr(saved, name) for name in ("arrays", "device", "precision", "floor")
        }
        subject = class_subject(saved.suite, saved.dtype, make, **how)
    elif not (place := place or (saved.label if saved.is_place else None)):
        raise UsageError(
            f"{path} was saved from a class, not a place; pass --kernel FILE.py:CLASS, or --place"
        )
    elif found := place_optimizers(saved.suite, saved.dtype, place):
        subject = found
    else:
        raise UsageError(f"nothing to check: {place} has no optimizers")
    with blaming(f"cannot replay {path}"):
        model = sequences.model_of(saved, optimizer_models())
    profile = plain_profile(subject, model, saved.dtype, None)
    assert profile
    # The file's keys and options are those of what failed. Anything else is asked for its own.
    keys = saved.keys if subject.label == saved.label else probed(subject, profile, None).keys
    start = saved.start if saved.start.options in profile.options else replace(saved.start, options={})
    return replay(SequenceCheck(subject, [model]), replace(saved, keys=keys, start=start), path)
