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
class _Regions:
    """A call, and the contexts that can be put around it."""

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


def _after_an_exception(regions: _Regions) -> Any:
    with suppress(_Interruption):
        regions.within(regions.on(), first=_interrupt)
    return regions.call()


def _in_a_thread_from_a_region(regions: _Regions) -> Any:
    with regions.on():
        return _in_thread(regions.call)


def _beside_a_thread(regions: _Regions, *own: AbstractContextManager[Any]) -> Any:
    """Another thread enters a region of the other dtype, and leaves it only after the call."""
    with ThreadPoolExecutor(1) as thread, ExitStack() as held:
        try:
            return regions.within(
                *own, first=lambda: thread.submit(lambda: held.enter_context(regions.other())).result()
            )
        finally:
            thread.submit(held.close).result()


@dataclass(frozen=True)
class Situation:
    run: Callable[[_Regions], Any]
    is_cast: bool = True
    has_gradient: bool = True


INSIDE = "inside a region"
SITUATIONS = {
    INSIDE: Situation(lambda r: r.within(r.on())),
    "after a region": Situation(lambda r: r.within(first=lambda: r.within(r.on())), is_cast=False),
    "after an exception left a region": Situation(_after_an_exception, is_cast=False),
    "in a disabled region": Situation(lambda r: r.within(r.off()), is_cast=False),
    "in a disabled region inside an enabled one": Situation(
        lambda r: r.within(r.on(), r.off()), is_cast=False
    ),
    "in an enabled region inside a disabled one": Situation(lambda r: r.within(r.off(), r.on())),
    "in a region, after a disabled one inside it": Situation(
        lambda r: r.within(r.on(), first=lambda: r.within(r.off()))
    ),
    "in a region inside one of the other dtype": Situation(lambda r: r.within(r.other(), r.on())),
    "in a region, after the same call in one of the other dtype inside it": Situation(
        lambda r: r.within(r.on(), first=lambda: r.within(r.other()))
    ),
    "in a thread that a region started": Situation(_in_a_thread_from_a_region, is_cast=False),
    "in another thread's own region": Situation(lambda r: _in_thread(lambda: r.within(r.on()))),
    "while another thread is in a region": Situation(_beside_a_thread, is_cast=False),
    "in a region, while another thread is in one of the other dtype": Situation(
        lambda r: _beside_a_thread(r, r.on())
    ),
    "under no_grad inside a region": Situation(lambda r: r.within(r.on(), r.no_grad()), has_gradient=False),
    "in a region under no_grad": Situation(lambda r: r.within(r.no_grad(), r.on()), has_gradient=False),
    "in a region, after the same call under no_grad inside it": Situation(
        lambda r: r.within(r.on(), first=lambda: r.within(r.no_grad()))
    ),
}


def situated(training: Training, kernel: Kernel, region: Region) -> Kernel:
    def run(*inputs: Any, **attrs: Any) -> Any:
        return SITUATIONS[region.situation].run(_Regions(training, region, lambda: kernel(*inputs, **attrs)))

    return run
