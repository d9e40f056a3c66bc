"""`--shape`, as the `shapes=` of `check_op`."""

import re
from collections.abc import Collection, Iterable

from ..core.errors import UsageError, unknown

Sizes = tuple[int | str, ...] | list[int]
_SEPARATOR = re.compile(r"(?<=\d)\s*[x×]\s*(?=\d)|[\s,]+")


def parse_shapes(texts: Iterable[str], inputs: Collection[str]) -> dict[str, Sizes]:
    """An input has a shape, of sizes and names of axes. Any other name is an axis, with its sizes."""
    shapes: dict[str, tuple[int | str, ...]] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise UsageError(f"--shape takes NAME=SIZES, as in x=rows,64 or rows=1,8, and not {text!r}")
        if name in shapes:
            raise UsageError(f"--shape is given twice for {name}")
        words = _SEPARATOR.split(value[1:-1] if value[0] + value[-1] in ("()", "[]") else value)
        shapes[name] = tuple(_size(word, text) for word in words if word)
    axes = {size for name in inputs for size in shapes.get(name, ()) if isinstance(size, str)}
    return {
        name: sizes if name in inputs else _of_axis(name, sizes, [*inputs, *axes])
        for name, sizes in shapes.items()
    }


def _size(word: str, text: str) -> int | str:
    if re.fullmatch(r"[0-9]{1,18}", word):
        return int(word)
    if not word.isidentifier():
        raise UsageError(f"in --shape {text!r}, {word!r} is neither a size nor the name of an axis")
    return word


def _of_axis(name: str, sizes: tuple[int | str, ...], known: Collection[str]) -> list[int]:
    numbers = [size for size in sizes if isinstance(size, int)]
    if numbers and len(numbers) == len(sizes):
        return numbers
    if name not in known:
        raise unknown("input in --shape", name, known)
    raise UsageError(f"the axis {name} takes a list of sizes, as in --shape {name}=64,128")
