"""The message for a failure: what, the smallest case, how wrong, what passes nearby, and how to rerun."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..dtypes import FORMATS
from ..errors import UsageError
from ..inputs.sample import Sample
from ..registry import catalogue
from ..report import Failure
from .comparison import Finding
from .saved import SavedCase, save
from .subject import Subject
from .trial import attempt

FOLDER = Path(".opproof")


def passes_loose(subject: Subject, sample: Sample) -> bool:
    is_half = FORMATS[subject.dtype].accumulator.name != subject.dtype
    if not is_half or subject.forward_precision == subject.backward_precision == "loose":
        return False
    trial = attempt(replace(subject, forward_precision="loose", backward_precision="loose"), sample)
    return not trial.findings and not trial.unsupported


def message_for(
    subject: Subject, description: str, findings: Sequence[Finding], advice: Sequence[str], *, loose: bool
) -> str:
    """The first finding is the one reported."""
    finding = findings[0]
    others = [other.about for other in findings[1:] if other.check == finding.check]
    how_to_loosen = "if the backend declares it loose" if subject.is_place else 'with precision="loose"'
    lines = [
        f"{subject.op.name} {subject.dtype} on {subject.label}: {finding.headline}",
        description,
        *finding.detail.splitlines(),
        f"also wrong: {', '.join(others)}" if others else "",
        *advice,
        f"passes {how_to_loosen}, which allows rounding to {subject.dtype} after each step" if loose else "",
    ]
    return "\n  ".join(line for line in lines if line)


def failure_for(
    subject: Subject,
    sample: Sample,
    description: str,
    findings: Sequence[Finding],
    *,
    advice: Sequence[str] = (),
    loose: bool = False,
) -> Failure:
    """Also saves the case."""
    message = message_for(subject, description, findings, advice, loose=loose)
    case = SavedCase(
        subject.op.name,
        sample,
        description,
        place=subject.label if subject.is_place else None,
        arrays=subject.arrays,
        precision=subject.forward_precision,
        out=subject.out,
    )
    try:
        path = save(case, FOLDER)
    except (OSError, UsageError) as error:
        return Failure(findings[0].check, f"{message}\n  not saved: {error}")
    return Failure(findings[0].check, f"{message}\n  {_how_to_rerun(subject, path)}", saved=str(path))


def _how_to_rerun(subject: Subject, path: Path) -> str:
    if catalogue().get(subject.op.name) is not subject.op:
        return f"saved: {path}"
    command = ["opproof", "replay", str(path)]
    if subject.replay_options is None:
        vjp = " --vjp FILE.py:FUNCTION" * subject.has_vjp
        return f"rerun: {shlex.join(command)} --kernel FILE.py:FUNCTION{vjp}"
    options = (str(word) for option in subject.replay_options.items() for word in option)
    return f"rerun: {shlex.join([*command, *options])}"
