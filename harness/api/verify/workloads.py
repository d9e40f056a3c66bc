"""The inputs of a definition's workload: drawn, read from a file, or made by its own function."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from simpleeval import InvalidExpression, simple_eval  # type: ignore[import-untyped]

from ...core.errors import UsageError, require_one_of
from ...core.formats import DTYPES
from ...places.user_code import SEED
from .schema import Definition, Input, Operand, Workload

_INTEGER_RANGE = 1024
# What SOL-ExecBench takes a name to mean, as far as that bears on an input's domain or scale.
_BY_NAME: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    r"(.*_)?(rstd|std|var|variance)\d*": lambda x: x.abs() + 0.1,
    r"A_cumsum": lambda x: (-0.1 * torch.rand_like(x)).cumsum(-1),
    r"A_log|g": lambda x: -1 - 4 * torch.rand_like(x),
    r"(attn|attention|routing)_weights": lambda x: x.softmax(-1),
    r"(.*_)?(weights?|projs?|weight_matrix)\d*": lambda x: (
        x / math.sqrt(x.shape[-1] or 1) if x.ndim > 1 else x
    ),
    r"(rope_)?(cos|sin)(_cached)?": torch.sin,
}


def axes_of(definition: Definition, given: Mapping[str, int]) -> dict[str, int]:
    sizes = {name: axis.value for name, axis in definition.axes.items() if axis.value is not None} | dict(
        given
    )
    waiting = {name: axis.expression for name, axis in definition.axes.items() if name not in sizes}
    while waiting:
        ready = [
            n for n, text in waiting.items() if text and not set(re.findall(r"\w+", text)) & waiting.keys()
        ]
        if not ready:
            raise UsageError(
                f"no size is given for {', '.join(waiting)}; pass --set {next(iter(waiting))}=SIZE"
            )
        for name in ready:
            try:
                sizes[name] = int(simple_eval(waiting.pop(name), names=sizes))
            except (InvalidExpression, ArithmeticError, SyntaxError, TypeError, ValueError) as error:
                raise UsageError(f"the expression of the axis {name} cannot be evaluated: {error}") from error
    if wrong := [name for name, size in sizes.items() if type(size) is not int or size < 0]:
        raise UsageError(f"the axis {wrong[0]} needs a whole number from 0 up, not {sizes[wrong[0]]!r}")
    return sizes


def shape_of(operand: Operand, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(
        int(axis) if str(axis).isdigit() else sizes[require_one_of("axis", str(axis), sizes)]
        for axis in operand.shape or ()
    )


def dtype_of(operand: Operand) -> torch.dtype:
    if (name := operand.dtype.strip().lower()) not in DTYPES:
        raise UsageError(f"{operand.dtype} cannot be judged; the dtypes are {', '.join(DTYPES)}")
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def inputs_of(
    definition: Definition, workload: Workload, sizes: Mapping[str, int], home: Path, custom: Any, device: str
) -> dict[str, Any]:
    """By name. A path in the workload starts at `home` or at a folder above it."""
    for name in workload.inputs:
        require_one_of("input in a workload", name, definition.inputs)
    specs = {name: workload.inputs.get(name, Input()) for name in definition.inputs}
    inputs: dict[str, Any] = {name: spec.value for name, spec in specs.items() if spec.type == "scalar"}
    torch.manual_seed(SEED)
    if any(spec.type == "custom" for spec in specs.values()) and device != "meta":
        if custom is None:
            raise UsageError("a workload has custom inputs, and the definition no custom_inputs_entrypoint")
        inputs |= custom({**sizes, **inputs}, torch.device(device))
    for name, operand in definition.inputs.items():
        shape, dtype, spec = shape_of(operand, sizes), dtype_of(operand), specs[name]
        if name in inputs:
            if inputs[name] is None and spec.type == "scalar":
                raise UsageError(f"the scalar {name} has no value in its workload")
        elif device == "meta" and operand.shape is not None:
            inputs[name] = torch.empty(shape, dtype=dtype, device=device)
        elif spec.type == "safetensors":
            inputs[name] = _stored(name, spec, home, shape, dtype).to(device)
        else:
            drawn = _drawn(name, shape, dtype)
            inputs[name] = drawn.item() if operand.shape is None else drawn.to(device)
    return inputs


def _drawn(name: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.randint(
            max(limits.min, -_INTEGER_RANGE), min(limits.max + 1, _INTEGER_RANGE), shape, dtype=dtype
        )
    x = torch.randn(shape)
    if dtype.itemsize == 1:
        return x.clamp(-2, 2).to(dtype)
    if name in ("attention_mask", "causal_mask") and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1)
    change = next((change for pattern, change in _BY_NAME.items() if re.fullmatch(pattern, name)), None)
    return (change(x) if change else x).to(dtype)


def _stored(name: str, spec: Input, home: Path, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    folders = (home.absolute(), *home.absolute().parents, Path.cwd())
    if not (path := next((folder / spec.path for folder in folders if (folder / spec.path).is_file()), None)):
        raise UsageError(f"cannot read {name} from {spec.path}: no such file in or above {home}")
    try:
        with safe_open(path, "pt") as file:
            tensor: torch.Tensor = file.get_tensor(spec.tensor_key)
    except (SafetensorError, OSError) as error:
        raise UsageError(f"cannot read {name} from {path}: {error}") from error
    if (tuple(tensor.shape), tensor.dtype) != (shape, dtype):
        raise UsageError(f"{name} in {path} is {tensor.dtype} {tuple(tensor.shape)}, and not {dtype} {shape}")
    return tensor
