"""How an `op_type` and its slot names map to a catalogue op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class OpType:
    """Registered under the `opproof.op_types` entry point. The reference's own names always work as well."""

    name: str
    op: str
    inputs: Mapping[str, str] = field(default_factory=dict)  # from slot to the reference's parameter
    outputs: Mapping[str, str] = field(default_factory=dict)
    attrs: Callable[[dict[str, Any]], dict[str, Any]] = (
        dict  # restates the attributes in the reference's terms
    )
    flat_outputs: tuple[str, ...] = ()  # those whose expected value may be given flattened
