"""A JAX `custom_vjp`. Its backward is checked through `jax.vjp`."""

import jax
import jax.numpy as jnp
import pytest

from opproof.harness import ConformanceError, check_op

pytestmark = pytest.mark.full


def softplus_with(slope):
    @jax.custom_vjp
    def softplus(x):
        return jnp.logaddexp(x, 0)

    softplus.defvjp(lambda x: (softplus(x), x), lambda x, dy: (dy * slope(x),))
    return jax.jit(softplus)


def textbook_slope(x):
    """inf / inf, once eˣ overflows."""
    return jnp.exp(x) / (1 + jnp.exp(x))


def check(kernel):
    # JAX compiles for each shape, so the example keeps to a few.
    def small(case):
        return case.shapes["x"] in ((3, 5), (1, 1))

    return check_op("softplus", kernel, arrays="jax", dtypes=["float32"], where=small, effort="quick")


def test_the_stable_backward_passes():
    assert check(softplus_with(jax.nn.sigmoid)).results[0].gradients_checked == ("x",)


def test_a_backward_that_overflows_is_caught():
    with pytest.raises(ConformanceError, match=r"(?s)gradient of x is wrong.* is nan"):
        check(softplus_with(textbook_slope))
