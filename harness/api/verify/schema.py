"""The JSON files of FlashInfer-Bench and SOL-ExecBench. Fields that no verdict needs are passed over."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from ...core.errors import UsageError
from ...core.files import blaming, content_of

T = TypeVar("T")


class Axis(Struct):
    type: Literal["const", "var", "expr"]
    value: int | None = None
    expression: str | None = None


class Operand(Struct):
    shape: list[str | int] | None  # None for a Python number
    dtype: str


class Definition(Struct):
    name: str
    axes: dict[str, Axis]
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    reference: str
    custom_inputs_entrypoint: str | None = None


class Input(Struct):
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


class Workload(Struct):
    axes: dict[str, int]
    inputs: dict[str, Input] = {}
    uuid: str = ""


class Source(Struct):
    path: str
    content: str | None = None  # or else it lies beside the solution


class Spec(Struct):
    entry_point: str
    language: str | None = None
    languages: list[str] = []
    destination_passing_style: bool = True


class Solution(Struct):
    definition: str
    sources: list[Source]
    spec: Spec
    name: str = ""


def read_json(path: Path) -> Any:
    with blaming(str(path)):
        try:
            return json.loads(content_of(path), object_pairs_hook=_without_doubles)
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            raise UsageError(f"it is not valid JSON: {error}") from error


def read_as(kind: type[T], path: Path) -> T:
    return _converted(read_json(path), kind, str(path))


def read_workloads(path: Path, definition: str) -> list[Workload]:
    """Each entry is a workload, or a trace that holds one. A trace of another definition is passed over."""
    found = {}
    for number, entry in enumerate(_entries(path), 1):
        is_trace = isinstance(entry, dict) and "workload" in entry
        if not is_trace or entry.get("definition", definition) == definition:
            workload = _converted(
                entry["workload"] if is_trace else entry, Workload, f"{path}, entry {number}"
            )
            found[repr((workload.axes, workload.inputs))] = workload
    if not found:
        raise UsageError(f"{path} has no workload of {definition}")
    return list(found.values())


def _entries(path: Path) -> Iterator[Any]:
    """One a line, or indented over several, or in a list."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_doubles)
    with blaming(str(path)):
        content = content_of(path)
        try:
            text, end = content.decode("utf-8-sig").rstrip(), 0
            while end < len(text):
                entry, end = decoder.raw_decode(text, len(text) - len(text[end:].lstrip()))
                yield from entry if isinstance(entry, list) else [entry]
        except UsageError:
            raise
        except (ValueError, RecursionError) as error:
            raise UsageError(f"it is not valid JSON in UTF-8: {error}") from error


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise UsageError(f"it gives {next(key for key in keys if keys.count(key) > 1)!r} twice")
    return table


def _converted(parsed: Any, kind: type[T], source: str) -> T:
    try:
        return msgspec.convert(parsed, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source} is no {kind.__name__.lower()}: {error}") from error
