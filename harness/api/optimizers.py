"""`check_optimizer` and `check_scaler`."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..checks.call.scope import Where
from ..checks.sequence import SequenceCheck
from ..checks.sequence.subject import class_subject
from ..core.catalogue import MASTER, OPTIMIZER_PREFIX, SCALER_SUITE, OptimizerModel, optimizer_models
from ..core.errors import UsageError, require_one_of
from ..core.result import Report
from ..places.training import Make
from . import checked_request, own_results, verdict_of


def check_optimizer(
    name: str | OptimizerModel,
    make: Make,
    *,
    arrays: str = "torch",
    device: str = "cpu",
    dtypes: Iterable[object] | None = None,
    state: Mapping[str, str] | None = None,
    precision: str = "strict",
    where: Where | None = None,
    effort: str = "standard",
    seed: int = 0,
) -> Report:
    """Drive the optimizer that `make(params, **hyper)` builds through call sequences, judging every step.

    `hyper` is spelled as the framework spells it. `state` maps the reference's slots to the optimizer's keys;
    by default they are found by their values. `where` sees each parameter as a case of the single step.
    Raises ConformanceError if the optimizer is wrong, and InconclusiveError if too little was judged.
    """
    __tracebackhide__ = True
    model = _find_model(name)
    names = checked_request(dtypes, where, effort)
    if not isinstance(state, Mapping | None):
        raise UsageError(f"state must map slots to keys, as in {{'moment1': 'exp_avg'}}, not be {state!r}")
    keys = {
        require_one_of(f"slot of {model.name}", k, (*model.slots, MASTER)): str(v)
        for k, v in (state or {}).items()
    }
    how: dict[str, Any] = {"arrays": arrays, "device": device, "precision": precision, "keys": keys}

    def check_in(dtype: str) -> SequenceCheck:
        subject = class_subject(OPTIMIZER_PREFIX + model.name, dtype, make, **how)
        return SequenceCheck(subject, [model], dtypes=names, where=where, effort=effort, seed=seed)

    results = own_results(check_in, make, names, are_named=dtypes is not None)
    return verdict_of(Report(tuple(results), seed, effort), _nothing_to_check)


def check_scaler(
    make: Make,
    *,
    arrays: str = "torch",
    device: str = "cpu",
    dtypes: Iterable[object] | None = None,
    floor: bool | None = None,
    effort: str = "standard",
    seed: int = 0,
) -> Report:
    """Drive the loss scaler that `make(**settings)` builds, with the framework's own optimizers.

    `settings` are spelled as the framework's own scaler spells them. `dtypes` are the parameters'.
    `floor` says whether the scale stops at 1; by default it does as the framework's own.
    """
    __tracebackhide__ = True
    names = checked_request(dtypes, None, effort)

    def check_in(dtype: str) -> SequenceCheck:
        subject = class_subject(SCALER_SUITE, dtype, make, arrays=arrays, device=device, floor=floor)
        return SequenceCheck(subject, optimizer_models().values(), dtypes=names, effort=effort, seed=seed)

    results = own_results(check_in, make, names, are_named=dtypes is not None)
    return verdict_of(Report(tuple(results), seed, effort), _nothing_to_check)


def _find_model(name: str | OptimizerModel) -> OptimizerModel:
    if isinstance(name, OptimizerModel):
        return name
    if not isinstance(name, str):
        raise UsageError(f"name must be one of {', '.join(optimizer_models())}, not {type(name).__name__}")
    return optimizer_models()[
        require_one_of("optimizer", name.removeprefix(OPTIMIZER_PREFIX), optimizer_models())
    ]


def _nothing_to_check(report: Report) -> UsageError:
    reasons = dict.fromkeys(note for result in report.results for note in result.notes)
    return UsageError(f"nothing to check: {'; '.join(reasons) or '`where` refuses every parameter'}")
