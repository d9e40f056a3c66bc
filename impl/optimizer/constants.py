"""The scalars that an update reads as tensors, on whichever device it runs."""

import numpy as np

from ..devices import Device
from ..dtypes import FLOAT64
from ..tensor import Tensor
from ..transfer import transfer


class Constant(Tensor):
    """A number of the optimizer's own, in float64 and of shape (1,). It stays where it was last needed."""

    __slots__ = ("value",)

    def __init__(self, value: float) -> None:
        super().__init__(np.array([value], FLOAT64))
        self.value = float(value)


def placed(scalar: Tensor, device: Device) -> Tensor:
    """The scalar on `device`. A user's tensor is left where it is, and copied for this step."""
    if scalar._storage.device is device:
        return scalar
    if isinstance(scalar, Constant):
        scalar._move(device)
        return scalar
    return transfer(scalar.detach(), device)
