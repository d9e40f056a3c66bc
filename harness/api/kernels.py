"""Checks against a user's own reference: `check_kernel`, and `accuracy_check` for autotuners."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..checks.call import Call, Given
from ..checks.call.scope import Gradients, Where
from ..checks.kernel import KernelCheck
from ..checks.kernel.building import Options, kernel_check
from ..checks.kernel.example import Values, example_call
from ..core.errors import UsageError, own_memory
from ..core.finding import Outcome
from ..core.nested import leaves
from ..core.result import Report, Result
from ..core.seam import Buffer, Foreign, Reply
from ..engine.check import Fault, Record
from ..engine.naming import owner_name
from ..engine.saved import saved_by, saving_for
from ..engine.search import judge, retry, search
from ..inputs.sample import Sample
from ..inputs.shapes import Shapes
from ..known.filter import Gate
from ..places.backend import Kernel
from ..places.lookup import download
from . import checked_request, verdict_of


def check_kernel(
    reference: Kernel,
    kernel: Kernel,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Shapes | str | None = None,
    values: Values | None = None,
    layouts: bool = True,
    dtypes: Iterable[object] | None = None,
    gradients: Gradients = None,
    precision: str | None = None,
    where: Where | None = None,
    name: str | None = None,
    effort: str = "standard",
    seed: int = 0,
) -> Report:
    """Judge `kernel` by `reference`, each a function or a module, on calls like the example `args`, `kwargs`.

    The kernel may be as inexact as the reference is as written, or as a careful accelerator kernel. `shapes`
    is "vary" or names the axes that move, and `values` gives an input a range or keeps it "fixed". Gradients
    are checked if an example input requires one.

    Raises ConformanceError if the kernel is wrong, InconclusiveError if the check could not have shown that,
    and ValueError for a reference that the oracle cannot follow.
    """
    __tracebackhide__ = True
    _require_callables(reference=reference, kernel=kernel)
    if not isinstance(name, str | None):
        raise UsageError(f"name must be a string, not {name!r}")
    named = checked_request(dtypes, where, effort)
    options = Options(
        shapes=shapes,
        values=values,
        layouts=layouts,
        gradients=gradients,
        precision="strict" if precision is None else precision,
        where=where,
        name=name,
        effort=effort,
        seed=seed,
    )

    def results() -> Iterator[Result]:
        example = example_call(reference, args, kwargs)
        for dtype in [None] if dtypes is None else named:
            result = searched(kernel_check(reference, kernel, example, dtype, options), kernel)
            yield result
            if result.status == "crashed":  # its device is lost
                return

    with own_memory("reading the example"):
        report = Report(tuple(results()), seed, effort)
    return verdict_of(
        report, lambda report: UsageError(f"nothing to check: every case was declined\n{report}")
    )


def searched(check: KernelCheck, kernel: object) -> Result:
    """The failures that earlier checks of this kernel saved come first."""
    subject = check.subject
    owner = owner_name(kernel, subject.device)
    retried = retry(check, saved_by(owner, subject.name).get(subject.dtype, ()))
    with saving_for(owner):
        return search(check, None, retried, must_run=True)


def accuracy_check(
    reference: Kernel,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: str | None = None,
) -> Callable[..., None]:
    """An `f(actual, expected)` for an autotuner, which raises an AssertionError unless `actual` is right.

    It holds `actual` to the reference on these inputs, and ignores `expected`. The reference is traced once.
    """
    __tracebackhide__ = True
    _require_callables(reference=reference)
    options = Options(gradients=False, precision="strict" if precision is None else precision)
    built = kernel_check(reference, reference, example_call(reference, args, kwargs), None, options)
    check = _GivenResults(built)

    def check_accuracy(actual: Any, expected: Any = None) -> None:
        __tracebackhide__ = True
        (result,) = judge([check], [check.case_for(actual)])
        verdict_of(Report((replace(result, device=None),)), lambda report: UsageError("nothing was judged"))

    return check_accuracy


class _GivenResults(KernelCheck):
    """One call's results, from a kernel that is not ours to run."""

    def __init__(self, check: KernelCheck) -> None:
        vars(self).update(vars(check))
        self.subject, reference = replace(check.subject, label="the given data"), check.judge.reference
        if reference.facts.random:
            raise UsageError(f"the reference draws random numbers in {reference.facts.random}")
        self._given = Sample(
            self.subject.dtype, tuple(Buffer.of(each.values) for each in reference.examples), {}
        )
        self._expected, self._reply = self.judge.expectations(self._given).kept(), Reply()

    def case_for(self, actual: Any) -> Given:
        """After a call that writes in place, an autotuner asks again, about the arguments."""
        op, facts, examples = self.subject.op, self.judge.reference.facts, self.judge.reference.examples
        found = {place: _fetched(x) for place, x in leaves(actual) if hasattr(x, "shape") or x is actual}
        places, given = [output.place for output in facts.outputs], list(found.values())
        shapes = [getattr(x, "shape", None) for x in given]
        # What it does not show this time stands as a right kernel would give it.
        state: dict[int, Buffer | Foreign] = {
            i: self._expected.rounded(op.outputs.index(name), examples[i].dtype)
            for i, name in enumerate(op.inputs)
            if name in op.outputs
        }
        outputs: list[Buffer | Foreign]
        if (
            op.updated
            and len(given) != len(places)
            and shapes == [x.values.shape for x in examples if not x.kind]
        ):
            state |= {i: x for i, x in enumerate(given) if i in state}
            outputs = [self._expected.rounded(i, y.dtypes[0]) for i, y in enumerate(facts.outputs)]
        else:
            outputs = (
                [found[place] for place in places] if found.keys() == set(places) else given * bool(places)
            )
            outputs += [Foreign("missing")] * (len(places) - len(outputs))
        self._reply = Reply(tuple(outputs or [state[facts.updated[0]]]), overwritten=state)
        return Given(self._given, self._given.describe(op))

    def attempt(self, case: Call, gate: Gate) -> Outcome:
        return self.judge.outcome(self._given, [self._reply], self._expected)

    def wider_precision(self, failing: Any, only: str = "") -> str:
        return ""

    def record(self, fault: Fault[Call], *, may_run: bool) -> Record:
        return Record(fault.finding.footprint)


def _fetched(array: Any) -> Buffer | Foreign:
    values = download(array)[1]
    return Foreign(type(array).__name__) if values is None else Buffer.of(values)


def _require_callables(**functions: object) -> None:
    for role, function in functions.items():
        if not callable(function) or isinstance(function, type):
            what = "a class; pass an instance of it" if callable(function) else f"a {type(function).__name__}"
            raise UsageError(f"{role} must be a function or a module, not {what}")
