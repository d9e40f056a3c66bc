"""A kernel under `jax.jit`, forward and backward."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import jax

from ...places.backend import Kernel

_Operands = dict[int, Any]  # by position


def jitted(kernel: Kernel) -> Kernel:
    """Attributes are constants of the program, as they are in a model."""
    return lambda *inputs, **attrs: _program(kernel, repr(attrs), tuple(attrs.items()))(*inputs)


@lru_cache(maxsize=64)
def _program(kernel: Kernel, spelling: str, attrs: tuple[tuple[str, Any], ...]) -> Kernel:
    """`spelling` tells 0 from 0.0 and False, which the cache takes for equal."""
    function = partial(kernel, **dict(attrs))
    forward = jax.jit(function)

    def remember(*primals: Any) -> tuple[Any, tuple[_Operands, _Operands]]:
        inputs = [primal and primal.value for primal in primals]
        wanted = {i: primal.value for i, primal in enumerate(primals) if primal and primal.perturbed}
        return forward(*inputs), (dict(enumerate(inputs)), wanted)

    # Training compiles jit(grad(f)), where XLA rewrites across both passes. grad(jit(f)) keeps them apart.
    @jax.jit
    def backward(remembered: tuple[_Operands, _Operands], cotangent: Any) -> tuple[Any, ...]:
        inputs, wanted = remembered

        def of_wanted(varied: Mapping[int, Any]) -> Any:
            return function(*{**inputs, **varied}.values())

        (gradients,) = jax.vjp(of_wanted, wanted)[1](cotangent)
        return tuple(gradients.get(position) for position in inputs)

    program = jax.custom_vjp(lambda *inputs: forward(*inputs))
    program.defvjp(remember, backward, symbolic_zeros=True)
    return program
