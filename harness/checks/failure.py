"""The message for a failure: what, the smallest case, how wrong, what passes nearby, and how to rerun."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..core.catalogue import catalogue
from ..core.errors import UsageError
from ..core.result import Failure, Picture
from ..core.text import command_line
from ..inputs.sample import Sample
from .comparison import Finding
from .lookalikes import matching_formulas
from .saved import SavedCase, save
from .scripting import call_plan, with_script
from .subject import Subject
from .trial import attempt

FOLDER = Path(".opproof")
_WIDER = {"float32": "tf32", "float16": "loose", "bfloat16": "loose"}


def passes_relaxed(subject: Subject, sample: Sample) -> bool:
    """Whether the sample passes under the one wider precision that its dtype has."""
    wider = _WIDER.get(subject.dtype)
    if wider is None or sample.invalid or subject.forward_precision == subject.backward_precision == wider:
        return False
    trial = attempt(replace(subject, forward_precision=wider, backward_precision=wider), sample)
    return not trial.findings and not trial.unsupported


@dataclass(frozen=True)
class Clues:
    """What is known about a failure's cause."""

    footprint: str = ""
    formulas: Sequence[str] = ()
    passes_with: Sequence[str] = ()
    passes_relaxed: bool = False
    remark: str = ""  # on what another place does
    picture: Picture | None = None  # of a larger case, where that says more than the finding's own


def clues_in(subject: Subject, sample: Sample, finding: Finding) -> Clues:
    """Those that one sample gives."""
    formulas = matching_formulas(subject, sample, finding)
    return Clues(finding.footprint, formulas, (), passes_relaxed(subject, sample))


def message_for(subject: Subject, description: str, findings: Sequence[Finding], clues: Clues) -> str:
    """The first finding is the one reported."""
    finding = findings[0]
    others = [other.about for other in findings[1:] if other.check == finding.check]
    lines = [
        f"{subject.op.name} {subject.dtype} on {subject.label}: {finding.headline}",
        description,
        *finding.detail.splitlines(),
        clues.remark,
        clues.footprint,
        f"also wrong: {', '.join(others)}" if others else "",
        f"matches another formula: {'; '.join(clues.formulas)}" if clues.formulas else "",
        f"passes with: {'; '.join(clues.passes_with)}" if clues.passes_with else "",
        how_to_relax(subject.dtype, is_place=subject.is_place) if clues.passes_relaxed else "",
    ]
    return "\n  ".join(line for line in lines if line)


def unsaved_failure(subject: Subject, description: str, findings: Sequence[Finding], clues: Clues) -> Failure:
    message, picture = (
        message_for(subject, description, findings, clues),
        clues.picture or findings[0].picture,
    )
    return Failure(findings[0].check, message, case=description, picture=picture)


def how_to_relax(dtype: str, *, is_place: bool) -> str:
    wider = _WIDER[dtype]
    how = f"if the backend declares it {wider}" if is_place else f'with precision="{wider}"'
    if wider == "tf32":
        return f"passes {how}, which rounds the operands of matrix products to 10 bits"
    return f"passes {how}, which allows rounding to {dtype} after each step"


def failure_for(
    subject: Subject,
    sample: Sample,
    description: str,
    findings: Sequence[Finding],
    clues: Clues,
) -> Failure:
    """Also saves the case, and for a framework writes a script that shows it."""
    failure = unsaved_failure(subject, description, findings, clues)
    case = SavedCase(
        subject.op.name,
        sample,
        description,
        place=subject.label if subject.is_place else None,
        arrays=subject.arrays,
        precision=subject.forward_precision,
        out=subject.out,
        device=subject.device,
    )
    try:
        path = save(case, FOLDER)
    except (OSError, UsageError) as error:
        return replace(failure, message=f"{failure.message}\n  not saved: {error}")
    failure = replace(failure, saved=str(path))
    if subject.is_place:
        plan = partial(call_plan, subject, sample, findings[0])
        failure = with_script(failure, subject.label, path.with_suffix(".py"), plan)
    declared = catalogue().get(subject.op.name)
    if declared is None or declared.reference is not subject.op.reference:
        return replace(failure, message=f"{failure.message}\n  saved: {path}")
    return failure.with_rerun(command_line(["opproof", "replay", str(path), *_replay_options(subject)]))


def _replay_options(subject: Subject) -> list[str]:
    if subject.replay_options is None:
        return ["--kernel", "FILE.py:FUNCTION", *["--vjp", "FILE.py:FUNCTION"] * subject.has_vjp]
    return [str(word) for option in subject.replay_options.items() for word in option]
