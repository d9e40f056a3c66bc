"""Naming a failure after a wrong formula that its declaration lists."""

import warnings
from dataclasses import replace

from ..core.errors import UsageError
from ..core.seam import Buffer
from ..inputs.sample import Sample
from ..oracle.verdict import judge
from .comparison import Finding
from .expectations import Expectations
from .subject import Subject
from .trial import request_for


def matching_formulas(subject: Subject, sample: Sample, finding: Finding) -> list[str]:
    """Those under which the array that `finding` is about would have passed."""
    op = subject.op
    if not op.lookalikes or not finding.headline.endswith("is wrong"):
        return []
    reply = subject.run(request_for(subject, sample))[0]

    def matches(expectations: Expectations) -> bool:
        if finding.check == "gradient":
            position = op.inputs.index(finding.about.removeprefix("d"))
            got = (reply.gradients or {}).get(position)
            expected = expectations.gradient(position, len(reply.outputs), got)
        else:
            position = subject.outputs.index(finding.about)
            got = reply.outputs[position] if position < len(reply.outputs) else None
            expected = expectations.outputs()[position]
        if not isinstance(got, Buffer) or got.shape != expected.value.shape:
            return False
        verdict = judge(got.values(), expected)
        return not verdict.wrong and 2 * verdict.unjudged < verdict.size

    names = []
    for name, formula in op.lookalikes.items():
        try:
            if matches(Expectations(replace(subject, op=op.with_formula(formula)), sample)):
                names.append(name)
        except UsageError as error:
            # The failure that was found matters more than its name.
            warnings.warn(
                f"the lookalike {name!r} of {op.name} cannot be run: {error.__cause__ or error}", stacklevel=2
            )
    return names
