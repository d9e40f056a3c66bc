"""The condition of an entry: read so that every mistake is named at once, and evaluated on a case's facts."""

import ast
import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from simpleeval import SimpleEval  # type: ignore[import-untyped]

from ..core.errors import UsageError, require_one_of
from ..core.finding import Facts
from ..core.formats import dtype_name
from ..inputs.layouts import LAYOUTS
from .facts import ARRAY_FACTS, Vocabulary, along, mean_over_spread, vocabulary_of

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


ALWAYS = "always"
MOST_CHARACTERS = 2000
_MOST_DEPTH = 30
_SYNTAX = (
    ast.BoolOp, ast.And, ast.Or, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Name, ast.Attribute,
    ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Constant, ast.Load, *OPERATORS,
)  # fmt: skip
_ON_ARRAYS = {function.__name__: inspect.signature(function) for function in (along, mean_over_spread)}


def parse_condition(text: str, ops: Sequence[str]) -> Condition:
    """Its names must mean something for each of `ops`."""
    if text.strip().lower() == ALWAYS:
        return Condition(None)
    tree = _parsed(text.lower())
    _check_syntax(tree)
    for test in _tests_in(tree):
        if not any(node.id not in CONSTANTS for node in _names_in(test)):
            raise UsageError(
                f"{ast.unparse(test)!r} does not depend on the case; "
                f'if every case fails, write when = "{ALWAYS}"'
            )
    for op in ops:
        _check_names(tree, op, vocabulary_of(op))
    _check_strings(tree, [vocabulary_of(op) for op in ops])
    return Condition(tree)


def _parsed(text: str) -> ast.expr:
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"the condition has {len(text):,} characters, and may have {MOST_CHARACTERS:,}")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"(\n{text}\n)", mode="eval").body
    except SyntaxError as error:
        raise UsageError(f"cannot read the condition {text!r}: {error.msg}") from error
    except (MemoryError, RecursionError, ValueError) as error:
        raise UsageError(f"cannot read the condition: {error or 'it is nested too deeply'}") from error


def _check_syntax(node: ast.AST, depth: int = 0) -> None:
    if depth > _MOST_DEPTH:
        raise UsageError("the condition is nested too deeply")
    if not isinstance(node, _SYNTAX):
        raise UsageError(f"a condition cannot use {type(node).__name__}")
    for child in ast.iter_child_nodes(node):
        _check_syntax(child, depth + 1)


def _tests_in(node: ast.expr) -> Iterator[ast.expr]:
    """The parts that `and`, `or` and `not` join."""
    match node:
        case ast.BoolOp(values=parts):
            yield from (test for part in parts for test in _tests_in(part))
        case ast.UnaryOp(op=ast.Not(), operand=part):
            yield from _tests_in(part)
        case _:
            yield node


def _names_in(tree: ast.expr) -> list[ast.Name]:
    """Not those of functions."""
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]


def _check_names(tree: ast.expr, op: str, vocabulary: Vocabulary) -> None:
    arrays, values = ([name.lower() for name in names] for names in (vocabulary.arrays, vocabulary.values))
    for name in _names_in(tree):
        require_one_of(f"name for {op}", name.id, (*arrays, *values, *CONSTANTS))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            require_one_of(f"array of {op}", ast.unparse(node.value), arrays)
            require_one_of("fact of an array", node.attr, ARRAY_FACTS)
        elif isinstance(node, ast.Call):
            function = require_one_of("function", ast.unparse(node.func), FUNCTIONS)
            if function in _ON_ARRAYS:
                try:
                    _ON_ARRAYS[function].bind(*node.args)
                except TypeError as error:
                    raise UsageError(f"{ast.unparse(node)}: {error}") from error
                require_one_of(f"array of {op}", ast.unparse(node.args[0]), arrays)


def _check_strings(tree: ast.expr, vocabularies: Sequence[Vocabulary]) -> None:
    """A misspelt string would never be equal, and always unequal. Dtypes get their standard names."""
    for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        sides = [comparison.left, *comparison.comparators]
        literals = [item for side in sides for item in getattr(side, "elts", [side]) if _is_string(item)]
        for side in sides:
            name = getattr(side, "attr", getattr(side, "id", ""))
            for literal in literals:
                literal.value = _spelt(name, literal.value, vocabularies)


def _is_string(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _spelt(name: str, string: str, vocabularies: Sequence[Vocabulary]) -> str:
    if name.endswith("dtype"):
        return dtype_name(string)
    if name == "layout":
        return require_one_of(name, string, LAYOUTS)
    listed = [vocabulary.strings[name] for vocabulary in vocabularies if name in vocabulary.strings]
    choices = [choice.lower() for strings in listed for choice in strings]
    return require_one_of(f"value of {name}", string, dict.fromkeys(choices)) if listed else string
