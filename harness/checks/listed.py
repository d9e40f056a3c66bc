"""Calls and findings in the words of a list of known failures."""

import re
from collections.abc import Iterator

from ..core.choices import Choices, Kind
from ..core.op import Op
from ..inputs.case import COTANGENT, Case
from ..inputs.sample import Sample
from ..known import entry
from ..known.conditions import Facts, facts_from
from ..known.entry import Symptom
from ..known.facts import MEASURES, ArrayFacts
from .comparison import CRASH, INVALID, Finding

_MALFORMED = re.compile(r"has the wrong (type|shape|dtype)|number of outputs is wrong")
_FACTS_BY_KIND = {
    Kind.LAYOUT: ("layout", "contiguous", "has_gaps"),
    Kind.VALUES: MEASURES,
    Kind.SPECIAL: ("has_nan", "has_inf", "has_negative_inf", "has_zero", "min"),
    Kind.ENTRIES: ("most_repeats", "min", "max"),
    Kind.DTYPE: ("dtype",),
    Kind.GRADIENT: ("needs_gradient",),
}


def call_facts(op: Op, sample: Sample) -> Facts:
    arrays = {
        name: buffer and ArrayFacts(buffer, needs_gradient=position in sample.wanted)
        for position, (name, buffer) in enumerate(zip(op.inputs, sample.inputs, strict=False))
    }
    cotangent = next(filter(None, sample.cotangents), None)
    of_the_call = {
        COTANGENT: cotangent and ArrayFacts(cotangent),
        "repeated": sample.repeated,
        "refilled": bool(sample.earlier_inputs),
        "huge": sample.tiling is not None,
        "invalid": sample.invalid or None,
    }
    return facts_from({**of_the_call, **sample.attrs, **arrays})


def symptom_of(finding: Finding, array: str | None = None) -> Symptom:
    """`array` replaces the finding's own name for what it is about."""
    kind, subject = finding.check, array or finding.about.rpartition(" ")[2]
    if finding.about == CRASH:
        kind, subject = entry.CRASH, ""
    elif finding.about == INVALID or "was accepted" in finding.headline:
        kind, subject = entry.ACCEPTED, ""
    elif malformed := _MALFORMED.search(finding.headline):
        kind = "dtype" if malformed[1] == "dtype" else "shape"
    elif kind == "gradient" and not array:
        subject = subject.removeprefix("d")
    elif kind == "memory" and COTANGENT in finding.about:
        subject = COTANGENT
    return Symptom(kind, subject, f"{finding.headline}\n{finding.detail}", finding.severity, finding.off_by)


def trigger_facts(case: Case, triggers: Choices) -> Iterator[str]:
    """The facts in which the choices that set a fault off can be seen."""
    for dimension in (case.dimensions[name] for name in triggers):
        for operand in dimension.operand.split(" and "):
            yield from (f"{operand}.{fact}" for fact in _FACTS_BY_KIND.get(dimension.kind, ()))
        if dimension.kind is Kind.SIZE or dimension.name.endswith(" rank"):
            of_shape = ("ndim", "size", "shape[0]", "shape[1]", "shape[-1]", "shape[-2]")
            yield from (f"{operand}.{fact}" for operand in case.shapes for fact in of_shape)
        by_kind = {
            Kind.PRESENCE: (dimension.operand,),
            Kind.ATTRIBUTE: (dimension.name,),
            Kind.BACKWARD: (COTANGENT,),
            Kind.CALLS: ("repeated", "refilled"),
        }
        yield from by_kind.get(dimension.kind, ())
