"""Checks of a framework's own ops and suites: on one place, and on two beside each other."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..checks.autocast import AutocastCheck
from ..checks.call import CallCheck
from ..checks.call.at_shapes import AtShapes
from ..checks.call.scope import Gradients, Where, checked_gradients
from ..checks.call.subject import place_subject
from ..checks.pair import Pair
from ..checks.sequence import SequenceCheck
from ..checks.sequence.subject import place_optimizers
from ..core.catalogue import (
    AUTOCAST_SUITE,
    OPTIMIZER_PREFIX,
    SCALER_SUITE,
    catalogue,
    find_op,
    optimizer_models,
    suite_names,
)
from ..core.errors import UsageError
from ..core.formats import DEFAULT_DTYPES
from ..core.op import Op
from ..core.result import Report, Result
from ..engine.check import Check
from ..engine.search import Retried, compare, search, unsupported
from ..engine.subject import on_place
from ..inputs.model_calls import ModelCall, with_only
from ..known.lists import Known
from ..oracle.arithmetic import names_in
from ..places.lookup import check_place
from . import checked_request, verdict_of


def compare_places(
    op: str | Op,
    first: str,
    second: str,
    *,
    dtypes: Iterable[object] | None = None,
    gradients: Gradients = None,
    precision: str = "strict",
    where: Where | None = None,
    effort: str = "standard",
    seed: int = 0,
) -> Report:
    """Run the same cases on two places, outputs and gradients, and hold each place to the reference.

    The report has a result for each place and dtype, whose `agreement` says how closely the two agree. Raises
    ConformanceError if either is wrong, even where they agree, InconclusiveError if the cases could not have
    shown that or a named dtype never ran, and ValueError if nothing could be compared.
    """
    __tracebackhide__ = True
    declaration, names = find_op(op), checked_request(dtypes, where, effort)
    names_in(precision)
    places = checked_pair(first, second)
    how: dict[str, Any] = {"precision": precision, "where": where, "effort": effort, "seed": seed}
    how["gradients"] = checked_gradients(declaration, gradients)
    results = (result for name in names for result in compare_on(places, declaration, name, **how))
    report = Report(tuple(results), seed, effort).asking_for(() if dtypes is None else names)
    return verdict_of(report, _nothing_to_compare)


def _nothing_to_compare(report: Report) -> UsageError:
    return UsageError(f"nothing to compare: no case ran on both places\n{report}")


def compare_on(
    places: tuple[str, str],
    op: Op,
    dtype: str,
    *,
    precision: str = "strict",
    known: Known | None = None,
    **options: Any,
) -> list[Result]:
    first, second = (place_subject(op, dtype, place, beside=places) for place in places)
    if not (first and second):
        notes = [
            f"{p} has no {op.name}" for p, subject in zip(places, (first, second), strict=True) if not subject
        ]
        return [
            replace(unsupported(on_place(place, op.name, dtype), *notes), compared_with=other)
            for place, other in (places, places[::-1])
        ]
    # Strict leaves in force what a backend declares.
    pair = Pair(
        *(each if precision == "strict" else each.at(precision) for each in (first, second)),
        **options,
    )
    return pair.results(compare(pair.sides, known, watch=pair.watch))


def check_on(
    place: str,
    name: str,
    dtype: str,
    *,
    effort: str,
    seed: int,
    calls: Sequence[ModelCall] = (),
    **of_an_op: Any,
) -> Check[Any] | None:
    """That of an op or a suite. None if the place lacks it. With `calls`, only their shapes are tried."""
    if name == AUTOCAST_SUITE:
        return AutocastCheck(check_place(place), dtype, seed)
    if name not in suite_names():
        subject = place_subject(with_only(find_op(name), calls) if calls else find_op(name), dtype, place)
        return (
            (AtShapes if calls else CallCheck)(subject, effort=effort, seed=seed, **of_an_op)
            if subject
            else None
        )
    models = [m for m in optimizer_models().values() if name in (SCALER_SUITE, OPTIMIZER_PREFIX + m.name)]
    optimizers = place_optimizers(name, dtype, place)
    return (
        SequenceCheck(optimizers, models, dtypes=DEFAULT_DTYPES, effort=effort, seed=seed)
        if optimizers
        else None
    )


def search_on(
    place: str,
    name: str,
    dtype: str,
    *,
    known: Known | None = None,
    retried: Sequence[Retried] = (),
    **options: Any,
) -> Result:
    if check := check_on(place, name, dtype, **options):
        return search(check, known, retried)
    what = ("optimizers" if name in suite_names() else name) + f" in {dtype}" * (dtype not in DEFAULT_DTYPES)
    return unsupported(on_place(place, name, dtype), f"{place} has no {what}")


def checked_pair(first: object, second: object) -> tuple[str, str]:
    places = check_place(str(first)), check_place(str(second))
    if places[0] == places[1]:
        raise UsageError(f"nothing to compare: both places are {places[0]}")
    return places


def support_table(places: Sequence[str]) -> str:
    """As Markdown. Each place is started, and asked for its kernels."""
    ops = sorted(catalogue().items())
    columns = [[place_subject(op, "float32", place) is not None for _, op in ops] for place in places]
    rows = [
        ["op", *(f"`{place}`" for place in places)],
        ["---"] * (len(places) + 1),
        *([name, *("yes" if column[at] else "–" for column in columns)] for at, (name, _) in enumerate(ops)),
        [f"of {len(ops)}", *(str(sum(column)) for column in columns)],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
