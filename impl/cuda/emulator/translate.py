"""Rewrites the two things in preprocessed CUDA source that no macro can: kernels and shared variables."""

import re

DESCRIPTION_PREFIX = "describe_"

# device.h turns __launch_bounds__(n) into @n@.
_KERNEL = re.compile(r"\b__global__\b(?P<head>(?:[^(@]|@[^@]*@)*?)\b(?P<name>\w+)\s*\(")
_BOUNDS = re.compile(r"@([^@]*)@")
_DYNAMIC = re.compile(r"\bextern\s+__shared__\b(?P<type>[^;]*?)\b(?P<name>\w+)\s*\[\s*\]\s*;")
_STATIC = re.compile(r"\b(?:static\s+)?__shared__\b(?P<declaration>[^;]*);")
_LINE_MARKER = re.compile(r"^# \d+ .*$", re.MULTILINE)
_ALIGNMENT = re.compile(r"__attribute__\s*\(\(.*?\)\)\)|alignas\s*\(.*?\)", re.DOTALL)
_INNERMOST_BRACKETS = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|<[^<>\[\]()]*>")


def translate(source: str) -> str:
    """Plain C++, which also exports a function that describes each kernel."""
    descriptions = [_description(**kernel.groupdict()) for kernel in _KERNEL.finditer(source)]
    source = _KERNEL.sub(lambda kernel: f"{_BOUNDS.sub('', kernel['head'])}{kernel['name']}(", source)
    source = _STATIC.sub(_static_shared, _DYNAMIC.sub(_dynamic_shared, source))
    return "\n".join([source, *descriptions, ""])


def _description(head: str, name: str) -> str:
    bounds = _BOUNDS.search(head)
    return (
        f'extern "C" __attribute__((visibility("default"))) emulator::Kernel {DESCRIPTION_PREFIX}{name}() '
        f"{{ return emulator::Described<{name}>::with({bounds[1] if bounds else 1024}); }}"
    )


def _dynamic_shared(match: re.Match[str]) -> str:
    element = _ALIGNMENT.sub("", match["type"])
    return f"auto* const {match['name']} = static_cast<{element}*>(emulator::dynamic_shared);"


def _static_shared(match: re.Match[str]) -> str:
    bare, removed = _LINE_MARKER.sub("", match["declaration"]), 1
    while removed:
        bare, removed = _INNERMOST_BRACKETS.subn(" ", bare)
    names = [re.findall(r"\w+", declarator)[-1] for declarator in bare.split(",")]
    once = f"static emulator::SharedOnce once; once.claim({', '.join(names)});"
    return f"static {match['declaration']}; {{ {once} }}"
