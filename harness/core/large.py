"""Options that cost too much to pair with every other choice, such as a window of 257."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

from .choices import Dimension, Picker


@dataclass(frozen=True)
class _WithLarge(Dimension):
    """They are accepted, but are not among the `options` that plans, draws and shrinking go through."""

    large: tuple[Any, ...] = ()

    def accepts(self, choice: Any) -> bool:
        return super().accepts(choice) or choice in self.large


class _LargePicker(Picker):
    def __init__(self, pick: Picker, large: Mapping[str, tuple[Any, ...]]) -> None:
        vars(self).update(vars(pick))
        self._pick, self._large = pick, large

    def choose(self, dimension: Dimension) -> Any:
        if dimension.name in self._large:
            dimension = _WithLarge(**{**vars(dimension), "large": self._large[dimension.name]})
        return self._pick.choose(dimension)


def accepting(large: Mapping[str, tuple[Any, ...]], draw: Callable[[Picker], Any]) -> Callable[[Picker], Any]:
    """`draw`, whose choices of these names may also take these options."""
    return wraps(draw)(lambda pick: draw(_LargePicker(pick, large)))
