"""Which ops a result needs, and when each value can be freed."""

from collections.abc import Iterable, Sequence

from ..tracing.program import Node
from ..tracing.values import Value, sized_by


def last_uses(nodes: Sequence[Node]) -> dict[Value, int]:
    """For each value, the position of the last op that reads or makes it."""
    return {value: at for at, node in enumerate(nodes) for value in (*node.operands, *node.outputs) if value}


def read_by(nodes: Iterable[Node]) -> set[Value]:
    """The values of which these ops read the elements or the shape."""
    return {value for node in nodes for value in (*node.operands, *sized_by(node.attrs)) if value}


def needed_for(results: Iterable[Value], nodes: Sequence[Node]) -> list[Node]:
    needed, kept = set(results), []
    for node in reversed(nodes):
        is_check = not node.outputs and needed.issuperset(read_by([node]))
        if is_check or not needed.isdisjoint(node.outputs):
            needed |= read_by([node])
            kept.append(node)
    return kept[::-1]
