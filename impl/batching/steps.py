"""Batching rules for the Adam steps, which update their operands in place."""

from dataclasses import replace

from ..recording import no_grad
from .looping import loop
from .moves import overwrite, take
from .wholes import Whole, WholeCall, Wholes

_STATE = 4  # param, grad and the moments. The scalars of adam_raw follow.
_SKIP = 10
_BETA_OF_POWER = {5: 7, 6: 8}


def advancing_once(call: WholeCall) -> list[int]:
    """The shared operands that the call may write, because every slice would give them the same value."""
    if call.op.name != "adam_raw" or call.is_mapped(_SKIP):
        return []
    return [
        power
        for power, beta in _BETA_OF_POWER.items()
        if power in call.op.written and not call.is_mapped(power) and not call.is_mapped(beta)
    ]


@no_grad()
def adam(call: WholeCall) -> Wholes:
    if any(map(call.is_mapped, range(_STATE, len(call.operands)))):
        return _with_mapped_scalars(call)
    state, axis = call.given[:_STATE], call.given[0].axis
    assert axis is not None
    stepped = [each.along(axis, call.length) for each in state]
    outputs = call.run(*stepped, *call.tensors[_STATE:])
    for moment, new in zip(state[2:], stepped[2:], strict=True):
        if moment.axis is not None and moment.axis != axis:
            overwrite(moment.tensor, Whole(new, axis).along(moment.axis, call.length))
    return tuple(Whole(output, axis if at < 3 else None) for at, output in enumerate(outputs))


def _with_mapped_scalars(call: WholeCall) -> Wholes:
    """Each slice steps with its own copy of the shared powers, and the first one's is kept."""
    shared = {at: call.given[at].tensor for at in advancing_once(call)}
    copies = {at: Whole(tensor, None).along(0, call.length) for at, tensor in shared.items()}
    operands = (Whole(copies[at], 0) if at in copies else each for at, each in enumerate(call.operands))
    outputs = loop(replace(call, operands=tuple(operands)))
    for at, advanced in copies.items() if call.length else ():
        overwrite(shared[at], take(advanced, axis=0, index=0))
    return outputs
