"""Where a call can stand relative to autocast regions. Each situation makes the call."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from ..core.seam import Region
from .backend import Kernel
from .training import Training

_OTHER = {"float16": "bfloat16", "bfloat16": "float16"}


@dataclass(frozen=True)
class _Stage:
    training: Training
    region: Region
    call: Callable[[], Any]

    def on(self) -> AbstractContextManager[Any]:
        return self.training.autocast(self.region.level, self.region.dtype)

    def off(self) -> AbstractContextManager[Any]:
        return self.training.autocast(self.region.level, self.region.dtype, enabled=False)

    def other(self) -> AbstractContextManager[Any]:
        return self.training.autocast(self.region.level, _OTHER[self.region.dtype])

    def no_grad(self) -> AbstractContextManager[Any]:
        return self.training.no_grad()

    def within(self, *contexts: AbstractContextManager[Any], first: Callable[[], Any] = lambda: None) -> Any:
        """The call, inside the contexts and after `first`."""
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            first()
            return self.call()


class _Interruption(Exception):
    pass


def _interrupt() -> None:
    raise _Interruption


def _in_thread(function: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def _after_an_exception(stage: _Stage) -> Any:
    with suppress(_Interruption):
        stage.within(stage.on(), first=_interrupt)
    return stage.call()


def _in_a_thread_from_a_region(stage: _Stage) -> Any:
    with stage.on():
        return _in_thread(stage.call)


def _beside_a_thread(stage: _Stage, *own: AbstractContextManager[Any]) -> Any:
    """Another thread enters a region of the other dtype, and leaves it only after the call."""
    with ThreadPoolExecutor(1) as thread, ExitStack() as held:
        try:
            return stage.within(
                *own, first=lambda: thread.submit(lambda: held.enter_context(stage.other())).result()
            )
        finally:
            thread.submit(held.close).result()


@dataclass(frozen=True)
class Situation:
    run: Callable[[_Stage], Any]
    is_cast: bool = True
    has_gradient: bool = True


INSIDE = "inside a region"
SITUATIONS = {
    INSIDE: Situation(lambda s: s.within(s.on())),
    "after a region": Situation(lambda s: s.within(first=lambda: s.within(s.on())), is_cast=False),
    "after an exception left a region": Situation(_after_an_exception, is_cast=False),
    "in a disabled region": Situation(lambda s: s.within(s.off()), is_cast=False),
    "in a disabled region inside an enabled one": Situation(
        lambda s: s.within(s.on(), s.off()), is_cast=False
    ),
    "in an enabled region inside a disabled one": Situation(lambda s: s.within(s.off(), s.on())),
    "in a region, after a disabled one inside it": Situation(
        lambda s: s.within(s.on(), first=lambda: s.within(s.off()))
    ),
    "in a region inside one of the other dtype": Situation(lambda s: s.within(s.other(), s.on())),
    "in a region, after the same call in one of the other dtype inside it": Situation(
        lambda s: s.within(s.on(), first=lambda: s.within(s.other()))
    ),
    "in a thread that a region started": Situation(_in_a_thread_from_a_region, is_cast=False),
    "in another thread's own region": Situation(lambda s: _in_thread(lambda: s.within(s.on()))),
    "while another thread is in a region": Situation(_beside_a_thread, is_cast=False),
    "in a region, while another thread is in one of the other dtype": Situation(
        lambda s: _beside_a_thread(s, s.on())
    ),
    "under no_grad inside a region": Situation(lambda s: s.within(s.on(), s.no_grad()), has_gradient=False),
    "in a region under no_grad": Situation(lambda s: s.within(s.no_grad(), s.on()), has_gradient=False),
    "in a region, after the same call under no_grad inside it": Situation(
        lambda s: s.within(s.on(), first=lambda: s.within(s.no_grad()))
    ),
}


def situated(training: Training, kernel: Kernel, region: Region) -> Kernel:
    def run(*inputs: Any, **attrs: Any) -> Any:
        return SITUATIONS[region.situation].run(_Stage(training, region, lambda: kernel(*inputs, **attrs)))

    return run
