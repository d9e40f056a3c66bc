"""What the script for a failing sequence should do and check."""

from collections.abc import Iterator
from dataclasses import replace

from ..checks.comparison import Finding
from ..checks.scripting import NOT_AGAIN, Plan, near, survival
from ..core.catalogue import OptimizerModel
from ..places import calls
from ..places.calls import Call, Observation, Start
from ..places.scripts import orders
from ..places.scripts.orders import CannotWrite, Claim, ManyCalls, Target
from .referee import Referee
from .saved import SavedSequence
from .trainee import Trainee


def sequence_plan(trainee: Trainee, model: OptimizerModel, saved: SavedSequence, finding: Finding) -> Plan:
    """The sequence runs again, for the calls as they are sent: with their gradients scaled or clamped."""
    sent: list[Call] = []

    def drive(call: Start | Call) -> Observation:
        sent.extend([call] if isinstance(call, Call) else [])
        return trainee.drive(call)

    referee = Referee(replace(trainee, drive=drive), model, saved.keys, saved.start, saved.names)
    for call in saved.calls:
        referee.make(call)
    if referee.finding is None or referee.finding.key != finding.key:
        raise CannotWrite(NOT_AGAIN)
    return ManyCalls(saved.start, tuple(sent), saved.names), _claim(model, saved, referee, referee.finding)


def _claim(model: OptimizerModel, saved: SavedSequence, referee: Referee, finding: Finding) -> Claim:
    if finding.check == "error":
        return orders.Raises() if "was accepted" in finding.headline else survival(finding)
    members = list(enumerate(saved.names))
    if finding.check == "memory":
        kind = orders.INPUT if finding.about == "a parameter" else orders.GRADIENT
        if finding.about in saved.names:
            return orders.Unchanged(Target(f"{finding.about}.grad", kind, saved.names.index(finding.about)))
        return orders.Fenced(tuple(Target(name, kind, i) for i, name in members))
    target = next((target for target in _targets(saved) if target.name == finding.about), None)
    if target is None:
        raise CannotWrite("a script cannot check the loss scaler's own numbers")
    param = saved.start.params[target.position]
    if " changed " in finding.headline and referee.made:
        return orders.Unchanged(target)
    is_counter = any(saved.keys.get(counter) == target.key for counter in model.counters)
    if finding.headline.endswith("wrong shape"):
        return orders.Has(target, "shape", () if is_counter else param.shape)
    if finding.headline.endswith("wrong dtype"):
        return orders.Has(target, "dtype", param.dtype)
    last = referee.comparisons[-1] if referee.comparisons else None
    if not (last and last.finding is finding and last.verdict and (miss := last.verdict.miss)):
        raise CannotWrite("a script cannot check this kind of fault")
    # Each step was judged from the one before. A mended optimizer may round each of those otherwise.
    steps = sum(call.verb == calls.STEP for call in referee.made)
    allowed = max(miss.allowed, min(steps * miss.allowed, abs(miss.actual - miss.expected) / 2))
    claim = near(target, replace(miss, allowed=allowed), param.dtype)
    return replace(claim, shape=() if is_counter else param.shape) if target.key else claim


def _targets(saved: SavedSequence) -> Iterator[Target]:
    for i, name in enumerate(saved.names):
        yield Target(name, orders.INPUT, i)
        yield from (Target(f"{name}.{key}", orders.STATE, i, key) for key in saved.keys.values())
