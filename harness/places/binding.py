"""Calling a user's function or module, in their own way, on a flat list of arrays."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..core.nested import Place, leaves, mapped
from ..core.seam import Buffer, Reply, Request
from .backend import Backend, Kernel, as_tuple
from .runner import Runner

PARAMETER, BUFFER, ATTRIBUTE = "parameter", "buffer", "attribute"


@dataclass(frozen=True)
class Slot:
    """Stands for an array among the arguments."""

    position: int


class Link(NamedTuple):
    """One of a module's tensors, as some of the inputs, end to end."""

    name: str
    positions: tuple[int, ...]
    is_transposed: bool = False
    keeps_dtype: bool = False


class Owned(NamedTuple):
    """One of a module's tensors, as it was found."""

    name: str
    kind: str
    values: Buffer


def module_of(code: object) -> Any:
    """The PyTorch module that it is, or is a method of."""
    owner, torch = getattr(code, "__self__", code), sys.modules.get("torch")
    return owner if torch and isinstance(owner, torch.nn.Module) else None


def tensors_of(module: Any) -> Iterator[tuple[str, str, Any]]:
    """With the name and the kind of each. One that is shared comes under each of its names."""
    tensor = sys.modules["torch"].Tensor if module is not None else ()
    for prefix, part in module.named_modules() if module is not None else ():
        for kind, members in (
            (PARAMETER, part._parameters),
            (BUFFER, part._buffers),
            (ATTRIBUTE, vars(part)),
        ):
            for name, member in members.items():
                if isinstance(member, tensor):
                    yield f"{prefix}.{name}".removeprefix("."), kind, member


def owned_by(backend: Backend, code: object) -> list[Owned]:
    found = ((name, kind, backend.download(tensor)) for name, kind, tensor in tensors_of(module_of(code)))
    return [Owned(name, kind, Buffer.of(values)) for name, kind, values in found if values is not None]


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
        self, code: Kernel, module: Any, arrays: Sequence[Any], out: Sequence[Any] = ()
    ) -> dict[Place, Any]:
        # Autograd lets nothing write to a leaf.
        copied = {i: arrays[i].clone() for i in self.updated if getattr(arrays[i], "requires_grad", False)}
        given, lent = [copied.get(i, array) for i, array in enumerate(arrays)], []
        for link in self.links:
            members, key = _home(module, link.name)
            members[key] = _fitted([given[i] for i in link.positions], link, members[key])
            lent += [(link, members, key)] * (link.positions[0] in self.updated)
        args, kwargs = mapped(
            lambda x: given[x.position] if isinstance(x, Slot) else x, (self.args, self.kwargs)
        )
        returned = code(*args, *out, **kwargs)
        copied |= {link.positions[0]: members[key] for link, members, key in lent}
        for i, new in copied.items():
            if new is not arrays[i] and getattr(new, "shape", None) == arrays[i].shape:
                arrays[i].data.copy_(new.detach())
        return {place: x for place, x in leaves(returned) if not isinstance(x, str | None)}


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
