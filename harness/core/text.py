"""Showing a user's text without letting it act on a terminal, a shell or a parser."""

import logging
import os
import re
import shlex
from collections.abc import Collection, Iterable

# Controls but the tab and the newline, marks that reorder or break a line, and what UTF-8 or XML cannot hold.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def inert(text: str) -> str:
    """With each such character spelled as Python would escape it."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def inert_line(text: str) -> str:
    return inert(text).replace("\n", r"\n").replace("\t", r"\t")


def command_line(words: Iterable[str]) -> str:
    """One printable line, which a shell splits into these very words."""
    return " ".join(shlex.quote(word) if inert_line(word) == word else _escaped(word) for word in words)


def _escaped(word: str) -> str:
    spelled = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\{b:03o}" for b in os.fsencode(word))
    return f"$'{''.join(spelled)}'"


def tell(notice: str) -> None:
    """At once, and in no report: on standard error, unless logging is set up or pytest shows it."""
    logging.getLogger("opproof.notices").warning("%s", inert_line(notice))


def abridged(names: Collection[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(list(names)[:most]) + f" and {more} more" * (more > 0)
