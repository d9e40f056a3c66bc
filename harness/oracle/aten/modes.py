"""Seeing each ATen call of a reference as it runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .table import Overload

Handler = Callable[[Overload, Sequence[Any], dict[str, Any]], Any]
Escape = Callable[[str, torch.Tensor], None]

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_ESCAPES = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.tolist, torch.Tensor.__dlpack__)


class Dispatch(TorchDispatchMode):
    def __init__(self, handle: Handler) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first call would import the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Overload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(func, args, kwargs or {})


class _Functions(TorchFunctionMode):
    """Any mode also turns off the fused paths of attention layers, whose ops would hide their steps."""

    def __init__(self, escape: Escape, further: Sequence[Any]) -> None:
        super().__init__()
        self._escape, self._escapes = escape, (*_ESCAPES, *further)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(func is each for each in self._escapes):
            self._escape(func.__name__, args[0])
        with ExitStack() as stack:
            for library in (torch.backends.mkldnn, torch.backends.cudnn) if func in _RECURRENT else ():
                stack.callback(setattr, library, "enabled", library.enabled)
                library.enabled = False  # type: ignore[attr-defined]
            return func(*args, **(kwargs or {}))


@contextmanager
def watched(handle: Handler, escape: Escape, further: Sequence[Any] = ()) -> Iterator[None]:
    """`escape` hears, by name, of each method that takes values out of PyTorch, and of the `further`."""
    with torch.inference_mode(False), torch.enable_grad(), _Functions(escape, further), Dispatch(handle):
        yield
