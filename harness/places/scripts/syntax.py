"""Finding the syntax tree of a live function, and cutting it down to what makes the call."""

import ast
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import CodeType, ModuleType
from typing import Any, TypeAlias

from .orders import CannotWrite

Function: TypeAlias = ast.FunctionDef | ast.Lambda
_CACHES = ("cache", "lru_cache")


@cache
def tree_of(module: ModuleType) -> ast.Module:
    try:
        return ast.parse(inspect.getsource(module))
    except (OSError, TypeError) as error:
        raise CannotWrite(f"the source of {module.__name__} cannot be read") from error


def function_in(module: ModuleType, code: CodeType) -> ast.FunctionDef:
    """A copy. A lambda becomes a function that returns its body."""
    found = [n for n in ast.walk(tree_of(module)) if isinstance(n, Function) and _compiles_to(n, code)]
    if not found:
        raise CannotWrite(f"the source of {code.co_qualname} cannot be found")
    # Of lambdas inside each other, the outer one comes first.
    node = copy.deepcopy(found[-1])
    if isinstance(node, ast.FunctionDef):
        return node
    function = ast.parse("def kernel(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.args, function.body = node.args, [ast.Return(node.body)]
    return function


def _compiles_to(node: Function, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    body = node.body
    begins, ends = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    starts = [(line or 0, column or 0) for line, _, column, end in code.co_positions() if end]
    return begins <= max(starts, default=begins) <= ends


def bound_names(node: ast.AST) -> set[str]:
    """Those that any scope inside it binds."""
    return set(_bound_names(node))


def _bound_names(root: ast.AST) -> Iterator[str]:
    for node in ast.walk(root):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.ExceptHandler(name=str(name)):
                yield name
            case ast.FunctionDef(name) | ast.ClassDef(name) if node is not root:
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]


def _read_names(root: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(root) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


class Pruner(ast.NodeTransformer):
    """Drops annotations, docstrings, caches, and whatever only declines a call: this one was not declined."""

    def __init__(self, only_declines: Callable[[str], bool]) -> None:
        self._only_declines = only_declines

    def generic_visit(self, node: ast.AST) -> ast.AST:
        node = super().generic_visit(node)
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        node.decorator_list = [d for d in node.decorator_list if not _read_names(d) & set(_CACHES)]
        read_before = _read_names(node)
        self.generic_visit(node)
        for_guards = read_before - _read_names(node)
        node.body = [s for s in node.body if not _assigns_only(s, for_guards)] or [ast.Pass()]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        for i, part in enumerate(node.body):
            if isinstance(part, ast.AnnAssign):  # a dataclass needs one
                part.annotation = ast.Name("object", ast.Load())
            else:
                node.body[i] = self.visit(part)
        node.body = [part for part in node.body if part] or [ast.Pass()]
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.copy_location(ast.Assign([node.target], node.value), node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        match node.value:
            case ast.Constant():
                return None
            case ast.Call(ast.Name(name)) if self._only_declines(name):
                return None
        return node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        self.generic_visit(node)
        match node:
            case ast.If(_, [ast.Raise(ast.Call(ast.Name("NotImplementedError"))) | ast.Pass()], []):
                return None
        return node


def _assigns_only(statement: ast.stmt, names: set[str]) -> bool:
    if not isinstance(statement, ast.Assign):
        return False
    is_plain = all(isinstance(target, ast.Name | ast.Tuple) for target in statement.targets)
    return is_plain and all(set() < bound_names(target) <= names for target in statement.targets)


class Substitution(ast.NodeTransformer):
    """Puts arguments in place of parameters. A list stands for *args, and a dict for **keywords."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments

    def visit_Name(self, node: ast.Name) -> Any:
        given = self._arguments.get(node.id, node)
        if isinstance(given, dict):
            return ast.Dict([ast.Constant(key) for key in given], list(given.values()))
        return ast.Tuple(given, ast.Load()) if isinstance(given, list) else given

    def visit_Starred(self, node: ast.Starred) -> Any:
        self.generic_visit(node)
        return node.value.elts if isinstance(node.value, ast.Tuple) else node

    def visit_keyword(self, node: ast.keyword) -> Any:
        given = self._arguments.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if node.arg is None and isinstance(given, dict):
            return [ast.keyword(name, value) for name, value in given.items()]
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        match self.generic_visit(node):
            case ast.BoolOp(ast.Or(), [ast.Constant(value) as first, second]):
                return first if value else second
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        match test := self.visit(node.test):
            case ast.Constant(value):
                return self.visit(node.body if value else node.orelse)
            case ast.Compare(ast.Constant(value), [ast.Is()], [ast.Constant(None)]):
                return self.visit(node.body if value is None else node.orelse)
        return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))
