"""The options that several commands share, each declared once under the name of its setting."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from ..places.isolation import DEFAULT_TIMEOUT

Flags = dict[str, Any]  # None for one that was not given
Command = Callable[..., None]


def _one(name: str, metavar: str, text: str, kind: type = str) -> Any:
    return Annotated[kind | None, Option(name, metavar=metavar, help=text, show_default=False)]


def _many(name: str, metavar: str, text: str) -> Any:
    return Annotated[list[str] | None, Option(name, metavar=metavar, help=text, show_default=False)]


def _switch(name: str, text: str) -> Any:
    return Annotated[bool | None, Option(name, help=text, show_default=False)]


_OPTIONS = {
    "places": _many("--place", "PLACE", "Where to run; repeatable.  [default: impl:cpu]"),
    "ops": _many("--op", "NAME", "What to check; repeatable.  [default: all]"),
    "shapes": _one("--shapes", "FILE", "Only the calls that `opproof model --save-shapes` wrote."),
    "dtypes": _many("--dtype", "DTYPE", "A dtype to check; repeatable.  [default: the four wide floats]"),
    "effort": _one("--effort", "EFFORT", "quick, standard or deep.  [default: standard]"),
    "seed": _one("--seed", "N", "Fixes the generated inputs.  [default: 0]", int),
    "huge": _switch("--huge/--no-huge", "Add a call past 2^31 elements for each op."),
    "forward_only": _switch("--forward-only", "Check no op's gradients."),
    "workers": _one("-n", "N|auto", "Processes to run in.  [default: 1]"),
    "shard": _one("--shard", "I/N", "Run one part, as in 2/3, for `opproof merge` to join."),
    "python": _one("--python", "EXE", "Run the framework in this environment, which needs no opproof."),
    "timeout": _one("--timeout", "SECONDS", f"The longest a call may take.  [default: {DEFAULT_TIMEOUT:g}]"),
    "memory": _one(
        "--memory", "SIZE", "The most a worker may hold, as in 4G.  [default: half of all, to 16G]"
    ),
    "declared": _one("--declared", "FILE", "A device's own arithmetic and dtypes."),
    "known": _many("--known", "FILE", "Known failures, besides the bundled ones; repeatable."),
    "no_known": _switch("--no-known", "Use no list of known failures."),
    "write_known": _one("--write-known", "FILE", "Write a starting list of the failures here."),
    "json": _one("--json", "FILE", "Write the report here, as JSON."),
    "html": _one("--html", "FILE", "Write the report here, as a web page."),
    "junit": _one("--junit", "FILE", "Write the report here, as JUnit XML."),
}
SEARCH = ("dtypes", "effort", "seed", "forward_only")
SPLIT = ("workers", "shard")
WORKER = ("python", "timeout", "memory")
LISTS = ("known", "no_known", "write_known")


def with_flags(*names: str) -> Callable[[Command], Command]:
    """Gives a command these options. It gets their values together, as its first argument."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            command(flags, **arguments)

        _, *own = inspect.signature(command).parameters.values()
        keyword = inspect.Parameter.KEYWORD_ONLY
        shared = [inspect.Parameter(name, keyword, default=None, annotation=_OPTIONS[name]) for name in names]
        parameters = [*own, *shared]
        vars(gathering)["__signature__"] = inspect.Signature(parameters)
        gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gathering

    return decorate
