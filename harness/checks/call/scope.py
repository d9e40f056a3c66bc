"""Finding out which cases a subject accepts, and which gradients it offers."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeAlias

from ...core.choices import Choices, Kind
from ...core.errors import UsageError, require_one_of
from ...core.formats import FORMATS
from ...core.op import Op, require_valid_draw
from ...core.seam import FALLS_BACK, Raised, Reply
from ...engine.check import REFUSED_BY_WHERE
from ...inputs.case import Case, Space
from ...inputs.lists import long_lists
from ...inputs.operand import shape_text
from ...inputs.sample import Sample, expand, is_rejected
from ...inputs.shapes import Stated
from ...places.lookup import backend_classes
from .advice import how_to_leave_out
from .bases import bases, numbers_in, stated_bases, switches
from .judge import request_for
from .subject import KernelSubject

Where = Callable[[Case], object]
Gradients: TypeAlias = bool | Collection[str] | None

# After so many in a row from a framework itself, as opposed to its adapter, no other call is tried.
_REFUSALS_OF_A_DTYPE = 60
# In the search for a plain case: those shown to `where`, and the elements given to the kernel.
_MOST_BASES, _MOST_ELEMENTS, _ELEMENTS_FOR_A_CALL = 6000, 2**25, 2**15
_LARGEST_BASE, _LARGEST_GUESS = 2**20, 2**17  # with `where` to go by, and without
_MILD = "values in [0, 1)"
_PROBES_FOR_AN_ANSWER = 20
_TOO_MANY_ARGUMENTS = re.compile(r"positional arguments? but|multiple values for argument")


@dataclass(frozen=True)
class Scope:
    subject: KernelSubject
    space: Space
    where: Where | None = None
    shapes: Stated | None = None
    hints: tuple[int, ...] = ()  # sizes that it may be built for
    notes: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()
    is_centred: bool = True  # it accepts the plain case
    is_lacking: bool = False  # the place declines every plain case

    def allows(self, case: Case) -> bool:
        if self.shapes and not (case.invalid or self.shapes.admits(case.shapes)):
            return False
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

    def refusal(self, case: Case) -> Raised | None:
        """Of the forward call, on the mildest of values."""
        case = _mild(self.space, case)
        if not self.allows(case):
            return Raised(REFUSED_BY_WHERE)
        if self.subject.out:
            sample = expand(self.subject.op, replace(case, wanted=(), cotangent=None))
        else:
            sample = Sample(case.dtype, case.buffers(case.seed), case.attrs)
        raised = self.subject.run(request_for(self.subject, sample))[0].raised
        return raised if raised and raised.unsupported else None

    def refusal_with_backward(self, case: Case) -> Raised | None:
        if refusal := self.refusal(case):
            return refusal
        raised = self.probe(_mild(self.space, case)).raised
        return raised if raised and raised.unsupported else None


def _mild(space: Space, case: Case) -> Case:
    mild = {name: _MILD for name, d in case.dimensions.items() if d.kind is Kind.VALUES}
    return space.case({**dict(case.structure), **mild})


def checked_gradients(op: Op, gradients: Gradients) -> tuple[str, ...] | None:
    """The inputs whose gradient the user asks for. None leaves that to what the kernel offers."""
    if gradients is None or isinstance(gradients, bool):
        return None if gradients is None else op.gradient_inputs * gradients
    if not isinstance(gradients, Iterable):
        raise UsageError(f"gradients must be True, False or the names of inputs, not {gradients!r}")
    names = [gradients] if isinstance(gradients, str) else list(gradients)
    for name in names:
        require_one_of(f"differentiable input of {op.name}", name, op.gradient_inputs)
    return tuple(name for name in op.gradient_inputs if name in names)


def scope_of(
    subject: KernelSubject, where: Where | None, shapes: Stated | None, gradients: tuple[str, ...] | None
) -> Scope:
    require_valid_draw(subject.op)
    scope = _with_lists(_with_base(Scope(subject, Space(subject.op, subject.dtype), where, shapes)))
    settings = backend_classes()[subject.arrays].varied_settings
    return _with_gradients(replace(scope, space=replace(scope.space, settings=tuple(settings))), gradients)


def _with_base(scope: Scope, refusal_of: Callable[[Scope, Case], Raised | None] = Scope.refusal) -> Scope:
    """Centre the plan on a case that the kernel accepts. Otherwise its limits would empty the plan."""
    subject, spaces = scope.subject, _stated_spaces(scope) if scope.shapes else iter([scope.space])
    scope = replace(scope, space=next(spaces))
    if not (first := refusal_of(scope, scope.space.case({}))):
        return replace(scope, hints=tuple(numbers_in(scope.where)))
    scope = replace(scope, hints=tuple(numbers_in(scope.where, first.message, subject.function)))
    if not scope.shapes:
        spaces = (replace(scope.space, base=base) for base in bases(scope.space, scope.hints))
    refusals, spent = [first], 0
    largest = math.inf if scope.shapes else _LARGEST_GUESS if first.unsupported else _LARGEST_BASE
    for space in islice(spaces, _MOST_BASES):
        case = space.case({})
        if case.largest > largest or not scope.allows(case):
            continue
        if not (refusal := refusal_of(scope, case)):
            return replace(scope, space=space)
        refusals.append(refusal)
        spent += _ELEMENTS_FOR_A_CALL + sum(map(math.prod, case.shapes.values()))
        is_frameworks = subject.is_place and all(
            r.cause != "NotImplementedError" or r.message.endswith(FALLS_BACK) for r in refusals
        )
        if spent > _MOST_ELEMENTS or (is_frameworks and len(refusals) == _REFUSALS_OF_A_DTYPE):
            break
    notes = tuple(refusal.message for refusal in refusals if refusal.unsupported)[:1]
    # A user's kernel may take sizes that only drawn cases have. A framework that takes none lacks the dtype.
    return replace(scope, notes=notes, is_centred=False, is_lacking=bool(notes) and subject.is_place)


def _with_lists(scope: Scope) -> Scope:
    """A function that names a parameter for each member of a list cannot be called with a long one."""
    op = scope.subject.op
    if scope.subject.is_place:
        return scope
    for case in filter(scope.allows, long_lists(scope.space)[:1]):
        raised = scope.probe(case).raised
        if raised and raised.cause == "TypeError" and _TOO_MANY_ARGUMENTS.search(raised.message):
            note = "long lists are not tried, since the kernel has no *tensors parameter"
            space = replace(scope.space, op=replace(op, large={}))
            return replace(scope, space=space, notes=(*scope.notes, note))
    return scope


def _stated_spaces(scope: Scope) -> Iterator[Space]:
    assert scope.shapes
    op, found = scope.subject.op, False
    for space in stated_bases(scope.space, scope.shapes):
        if found or not is_rejected(op, space.case({})):
            found = True
            yield space
    if not found:
        plain = ", ".join(
            f"{name} {shape_text(shape)}" for name, shape in scope.space.case({}).shapes.items()
        )
        raise UsageError(f"no call of {op.name} has the stated shapes; its plain call has {plain}")


def _with_gradients(scope: Scope, asked: tuple[str, ...] | None) -> Scope:
    """A kernel with autograd or a vjp owes every gradient, but for those that the user leaves out."""
    subject, op = scope.subject, scope.subject.op
    owed = op.gradient_inputs if asked is None else asked

    def only(names: Iterable[str], reason: str) -> Scope:
        kept = tuple(names)
        which = f" of {', '.join(name for name in op.gradient_inputs if name not in kept)}" if kept else ""
        notes = [f"gradients{which} not checked: {reason}"] * (kept != op.gradient_inputs)
        return replace(scope, space=replace(scope.space, gradients=kept), notes=(*scope.notes, *notes))

    if not op.gradient_inputs or scope.is_lacking or subject.dtype not in FORMATS:
        return scope
    if not subject.has_backward:
        if asked:
            raise UsageError(f"{subject.arrays} arrays have no autograd, so gradients need a vjp")
        return only((), "this place is forward only" if subject.is_place else "pass vjp= to check a backward")
    full = only(owed, "they were not asked for")
    case = _mild(full.space, full.space.case({}))
    if not (owed and scope.is_centred):
        return full
    reply = full.probe(case)
    if _raised_in_forward(reply) and not subject.is_place:
        # A kernel with limits that it does not state shows on another case whether it has gradients.
        others = map(full.space.case, switches(scope.space)[:_PROBES_FOR_AN_ANSWER])
        replies = (full.probe(other) for other in others if other.wanted and scope.allows(other))
        reply = next((other for other in replies if not _raised_in_forward(other)), reply)

    def without_any(reason: str) -> Scope:
        lack = f"no gradient was checked, since {reason}; {how_to_leave_out(subject)}"
        return replace(scope, lacking=(lack,))

    if reply.raised:
        if reply.raised.unsupported and reply.raised.in_backward and not subject.is_place:
            # A backward may have narrower limits than its forward.
            moved = _with_base(full, Scope.refusal_with_backward)
            return moved if moved.is_centred else full
        if not reply.raised.unsupported or reply.raised.in_backward:
            return full
        reason = f"the kernel refuses inputs that need one ({reply.raised.message})"
        return only((), reason) if subject.is_place else without_any(reason)
    if reply.gradients is None:
        return without_any("the output carries none")
    withheld = [op.inputs[position] for position, gradient in reply.gradients.items() if gradient is None]
    if withheld and subject.has_vjp and asked is None:
        if len(withheld) == len(reply.gradients):
            return without_any("vjp returns None")
        return only((name for name in owed if name not in withheld), "vjp returns None")
    return full


def _raised_in_forward(reply: Reply) -> bool:
    raised = reply.raised
    return raised is not None and not (raised.in_backward or raised.unsupported or raised.crashed)
