"""Lists the public names, one to a line. Run as a script, it rewrites public_names.txt."""

import dataclasses
import inspect
import tomllib
from functools import cached_property
from pathlib import Path
from unittest.mock import Mock

import typer

from opproof import harness, impl, reference
from opproof.harness.cli.commands import app
from opproof.harness.core.catalogue import catalogue, registered, suite_names
from opproof.harness.places.lookup import backend_classes, place_names
from opproof.harness.running import plugin, settings

PINNED = Path(__file__).with_suffix(".txt")
UPDATE = ".venv/bin/python tests/public_names.py"
_PLUMBING = {"__init__", "__init_subclass__", "__post_init__", "__repr__", "__replace__"}


def public_names():
    lines = [line for package in (harness, reference, impl) for line in module_lines(package)]
    lines += [*_command_lines(), *_plugin_lines(), *_registered_lines()]
    return list(dict.fromkeys(lines))


def module_lines(module):
    own = [
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    ]
    exports = getattr(module, "__all__", [name for name in own if not name.startswith("_")])
    values = {name: getattr(module, name) for name in sorted(exports)}
    for name, value in values.items():
        title = f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield title
            yield from module_lines(value)
        elif inspect.isclass(value):
            yield from _class_lines(title, value, [each for each in values.values() if inspect.isclass(each)])
        else:
            yield title + (_signature(value) if callable(value) else "")


def _class_lines(title, cls, exported):
    """What it inherits from an exported class is listed there."""
    is_built_by_us = getattr(cls.__init__, "__module__", "").startswith("opproof")
    yield title + (_signature(cls) if is_built_by_us else "")
    bases = [base for base in cls.__mro__[1:] if base in exported or not _is_ours(base)]
    if bases[0].__name__ not in ("object", "ABC", "Generic"):
        yield f"{title} extends {bases[0].__name__}"
    listed = {above for base in bases for above in base.__mro__}
    members = {}
    for owner in reversed([each for each in cls.__mro__ if each not in listed]):
        members |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else ()
    for name, member in sorted(members.items()):
        is_method = callable(getattr(cls, name, None)) and not isinstance(member, property | cached_property)
        if name not in fields and (not name.startswith("_") or _is_operator(name, member)):
            yield f"{title}.{name}{_signature(getattr(cls, name)) if is_method else ''}"


def _is_ours(cls):
    return cls.__module__.startswith("opproof")


def _is_operator(name, member):
    """One that we wrote, and not `dataclass`."""
    is_written = inspect.isfunction(member) and member.__code__.co_filename.endswith(".py")
    return name.endswith("__") and name not in _PLUMBING and is_written


def _signature(function):
    """Names, kinds and defaults. Annotations may change."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty, default=_stable(each.default)) for each in parameters]
    return str(inspect.Signature(bare))


def _stable(default):
    return (
        f"<{getattr(default, '__name__', type(default).__name__)}>" if " at 0x" in repr(default) else default
    )


def _command_lines():
    root = typer.main.get_command(app)
    commands = {"opproof": root} | {f"opproof {name}": each for name, each in sorted(root.commands.items())}
    for title, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield " ".join(["command", title, *(each.metavar or each.name.upper() for each in arguments)])
        yield from sorted(
            f"flag {title} {flag}{'' if option.is_flag else ' VALUE'}{'...' * option.multiple}"
            for option in command.params
            if option not in arguments
            for flag in (*option.opts, *option.secondary_opts)
        )


def _plugin_lines():
    parser = Mock()
    plugin.pytest_addoption(parser, Mock(get_plugin=lambda name: None))
    return sorted(
        f"flag pytest {flag}" for call in parser.getgroup().addoption.mock_calls for flag in call.args
    )


def _registered_lines():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    yield from (f"entry-point group {group}" for group in sorted(project["entry-points"]))
    yield from (f"extra {extra}" for extra in sorted(project["optional-dependencies"]))
    yield from (f"setting {key}" for key in sorted(settings._readers(Path())))
    yield from (f"arrays {name}" for name in sorted(backend_classes()))
    yield from (f"place {place}" for place in place_names())
    yield from (f"op {op.describe()}" for _, op in sorted(catalogue().items()))
    yield from (f"suite {name}" for name in sorted(suite_names()))
    yield from (f"op_type {name}" for name in sorted(registered("opproof.op_types")))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_names()))
