"""`vmap` itself: it maps a function's arguments, and lays out its results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from numbers import Integral
from typing import Any, TypeAlias

from ..casting import uncast
from ..nests import tensors_in
from ..tensor import Tensor
from ..tracing.context import CaptureError
from .layer import mapping
from .mapped import Level, Mapped
from .wholes import Whole

Axes: TypeAlias = "int | Sequence[Axes] | Mapping[Any, Axes] | None"


def vmap(function: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Any]:
    """`function`, applied to each slice of its arguments along `in_axes`, and stacked along `out_axes`.

    Each is an axis, None for what the slices share, or a tuple, list or dict of those that follows the
    positional arguments or the result. Keyword arguments are shared. Python runs `function` once.
    """
    if not callable(function):
        raise TypeError(f"vmap needs a function, not {type(function).__name__}")
    _check_axes("in_axes", in_axes)
    _check_axes("out_axes", out_axes)

    @wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        with mapping(_length(args, in_axes)) as level:
            result = function(*_map_leaves(partial(_sliced, level), args, in_axes, "args"), **kwargs)
            with uncast():
                return _map_leaves(partial(_stacked, level), result, out_axes, "result")

    return mapped


def _check_axes(name: str, axes: object) -> None:
    if isinstance(axes, tuple | list | dict):
        for each in _members(axes).values():
            _check_axes(name, each)
    elif axes is not None and (not isinstance(axes, Integral) or isinstance(axes, bool)):
        raise TypeError(f"vmap: {name} must hold integers and None, not {type(axes).__name__}")


def _members(nest: Any) -> dict[Any, Any]:
    return nest if isinstance(nest, dict) else dict(enumerate(nest))


def _map_leaves(function: Callable[[Any, Any, str], Any], nest: Any, axes: Any, path: str) -> Any:
    """The same nest, with `function(leaf, axis, path)` of each leaf. A branch without an axis is one."""
    is_branch = isinstance(nest, tuple | list | dict)
    if isinstance(axes, tuple | list | dict):
        is_alike = is_branch and isinstance(axes, dict) == isinstance(nest, dict)
        if not is_alike or _members(axes).keys() != _members(nest).keys():
            raise ValueError(f"vmap: the axes {axes} do not match {path}, which is {_described(nest)}")
    elif axes is None or not is_branch:
        return function(nest, axes, path)
    members = {
        key: _map_leaves(function, each, axes[key] if hasattr(axes, "__len__") else axes, f"{path}[{key!r}]")
        for key, each in _members(nest).items()
    }
    return members if isinstance(nest, dict) else getattr(type(nest), "_make", type(nest))(members.values())


def _described(nest: object) -> str:
    if isinstance(nest, dict):
        return f"a dict with keys {list(nest)}"
    if isinstance(nest, tuple | list):
        return f"a {type(nest).__name__} of {len(nest)}"
    return "a Tensor" if isinstance(nest, Tensor) else type(nest).__name__


def _length(args: tuple[Any, ...], in_axes: Axes) -> Any:
    found: list[tuple[Any, str]] = []
    _map_leaves(lambda *leaf: found.extend(_measured(*leaf)), args, in_axes, "args")
    if not found:
        raise ValueError("vmap: no tensor among the positional arguments is mapped")
    (length, first), *others = found
    for other, second in others:
        try:
            differs = other != length
        except CaptureError as error:
            raise CaptureError(f"vmap: the mapped lengths may differ: {first}, and {second}") from error
        if differs:
            raise ValueError(f"vmap: the mapped lengths differ: {first}, but {second}")
    return length


def _measured(leaf: object, axis: int | None, path: str) -> Iterator[tuple[Any, str]]:
    """The length of a leaf that is mapped, and words for it."""
    if axis is None or leaf is None:
        return
    if not isinstance(leaf, Tensor):
        raise TypeError(
            f"vmap: {path} is {type(leaf).__name__}, not a Tensor: to share it, give None as its axis"
        )
    if isinstance(leaf, Mapped):
        leaf._level.check_open()
    if not -leaf.ndim <= axis < leaf.ndim:
        raise ValueError(f"vmap: axis {axis} is out of range for {path}, which has shape {leaf.shape}")
    yield leaf.shape[axis], f"{path} {leaf.shape} has {leaf.shape[axis]} along axis {axis}"


def _sliced(level: Level, leaf: Any, axis: int | None, path: str) -> Any:
    return leaf if axis is None or leaf is None else Mapped(leaf, int(axis) % leaf.ndim, level)


def _stacked(level: Level, leaf: Any, axis: int | None, path: str) -> Any:
    for tensor in tensors_in(leaf):
        if isinstance(tensor, Mapped):
            tensor._level.check_open()
            if axis is None and tensor._level is level:
                raise ValueError(f"vmap: {path} depends on a mapped tensor, so its out axis cannot be None")
    if axis is None or not isinstance(leaf, Tensor):
        return leaf
    if not -leaf.ndim - 1 <= axis <= leaf.ndim:
        raise ValueError(f"vmap: out axis {axis} is out of range for {path}, which has shape {leaf.shape}")
    return Whole.of(leaf, level).along(int(axis) % (leaf.ndim + 1), level.length)
