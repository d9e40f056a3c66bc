"""`check_optimizer` and `check_scaler`, and the same searches on a place."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ..checks.archive import saving_for
from ..checks.bench import Where
from ..checks.retried import Retried, with_retried
from ..checks.saved_files import owner_name, saved_by
from ..checks.selection import OPTIMIZER_PREFIX, SCALER_SUITE, checked_request
from ..core.catalogue import MASTER, OptimizerModel, optimizer_models
from ..core.errors import UsageError, require_one_of
from ..core.formats import FORMATS
from ..core.result import ConformanceError, Report, Result
from ..known.lists import Known, listing_for
from ..places.training import Make
from .retrying import retry_sequences
from .search import Search, search_optimizer, search_scaler
from .trainee import Trainee, place_trainee, user_trainee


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
    Raises ConformanceError if the optimizer is wrong, and ValueError if nothing could be judged.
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
    trainee = user_trainee(make, arrays, device, precision=precision, keys=keys)

    def search(dtype: str) -> Result:
        tally = Search(trainee, OPTIMIZER_PREFIX + model.name, dtype, seed)
        return search_optimizer(tally, model, companion=_companion(dtype, names), where=where, effort=effort)

    results = _saved_first(search, trainee, make, OPTIMIZER_PREFIX + model.name, [model], names, where)
    return _verdict(Report(results, seed, effort))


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
    trainee = user_trainee(make, arrays, device, is_scaler=True, floor=floor)

    def search(dtype: str) -> Result:
        tally = Search(trainee, SCALER_SUITE, dtype, seed)
        return search_scaler(tally, _models(), companion=_companion(dtype, names), effort=effort)

    results = _saved_first(search, trainee, make, SCALER_SUITE, _models(), names, None)
    return _verdict(Report(results, seed, effort))


def search_suite(
    suite: str, dtype: str, place: str, *, effort: str, seed: int, known: Known | None = None
) -> Result:
    trainee = place_trainee(place)
    if trainee is None:
        return Result(place, suite, dtype, "unsupported", notes=(f"{place} has no optimizers",))
    search = Search(trainee, suite, dtype, seed, listing_for(known, place, suite, dtype))
    companion = _companion(dtype, list(FORMATS))
    if suite == SCALER_SUITE:
        return search_scaler(search, _models(), companion=companion, effort=effort)
    return search_optimizer(search, _find_model(suite), companion=companion, effort=effort)


def retry_suite(suite: str, dtype: str, place: str, paths: Sequence[Path], known: Known) -> list[Retried]:
    trainee, companion = place_trainee(place), _companion(dtype, list(FORMATS))
    if trainee is None:
        return []
    return retry_sequences(trainee, suite, dtype, paths, _models(), companion=companion, known=known)


def _saved_first(
    search: Callable[[str], Result],
    trainee: Trainee,
    make: Make,
    suite: str,
    models: Sequence[OptimizerModel],
    dtypes: Sequence[str],
    where: Where | None,
) -> tuple[Result, ...]:
    owner = owner_name(make, trainee.device)
    saved = saved_by(owner, suite)
    retried = {
        d: retry_sequences(
            trainee, suite, d, saved.get(d, ()), models, companion=_companion(d, dtypes), where=where
        )
        for d in dtypes
    }
    with saving_for(owner):
        return tuple(with_retried(search(dtype), retried[dtype]) for dtype in dtypes)


def _models() -> list[OptimizerModel]:
    return list(optimizer_models().values())


def _find_model(name: str | OptimizerModel) -> OptimizerModel:
    if isinstance(name, OptimizerModel):
        return name
    if not isinstance(name, str):
        raise UsageError(f"name must be one of {', '.join(optimizer_models())}, not {type(name).__name__}")
    return optimizer_models()[
        require_one_of("optimizer", name.removeprefix(OPTIMIZER_PREFIX), optimizer_models())
    ]


def _companion(dtype: str, checked: Sequence[str]) -> str | None:
    """float32 joins the other dtypes, as in mixed precision. Its own result is about float32 alone."""
    return "float32" if dtype != "float32" and "float32" in checked else None


def _verdict(report: Report) -> Report:
    __tracebackhide__ = True
    if report.failures:
        raise ConformanceError(report)
    if not report.passed:
        reasons = dict.fromkeys(note for result in report.results for note in result.notes)
        raise UsageError(f"nothing to check: {'; '.join(reasons) or '`where` refuses every parameter'}")
    return report
