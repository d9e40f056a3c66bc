"""The check of one op: each case is one call."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TypeAlias

from ...core.catalogue import catalogue
from ...core.choices import Kind
from ...core.finding import Facts, LazyFacts, Outcome, Wrong, array_name
from ...core.op import Op
from ...core.result import NO_HUGE_CALL
from ...core.seam import COTANGENT, FALLS_BACK, GRADIENT
from ...engine.check import REFUSED_BY_WHERE, Check, Diagnosis, Explore, Failing, Fault, Record
from ...engine.evidence import Covered, Progress, Totals
from ...engine.saved import FOLDER
from ...inputs import huge
from ...inputs.case import Case, Space
from ...inputs.draws import all_cases, derive_seed
from ...inputs.huge import Reach
from ...inputs.sample import Sample, expand, is_rejected
from ...inputs.shapes import Stated
from ...known.conditions import facts_from
from ...known.facts import ArrayFacts, odd_members
from ...known.filter import LEFT_OUT, Gate
from ...places.hardware import PLUG_IN
from ...places.lookup import backend_classes
from . import clues, saved, shrinking
from .advice import how_to_leave_out
from .judge import ReferenceCache
from .limits import Limits
from .scope import Scope, Where, scope_of
from .subject import KernelSubject
from .thinning import has_strides, sampled, thinned


@dataclass(frozen=True)
class Given:
    """A call whose arrays are made already, so that it has nothing simpler."""

    sample: Sample
    description: str
    recipe: Case | None = None  # of a call that was generated all the same
    reach: Reach | None = None  # if it repeats a block


Call: TypeAlias = Case | Given
_LONGEST_REASON = 160  # characters; PyTorch lists every backend that has the kernel
_REDRAWS = 8
_SIGNS = {"values in [0, 1)": "+", "values in (-1, 0]": "-"}


class CallCheck(Check[Call]):
    subject: KernelSubject

    def __init__(
        self,
        subject: KernelSubject,
        *,
        where: Where | None = None,
        shapes: Stated | None = None,
        gradients: tuple[str, ...] | None = None,
        effort: str = "standard",
        seed: int = 0,
        huge: bool = False,
    ) -> None:
        self.subject, self.reference = subject, ReferenceCache()
        self.where, self.effort, self.seed, self.huge = where, effort, seed, huge
        self._shapes, self._gradients = shapes, gradients

    @cached_property
    def scope(self) -> Scope:
        """Finding it takes calls, which a check of given arrays must not make."""
        return scope_of(self.subject, self.where, self._shapes, self._gradients)

    def plan(self, progress: Progress) -> Iterator[Call]:
        self.announce(progress)
        if not self.scope.is_lacking:
            yield from self._valid_calls(progress)
        if progress.cases and not progress.has_failed:
            yield from self._far_calls(progress)
        if progress.cases and (self.subject.is_isolated or not progress.has_failed):
            yield from self._invalid_calls(progress)
        if self.huge and progress.cases and not progress.has_failed:
            yield from self._tiled_call(progress, huge.HUGE)

    def announce(self, progress: Progress) -> None:
        """What its scope leaves out, and what it owes."""
        progress.note(*self.scope.notes)
        progress.lack(*self.scope.lacking)
        for name in self.scope.space.later_members:
            progress.expect_few(name, array_name(GRADIENT, name))
        # What a framework's backward lacks is no lack of evidence about its forward.
        for name in () if self.subject.is_place else self.scope.space.gradients:
            if name in self.scope.space.case({}).shapes:
                cure = how_to_leave_out(self.subject)
                progress.require(array_name(GRADIENT, name), f"no case gave a gradient of {name}; {cure}")

    def _valid_calls(self, progress: Progress) -> Iterator[Case]:
        scope, limits = self.scope, Limits(self.scope, self.seed)
        cases = limits.fitted(all_cases(scope.space, self.effort, self.seed))
        # An unwanted gradient reaches a kernel as a null pointer. A user's kernel may share this process, so
        # such cases and the invalid calls come last, and are not risked after a failure.
        in_order = sorted(cases, key=lambda case: case.withholds_a_gradient)
        # A framework declines what it lacks, and has no use for more cases of the rest.
        replaces = scope.is_centred and (limits.has_sizes or not self.subject.is_place)
        for case in sampled(thinned([scope], in_order, progress, self.effort, self.seed), progress):
            if case.withholds_a_gradient and progress.has_failed and not self.subject.is_isolated:
                progress.note("subsets of the gradients are tried only while nothing has failed")
                continue
            before = progress.cases
            yield case
            if replaces and progress.cases == before:
                yield from limits.instead_of(case)
        yield from limits.crossed()
        # An option may have a single case, whose values hid the result by chance.
        for turn in range(_REDRAWS):
            yield from (replace(case, seed=derive_seed(case.seed, turn)) for case in progress.unseen)

    def _far_calls(self, progress: Progress) -> Iterator[Given]:
        """Offsets past 32 bits, and then elements past what float32 can count. Neither can be shrunk."""
        subject, backend = self.subject, backend_classes()[self.subject.arrays]
        if backend.uploads_in_place and subject.device == "cpu" and has_strides(subject):
            seen = set()
            for case in huge.scattered_cases(self.scope.space, self._far_seed, self.scope.allows):
                sample = expand(subject.op, case)
                buffers = tuple(filter(None, (*sample.inputs, *sample.cotangents)))
                if any(b.is_scattered for b in buffers) and buffers not in seen and not progress.has_failed:
                    seen.add(buffers)
                    yield Given(sample, f"{case.describe()}; offsets pass 2³¹ elements", case)
        if self.effort != "quick" and subject.device not in backend.emulated and not progress.has_failed:
            yield from self._tiled_call(progress, huge.LARGE)

    @property
    def _far_seed(self) -> int:
        return derive_seed(self.seed, self.subject.name)

    def _invalid_calls(self, progress: Progress) -> Iterator[Case]:
        """A kernel with limits gets its own plain call, spoilt, if that is still invalid."""
        subject, op, space = self.subject, self.subject.op, self.scope.space
        shares_a_device = subject.traits.assertion_spoils_process and not subject.is_isolated
        declared = replace(space, base={}).invalid_cases()
        for usual, within_limits in zip(declared, space.invalid_cases(), strict=True):
            case = within_limits if is_rejected(op, within_limits) else usual
            if not self.scope.allows(case):
                progress.note(f"`where` leaves out an invalid call: {case.invalid}")
            elif subject.caller and subject.caller.refusal():
                return
            elif shares_a_device and any(op.role(name) == "index" for name in op.invalid[case.invalid]):
                progress.note(
                    f"not tried, since a device-side assertion would spoil this process: {case.invalid}"
                )
            else:
                yield case

    def _tiled_call(self, progress: Progress, reach: Reach) -> Iterator[Given]:
        space = self.scope.space
        if found := huge.tiled_sample(space, self._far_seed, reach, self.scope.allows):
            block, whole, sample = found
            assert sample.tiling
            yield Given(
                sample, f"{block.describe()}; these rows {sample.tiling.copies:,} times", whole, reach
            )
        elif reach is huge.HUGE:
            is_refused = huge.tiled_sample(space, self._far_seed, reach, lambda case: True)
            why = REFUSED_BY_WHERE if is_refused else "the rows of this op are not independent"
            progress.note(f"{NO_HUGE_CALL}: {why}")

    def attempt(self, case: Call, gate: Gate) -> Outcome:
        if isinstance(case, Case) and not self.scope.allows(case):
            return Outcome(declined=REFUSED_BY_WHERE)
        sample = self._sample(case)
        if not gate([cache(partial(call_facts, self.subject.op, sample))]):
            return Outcome(declined=LEFT_OUT)
        return self.reference.attempt(self.subject, sample)

    def count(self, totals: Totals, case: Call, outcome: Outcome) -> None:
        recipe = case if isinstance(case, Case) else case.recipe
        reach = None if isinstance(case, Case) else case.reach
        if recipe and outcome.declined and (recipe.invalid or reach):
            why, what = outcome.declined, NO_HUGE_CALL if reach is huge.HUGE else "no call past 2²⁴ elements"
            totals.note(f"{what}: {why}" if reach else f"not tried, as {why}: {recipe.invalid}")
        elif recipe and recipe.invalid:
            totals.invalid_calls += 1
        else:
            # The arrays that a user gives are all that they want judged.
            totals.add(outcome if recipe else replace(outcome, lacking=()), recipe)
            totals.huge_calls += reach is huge.HUGE
            if recipe and not outcome.declined:
                self._cover(totals.covered, recipe)
            self._count_fallback(totals, outcome)
        if (
            isinstance(case, Case)
            and case.wanted
            and not (outcome.declined or outcome.findings or case.invalid)
        ):
            raised = outcome.reply and outcome.reply.raised
            if not raised or (raised.unsupported and not raised.crashed):  # any other is a known failure
                totals.add_signature((GRADIENT, case.structure), raised.message if raised else None)

    def _count_fallback(self, totals: Totals, outcome: Outcome) -> None:
        """A backward that never ran on a plug-in device must not look checked."""
        raised = outcome.reply and outcome.reply.raised
        why = outcome.declined or (raised.message if raised else "")
        if why.endswith(FALLS_BACK):
            totals.note(f"not judged where {why}")
        if raised and raised.unsupported and raised.in_backward and self.subject.traits is PLUG_IN:
            name, cure = (
                array_name(GRADIENT, self.subject.op.gradient_inputs[0]),
                how_to_leave_out(self.subject),
            )
            totals.required[name] = (
                f"no gradient ran on the device ({why.splitlines()[0][:_LONGEST_REASON]}); {cure}"
            )

    def varied(self, case: Call) -> Mapping[str, Hashable]:
        """Of the planned cases. A drawn one may hide an option of its own behind hard values."""
        if not (isinstance(case, Case) and case.is_planned):
            return {}
        options = {n: case.choices[n] for n, d in case.dimensions.items() if d.kind is Kind.ATTRIBUTE}
        signed = (o for o in case.patterned if o.values in _SIGNS and o.name != COTANGENT and not o.special)
        return options | {f"the sign of {operand.name}": _SIGNS[str(operand.values)] for operand in signed}

    def signature(self, case: Call) -> Hashable | None:
        return case.structure if isinstance(case, Case) and not case.invalid else None

    def _cover(self, covered: Covered, case: Case) -> None:
        covered.add_operands(filter(None, case.operands))
        if case.cotangent:
            covered.add_recipe(case.cotangent)
        given = case.shapes
        covered.add_absent(name for name in self.subject.op.optional if name not in given)
        covered.add_attributes(case.attrs)
        covered.add_calls([case.calls])

    def gradients_checked(self, totals: Totals) -> tuple[str, ...]:
        return tuple(name for name in self.subject.op.inputs if array_name(GRADIENT, name) in totals.arrays)

    def facts(self, case: Call, outcome: Outcome) -> Sequence[LazyFacts]:
        is_generated = isinstance(case, Case) and not case.invalid
        return [lambda: call_facts(self.subject.op, self._sample(case))] * is_generated

    def singled_out(self, failing: Failing[Call]) -> str | None:
        case = failing.case
        if invalid := case.invalid if isinstance(case, Case) else case.sample.invalid:
            return f"invalid == {invalid!r}"
        if isinstance(case, Case):
            return None
        inputs = zip(self.subject.op.inputs, case.sample.inputs, strict=False)
        shapes = " and ".join(f"{name}.shape == {buffer.shape}" for name, buffer in inputs if buffer)
        if any(buffer and buffer.is_scattered for buffer in (*case.sample.inputs, *case.sample.cotangents)):
            return "scattered"
        return "huge" if case.sample.tiling else shapes

    def blame(
        self, faults: Sequence[Fault[Call]], failing: Failing[Call], explore: Explore[Call]
    ) -> Fault[Call] | Failing[Call]:
        return shrinking.blame(self.scope, faults, failing, explore)

    def simpler(self, smallest: Callable[[], Failing[Call]]) -> Iterator[tuple[Hashable, Call]]:
        return shrinking.simpler(self.scope, lambda: _generated(smallest()))

    def diagnose(self, first: Failing[Call], smallest: Failing[Call], explore: Explore[Call]) -> Diagnosis:
        thorough = not smallest.finding.is_crash  # each crash costs a new process
        return shrinking.diagnose(
            self.scope, _generated(first), _generated(smallest), explore, thorough=thorough
        )

    def wider_precision(self, failing: Failing[Call], only: str = "") -> str:
        sample = self._sample(failing.case)
        if sample.invalid or sample.tiling or failing.finding.kind not in (Wrong.VALUE, Wrong.UNSHARED):
            return ""
        return clues.wider_precision(self.subject, sample, only)

    def describe(self, failing: Failing[Call]) -> str:
        return failing.case.describe() if isinstance(failing.case, Case) else failing.case.description

    def record(self, fault: Fault[Call], *, may_run: bool) -> Record:
        subject, sample = self.subject, self._sample(fault.smallest.case)
        formulas = self._formulas(fault.smallest) if may_run and not sample.tiling else []
        if formulas and fault.first is not fault.smallest:
            as_found = self._formulas(fault.first)
            formulas = [name for name in formulas if name in as_found]
        case = saved.SavedCase(
            subject.name,
            sample,
            self.describe(fault.smallest),
            place=subject.label if subject.is_place else None,
            arrays=subject.arrays,
            precision=subject.forward_precision,
            out=subject.out,
            device=subject.device,
        )
        declared = catalogue().get(subject.name)
        return Record(
            fault.first.finding.footprint or fault.finding.footprint,
            formulas,
            advice=clues.how_to_relax(
                fault.wider_precision, subject.forward_precision, subject.dtype, is_place=subject.is_place
            ),
            save=partial(saved.save, case, FOLDER),
            script=partial(clues.script_of_sample, subject, sample, fault.finding),
            is_replayable="--reference" in subject.replay_options
            or (declared is not None and declared.reference is subject.op.reference),
        )

    def load(self, path: Path) -> Call | str:
        op, case = self.subject.op, saved.load(path)
        sample = saved.fitted(op, case.sample)
        if sample.tiling and len(sample.tiling.sampled) != huge.LARGE.rows and not self.huge:
            return "a huge call"
        limits = Scope(self.subject, Space(op, sample.dtype), self.where, self._shapes)
        if (self.where or self._shapes) and not limits.allows(saved.case_of(op, sample)):
            return REFUSED_BY_WHERE
        if any(op.inputs[position] not in self.scope.space.gradients for position in sample.wanted):
            return "its gradient is not checked"
        return Given(sample, case.description)

    def _sample(self, case: Call) -> Sample:
        return self.reference.sample(self.subject.op, case) if isinstance(case, Case) else case.sample

    def _formulas(self, failing: Failing[Call]) -> list[str]:
        return clues.matching_formulas(self.subject, self._sample(failing.case), failing.finding)


def _generated(failing: Failing[Call]) -> Case:
    """A given call is singled out, and so never shrunk."""
    assert isinstance(failing.case, Case)
    return failing.case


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
        "scattered": any(buffer and buffer.is_scattered for buffer in (*sample.inputs, *sample.cotangents)),
        "setting": sample.setting or None,
        "invalid": sample.invalid or None,
        "members": odd_members([array for name, array in arrays.items() if array and name in op.listed]),
    }
    return facts_from({**of_the_call, **sample.attrs, **arrays})
