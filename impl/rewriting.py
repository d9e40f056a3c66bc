"""The dispatcher's decomposition layer: it answers a composite op by calling simpler ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from .casting import uncast
from .definition import Call, Run, Tensors
from .recording import no_grad
from .tensor import Tensor
from .tracing.layer import is_dynamic

Rules: TypeAlias = Mapping[str, Callable[..., Sequence[Tensor | None]]]
"""By the name of an op or a backward op: `rule(*operands, **attrs)` gives all of its outputs."""

active_rules: ContextVar[Rules | None] = ContextVar("decomposition", default=None)


@contextmanager
def rewritten_by(rules: Rules) -> Iterator[None]:
    token = active_rules.set(rules)
    try:
        yield
    finally:
        active_rules.reset(token)


def rewrite(call: Call, run: Run) -> Tensors:
    rules = active_rules.get()
    if not rules or call.op.name not in rules:
        return run(call)
    from .ops.plumbing import assign, require  # late, because the ops are built on the dispatcher

    # Autograd has recorded the composite, whose backward op has a rule of its own.
    with no_grad(), uncast():
        # Primitives would broadcast sizes that the composite refuses.
        if call.op.backward and is_dynamic(call):
            require(call)
        outputs = list(rules[call.op.name](*call.operands, **call.attrs))
        for position, written in enumerate(call.op.writes):
            if written is not None:
                target, result = call.operands[written], outputs[position]
                assert target is not None and result is not None
                outputs[position] = assign(target, result)
    return tuple(outputs)
