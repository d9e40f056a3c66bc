"""Unscaling, with one launch for all the gradients of a dtype. The flag stays on the device."""

from ..definition import Arrays
from ..dtypes import Array
from .lists import launch_over, made_dense
from .runtime import Runtime


def check_finite_and_unscale(runtime: Runtime, scale: Array, *grads: Array) -> Arrays:
    found_inf = runtime.xp.zeros(1, bool)
    for dtype in dict.fromkeys(grad.dtype for grad in grads):
        alike = [grad for grad in grads if grad.dtype == dtype]
        with made_dense([alike], read_only=()) as tensors:
            sizes = [grad.size for grad in alike]
            launch_over(runtime, "unscale", "check_finite_and_unscale", tensors, sizes, scale, found_inf)
    return found_inf, *grads
