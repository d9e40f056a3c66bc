"""An op or a reference in a user's file, which the command line names as FILE.py:NAME."""

from pathlib import Path
from typing import Any

from ..core.catalogue import find_op
from ..core.errors import UsageError, unknown
from ..core.files import blaming
from ..core.op import Op
from ..places.user_code import Address, module_at


def declared(text: str) -> tuple[Op, Address | None]:
    """A catalogue op by its name, or a user's own with its address."""
    if ".py" not in text:
        return find_op(text), None
    if text.endswith(".py"):
        raise UsageError(f"name the op in that file, as in {text}:MY_OP")
    if not isinstance(op := member_at(address := Address.parse(text)), Op):
        raise UsageError(f"{address} is a {type(op).__name__}; declare it with Op(reference, draw)")
    return op, address


def member_at(address: Address) -> Any:
    """It is loaded in this process, since the oracle runs it."""
    with blaming(f"cannot import {address.file}"):
        members = vars(module_at(Path(address.file).absolute()))
    if address.name not in members:
        raise unknown(f"name in {address.file}", address.name, (n for n in members if not n.startswith("_")))
    return members[address.name]
