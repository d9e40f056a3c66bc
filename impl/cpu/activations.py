"""relu's gradient. NumPy's `where` branches on each element, and mispredicts half of them."""

from ..definition import Arrays, Wanted
from ..dtypes import Array
from ..layout import aligned_empty
from .compiler import Input, Output, flat, is_dense, kernel
from .intrinsics import accumulator, narrow, widen
from .threads import launch


def relu_backward(dy: Array, y: Array, *, wanted: Wanted) -> Arrays | None:
    if not is_dense(y):
        return None
    dx = aligned_empty(y.shape, y.dtype)
    launch(_relu_backward(y.dtype), y.size, y.size, flat(dy).reshape(y.size), flat(y), flat(dx))
    return (dx,)


@kernel
def _relu_backward(start: int, stop: int, dy: Input, y: Input, dx: Output) -> None:
    cotangent, result, target = dy[start:stop], y[start:stop], dx[start:stop]
    for i in range(len(target)):
        g = widen(cotangent[i])
        target[i] = narrow(accumulator(0, y) if widen(result[i]) <= 0 else g, dx)
