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
    answers: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("CustomPlace", "CUDAPlace", "XPUPlace"), lambda *args: target),
        **dict.fromkeys(_ANSWERED_YES, lambda *args: True),
        "set_device": lambda name: set_device(name if name == "cpu" else device),
    }
    for module in (paddle, paddle.base, paddle.base.core, paddle.device):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, _for_tests(getattr(module, name), answer))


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
