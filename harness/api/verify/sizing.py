"""What a check would take, found without any memory, and smaller sizes for a problem that is too large."""

import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import torch

from ...core.errors import UsageError
from ...core.nested import leaves
from ...oracle.aten.survey import Survey
from ...places.modules import module_of, tensors_of
from ...places.process import size_text

Sizes: TypeAlias = Mapping[str, Any]  # whole numbers, or tuples or lists of them

# As bytes are drawn, sent, laid out between guard bands and compared.
_COPIES_OF_INPUTS, _COPIES_OF_THE_LARGEST = 12, 8
_BYTES_IN_BLOCKS, _BYTES_TRACKED, _BYTES_KEPT_FOR_BACKWARD = 2**30, 100, 120  # the last two for an element
_MOST_CALLS = 1500  # a longer reference is a loop, and repeats itself
_SMALLEST, _SMALLEST_BATCH = 8, 2


class Footprint(NamedTuple):
    input_bytes: int
    survey: Survey

    def memory(self, gradients: bool) -> int:
        survey, largest = self.survey, max(self.survey.elements, default=0)
        if gradients:
            oracle = _BYTES_KEPT_FOR_BACKWARD * sum(survey.elements) + _BYTES_TRACKED * largest
        else:
            oracle = (
                _BYTES_TRACKED * largest
                if survey.reads_values
                else min(_BYTES_TRACKED * largest, _BYTES_IN_BLOCKS)
            )
        return _COPIES_OF_INPUTS * self.input_bytes + _COPIES_OF_THE_LARGEST * survey.largest_bytes + oracle


def footprint(reference: Callable[..., Any], arguments: Sequence[Any]) -> Footprint:
    """Of tensors on PyTorch's meta device. A reference that reads a value is measured as far as that."""
    tensors = [x for _, x in leaves(arguments) if isinstance(x, torch.Tensor)]
    tensors += [x for *_, x in tensors_of(module_of(reference))]
    survey = Survey(most_calls=_MOST_CALLS)
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            survey.run(lambda: reference(*arguments))
    except Exception as error:
        if not (isinstance(error, NotImplementedError) or "meta" in str(error).lower()):
            raise UsageError(f"the reference raised {type(error).__name__}: {error}") from error
    return Footprint(sum(x.numel() * x.element_size() for x in tensors), survey)


def reduced(sizes: Sizes, cost: Callable[[Sizes], float], most: float) -> tuple[dict[str, Any], float]:
    """The changes that bring the cost down towards `most`, and that cost. Bad sizes raise UsageError."""
    changes: dict[str, Any] = {}
    now, in_vain = cost(changes), set[tuple[str, ...]]()
    while now > most:
        for halved in sorted(_halvings({**sizes, **changes}), key=lambda each: tuple(each) in in_vain):
            with suppress(UsageError):
                if (new := cost(changes | halved)) < 0.9 * now:
                    changes, now = changes | halved, new
                    break
            in_vain.add(tuple(halved))
        else:
            break
    return changes, now


def _halvings(sizes: Sizes) -> Iterator[dict[str, Any]]:
    """The batch first, which changes least, and then the largest, alone or with its equals."""

    def largest(name: str) -> int:
        size: int = max(sizes[name]) if isinstance(sizes[name], tuple | list) else sizes[name]
        return size

    def halved(name: str) -> Any:
        if isinstance(sizes[name], int):
            return sizes[name] // 2
        return type(sizes[name])(n // 2 if n == largest(name) else n for n in sizes[name])

    for name in sorted(sizes, key=lambda name: ("batch" not in name.lower(), -largest(name))):
        if largest(name) >= 2 * (_SMALLEST_BATCH if "batch" in name.lower() else _SMALLEST):
            yield {name: halved(name)}
            if len(equals := [other for other in sizes if largest(other) == largest(name)]) > 1:
                yield {other: halved(other) for other in equals}


def require_room(sizes: Sizes, given: Sizes, memory: Callable[[Sizes], float], most: int) -> None:
    """`memory` takes changes to `sizes`, among which are those that the user has `given`."""
    if (needed := memory({})) <= most:
        return
    cure = "raise --memory, or use a larger machine"
    changes, least = reduced(sizes, memory, most)
    if least <= most:
        words = (
            shlex.quote(f"{name}={size}".replace(" ", "")) for name, size in {**given, **changes}.items()
        )
        cure = f"it fits with {' '.join(f'--set {word}' for word in words)}"
    raise UsageError(
        f"checking it needs about {size_text(int(needed))} of memory, and may take {size_text(most)}; {cure}"
    )
