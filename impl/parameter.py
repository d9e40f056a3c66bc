"""A tensor that an optimizer updates, and what it asks of that optimizer."""

from dataclasses import dataclass

from .dtypes import Array
from .ops._checks import check_non_negative
from .tensor import Tensor


@dataclass(frozen=True)
class Regularizer:
    coeff: float

    def __post_init__(self) -> None:
        check_non_negative("coeff", self.coeff)


class L1Decay(Regularizer):
    """Adds coeff·sign(p) to the gradient."""


class L2Decay(Regularizer):
    """Adds coeff·p to the gradient."""


class Parameter(Tensor):
    """A leaf that needs a gradient. Like `Tensor`, it wraps its array without a copy.

    `learning_rate` multiplies the optimizer's rate, and `regularizer` replaces its weight decay.
    """

    __slots__ = ("learning_rate", "regularizer")

    def __init__(
        self, array: Array, *, learning_rate: float = 1.0, regularizer: Regularizer | None = None
    ) -> None:
        super().__init__(array, stop_gradient=False)
        check_non_negative("learning_rate", learning_rate)
        if not isinstance(regularizer, Regularizer | None):
            raise TypeError(f"regularizer must be an L1Decay or an L2Decay, not {type(regularizer).__name__}")
        self.learning_rate, self.regularizer = learning_rate, regularizer
