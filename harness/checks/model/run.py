"""One run of a model, as one result."""

import ctypes
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ...core.errors import UsageError
from ...core.formats import FORMATS
from ...core.result import Failure, Result
from ...core.seam import GRADIENT
from ...engine.search import Feed, compare, replay, search
from ...engine.subject import Subject
from ...oracle.aten.memory import dtype_name
from ...oracle.aten.table import Overload, is_random, tensors_in, written_by
from ...places.binding import Binding, Slot
from ..call.judge import reuse_large_temporaries
from ..call.saved import SavedCase
from ..kernel import saving
from . import ModelCheck, Watched
from .calls import OpCall, Results, can_judge, is_plain
from .overflow import FirstOverflow
from .tally import BACKWARD, NO_RULE, RANDOM, Site, Tally, arithmetic_of, listed
from .twins import SelfAttention, in_the_mode_of, replaced, twin_check, unwatched
from .watching import Listener, Watcher, tensors_among

OnCall = Callable[[Site, OpCall | None], None]
_BACKWARD_TO_FORWARD = 2  # in arithmetic
_CALLS_BETWEEN_TRIMS = 16


class ModelRun(Listener):
    def __init__(self, model: Module, reference: Module | None, precision: str, on_call: OnCall) -> None:
        self._model, self._precision, self._on_call = model, precision, on_call
        self._twins = {} if reference is None else dict(replaced(model, reference))
        self._tally = Tally({path: type(module).__name__ for path, module in model.named_modules()})
        self._overflow, self._notes = FirstOverflow(), dict[str, None]()
        self._count = itertools.count(1)
        self._own_error: Exception | None = None  # which passes through the model, and is not its fault
        self._wrong_modules: dict[type, tuple[Site, Sequence[Failure], list[Site]]] = {}
        if reference is not None and not self._twins:
            self._notes["no module's code differs from the reference's"] = None

    def result(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, has_backward: bool) -> Result:
        self._subject, self._has_backward = _subject(self._model, (args, kwargs)), has_backward
        reuse_large_temporaries()
        with ThreadPoolExecutor(1) as apart:
            self._feed = Feed(check := ModelCheck(self._subject, self._precision, self._tally, apart))
            watcher = Watcher(self._model, self._twins, self)
            try:
                watcher.run(args, kwargs, has_backward=has_backward)
            except (UsageError, MemoryError):
                raise
            except Exception as error:
                if error is self._own_error:
                    raise
                # A wrong call may be why, and must still be named.
                what = f"the model raised {type(error).__name__}: {error}"
                if not (self._feed.progress.has_failed or self._wrong_modules):
                    raise UsageError("\n".join([what, *self._overflow.notes.values()])) from error
                self._notes[what] = None
        if watcher.own_backwards and not self._twins:
            names = listed(watcher.own_backwards)
            self._notes[f"the backward of {names} is hand-written; only reference= checks its formula"] = None
        self._feed.progress.note(*self._tally.notes(), *self._overflow.notes.values(), *self._notes)
        self._feed.progress.lack(*self._tally.lacking())
        failures = [
            self._placed(failure, site, others)
            for site, failures, others in self._wrong_modules.values()
            for failure in failures
        ]
        weights = tuple(name for name, x in self._model.named_parameters() if id(x) in watcher.reached)
        return replace(
            self._feed.result(failures, check.listed()),
            modules=self._tally.modules(),
            gradients_checked=weights,
        )

    def op_call(self, site: Site, op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call, inputs, why = None, list[Tensor](), NO_RULE
        if is_random(op, args, kwargs):
            why = RANDOM
        elif not all(map(is_plain, tensors_in([args, list(kwargs.values())]))):
            why = "a sparse, complex or subclassed tensor"
        else:
            call, inputs = OpCall.of(op, args, kwargs, self._subject.device)
        returned = op(*args, **kwargs)
        results, written = tensors_in(returned), written_by(op, args, kwargs)
        if not any(x.numel() for x in (*results, *written)):
            return returned
        arithmetic = arithmetic_of(op, args, kwargs, returned)
        seen = Results.of(returned, inputs, written) if call and all(map(is_plain, results)) else None
        if call and seen:
            self._overflow.see(site, call, seen)
        if call and seen and can_judge(op):
            try:
                self._feed.add(Watched(call, site, arithmetic, seen))
            except Exception as error:
                self._own_error = error
                raise
        else:
            self._tally.unjudged(site, arithmetic, why)
        if not next(self._count) % _CALLS_BETWEEN_TRIMS:
            _trim_heap()
        self._on_call(site, call)
        return returned

    def module_call(self, site: Site, module: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if site.module not in self._twins:
            return self._fused_call(site, module, args, kwargs)
        try:
            with in_the_mode_of(module, twin := self._twins[site.module]):
                result, arithmetic = self._held_to(twin, site, module, args, kwargs)
        except UsageError as error:
            self._tally.unseen(site, f"{site.where} cannot be held to its twin: {error}")
            return
        if result.failures or result.status == "passed":
            used = max((seen.slack_used for seen in result.evidence.values()), default=0.0)
            self._tally.judged(site, arithmetic, used=used, has_failed=bool(result.failures))
            self._feed.progress.add_cases(1)
        else:
            self._tally.unseen(
                site, f"{site.where} is inconclusive: {'; '.join(result.lacking or result.notes)}"
            )
        self._on_call(site, None)

    def _fused_call(self, site: Site, module: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Its steps have been judged. If all are right so far, the fused op is held to them too."""
        if self._feed.progress.has_failed:
            return
        if isinstance(module, torch.nn.MultiheadAttention):
            if not (len(args) > 2 and args[0] is args[1] is args[2]):
                return
            module, args = SelfAttention(module), args[2:]
        result, device = None, self._subject.device.partition(":")[0]
        # Autocast gives a fused op other dtypes than its steps.
        if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
            with suppress(UsageError), unwatched(module):
                result = self._held_to(module, site, module, args, kwargs)[0]
        if result and result.failures:
            self._tally.judged(site, 0, has_failed=True)
        elif not (result and result.status == "passed"):
            self._tally.unjudged(site, 0, "as one fused op")

    def _held_to(
        self, twin: Module, site: Site, module: Module, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Result, float]:
        """With its arithmetic. Only the first wrong module of a class is explained and saved."""
        has_backward = self._has_backward and torch.is_grad_enabled()
        check = twin_check(twin, module, args, kwargs, has_backward=has_backward, precision=self._precision)
        if earlier := self._wrong_modules.get(type(module)):
            result = compare([check], shrinks=False)[0]
            earlier[2].extend([site] * bool(result.failures))
        elif (result := search(check, must_run=True, tells=False)).failures:
            self._wrong_modules[type(module)] = site, result.failures, []
        return result, check.judge.reference.facts.arithmetic * (1 + _BACKWARD_TO_FORWARD * has_backward)

    def unseen(self, site: Site) -> None:
        cure = "pass reference=, a plain copy of the model"
        self._tally.unseen(site, f"{site.where} computes outside PyTorch's dispatcher at {site.line}; {cure}")

    def _placed(self, failure: Failure, site: Site, others: Sequence[Site]) -> Failure:
        site = replace(site, direction=BACKWARD) if failure.check == GRADIENT else site
        headline, *rest = failure.message.split("\n  ")
        also = listed(other.where for other in others if other.module != site.module)
        lines = [f"{self._subject.title}: {headline.partition(': ')[2]} in {site}", *rest[:-1]]
        message = "\n  ".join([*lines, *[f"also in {also}"] * bool(also), *rest[-1:]])
        return replace(failure, message=message, cases=1 + len(others))


def _trim_heap() -> None:
    """Saved activations pin the holes that our copies leave between them, and glibc would keep those."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _subject(model: Module, arguments: Any) -> Subject:
    tensors = [*model.parameters(), *tensors_among(arguments), *model.buffers()]
    if any(x.is_meta or torch.nn.parameter.is_lazy(x) for x in tensors):
        raise UsageError(
            "some of the model's tensors have no values yet; load them, or call a lazy model once"
        )
    device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
    dtype = next((name for name in map(dtype_name, tensors) if name in FORMATS), "float32")
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        dtype = str(torch.get_autocast_dtype(device.type)).removeprefix("torch.")
    name = str(device).removesuffix(":0")
    return Subject(name=type(model).__name__, dtype=dtype, label=f"torch:{name}", arrays="torch", device=name)


def replay_call(path: Path, saved: SavedCase, device: str) -> Result:
    """The file names an op, and so only one that merely computes is run."""
    assert saved.call
    _, name, overload = (*str(saved.call[saving.ATEN]).split(".", 2), "", "")[:3]
    op = getattr(getattr(torch.ops.aten, name, None), overload, None)
    if not (isinstance(op, Overload) and can_judge(op)):
        raise UsageError(f"{saved.call[saving.ATEN]} is no op that can be judged in this PyTorch")
    inputs, names = tuple(filter(None, saved.sample.inputs)), saved.call.get("inputs")
    if not (isinstance(names, list) and len(names) == len(inputs)):
        raise UsageError("it is damaged: its arrays do not fit their names")
    binding = Binding(*saving.arguments_of(saved, list(map(Slot, range(len(inputs))))))
    call = OpCall(op, binding, tuple(map(str, names)), inputs, device)
    subject = Subject(
        name=saved.op, dtype=saved.sample.dtype, label=f"torch:{device}", arrays="torch", device=device
    )
    with ThreadPoolExecutor(1) as apart:
        check = ModelCheck(subject, saved.precision, Tally({"": ""}), apart)
        direction = BACKWARD if BACKWARD in name else "replayed"
        return replay(check, Watched(call, Site(saved.op, direction=direction)), path)
