"""Evaluating the condition of an entry on the facts of one case."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

from simpleeval import SimpleEval  # type: ignore[import-untyped]

from .arrays import along, mean_over_spread

Facts: TypeAlias = Mapping[str, Any]
CONSTANTS = {"true": True, "false": False, "none": None, "inf": math.inf}


class _Missing:
    """A fact that this case does not have, such as the shape of an absent operand. No comparison holds."""

    def __bool__(self) -> bool:
        return False


_MISSING = _Missing()


def facts_from(named: Mapping[str, Any]) -> Facts:
    """Conditions are read in lower case."""
    return {name.lower(): value.lower() if isinstance(value, str) else value for name, value in named.items()}


def _partial(function: Callable[..., Any], *, optional_from: int = 2) -> Callable[..., Any]:
    """The answer is missing if there is none, or if an argument is missing, or None where it cannot be."""

    def apply(*arguments: Any) -> Any:
        if any(a is _MISSING or (a is None and i < optional_from) for i, a in enumerate(arguments)):
            return _MISSING
        try:
            answer = function(*arguments)
        except (ArithmeticError, IndexError, ValueError):
            return _MISSING
        return _MISSING if answer is None else answer

    return apply


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*numbers: Any) -> Any:
        if not all(isinstance(number, Real) for number in numbers):
            raise TypeError("arithmetic takes numbers")
        return function(*numbers)

    return _partial(apply)


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: _on_numbers(operator.add),
    ast.Sub: _on_numbers(operator.sub),
    ast.Mult: _on_numbers(operator.mul),
    ast.Div: _on_numbers(operator.truediv),
    ast.FloorDiv: _on_numbers(operator.floordiv),
    ast.Mod: _on_numbers(operator.mod),
    ast.Pow: _on_numbers(math.pow),
    ast.USub: _on_numbers(operator.neg),
    ast.Lt: _partial(operator.lt),
    ast.LtE: _partial(operator.le),
    ast.Gt: _partial(operator.gt),
    ast.GtE: _partial(operator.ge),
    ast.Eq: _partial(operator.eq, optional_from=0),
    ast.NotEq: _partial(operator.ne, optional_from=0),
    ast.Is: _partial(operator.eq, optional_from=0),
    ast.IsNot: _partial(operator.ne, optional_from=0),
    ast.In: _partial(lambda item, group: group is not None and item in group, optional_from=0),
    ast.NotIn: _partial(lambda item, group: group is not None and item not in group, optional_from=0),
    ast.Not: operator.not_,
}
FUNCTIONS = {
    "abs": _partial(abs),
    "len": _partial(len),
    "min": _partial(min),
    "max": _partial(max),
    "prod": _partial(math.prod),
    "along": _partial(along, optional_from=1),
    "mean_over_spread": _partial(mean_over_spread, optional_from=1),
}
_fact_of, _item_of = _partial(getattr), _partial(operator.getitem)


class Condition:
    """An expression that `parse_condition` has checked, or None for one that always holds."""

    def __init__(self, tree: ast.expr | None) -> None:
        self._tree = tree
        nodes = ast.walk(tree) if tree else ()
        self.names = {node.id for node in nodes if isinstance(node, ast.Name)}
        self._evaluator = SimpleEval(OPERATORS, dict(FUNCTIONS))
        handlers = self._evaluator.nodes
        handlers[ast.Attribute] = lambda node: _fact_of(self._value(node.value), node.attr)
        handlers[ast.Subscript] = lambda node: _item_of(self._value(node.value), self._value(node.slice))
        handlers[ast.Tuple] = handlers[ast.List] = lambda node: tuple(map(self._value, node.elts))

    @property
    def is_always(self) -> bool:
        return self._tree is None

    def holds(self, facts: Facts) -> bool:
        """Raises TypeError for a question without sense, such as whether a shape is less than a number."""
        self._evaluator.names = {name: facts.get(name, CONSTANTS.get(name)) for name in self.names}
        return self._tree is None or bool(self._value(self._tree))

    def _value(self, node: ast.expr) -> Any:
        return self._evaluator.eval("", previously_parsed=node)
