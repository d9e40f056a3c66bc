"""Refusing TOML that is small to send and costly to parse: tomllib's memory is quadratic in a key's parts."""

import re

from .errors import UsageError

_MOST_PARTS, _MOST_TABLES, _LONGEST_WORD = 32, 100_000, 1000
# A string that is not closed runs as far as it can, so that no text is scanned twice.
_COMMENT_OR_STRING = re.compile(
    rb"#[^\n]*+"
    rb'|"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}'
    rb"|'''(?:[^']++|'(?!''))*+'{0,5}"
    rb'|"(?:[^"\\\n]++|\\.)*+"?'
    rb"|'[^'\n]*+'?",
    re.DOTALL,
)
_LONG_KEY = re.compile(rb"\.(?:[^.=,\n]*+\.){%d}" % (_MOST_PARTS - 1))
_LONG_WORD = re.compile(rb"(?<![\w-])[\w-]{%d}" % (_LONGEST_WORD + 1))


def require_cheap_to_parse(content: bytes) -> None:
    bare = _COMMENT_OR_STRING.sub(b"", content).replace(b"[[", b"[")
    if sum(map(bare.count, b".[{")) > _MOST_TABLES:
        raise UsageError(f"it may have {_MOST_TABLES:,} tables, arrays and dots outside its strings")
    if _LONG_KEY.search(bare):
        raise UsageError(f"a dotted key may have {_MOST_PARTS} parts")
    if _LONG_WORD.search(bare):
        raise UsageError(f"a bare key or a number may have {_LONGEST_WORD:,} characters")
