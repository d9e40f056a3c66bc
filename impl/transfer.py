"""The op that copies a tensor to another device. Its gradient makes the way back."""

from .definition import Arrays, Backward, Namespace, Op, Wanted
from .devices import Device, moved
from .dispatch import dispatch_one
from .dtypes import Array
from .tensor import Tensor


def transfer(x: Tensor, device: Device) -> Tensor:
    if x._device is device:
        return x
    return dispatch_one(_TRANSFER, x, source=x._device, target=device)


def _there(xp: Namespace, x: Array, *, source: Device, target: Device) -> Arrays:
    return (moved(x, target),)


def _back(xp: Namespace, dy: Array, *, wanted: Wanted, source: Device, target: Device) -> Arrays:
    return (moved(dy, source),)


_TRANSFER = Op(
    "transfer", _there, backward=Backward(Op("transfer_backward", _back, native=True)), native=True
)
