"""A failing sequence as one .npz file. It holds the arrays themselves, so it outlives the generators."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from ...core.catalogue import OptimizerModel, scaler_model
from ...core.errors import UsageError, require_one_of
from ...core.formats import FORMATS, Array
from ...core.seam import Buffer
from ...engine.saved import (
    check_size,
    check_texts,
    layout_of,
    read_archive,
    restored,
    storable,
    write_archive,
)
from ...inputs.layouts import layout_name
from ...places import calls
from ...places.calls import Call, Gradient, Group, Start
from .case import CONTIGUOUS, CallSequence, Parameter

KIND = "sequence"


@dataclass(frozen=True)
class SavedSequence:
    suite: str
    dtype: str
    description: str
    names: tuple[str, ...]
    start: Start
    calls: tuple[Call, ...]
    keys: Mapping[str, str]  # where the optimizer that failed keeps its state
    label: str  # the place, or the name of a user's own class, which `arrays` and `precision` describe
    is_place: bool
    arrays: str
    device: str
    precision: str
    floor: bool | None  # whether its loss scale stops at 1


def save(sequence: SavedSequence, folder: Path) -> Path:
    buffers: list[Buffer] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Buffer):
            buffers.append(value)
            return {"member": str(len(buffers) - 1), **layout_of(value)}
        if is_dataclass(value):
            return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
        return list(map(plain, value)) if isinstance(value, tuple) else value

    header = {"kind": KIND, **plain(sequence)}
    check_size(buffers)
    return write_archive(folder, sequence.suite, header, {str(i): storable(b) for i, b in enumerate(buffers)})


def load(path: Path) -> SavedSequence:
    return read_archive(path, _sequence)


def _sequence(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> SavedSequence:
    check_texts(header, "suite", "description", "label", "arrays", "precision")
    buffers: list[Buffer] = []

    def buffer(entry: Mapping[str, Any] | None) -> Any:
        if entry is None:
            return None
        buffers.append(restored(arrays[entry["member"]], entry["dtype"], entry["strides"], entry["offset"]))
        check_size(buffers[-1:])
        return buffers[-1]

    def call(entry: Mapping[str, Any]) -> Call:
        gradients = tuple(g and Gradient(buffer(g["values"]), buffer(g["rows"])) for g in entry["gradients"])
        params = tuple(map(buffer, entry["params"]))
        optimizer, factor = int(entry["optimizer"]), float(entry["factor"])
        return Call(entry["verb"], optimizer, gradients, params, factor, bool(entry.get("with_closure")))

    entry = header["start"]
    groups = tuple(Group(tuple(g["members"]), dict(g["hyper"]), int(g["optimizer"])) for g in entry["groups"])
    start = Start(
        entry["model"], tuple(map(buffer, entry["params"])), groups, dict(entry["options"]), entry["scaler"]
    )
    sequence = SavedSequence(
        **{
            name: header[name]
            for name in ("suite", "description", "label", "is_place", "arrays", "precision")
        },
        device=header.get("device", "cpu"),
        floor=header.get("floor"),
        dtype=FORMATS[header["dtype"]].name,
        names=tuple(header["names"]),
        start=start,
        calls=tuple(map(call, header["calls"])),
        keys=dict(header["keys"]),
    )
    check_size(buffers)
    if not _is_consistent(sequence):
        raise ValueError("its calls do not fit its parameters")
    return sequence


def _is_consistent(sequence: SavedSequence) -> bool:
    params = sequence.start.params
    members = sorted(member for group in sequence.start.groups for member in group.members)
    is_whole = members == list(range(len(params))) and len(sequence.names) == len(params)
    return (
        is_whole and all(p.dtype in FORMATS for p in params) and all(_fits(c, params) for c in sequence.calls)
    )


def _fits(call: Call, params: tuple[Buffer, ...]) -> bool:
    if call.verb == calls.BACKWARD:
        return all(not g or _is_gradient_of(g, p) for g, p in zip(call.gradients, params, strict=True))
    if call.verb == calls.OVERWRITE:
        return [b and (b.shape, b.dtype) for b in call.params] == [(p.shape, p.dtype) for p in params]
    return call.verb in calls.VERBS


def _is_gradient_of(gradient: Gradient, param: Buffer) -> bool:
    values, rows = gradient.values, gradient.rows
    if rows and not all(row in range(param.shape[0]) for row in rows.values().tolist()):
        return False
    return (values.dtype, values.shape) == (
        param.dtype,
        rows.shape + param.shape[1:] if rows else param.shape,
    )


def model_of(saved: SavedSequence, models: Mapping[str, OptimizerModel]) -> OptimizerModel:
    model, start = models[require_one_of("optimizer", saved.start.model, models)], saved.start
    hypers_are_whole = all(
        set(group.hyper) | set(model.neutral) == set(model.hyper) for group in start.groups
    )
    if not (hypers_are_whole and (start.scaler is None or set(start.scaler) == set(scaler_model().settings))):
        raise UsageError("it is damaged: its hyper-parameters or its scaler's settings are incomplete")
    return model


def outline_of(saved: SavedSequence, model: OptimizerModel) -> CallSequence:
    """Its parameters and groups, for `where` to look at."""
    start = saved.start

    def parameter(i: int) -> Parameter:
        param = start.params[i]
        gradient = next((call.gradients[i] for call in saved.calls if any(call.gradients[i : i + 1])), None)
        return Parameter(
            saved.names[i],
            param.shape,
            param.dtype,
            layout=layout_name(param),
            gradient_layout=layout_name(gradient.values) if gradient else CONTIGUOUS,
            is_sparse=bool(gradient and gradient.rows),
            group=next(number for number, group in enumerate(start.groups) if i in group.members),
        )

    parameters, hypers = map(parameter, range(len(start.params))), (group.hyper for group in start.groups)
    return CallSequence(model, saved.dtype, tuple(parameters), tuple(hypers))
