"""Reading a condition, so that every mistake in it is named before anything runs."""

import ast
import inspect
import warnings
from collections.abc import Iterator, Sequence

from ..dtypes import DTYPES, float_name
from ..errors import UsageError, require_one_of
from ..inputs.layouts import LAYOUTS
from .arrays import ARRAY_FACTS, along, mean_over_spread
from .conditions import CONSTANTS, FUNCTIONS, OPERATORS, Condition
from .vocabulary import Vocabulary, vocabulary_of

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
        return string if string in DTYPES else float_name(string)
    if name == "layout":
        return require_one_of(name, string, LAYOUTS)
    listed = [vocabulary.strings[name] for vocabulary in vocabularies if name in vocabulary.strings]
    choices = [choice.lower() for strings in listed for choice in strings]
    return require_one_of(f"value of {name}", string, dict.fromkeys(choices)) if listed else string
