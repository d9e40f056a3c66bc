"""Running a model once, and telling of each op call and each replaced module as it happens."""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import _disable_current_modes

from ...core.errors import UsageError
from ...core.nested import leaves, mapped
from ...oracle.aten.modes import Dispatch, watched
from ...oracle.aten.survey import own_backwards, users_line
from ...oracle.aten.table import Overload, is_composite, is_view, name_of, tensors_in, written_by
from .calls import is_plain
from .tally import BACKWARD, FORWARD, Site
from .twins import may_fuse

_UNWRITTEN = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted")
_OUTSIDE, _CHECKPOINT = "code outside PyTorch", "CheckpointFunction"


class Listener(ABC):
    @abstractmethod
    def op_call(self, site: Site, op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Makes the call."""

    @abstractmethod
    def module_call(self, site: Site, module: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Before a replaced module runs, and after one that would have been fused."""

    @abstractmethod
    def unseen(self, site: Site) -> None: ...


class Watcher:
    def __init__(self, model: Module, replaced: Collection[str], listener: Listener) -> None:
        self._model, self._replaced, self._listener = model, replaced, listener
        self._stack, self._is_paused = list[str](), False
        # Autograd numbers its nodes in order, and so each leads back to the call that made it.
        self._numbers, self._origins = list[int](), list[tuple[str, str, bool]]()
        self._weights = {x.untyped_storage(): x for x in model.parameters() if is_plain(x)}
        self._restoring = ExitStack()
        self.own_backwards, self.reached = list[str](), set[int]()  # the latter has the ids of tensors
        self._unwritten, self._escaped = (
            WeakKeyDictionary[Any, Site](),
            dict[Any, tuple[Site, Tensor, Tensor]](),
        )

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, has_backward: bool) -> None:
        args, kwargs = mapped(_detached, (tuple(args), dict(kwargs))) if has_backward else (args, kwargs)
        sources = [x for x in (*tensors_among((args, kwargs)), *self._model.parameters()) if x.requires_grad]
        modes = (
            torch.is_inference_mode_enabled() and not has_backward,
            has_backward or torch.is_grad_enabled(),
        )
        with self._restoring:
            self._hook_and_remember()
            with self._watching(*modes):
                returned = self._model(*args, **kwargs)
            if has_backward:
                with torch.inference_mode(False):
                    roots, seeds = _seeded(returned, sources)
                self.own_backwards = list(own_backwards(roots))
                with self._watching(*modes), torch.autocast(roots[0].device.type, enabled=False):
                    gradients = self._gradients(roots, sources, seeds)
                self.reached = {id(x) for x, g in zip(sources, gradients, strict=True) if g is not None}

    def _gradients(self, roots: list[Tensor], sources: list[Tensor], seeds: list[Tensor]) -> Sequence[Any]:
        """No `.grad` is touched, unless a reentrant checkpoint allows no other way."""
        if _CHECKPOINT not in self.own_backwards:
            return torch.autograd.grad(roots, sources, seeds, allow_unused=True)
        self.own_backwards = [name for name in self.own_backwards if name != _CHECKPOINT]
        for x in sources:
            self._restoring.callback(setattr, x, "grad", x.grad)
            x.grad = None
        torch.autograd.backward(roots, seeds)
        return [x.grad for x in sources]

    @contextmanager
    def _watching(self, is_inference: bool, with_grad: bool) -> Iterator[None]:
        with (
            watched(self._call, self._escape, [Tensor.data_ptr]),
            torch.inference_mode(is_inference),
            torch.set_grad_enabled(with_grad),
        ):
            yield
            self._settle_escapes()

    def _hook_and_remember(self) -> None:
        """A buffer and the number that says how long it is must go back together."""
        for path, module in self._model.named_modules():
            for members in (vars(module), module._parameters, module._buffers):
                if isinstance(members, dict):
                    self._restoring.callback(members.update, dict(members))
                    self._restoring.callback(members.clear)
            if path in self._replaced:
                self._stand_before(path, module)
            elif not isinstance(module, torch.jit.ScriptModule):
                hooks = (
                    module.register_forward_pre_hook(partial(self._enter, path), prepend=True),
                    module.register_forward_hook(self._leave, with_kwargs=True, always_call=True),
                )
                for hook in hooks:
                    self._restoring.callback(hook.remove)
        for weight in self._weights.values():
            self._restoring.callback(_rebind, weight, weight.data)
        for buffer in filter(is_plain, self._model.buffers()):
            self._remember(buffer)

    def _stand_before(self, path: str, module: Module) -> None:
        """Unlike a hook, this also sees a direct call of `forward`."""
        forward = module.forward

        def watched_forward(*args: Any, **kwargs: Any) -> Any:
            self._enter(path, module, args)
            try:
                self._tell_of(module, args, kwargs)
                return forward(*args, **kwargs)
            finally:
                self._leave(module, args, kwargs, None)

        module.forward = watched_forward

    def _tell_of(self, module: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if not self._is_paused and torch._C._current_autograd_node() is None:
            site = Site(type(module).__name__, self._stack[-1], FORWARD, users_line())
            self._is_paused = True
            try:
                self._listener.module_call(site, module, args, kwargs)
            finally:
                self._is_paused = False

    def _remember(self, x: Tensor) -> None:
        def restore(before: Tensor) -> None:
            if x.shape != before.shape:
                x.data = before
            elif not torch.equal(x, before):
                x.data.copy_(before)

        with _disable_current_modes():
            self._restoring.callback(restore, x.detach().clone())

    def _enter(self, path: str, module: Module, args: Any) -> None:
        if not self._is_paused:
            self._stack.append(path)

    def _leave(self, module: Module, args: Any, kwargs: Any, returned: Any = None) -> None:
        if not self._is_paused:
            is_covered = self._origin()[2]  # this also places a node of the user's own that made no op call
            self._read(tensors_among(returned))
            self._settle_escapes()
            if returned is not None and not is_covered and may_fuse(module):
                self._tell_of(module, args, kwargs)
            self._stack.pop()

    def _origin(self) -> tuple[str, str, bool]:
        """The module, the user's line, and whether a twin stands for it."""
        node = torch._C._current_autograd_node()
        if node is not None and not self._stack:
            return self._origins[
                min(bisect.bisect_left(self._numbers, node._sequence_nr()), len(self._origins) - 1)
            ]
        is_covered = any(path in self._replaced for path in self._stack)
        origin = self._stack[-1] if self._stack else "", users_line(), is_covered
        number = torch._C._autograd._get_sequence_nr() - 1
        if node is None and (not self._numbers or number > self._numbers[-1]):
            self._numbers.append(number)
            self._origins.append(origin)
        return origin

    def _site(self, name: str) -> Site | None:
        module, line, is_covered = self._origin()
        is_backward = not self._stack and torch._C._current_autograd_node() is not None
        return None if is_covered else Site(name, module, BACKWARD if is_backward else FORWARD, line)

    def _call(self, op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._is_paused:
            return op(*args, **kwargs)
        if is_composite(op):  # as it arrives in inference mode
            with Dispatch(self._call):
                return op.decompose(*args, **kwargs)
        site, written = self._site(str(op.overloadpacket)), _storages(written_by(op, args, kwargs))
        for storage in written:
            self._unwritten.pop(storage, None)
            self._escaped.pop(storage, None)
            if (weight := self._weights.pop(storage, None)) is not None:
                self._remember(weight)
        if (
            site
            and self._escaped
            and name_of(op) == "lift_fresh"
            and args[0].is_floating_point()
            and args[0].ndim
        ):
            self._listener.unseen(next(iter(self._escaped.values()))[0])
            self._escaped.clear()
        if site is None or is_view(op) or name_of(op) in (*_UNWRITTEN, "_local_scalar_dense"):
            result = op(*args, **kwargs)
            if site and name_of(op) in _UNWRITTEN and result.numel():
                self._unwritten |= dict.fromkeys(_storages([result]), replace(site, op=_OUTSIDE))
            return result
        if not name_of(op).endswith("_like") and not name_of(op).startswith("new_"):
            self._read(tensors_in([args, list(kwargs.values())]))
        return self._listener.op_call(site, op, args, kwargs)

    def _read(self, tensors: Sequence[Tensor]) -> None:
        """Memory that no op has written was filled by a kernel that bypasses the dispatcher."""
        for storage in _storages(tensors):
            if site := self._unwritten.pop(storage, None):
                self._listener.unseen(site)

    def _escape(self, method: str, x: Tensor) -> None:
        """Such a kernel may also overwrite what it is given."""
        if not self._is_paused and is_plain(x) and x.is_floating_point() and (site := self._site(_OUTSIDE)):
            with _disable_current_modes():
                self._escaped.setdefault(x.untyped_storage(), (site, x, x.detach().clone()))

    def _settle_escapes(self) -> None:
        while self._escaped:
            site, x, before = self._escaped.popitem()[1]
            with _disable_current_modes():
                if not torch.equal(x.nan_to_num(math.pi), before.nan_to_num(math.pi)):
                    self._listener.unseen(site)


def _rebind(weight: Tensor, data: Tensor) -> None:
    if weight.untyped_storage() is not data.untyped_storage():
        weight.data = data


def tensors_among(tree: Any) -> list[Tensor]:
    return [x for _, x in leaves(tree) if isinstance(x, Tensor)]


def _storages(tensors: Sequence[Tensor]) -> list[Any]:
    return [x.untyped_storage() for x in tensors if is_plain(x)]


def _detached(x: Any) -> Any:
    """Backward must not go on into what made an input."""
    return x.detach().requires_grad_() if isinstance(x, Tensor) and x.grad_fn else x


def _seeded(returned: Any, sources: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """A loss gets a cotangent of 1, and any other output a random one."""
    outputs, generator = (
        [y for y in tensors_among(returned) if y.requires_grad],
        torch.Generator().manual_seed(0),
    )
    if not (outputs and sources):
        raise UsageError("no output of the model carries a gradient")
    return outputs, [
        torch.randn(y.shape, generator=generator, device="cpu").to(y) if y.ndim else torch.ones_like(y)
        for y in outputs
    ]
