"""A reference that the oracle cannot follow is refused by name, never followed loosely."""

from typing import NoReturn

from ..core.errors import UsageError


def refuse(what: str, advice: str = "write it with the functions that have one") -> NoReturn:
    raise UsageError(f"the reference uses {what}, for which the oracle has no error rule; {advice}")
