"""Rewriting a captured program."""

from ..casting import uncast
from ..decomposition import RULES
from ..dispatch import dispatch
from ..ops.plumbing import IDENTITY
from ..recording import no_grad
from ..tracing.program import Node, Program
from ..tracing.variable import Variable
from .declaring import check_program, outside_capture, program_guard


def decompose(program: Program) -> Program:
    """A program with primitives in place of composite ops, forward and backward, and of those appended later.

    It has the same variables and shares the tensors that `program` holds, which stays as it is.
    """
    check_program(program)
    with outside_capture():  # an open program has the eager gradients in place of its own
        rewritten = program._fork([])
    rewritten._rules, rewritten._forward_length = RULES, None
    with program_guard(rewritten), no_grad(), uncast():
        for position, node in enumerate(program._nodes):
            if position == program._forward_length:
                rewritten._end_forward()
            if node.type in RULES:
                _expand(rewritten, node)
            else:
                rewritten._append(node)
        if program._forward_length is not None:
            rewritten._end_forward()
    return rewritten


def _expand(program: Program, node: Node) -> None:
    operands = (None if value is None else Variable(value) for value in node.operands)
    for value, result in zip(node.outputs, dispatch(node.op, *operands, **node.attrs), strict=True):
        if value and value is not result._value:
            program._append(Node(IDENTITY, (result._value,), {}, (value,), flows=(False,)))
