"""Whether PyTorch has a device, and whether a call really ran on it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._C._profiler import _ExperimentalConfig, _TensorMetadata
from torch.utils._pytree import tree_leaves

from ...core.errors import UsageError
from ...core.seam import FALLS_BACK

# ATen's own fallback, which the plug-ins share, moves the operands with this op.
_TO_CPU = "aten::_to_cpu"
_AN_OP = re.compile(r"aten::[\w.]+")  # the profiler also names autograd's nodes


def require_device(device: str) -> None:
    try:
        (moved := torch.ones(1).to(device)).cpu()
        if device not in (moved.device.type, str(moved.device)):
            raise ValueError(f"what is sent there lies on {moved.device}")
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"PyTorch {torch.__version__} has no usable device {device!r} ({cause}); "
            "a plug-in must load itself, by the entry point torch.backends"
        ) from error


@contextmanager
def refusing_fallback(kind: str) -> Iterator[None]:
    """Only the profiler sees the ops that other ops call."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs each start and stop
    # Before 2.7 it does not name overloads, and only ATen's own fallback shows.
    options: dict[str, Any] = {"capture_overload_names": True} if torch.__version__ >= "2.7" else {}
    profiler: Any = torch.autograd.profiler.profile
    profile = profiler(record_shapes=True, experimental_config=_ExperimentalConfig(**options))
    try:
        with profile:
            yield
    finally:
        # What a call raises after a fallback says as little about the device as what it returns.
        results = profile.kineto_results
        for op in _fallen_back(results.experimental_event_tree() if results else (), kind):
            raise NotImplementedError(f"{op} {FALLS_BACK}")


def _fallen_back(events: Sequence[Any], kind: str) -> Iterator[str]:
    for event in events:
        overload = getattr(event, "overload_name", None)
        op = f"{event.name}.{overload}" if overload else event.name
        if any(child.name == _TO_CPU for child in event.children):
            yield op
        # A kernel may also work on tensors of the host, such as a count of steps.
        operands = tree_leaves(getattr(event.extra_fields, "inputs", []))
        is_on_device = any(isinstance(x, _TensorMetadata) and x.device.type == kind for x in operands)
        if is_on_device and overload is not None and _AN_OP.fullmatch(op) and _has_only_a_fallback(op, kind):
            yield op
        yield from _fallen_back(event.children, kind)


@cache
def _has_only_a_fallback(op: str, kind: str) -> bool:
    core: Any = torch._C
    key = core._dispatch_key_for_device(kind)
    rows = core._dispatch_dump_table(op).splitlines()
    return any(row.startswith(f"{key}:") and row.endswith("[backend fallback]") for row in rows)
