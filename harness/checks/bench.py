"""A subject, set up with the cases that it accepts and the gradients that it offers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from ..core.choices import Choices
from ..core.op import require_valid_draw
from ..core.seam import Reply
from ..inputs.case import Case, Space
from ..inputs.plan import bases
from ..inputs.sample import Sample, expand
from ..known.conditions import Facts
from ..known.listing import Listing
from ..places.backend import Backend
from ..places.lookup import parsed
from .examiner import Examiner
from .listed import call_facts
from .screen import Screen
from .subject import Subject
from .trial import Trial, request_for

Where = Callable[[Case], object]
# After so many in a row from a framework itself, as opposed to its adapter, no other call is tried.
_REFUSALS_OF_A_DTYPE = 60
_PROBES_FOR_AN_ANSWER = 20


@dataclass(frozen=True)
class Bench:
    subject: Subject
    space: Space
    where: Where | None = None
    notes: tuple[str, ...] = ()
    examiner: Examiner = field(default_factory=Examiner)
    screen: Screen = field(default_factory=Screen)
    is_lacking: bool = False  # the place declines every plain case

    def allows(self, case: Case) -> bool:
        return self.where is None or bool(self.where(case))

    def examine(self, case: Case) -> Trial | None:
        """One of the search's own cases, without the findings that are listed. None if `where` refuses it."""
        if not self.allows(case):
            return None
        return self.screen.judged(*self._ready(expand(self.subject.op, case)), partial(self.facts, case))

    def examine_sample(self, sample: Sample) -> Trial:
        return self.screen.judged(*self._ready(sample))

    def attempt(self, case: Case) -> Trial | None:
        """A case near a failure. None if `where` refuses it, or if it fails only as listed."""
        return (
            self.screen.explored(*self._ready(expand(self.subject.op, case))) if self.allows(case) else None
        )

    def facts(self, case: Case) -> Facts:
        return call_facts(self.subject.op, expand(self.subject.op, case))

    def _ready(self, sample: Sample) -> tuple[Callable[[], Facts], Callable[[], Trial]]:
        return partial(call_facts, self.subject.op, sample), partial(
            self.examiner.attempt, self.subject, sample
        )

    def around(self, case: Case) -> "Bench":
        """For exploring near a failure, without straying to the cases that are likeliest to crash."""
        if case.withholds_a_gradient:
            return self
        return replace(self, where=lambda nearby: not nearby.withholds_a_gradient and self.allows(nearby))

    def varied(self, case: Case, changes: Choices) -> Case:
        return self.space.case({**case.choices, **changes}, case.seed)

    def probe(self, case: Case) -> Reply:
        return self.subject.run(request_for(self.subject, expand(self.subject.op, case)))[0]


def set_up(subject: Subject, where: Where | None, listing: Listing | None = None) -> Bench:
    require_valid_draw(subject.op)
    screen = Screen(listing, is_isolated=subject.is_isolated)
    return _with_gradients(_with_base(Bench(subject, Space(subject.op, subject.dtype), where, screen=screen)))


def _with_base(bench: Bench) -> Bench:
    """Centre the plan on a case that the kernel accepts. Otherwise its limits would empty the plan."""
    declined, own_refusals = None, 0
    for tried, base in enumerate(bases(bench.space), start=1):
        case = bench.space.case(base)
        if bench.allows(case):
            raised = bench.probe(case).raised
            if not (raised and raised.unsupported):
                return replace(bench, space=replace(bench.space, base=base))
            declined = declined or raised.message
            own_refusals += not raised.message.startswith("NotImplementedError")
            if bench.subject.is_place and tried == own_refusals == _REFUSALS_OF_A_DTYPE:
                break
    # A user's kernel may take sizes that only drawn cases have. A framework that takes none lacks the dtype.
    is_lacking = declined is not None and bench.subject.is_place
    return replace(bench, notes=(declined,) if declined else (), is_lacking=is_lacking)


def _with_gradients(bench: Bench) -> Bench:
    """Whatever gradient the kernel gives for the plain case, it owes for every case."""
    op = bench.subject.op
    if not op.gradient_inputs or bench.is_lacking:
        return bench
    if bench.subject.is_place and parsed(bench.subject.label)[0].differentiate is Backend.differentiate:
        return replace(bench, notes=(*bench.notes, "gradients not checked: this place is forward only"))
    full = replace(bench, space=replace(bench.space, gradients=op.gradient_inputs))
    case = full.space.case({})
    if not bench.allows(case):
        return full
    reply = full.probe(case)
    if _raised_in_forward(reply) and not bench.subject.is_place:
        # A kernel with limits that it does not state shows on another case whether it has gradients.
        others = map(full.space.case, islice(bases(bench.space), _PROBES_FOR_AN_ANSWER))
        replies = (full.probe(other) for other in others if other.wanted and bench.allows(other))
        reply = next((other for other in replies if not _raised_in_forward(other)), reply)

    def without(names: list[str], reason: str) -> Bench:
        space = replace(
            bench.space, gradients=tuple(name for name in op.gradient_inputs if name not in names)
        )
        which = f" of {', '.join(names)}" if space.gradients else ""
        return replace(bench, space=space, notes=(*bench.notes, f"gradients{which} not checked: {reason}"))

    everything = list(op.gradient_inputs)
    if reply.raised:
        declines_forward = reply.raised.unsupported and not reply.raised.in_backward
        if declines_forward and not bench.probe(bench.space.case({})).raised:
            return without(everything, f"the kernel refuses inputs that need one ({reply.raised.message})")
        return full
    if reply.gradients is None:
        advice = "" if bench.subject.is_place else "; pass vjp= to check a backward kernel"
        return without(everything, f"the output carries no gradient{advice}")
    withheld = [op.inputs[position] for position, gradient in reply.gradients.items() if gradient is None]
    return without(withheld, "vjp returns None") if withheld and bench.subject.has_vjp else full


def _raised_in_forward(reply: Reply) -> bool:
    raised = reply.raised
    return raised is not None and not (raised.in_backward or raised.unsupported or raised.crashed)
