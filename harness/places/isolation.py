"""Which interpreter a worker runs in, and what one call there may cost.

The settings live in the environment, which reaches pytest-xdist's processes and library calls alike.
"""

import math
import os
import re
import shutil
from importlib.metadata import entry_points

from ..core.errors import UsageError

DEFAULT_TIMEOUT = 180.0  # a first call may have to compile
_TIMEOUT, _MEMORY = "OPPROOF_TIMEOUT", "OPPROOF_MEMORY"
DECLARED = "OPPROOF_DECLARED"  # the file in which a vendor describes their device
_UNITS = {"m": 2**20, "g": 2**30, "t": 2**40}


def variables_for(python: str | None, timeout: str | None, memory: str | None) -> dict[str, str]:
    """The environment that the command line's options stand for, once they have been checked."""
    variables: dict[str, str] = {}
    if python is not None:
        backends = entry_points(group="opproof.backends").names
        variables |= dict.fromkeys(map(_python_variable, backends), _executable(python, "--python"))
    if timeout is not None:
        _seconds(timeout, "--timeout")
        variables[_TIMEOUT] = timeout
    if memory is not None:
        _bytes(memory, "--memory")
        variables[_MEMORY] = memory
    return variables


def options_for(backend: str) -> dict[str, str]:
    """The options that give another command the same settings."""
    values = {"--python": _python_variable(backend), "--timeout": _TIMEOUT, "--memory": _MEMORY}
    return {option: os.environ[variable] for option, variable in values.items() if os.environ.get(variable)}


def python_for(backend: str) -> str | None:
    """None for this one."""
    variable = _python_variable(backend)
    return _executable(os.environ[variable], variable) if os.environ.get(variable) else None


def timeout() -> float:
    return _seconds(os.environ[_TIMEOUT], _TIMEOUT) if os.environ.get(_TIMEOUT) else DEFAULT_TIMEOUT


def memory_limit() -> int | None:
    """In bytes, if the user has set one."""
    return _bytes(os.environ[_MEMORY], _MEMORY) if os.environ.get(_MEMORY) else None


def shows_output() -> bool:
    return os.environ.get("OPPROOF_SHOW_OUTPUT", "") not in ("", "0")


def _python_variable(backend: str) -> str:
    return "OPPROOF_PYTHON_" + re.sub(r"\W", "_", backend).upper()


def _executable(text: str, source: str) -> str:
    found = shutil.which(os.path.expanduser(text))
    if found is None:
        raise UsageError(f"{source} must name a Python executable, and {text!r} is not one")
    # A link is not followed: a virtual environment's Python is one.
    return os.path.abspath(found)


def _seconds(text: str, source: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise UsageError(f"{source} must be a positive number of seconds, not {text!r}")
    return seconds


def _bytes(text: str, source: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([mgt])(?:i?b)?", text.strip().lower())
    if not match or not float(match[1]):
        raise UsageError(f"{source} must be a size such as 500M or 4G, not {text!r}")
    return math.ceil(float(match[1]) * _UNITS[match[2]])
