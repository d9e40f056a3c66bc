"""What a vendor's tests import and ask of Paddle, answered for the one device that they are run on."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import paddle

from ...core.seam import FALLS_BACK

# The ops of a program that only pass values in and out, or hold its attributes.
_ON_THE_HOST = {"data", "feed", "fetch", "full", "full_int_array", "shape", "shape64"}
_NEWEST = "99.0.0"  # the version of a vendor's toolkit that is not here
_ANSWERED_YES = (
    *("is_compiled_with_cuda", "is_compiled_with_custom_device", "is_compiled_with_xpu"),
    *("is_float16_supported", "is_bfloat16_supported"),
)


@contextmanager
def _mode(*, is_static: bool) -> Iterator[None]:
    was_static, switch = not paddle.in_dynamic_mode(), (paddle.disable_static, paddle.enable_static)
    switch[is_static]()
    try:
        yield
    finally:
        switch[was_static]()


static_guard, dygraph_guard = partial(_mode, is_static=True), partial(_mode, is_static=False)


def install(target: Any, op_test: ModuleType) -> None:
    utils = _module("tests.utils", static_guard=static_guard, dygraph_guard=dygraph_guard)
    _module("tests", __path__=[], op_test=op_test, utils=utils)
    sys.modules.update(dict.fromkeys(("op_test", "eager_op_test", "tests.op_test"), op_test))
    if not find_spec("paddle_custom_device"):
        toolkit = SimpleNamespace(version=lambda: defaultdict(lambda: _NEWEST))
        _module("paddle_custom_device", __getattr__=partial(_public, toolkit))

    device, set_device = paddle.get_device(), paddle.set_device
    if not target.is_cpu_place():
        _refuse_fallback_in_programs(device.partition(":")[0])
    answers: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("CustomPlace", "CUDAPlace", "XPUPlace"), lambda *args: target),
        **dict.fromkeys(_ANSWERED_YES, lambda *args: True),
        "set_device": lambda name: set_device(name if name == "cpu" else device),
    }
    for module in (paddle, paddle.base, paddle.base.core, paddle.device):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, _for_tests(getattr(module, name), answer))


def _refuse_fallback_in_programs(kind: str) -> None:
    """The flag that stops a fallback holds only in eager mode."""
    kernels, run = paddle.base.core._get_registered_phi_kernels("all"), paddle.static.Executor.run
    lacking = {op for op, keys in kernels.items() if not any(k.lower().startswith(f"({kind},") for k in keys)}

    def checked(executor: Any, program: Any = None, *args: Any, **kwargs: Any) -> Any:
        whole = program or paddle.static.default_main_program()
        is_readable = isinstance(whole, paddle.static.Program) and "cpu" not in str(executor.place)
        for op in whole.global_block().ops if is_readable else ():
            if (name := op.name().removeprefix("pd_op.").rstrip("_")) in lacking - _ON_THE_HOST:
                raise NotImplementedError(f"{name} {FALLS_BACK}")
        return run(executor, program, *args, **kwargs)

    paddle.static.Executor.run = checked


def _module(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    return module


def _public(member: object, name: str) -> object:
    if name.startswith("_"):
        raise AttributeError(name)
    return member


def _for_tests(original: Any, answer: Callable[..., Any]) -> Any:
    """Paddle's own code still gets the original, as a function and as a class."""

    class Either(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            is_paddles = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "paddle"
            return original(*args, **kwargs) if is_paddles else answer(*args, *kwargs.values())

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

    return Either(original.__name__, (), {})
