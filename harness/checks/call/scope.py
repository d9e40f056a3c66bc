"""Finding out which cases a subject accepts, and which gradients it offers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

from ...core.choices import Choices
from ...core.op import require_valid_draw
from ...core.seam import Reply
from ...inputs.case import Case, Space
from ...inputs.plan import bases
from ...inputs.sample import expand
from ...places.backend import Backend
from ...places.lookup import parsed
from .judge import request_for
from .subject import KernelSubject

Where = Callable[[Case], object]

# After so many in a row from a framework itself, as opposed to its adapter, no other call is tried.
_REFUSALS_OF_A_DTYPE = 60
_PROBES_FOR_AN_ANSWER = 20


@dataclass(frozen=True)
class Scope:
    subject: KernelSubject
    space: Space
    where: Where | None = None
    notes: tuple[str, ...] = ()
    is_lacking: bool = False  # the place declines every plain case

    def allows(self, case: Case) -> bool:
        try:
            return self.where is None or bool(self.where(case))
        except LookupError:
            # It was written for the search's valid cases, and may ask for what another lacks.
            if case.invalid or not case.dimensions:
                return False
            raise

    def varied(self, case: Case, changes: Choices) -> Case:
        return self.space.case({**case.choices, **changes}, case.seed)

    def probe(self, case: Case) -> Reply:
        return self.subject.run(request_for(self.subject, expand(self.subject.op, case)))[0]


def scope_of(subject: KernelSubject, where: Where | None) -> Scope:
    require_valid_draw(subject.op)
    return _with_gradients(_with_base(Scope(subject, Space(subject.op, subject.dtype), where)))


def _with_base(scope: Scope) -> Scope:
    """Centre the plan on a case that the kernel accepts. Otherwise its limits would empty the plan."""
    declined, own_refusals = None, 0
    for tried, base in enumerate(bases(scope.space), start=1):
        case = scope.space.case(base)
        if scope.allows(case):
            raised = scope.probe(case).raised
            if not (raised and raised.unsupported):
                return replace(scope, space=replace(scope.space, base=base))
            declined = declined or raised.message
            own_refusals += raised.cause != "NotImplementedError"
            if scope.subject.is_place and tried == own_refusals == _REFUSALS_OF_A_DTYPE:
                break
    # A user's kernel may take sizes that only drawn cases have. A framework that takes none lacks the dtype.
    is_lacking = declined is not None and scope.subject.is_place
    return replace(scope, notes=(declined,) if declined else (), is_lacking=is_lacking)


def _with_gradients(scope: Scope) -> Scope:
    """Whatever gradient the kernel gives for the plain case, it owes for every case."""
    op = scope.subject.op
    if not op.gradient_inputs or scope.is_lacking:
        return scope
    if scope.subject.is_place and parsed(scope.subject.label)[0].differentiate is Backend.differentiate:
        return replace(scope, notes=(*scope.notes, "gradients not checked: this place is forward only"))
    full = replace(scope, space=replace(scope.space, gradients=op.gradient_inputs))
    case = full.space.case({})
    if not scope.allows(case):
        return full
    reply = full.probe(case)
    if _raised_in_forward(reply) and not scope.subject.is_place:
        # A kernel with limits that it does not state shows on another case whether it has gradients.
        others = map(full.space.case, islice(bases(scope.space), _PROBES_FOR_AN_ANSWER))
        replies = (full.probe(other) for other in others if other.wanted and scope.allows(other))
        reply = next((other for other in replies if not _raised_in_forward(other)), reply)

    def without(names: list[str], reason: str) -> Scope:
        space = replace(
            scope.space, gradients=tuple(name for name in op.gradient_inputs if name not in names)
        )
        which = f" of {', '.join(names)}" if space.gradients else ""
        return replace(scope, space=space, notes=(*scope.notes, f"gradients{which} not checked: {reason}"))

    everything = list(op.gradient_inputs)
    if reply.raised:
        declines_forward = reply.raised.unsupported and not reply.raised.in_backward
        if declines_forward and not scope.probe(scope.space.case({})).raised:
            return without(everything, f"the kernel refuses inputs that need one ({reply.raised.message})")
        return full
    if reply.gradients is None:
        advice = "" if scope.subject.is_place else "; pass vjp= to check a backward kernel"
        return without(everything, f"the output carries no gradient{advice}")
    withheld = [op.inputs[position] for position, gradient in reply.gradients.items() if gradient is None]
    return without(withheld, "vjp returns None") if withheld and scope.subject.has_vjp else full


def _raised_in_forward(reply: Reply) -> bool:
    raised = reply.raised
    return raised is not None and not (raised.in_backward or raised.unsupported or raised.crashed)
