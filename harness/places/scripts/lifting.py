"""Live values as source text. The adapter's own functions are copied, and the framework's are named."""

import ast
import builtins
import copy
import dataclasses
import inspect
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from .orders import CannotWrite

Function: TypeAlias = ast.FunctionDef | ast.Lambda
_CACHES = ("cache", "lru_cache")


@dataclass(frozen=True)
class Code:
    """An expression of the script, where a value would go."""

    text: str


class Lifter:
    """Collects the imports and definitions that the expressions which it has given out need."""

    def __init__(self, adapters: Collection[str], framework: str) -> None:
        self._adapters, self._framework = adapters, framework  # top-level modules
        self.imports = {"import numpy as np"}
        self.definitions: list[str] = []
        self._taken: dict[str, object] = {"np": np}
        self._names: dict[object, str] = {}

    def variable(self, name: str) -> str:
        """A name for the script's own use. Ask for it before anything is lifted."""
        return self._fresh(name if name.isidentifier() else "operand")

    def module(self, name: str) -> str:
        self.imports.add(f"import {name}")
        return name

    def text(self, value: Any) -> str:
        match value:
            case Code(text):
                return text
            case np.generic():
                return f"np.{type(value).__name__}({self.text(value.item())})"
            case float() if not math.isfinite(value):
                return f"float({str(value)!r})"
            case None | bool() | int() | float() | str() | bytes():
                return repr(value)
            case list():
                return f"[{', '.join(map(self.text, value))}]"
            case tuple():
                return f"({', '.join(map(self.text, value))}{',' * (len(value) == 1)})"
            case dict():
                return "{" + ", ".join(f"{self.text(k)}: {self.text(v)}" for k, v in value.items()) + "}"
            case partial():
                arguments = self._arguments((value.func, *value.args), value.keywords)
                return f"{self.module('functools')}.partial({arguments})"
            case ModuleType() if not self._is_adapter(value):
                return self.module(value.__name__)
        if not self._is_adapter(value):
            return self._public_name(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return f"{self.text(type(value))}({self._arguments((), vars(value))})"
        return self._definition(value)

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> str:
        """A function of one expression is replaced by that expression."""
        while isinstance(function, partial):
            function, args, keywords = function.func, (*function.args, *args), function.keywords | keywords
        is_liftable = self._is_adapter(function) and inspect.isroutine(function)
        inlined = self._inlined(function, args, keywords) if is_liftable else None
        return inlined or f"{self.text(function)}({self._arguments(args, keywords)})"

    def is_borrowed(self, function: Any) -> bool:
        """Whether its own source goes into a script."""
        return self._is_adapter(function.func if isinstance(function, partial) else function)

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
        if not all(name.isidentifier() for name in keywords):
            raise CannotWrite("an attribute's name is not an identifier")
        return ", ".join([*map(self.text, args), *(f"{k}={self.text(v)}" for k, v in keywords.items())])

    def _is_adapter(self, value: Any) -> bool:
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        return isinstance(home, str) and home.partition(".")[0] in self._adapters

    def _fresh(self, name: str, owner: object = None) -> str:
        while name in self._taken or hasattr(builtins, name):
            name += "_"
        self._taken[name] = owner
        return name

    def _public_name(self, value: Any) -> str:
        """The shortest of the names under which its package offers it."""
        packages = {self._framework, str(getattr(value, "__module__", "")).partition(".")[0]}
        names = [
            (home, name)
            for home, module in list(sys.modules.items())
            if home.partition(".")[0] in packages
            for name, held in list(getattr(module, "__dict__", {}).items())
            if held is value
        ]
        if not names:
            raise CannotWrite(f"no module offers the {type(value).__name__} that the kernel uses")
        home, name = min(names, key=lambda n: (".".join(n).count("._"), n[0].count("."), len(n[0]), n))
        return name if home == "builtins" else f"{self.module(home)}.{name}"

    def _definition(self, value: Any) -> str:
        if not (inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value))):
            raise CannotWrite(f"the kernel uses a live {type(value).__name__}")
        if value not in self._names:
            node: ast.ClassDef | ast.FunctionDef
            scope = _Scope(self, value)
            node = scope.pruned_class() if inspect.isclass(value) else scope.pruned_function()
            # The underscore keeps it clear of the local variables of the functions that call it.
            name = self._names[value] = self._fresh(f"_{node.name.lstrip('_')}", value)
            node = scope.resolved(node)
            node.name = name
            self.definitions.append(ast.unparse(node).replace("\n\n", "\n"))
        return self._names[value]

    def _inlined(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> str | None:
        scope = _Scope(self, function)
        node = scope.pruned_function()
        match node:
            case ast.FunctionDef(body=[ast.Return(ast.expr() as body) | ast.Expr(body)], decorator_list=[]):
                pass
            case _:
                return None
        if bound_names(body):  # they might capture the arguments
            return None
        signature = inspect.signature(function)
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, given in bound.arguments.items():
            match signature.parameters[name].kind:
                case inspect.Parameter.VAR_POSITIONAL:
                    arguments[name] = [_parsed(self.text(item)) for item in given]
                case inspect.Parameter.VAR_KEYWORD:
                    arguments[name] = {key: _parsed(self.text(item)) for key, item in given.items()}
                case _:
                    arguments[name] = _parsed(self.text(given))
        body = scope.resolved(node).body[0].value
        return ast.unparse(_Substitution(arguments).visit(body))

    def _global(self, module: ModuleType, name: str) -> str:
        """As the module itself gets it, where it imports or computes it."""
        value = vars(module)[name]
        is_plain = value is None or isinstance(value, int | float | str)
        if is_plain or (self._is_adapter(value) and (inspect.isclass(value) or callable(value))):
            return self.text(value)
        for line in () if self._is_adapter(value) else self._imports_of(module, name):
            if self._taken.setdefault(name, value) is not value:
                raise CannotWrite(f"the name {name} means two things")
            self.imports.add(line)
            return name
        for statement in _tree_of(module).body:
            match statement:
                case ast.Assign([ast.Name(target)], source) | ast.AnnAssign(ast.Name(target), _, source):
                    if target == name and source:
                        return self._constant(module, name, source)
        return self.text(value)

    def _constant(self, module: ModuleType, name: str, source: ast.expr) -> str:
        if (module, name) not in self._names:
            self._names[module, name] = self._fresh(f"_{name.lstrip('_')}")
            resolved = _Scope(self, module).resolved(copy.deepcopy(source))
            self.definitions.append(f"{self._names[module, name]} = {ast.unparse(resolved)}")
        return self._names[module, name]

    def _imports_of(self, module: ModuleType, name: str) -> Iterator[str]:
        for statement in _tree_of(module).body:
            if not isinstance(statement, ast.Import | ast.ImportFrom) or self._imports_adapter(statement):
                continue
            for alias in statement.names:
                if name in bound_names(alias):
                    source = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
                    yield f"{source}import {ast.unparse(alias)}"

    def _imports_adapter(self, statement: ast.Import | ast.ImportFrom) -> bool:
        if isinstance(statement, ast.Import):
            return any(alias.name.partition(".")[0] in self._adapters for alias in statement.names)
        return bool(statement.level) or str(statement.module).partition(".")[0] in self._adapters


class _Scope(ast.NodeTransformer):
    """Rewrites the names that a function, a class or a module's constant takes from outside itself."""

    def __init__(self, lifter: Lifter, owner: Any) -> None:
        self._lifter, self._instance = lifter, owner.__self__ if inspect.ismethod(owner) else None
        self._owner = inspect.unwrap(getattr(owner, "__func__", owner))
        self._module = owner if isinstance(owner, ModuleType) else sys.modules[self._owner.__module__]
        self._outer: dict[str, Any] = {}
        if isinstance(self._owner, FunctionType):
            cells = zip(self._owner.__code__.co_freevars, self._owner.__closure__ or (), strict=True)
            self._outer = {name: cell.cell_contents for name, cell in cells}
        self._locals: set[str] = set()

    def pruned_function(self) -> ast.FunctionDef:
        node = _function_in(self._module, self._owner.__code__)
        if self._instance is not None:
            self._outer[node.args.args.pop(0).arg] = self._instance
        for statement in [s for s in node.body if isinstance(s, ast.ImportFrom)]:
            if self._lifter._imports_adapter(statement):
                node.body.remove(statement)
                names = [alias.name for alias in statement.names]
                home = __import__(statement.module or "", vars(self._module), None, names, statement.level)
                self._outer |= {a.asname or a.name: getattr(home, a.name) for a in statement.names}
        _Pruner(self._only_declines).visit(node)
        return node

    def pruned_class(self) -> ast.ClassDef:
        for node in _tree_of(self._module).body:
            if isinstance(node, ast.ClassDef) and node.name == self._owner.__qualname__:
                pruned: ast.ClassDef = _Pruner(self._only_declines).visit(copy.deepcopy(node))
                return pruned
        raise CannotWrite(f"the source of {self._owner.__qualname__} cannot be found")

    def resolved(self, node: ast.AST) -> Any:
        self._locals = bound_names(node)
        return self.visit(node)

    def _only_declines(self, name: str) -> bool:
        value = vars(self._module).get(name)
        if not (inspect.isfunction(value) and self._lifter._is_adapter(value)) or value is self._owner:
            return False
        return all(isinstance(part, ast.Pass) for part in _Scope(self._lifter, value).pruned_function().body)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        holder = self._holder(node.value)
        if holder is None or not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return _parsed(self._lifter.text(getattr(holder, node.attr)))

    def _holder(self, node: ast.expr) -> Any:
        """The module or live object of the adapter that an expression stands for, if it does."""
        value = None
        match node:
            case ast.Name(name) if name not in self._locals:
                value = self._outer.get(name, vars(self._module).get(name))
            case ast.Attribute(inner, name):
                value = getattr(self._holder(inner), name, None)
        return value if self._lifter._is_adapter(value) and not callable(value) else None

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._locals:
            return node
        if node.id in self._outer:
            return _parsed(self._lifter.text(self._outer[node.id]))
        if node.id in vars(self._module):
            return _parsed(self._lifter._global(self._module, node.id))
        return node


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


@cache
def _tree_of(module: ModuleType) -> ast.Module:
    try:
        return ast.parse(inspect.getsource(module))
    except (OSError, TypeError) as error:
        raise CannotWrite(f"the source of {module.__name__} cannot be read") from error


def _function_in(module: ModuleType, code: CodeType) -> ast.FunctionDef:
    """A copy. A lambda becomes a function that returns its body."""
    found = [n for n in ast.walk(_tree_of(module)) if isinstance(n, Function) and _compiles_to(n, code)]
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


class _Pruner(ast.NodeTransformer):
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


class _Substitution(ast.NodeTransformer):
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
