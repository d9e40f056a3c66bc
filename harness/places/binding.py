"""Calling a user's function or module, in their own way, on a flat list of arrays."""

import copy
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Real
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..core.nested import Place, leaves, mapped
from ..core.seam import Reply, Request
from .backend import Backend, Kernel, as_tuple
from .modules import module_of
from .runner import Runner

_CALLS = itertools.count()


@dataclass(frozen=True, slots=True)
class Slot:
    """Stands for an array among the arguments."""

    position: int


class Link(NamedTuple):
    """One of a module's tensors, as some of the inputs, end to end."""

    name: str
    positions: tuple[int, ...]
    is_transposed: bool = False
    keeps_dtype: bool = False


@dataclass(frozen=True)
class Binding:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    links: tuple[Link, ...] = ()
    updated: tuple[int, ...] = ()
    outputs: tuple[Place, ...] | None = None  # where the reference's result has its arrays

    def run(self, backend: Backend, code: Kernel, module: Any, request: Request) -> tuple[Reply, ...]:
        # Backward may compute forward again, and must then find the same tensors.
        with self.lent(module):
            return Runner(backend, partial(self.results, code, module))(request)

    @contextmanager
    def lent(self, module: Any) -> Iterator[None]:
        """Afterwards the module has its own tensors back."""
        homes = [_home(module, link.name) for link in self.links]
        before = [members[key] for members, key in homes]
        try:
            yield
        finally:
            for (members, key), tensor in zip(homes, before, strict=True):
                members[key] = tensor
            for part in module.modules() if homes else ():
                getattr(part, "_update_flat_weights", lambda: None)()  # a recurrent layer lists them too

    def results(self, code: Kernel, module: Any, *arrays: Any, out: Any = None) -> tuple[Any, ...] | None:
        """Outputs that were allocated for it follow its arguments."""
        found = self.call(code, module, arrays, () if out is None else as_tuple(out))
        if out is not None:
            return None
        assert self.outputs is not None
        if found.keys() != set(self.outputs) and not len(found) == len(self.outputs) == 1:
            got, wanted = (
                ", ".join(".".join(place) or "one array" for place in x) for x in (found, self.outputs)
            )
            raise ValueError(
                f"it returned {got or 'nothing'}, and the reference returns {wanted or 'nothing'}"
            )
        results = tuple(found.values()) if len(found) == 1 else tuple(found[place] for place in self.outputs)
        # A kernel that only writes in place still has something to be judged by.
        return tuple(_as_array(x, arrays[0]) for x in results) or (arrays[self.updated[0]],)

    def call(
        self,
        code: Kernel,
        module: Any,
        arrays: Sequence[Any],
        out: Sequence[Any] = (),
        rebound: set[int] | None = None,
    ) -> dict[Place, Any]:
        """`rebound` gains the inputs for which the module holds another tensor of that shape afterwards."""
        # Autograd lets nothing write to a leaf.
        copied = {i: arrays[i].clone() for i in self.updated if getattr(arrays[i], "requires_grad", False)}
        given, lent, version = [copied.get(i, array) for i, array in enumerate(arrays)], [], next(_CALLS) % 3
        for link in self.links:
            members, key = _home(module, link.name)
            members[key] = _fitted([given[i] for i in link.positions], link, members[key])
            lent.append((link.positions[0], members, key, members[key]))
            # A cache that goes by a weight's address and version must see that it has changed.
            for _ in range(version):
                sys.modules["torch"].autograd.graph.increment_version(members[key])
        args, kwargs = mapped(
            lambda x: given[x.position] if isinstance(x, Slot) else _own(x), (self.args, self.kwargs)
        )
        returned = code(*args, *out, **kwargs)
        for i, members, key, before in lent:
            if rebound is not None and members[key] is not before and np.shape(members[key]) == before.shape:
                rebound.add(i)
            if i in self.updated:
                copied[i] = members[key]
        for i, new in copied.items():
            if new is not arrays[i] and getattr(new, "shape", None) == arrays[i].shape:
                arrays[i].data.copy_(new.detach())
        return {place: x for place, x in leaves(returned) if not isinstance(x, str | None)}


def _own(x: Any) -> Any:
    """An object that holds arrays or lists, such as a cache, may be changed by a call."""
    members = getattr(x, "__dict__", {}) if not callable(x) and module_of(x) is None else {}
    has_a_list = not isinstance(x, ModuleType) and any(isinstance(part, list) for part in members.values())
    return copy.deepcopy(x) if has_a_list or any(hasattr(part, "shape") for _, part in leaves(members)) else x


def _home(module: Any, name: str) -> tuple[Any, str]:
    path, _, key = name.rpartition(".")
    part = module.get_submodule(path) if path else module
    return next((members for members in (part._parameters, part._buffers) if key in members), vars(part)), key


def _fitted(parts: Sequence[Any], link: Link, own: Any) -> Any:
    """In the shape and the layout that the module gave its own."""
    torch, x = sys.modules["torch"], parts[0]
    x = torch.cat([part.reshape(-1) for part in parts]) if parts[1:] else x
    if own is None:
        return x
    x = (
        x.reshape(own.shape[::-1]).t()
        if link.is_transposed
        else x
        if x.shape == own.shape
        else x.reshape(own.shape)
    )
    dtype = own.dtype if link.keeps_dtype else x.dtype
    is_alike = x.is_contiguous() if own.is_contiguous() else x.stride() == own.stride()
    return (
        x if is_alike and dtype == x.dtype else torch.empty_like(own, dtype=dtype, device=x.device).copy_(x)
    )


def _as_array(x: Any, like: Any) -> Any:
    if not isinstance(x, Real) or isinstance(x, np.generic):
        return x
    return (
        sys.modules["torch"].as_tensor(np.array(x), device=like.device)
        if hasattr(like, "grad_fn")
        else np.array(x)
    )
