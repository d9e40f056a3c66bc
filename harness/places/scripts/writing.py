"""From an order to a script, laid out in the process that holds the place's kernels."""

import ast
import io
import textwrap
import tokenize
from collections.abc import Iterable, Iterator, Mapping

from ..backend import Backend, Kernel
from .bodies import call_body, sequence_body
from .dialect import Dialect
from .lifting import Lifter
from .operands import Operands
from .orders import CannotWrite, OneCall, Script, WriteScript

_OWN_VARIABLES = ("actual", "after", "allowed", "arrays", "before", "expected", "output", "outputs")


def script_for(backend: Backend, kernels: Mapping[str, Kernel], order: WriteScript) -> Script | str:
    """Or why there is none. No trouble here may be taken for the death of the worker."""
    try:
        dialect = backend.dialect()
        assert dialect
        return _script(dialect(backend), kernels, order)
    except CannotWrite as refusal:
        return str(refusal)
    except Exception as error:
        return f"writing it raised {error!r}"


def _script(dialect: Dialect, kernels: Mapping[str, Kernel], order: WriteScript) -> Script:
    for name in _OWN_VARIABLES:
        dialect.lifter.variable(name)
    action = order.action
    if isinstance(action, OneCall):
        operands = Operands(dialect, order.archive, action.request.inputs)
        body = call_body(dialect, operands, kernels[action.kernel], action, order.claim)
    else:
        operands = Operands(dialect, order.archive, ())
        body = sequence_body(dialect, operands, action, order.claim)
    body = [f"print({dialect.version()}, flush=True)", *operands.opening(), *body]
    return Script(page(order.message, dialect.lifter, body), operands.stored)


_WIDTH = 110
_MOST_LINES_OF_MESSAGE = 8
# Python looks for an encoding in a file's first two lines, so no one else's text may stand there.
_HEADER = ("# Exits with status 0 once this is fixed:", "#")


def page(message: str, lifter: Lifter, body: Iterable[str]) -> str:
    told = [line for line in message.splitlines() if line.strip()]
    if len(told) > _MOST_LINES_OF_MESSAGE:
        told[_MOST_LINES_OF_MESSAGE - 3 : -3] = ["  ..."]
    printable = (line if line.isprintable() else repr(line) for line in told)
    comment = [
        f"# {part}"
        for line in printable
        for part in textwrap.wrap(line, _WIDTH - 2, subsequent_indent=" " * 4, max_lines=3)
    ]
    imports = sorted(lifter.imports, key=lambda line: (line.startswith("from"), line))
    code = ["\n".join(imports), *lifter.definitions, "\n".join(body)]
    lines = (part for line in "\n\n".join(code).splitlines() for part in _wrapped(line))
    text = "\n".join([*_HEADER, *comment, *lines]) + "\n"
    ast.parse(text)
    return text


def _wrapped(line: str) -> Iterator[str]:
    """It breaks inside brackets, and as few of them as it can."""
    indent, start = " " * (len(line) - len(line.lstrip()) + 4), 0
    breaks = list(_breaks(line)) if len(line) > _WIDTH else []
    while len(line) - start > (room := _WIDTH - len(indent) * bool(start)):
        fitting = [(at > start + room // 2, -depth, at) for at, depth in breaks if start < at <= start + room]
        if not fitting:
            break
        end = max(fitting)[2]
        yield indent * bool(start) + line[start:end].rstrip()
        start = end
    yield indent * bool(start) + line[start:]


def _breaks(line: str) -> Iterator[tuple[int, int]]:
    """Where a new line could begin, and inside how many brackets."""
    # A newer Python splits f-strings into tokens, and a line may not break inside one.
    tokens = tokenize.generate_tokens(io.StringIO(line).readline)
    depth, in_strings, in_targets, previous = 0, 0, False, ""
    for token in tokens:
        kind, text = tokenize.tok_name[token.type], token.string
        in_strings += (kind == "FSTRING_START") - (kind == "FSTRING_END")
        follows_a_comma = previous == "," and text not in (")", "]", "}") and not in_targets
        if depth and not in_strings and kind != "FSTRING_END" and (follows_a_comma or text == "for"):
            yield token.start[1], depth
        if kind == "OP":
            depth += (text in "([{") - (text in ")]}")
        in_targets, previous = text == "for" or (in_targets and text != "in"), text
