"""A kernel as a static program: built over placeholders, differentiated there, and run by the executor."""

from collections.abc import Callable, Sequence
from typing import Any

import paddle

from ...places.backend import Kernel, as_tuple


def as_program(kernel: Kernel, *inputs: Any, **attrs: Any) -> Any:
    """Inside a program that is being built, the kernel only adds its ops to that one."""
    if not paddle.in_dynamic_mode():
        return kernel(*inputs, **attrs)
    return _execute(lambda placeholders: as_tuple(kernel(*placeholders, **attrs)), inputs)


def gradients(
    function: Kernel, inputs: Sequence[Any], wanted: Sequence[int], cotangents: Sequence[Any]
) -> list[Any]:
    def forward_and_backward(placeholders: Sequence[Any]) -> Any:
        operands, seeds = placeholders[: len(inputs)], placeholders[len(inputs) :]
        leaves = [operands[position] for position in wanted]
        for leaf in leaves:
            leaf.stop_gradient = False
        outputs = as_tuple(function(*operands))
        used = [i for i, seed in enumerate(seeds) if seed is not None and not outputs[i].stop_gradient]
        return paddle.static.gradients([outputs[i] for i in used], leaves, [seeds[i] for i in used])

    with paddle.enable_grad():
        return _execute(forward_and_backward, [*inputs, *cotangents])


def _execute(build: Callable[[Sequence[Any]], Sequence[Any]], inputs: Sequence[Any]) -> list[Any]:
    """None stands for an absent operand or result."""
    # Copies, as when NumPy arrays are fed. The executor frees its inputs in a thread of its own, which for
    # memory that NumPy owns waits for the GIL, and can deadlock.
    given = {f"input{i}": x.contiguous().clone() for i, x in enumerate(inputs) if x is not None}
    # Paddle never frees a scope, so programs share this one. Old results must not show through.
    scope = paddle.static.global_scope()
    scope.erase(scope.local_var_names())
    paddle.enable_static()
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            placeholders = {name: paddle.static.data(name, x.shape, x.dtype) for name, x in given.items()}
            results = build([placeholders.get(f"input{i}") for i in range(len(inputs))])
        fetched = paddle.static.Executor(paddle.framework._current_expected_place_()).run(
            program,
            feed={name: x.get_tensor() for name, x in given.items()},
            fetch_list=[result for result in results if result is not None],
            return_numpy=False,
        )
    except Exception as error:
        # Before the cause, Paddle puts the stack that built the op, which is only ours.
        if str(error).startswith("In user code:"):
            error.args = (str(error).split("\n\n", 2)[-1].strip(),)
        raise
    finally:
        paddle.disable_static()
    return [None if result is None else paddle.Tensor(fetched.pop(0)) for result in results]
