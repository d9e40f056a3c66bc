"""Fewer cases: for a kernel that is wrong throughout, and for a backend that compiles each signature.

A signature is all that a compiler sees of a call: shapes, dtypes, layouts, attributes and wanted gradients.
Compiling one costs as much as judging dozens of cases, and further values on it are nearly free.
"""

import bisect
import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from ...core.choices import Choices, Kind
from ...engine.evidence import Progress
from ...inputs.case import Case, operand_of
from ...inputs.draws import derive_seed
from ...places.lookup import backend_classes, parsed
from .scope import Scope
from .subject import KernelSubject

_ONE_IN, _LARGEST_SAMPLED = 11, 2**16  # cases; elements
_UNSEEN_BY_A_COMPILER = (Kind.VALUES, Kind.SPECIAL, Kind.ENTRIES, Kind.CALLS)
# Where each class of size begins: one, short, past a vector, and past what bfloat16 and float16 can count.
_SIZE_CLASSES = (1, 2, 17, 257, 2049)
# What shows a fault of size: terms of one sign exhaust a narrow sum, and a vector path may lose a NaN.
_TELLING = {Kind.VALUES: "values in [0, 1)", Kind.SPECIAL: "NaN in the middle"}
# What a signature is worth for being the first with each.
_SIZE_CLASS, _OPTION, _SIZE_CLASS_ON_AN_AXIS = 6, 3, 1


def sampled(cases: Iterable[Case], progress: Progress) -> Iterator[Case]:
    """While nearly every output is wrong, a few cases of each kind. The rest follow if that ceases."""
    waiting = []
    for position, case in enumerate(cases):
        if progress.is_swamped and (position % _ONE_IN or case.largest > _LARGEST_SAMPLED):
            waiting.append(case)
        else:
            yield case
    if not progress.is_swamped:
        yield from waiting
    elif waiting:
        progress.note(f"nearly every output is wrong, so {len(waiting):,} further cases were not run")


def signature(case: Case) -> str:
    return repr((case.shapes, case.dtypes, case.layouts, case.attrs, case.wanted))


def thinned(
    scopes: Sequence[Scope], cases: Sequence[Case], progress: Progress, effort: str, seed: int
) -> Iterator[Case]:
    """What all the scopes can afford of `cases`, whose first is the plain one. The rest are left out.

    The cases of one signature follow each other, and those that withhold a gradient come last.
    """
    scope = min(scopes, key=lambda scope: _affordable(scope.subject, effort) or math.inf)
    if not all(has_strides(scope.subject) for scope in scopes):
        dense = list(_without_layouts(scope, cases))
        progress.leave_out(
            len(cases) - len(dense), "they differ only in layout, and these arrays have no strides"
        )
        cases = dense
    most = _affordable(scope.subject, effort)
    if most is None:
        yield from cases
        return
    groups: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        groups[signature(case)].append(case)
    plain, *others = groups.values()
    # The values that met other signatures are dealt out among those that are kept.
    recipes = list({repr(_values(case)): _values(case) for group in others for case in group}.values())
    kept, run = 1, len(plain)
    yield from plain
    for group in _spread(
        scope,
        others,
        _traits(scope, plain[0]),
        most - 1,
        random.Random(derive_seed(seed, scope.subject.name, scope.subject.dtype)),
    ):
        yield from group
        yield from _refilled(scope, group, recipes[kept - 1 :: most - 1]) if len(groups) > most else ()
        kept, run = kept + 1, run + len(group)
    progress.leave_out(
        len(cases) - run,
        f"each signature (shapes, dtypes and attributes) is compiled, and {kept} of {len(groups)} were run"
        + "; another seed takes others, and deep effort all" * (kept == most),
    )


def rationed(scope: Scope, start: Case) -> Scope:
    """For exploring near a failure, on few new signatures. Making a choice plain is always allowed."""
    most = _affordable(scope.subject, "quick")
    if most is None:
        return scope
    spent: set[str] = set()

    def is_affordable(case: Case) -> bool:
        if all(start.choices.get(name) == choice for name, choice in _unusual_structure(case).items()):
            return True
        if len(spent) < most:
            spent.add(signature(case))
        return signature(case) in spent

    return replace(scope, where=lambda case: scope.allows(case) and is_affordable(case))


def _affordable(subject: KernelSubject, effort: str) -> int | None:
    by_mode = backend_classes()[subject.arrays].signatures
    if not by_mode or effort == "deep":
        return None
    return by_mode.get(_mode(subject), {}).get(effort)


def has_strides(subject: KernelSubject) -> bool:
    backend = backend_classes()[subject.arrays]
    return backend.has_strides and _mode(subject) not in backend.dense_modes and not subject.is_dense


def _mode(subject: KernelSubject) -> str:
    return parsed(subject.label)[2] if subject.is_place else ""


def _without_layouts(scope: Scope, cases: Sequence[Case]) -> Iterator[Case]:
    """A case that is new once its layouts are plain is kept, in that form."""
    seen = set()
    for case in cases:
        plain = {name: d.plain for name, d in case.dimensions.items() if d.kind is Kind.LAYOUT}
        identity = tuple({**case.choices, **plain}.items())
        if identity not in seen:
            seen.add(identity)
            yield replace(scope.varied(case, plain), is_planned=case.is_planned)


def _spread(
    scope: Scope, groups: Sequence[list[Case]], plain: Iterable[Hashable], count: int, rng: random.Random
) -> Iterator[list[Case]]:
    """Each in turn adds most to what is covered, give or take a seeded factor. Refused ones cost nothing."""
    candidates = [(group, _traits(scope, group[0]), rng.uniform(1, 2)) for group in groups]
    covered, last = Counter(plain), []
    while candidates and count:
        gains = [luck * sum(w / 4 ** covered[t] for t, w in traits.items()) for _, traits, luck in candidates]
        group, traits, _ = candidates.pop(gains.index(max(gains)))
        if not _is_accepted(scope, group):
            continue
        covered.update(list(traits))
        count -= 1
        if group[0].withholds_a_gradient:
            last.append(group)
        else:
            yield group
    yield from last


def _is_accepted(scope: Scope, group: Sequence[Case]) -> bool:
    case = next(filter(scope.allows, group), None)
    if case is None or (case.withholds_a_gradient and not scope.subject.is_isolated):
        return case is not None
    raised = scope.probe(case).raised
    return not (raised and raised.unsupported and not raised.in_backward)


def _traits(scope: Scope, case: Case) -> dict[Hashable, int]:
    """An empty call shows nothing else, and one without gradients only half of an option."""
    # A long list counts once, and not for each of its members.
    counted = {n: d for n, d in case.dimensions.items() if operand_of(d) not in scope.space.later_members}
    choices = {n: case.choices[n] for n, d in counted.items() if d.kind not in _UNSEEN_BY_A_COMPILER}
    sizes = {
        name: bisect.bisect(_SIZE_CLASSES, choices.pop(name))
        for name, dimension in counted.items()
        if dimension.kind is Kind.SIZE
    }
    if 0 in sizes.values():
        return {0: 2 * _SIZE_CLASS, **{axis: _SIZE_CLASS_ON_AN_AXIS for axis in sizes.items() if not axis[1]}}
    if any(d.kind is Kind.BACKWARD for d in case.dimensions.values()) and not case.wanted:
        return {Kind.BACKWARD: _OPTION}
    return {
        **dict.fromkeys(sizes.values(), _SIZE_CLASS),
        **dict.fromkeys(choices.items(), _OPTION),
        **dict.fromkeys(sizes.items(), _SIZE_CLASS_ON_AN_AXIS),
    }


def _refilled(scope: Scope, group: Sequence[Case], recipes: Sequence[Choices]) -> Iterator[Case]:
    """Plain and telling values come first, since a drawn case may be blind to its signature."""
    case, seen = group[0], {tuple(case.choices.items()) for case in group}
    plain = {name: case.dimensions[name].plain for name in _values(case)}
    telling = [
        {name: choice for name, d in case.dimensions.items() if d.kind is kind}
        for kind, choice in _TELLING.items()
    ]
    for recipe in ({}, *telling, *recipes):
        refilled = scope.varied(case, {**plain, **recipe})
        if (identity := tuple(refilled.choices.items())) not in seen:
            seen.add(identity)
            yield refilled


def _values(case: Case) -> Choices:
    return {
        name: case.choices[name] for name, d in case.dimensions.items() if d.kind in _UNSEEN_BY_A_COMPILER
    }


def _unusual_structure(case: Case) -> Choices:
    return {
        name: case.choices[name]
        for name, d in case.dimensions.items()
        if d.kind not in _UNSEEN_BY_A_COMPILER and case.choices[name] != d.plain
    }
