"""Holding a place's autocast to its declared policy: each op's dtype, values and gradients, and regions."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..core.result import Coverage, Failure, Result
from ..core.text import command_line
from ..known.drafting import Sighting
from ..known.listing import Listing
from ..known.lists import Known, listing_for
from ..known.questions import row_of
from ..places.lookup import parsed, worker_options
from ..places.regions import INSIDE, SITUATIONS
from ..places.scripts import orders
from .autocast_cases import FLOAT32, LOW, AutocastCase, policy_cases
from .autocast_trial import LACKING, attempt_in_region, changes_dtype, prepared
from .failure import FOLDER
from .listed import symptom_of
from .screen import Screen
from .scripting import Plan, action_for, claim_for, with_script
from .selection import AUTOCAST_SUITE
from .status import status_for
from .subject import place_subject
from .trial import Trial


def search_autocast(place: str, dtype: str, *, seed: int, known: Known | None = None) -> Result:
    backend, device, _ = parsed(place)
    cases = list(policy_cases(backend.training, device, dtype)) if backend.training else []
    proofs = (case for case in cases if case.rule == LOW and case.given == (FLOAT32, FLOAT32))
    if not any(changes_dtype(place, case) for case in proofs if case.region.situation == INSIDE):
        note = f"autocast is inactive on {place}: no op turned float32 into {dtype}"
        return Result(place, AUTOCAST_SUITE, dtype, "unsupported", notes=(note,))

    screen = Screen(listing_for(known, place, AUTOCAST_SUITE, dtype))
    trials = [
        (case, screen.judged(case.facts, partial(attempt_in_region, place, case, seed), case.facts))
        for case in cases
    ]
    judged = [(case, trial) for case, trial in trials if not trial.unsupported]
    faults, listed = _by_cause([failed for failed in judged if failed[1].findings]), screen.listing.outcomes()
    abouts = [alike[0][1].findings[0].about for alike in faults]
    reasons = (trial.unsupported for _, trial in trials if trial.unsupported not in (None, LACKING))
    return Result(
        place,
        AUTOCAST_SUITE,
        dtype,
        status=status_for(failed=bool(faults), abouts=abouts, is_judged=bool(judged), known=listed),
        cases=len(judged),
        failures=tuple(_failure(place, seed, alike, screen.listing) for alike in faults),
        blind=sum(trial.blind for _, trial in judged),
        left_out=len(trials) - len(judged),
        notes=(*dict.fromkeys(filter(None, reasons)), *screen.listing.notes()),
        known=listed,
        coverage=_coverage([case for case, _ in judged]) if judged else None,
    )


def _coverage(cases: Sequence[AutocastCase]) -> Coverage:
    """Each op runs on its plain case, so only the regions and the dtypes vary."""
    tried = {
        "op": [case.op.name for case in cases],
        "level": [case.region.level for case in cases],
        "situation": [case.region.situation for case in cases],
    }
    return Coverage(
        dtypes=tuple(dict.fromkeys(dtype for case in cases for dtype in case.given)),
        attributes={name: tuple(dict.fromkeys(values)) for name, values in tried.items()},
    )


def _by_cause(failed: list[tuple[AutocastCase, Trial]]) -> list[list[tuple[AutocastCase, Trial]]]:
    """An op that is wrong in a plain region would be wrong in every other situation too."""
    faults: dict[object, list[tuple[AutocastCase, Trial]]] = {}
    broken: dict[str, object] = {}
    for case, trial in sorted(failed, key=lambda pair: pair[0].region.situation != INSIDE):
        cause: object = (case.op.name, trial.findings[0].key)
        if case.region.situation == INSIDE:
            broken.setdefault(case.op.name, cause)
        else:
            cause = broken.get(case.op.name, case.region.situation)
        faults.setdefault(cause, []).append((case, trial))
    return list(faults.values())


def _failure(place: str, seed: int, alike: list[tuple[AutocastCase, Trial]], listing: Listing) -> Failure:
    case, finding = alike[0][0], alike[0][1].findings[0]
    dtype = case.region.dtype
    command = ["opproof", "run", "--place", place, "--op", AUTOCAST_SUITE, "--dtype", dtype]
    command += ["--seed", str(seed), *(word for option in worker_options(place).items() for word in option)]
    lines = [
        f"{AUTOCAST_SUITE} {dtype} on {place}: {finding.headline}",
        case.describe(),
        *finding.detail.splitlines(),
    ]
    message = "\n  ".join(lines)
    path = FOLDER / f"{AUTOCAST_SUITE}-{hashlib.sha256(f'{seed} {message}'.encode()).hexdigest()[:8]}.py"
    plan = partial(_plan, place, case, seed, alike[0][1])
    failure = Failure(finding.check, message, len(alike), case=case.describe(), picture=finding.picture)
    failure = with_script(failure, place, path, plan)
    sightings = [Sighting(row_of(c.facts()), list(map(symptom_of, trial.findings))) for c, trial in alike]
    draft = listing.draft(sightings, ("op", "situation"))
    return replace(failure.with_rerun(command_line(command)), draft=draft)


def _plan(place: str, case: AutocastCase, seed: int, trial: Trial) -> Plan:
    subject, finding = place_subject(case.op, case.dtype, place), trial.findings[0]
    assert subject
    request, sample, _ = prepared(subject, case, seed)
    if not SITUATIONS[case.region.situation].has_gradient and finding.check == "gradient":
        raise orders.CannotWrite("a script cannot check this kind of fault")
    # A gradient has the dtype of its operand as given, and not as cast.
    if finding.check == "gradient" and "wrong dtype" in finding.headline:
        sample = replace(sample, inputs=request.inputs)
    claim = claim_for(subject, sample, finding, lambda: trial.reply or subject.run(request)[0])
    return action_for(subject, request, finding), claim
