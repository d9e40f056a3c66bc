"""Reading what a test's `setUp` declared, in the names that Paddle's tests use."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.catalogue import catalogue, registered
from ...core.errors import UsageError, require_one_of, unknown
from ...core.formats import DTYPES, FORMATS, Array, cast, dtype_name, name_of
from ...core.op import Op
from ...core.seam import Buffer
from ...inputs.sample import Sample, given_sample
from ...places.backend import Kernel, as_tuple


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


Names = str | Collection[str]


@dataclass(frozen=True)
class Setup:
    op: Op
    has_reference: bool
    sample: Sample
    kernel: Kernel | None  # `python_api`, taking its tensors flat
    # By every name that a test may use for them.
    input_positions: Mapping[str, tuple[int, ...]]
    output_positions: Mapping[str, tuple[int, ...]]
    given_outputs: Mapping[int, Array]
    flat_outputs: tuple[str, ...] = ()
    rounded: bool = False  # the test's dtype is not that of its inputs

    def inputs_named(self, names: Names | None) -> list[int]:
        return _positions("input", names, self.input_positions)

    def outputs_named(self, names: Names | None) -> list[int]:
        return _positions("output", names, self.output_positions)


def read_setup(
    op_type: str | Op,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    dtype: object,
    python_api: Kernel | None,
    output_names: Sequence[str],
) -> Setup:
    """`output_names` stands in for the keys of `outputs` where nothing else names them."""
    for name, slots in (("inputs", inputs), ("attrs", attrs), ("outputs", outputs)):
        if not isinstance(slots, Mapping):
            raise UsageError(f"self.{name} must be a dict by name, not {type(slots).__name__}")
    op_types: dict[str, OpType] = {name: OpType(name, name) for name in catalogue()} | registered(
        "opproof.op_types"
    )
    if isinstance(op_type, Op):
        setup = _with_reference(
            op_type, OpType(op_type.name, op_type.name), inputs, attrs, outputs, python_api
        )
    elif op_type in op_types and not (
        python_api and _is_another_op(op_types[op_type], inputs, attrs, outputs)
    ):
        names = op_types[op_type]
        setup = _with_reference(catalogue()[names.op], names, inputs, attrs, outputs, python_api)
    elif python_api:
        setup = _without_reference(op_type, inputs, attrs, outputs, python_api, output_names)
    else:
        raise UsageError(f"{unknown('op_type', op_type, op_types)} (an op of your own needs python_api)")
    sample = _in_dtype(setup.op, setup.sample, dtype)
    return replace(setup, sample=sample, rounded=sample.dtype != setup.sample.dtype)


def _is_another_op(
    names: OpType, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> bool:
    """The slots are those of some other op of the same name: lists, or none that the catalogue's op has.

    A test that states its outputs must outlive a new op of its name, so any name that does not fit will do.
    """
    op = catalogue()[names.op]
    known = {*names.inputs, *op.inputs}
    fits = inputs.keys() <= known and attrs.keys() <= set(op.attributes) and outputs.keys() <= set(op.outputs)
    if outputs and not (names.inputs or fits):
        return True
    return not known & inputs.keys() or any(len(_pairs(*slot)) > 1 for slot in inputs.items())


def as_array(value: Any) -> Array:
    """uint16 carries bfloat16."""
    array = np.asarray(value)
    return array.view(DTYPES["bfloat16"]) if array.dtype == np.uint16 else array


def _with_reference(
    op: Op,
    names: OpType,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    python_api: Kernel | None,
) -> Setup:
    input_positions, arrays = _bind("input", op, op.inputs, names.inputs, inputs)
    output_positions, given = _bind("output", op, op.outputs, names.outputs, outputs)
    stated = {name: tuple(value) if isinstance(value, list) else value for name, value in attrs.items()}
    # Paddle's attribute names and defaults go with Paddle's slot names.
    stated = names.attrs(stated) if names.inputs.keys() & inputs.keys() else stated
    buffers = [Buffer.of(arrays[i]) if i in arrays else None for i in range(len(op.inputs))]
    sample = given_sample(op, buffers, stated)
    return Setup(op, True, sample, python_api, input_positions, output_positions, given, names.flat_outputs)


def _bind(
    kind: str, op: Op, own_names: Sequence[str], aliases: Mapping[str, str], slots: Mapping[str, Any]
) -> tuple[dict[str, tuple[int, ...]], dict[int, Array]]:
    meanings = {name: name for name in own_names} | dict(aliases)
    positions: dict[str, tuple[int, ...]] = {name: (own_names.index(own),) for name, own in meanings.items()}
    arrays = {}
    for slot, value in slots.items():
        pairs = _pairs(slot, value)
        if len(pairs) > 1 and not meanings.keys() >= dict(pairs).keys():
            raise UsageError(f"{kind} {slot} holds {len(pairs)} arrays, but {op.name} takes one there")
        for name, array in pairs:
            # In a list of several, each name has to say which operand it is.
            key = require_one_of(f"{kind} of {op.name}", name if len(pairs) > 1 else slot, meanings)
            positions[name] = positions[key]
            if positions[key][0] in arrays:
                raise UsageError(f"{kind} {meanings[key]} of {op.name} is given twice")
            arrays[positions[key][0]] = array
    return positions, arrays


def _without_reference(
    name: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    python_api: Kernel,
    output_names: Sequence[str],
) -> Setup:
    input_positions, named_inputs = _flatten(inputs)
    output_positions, given = _flatten(outputs)
    floats = [key for key, array in named_inputs.items() if name_of(array.dtype) in FORMATS]
    if not floats:
        raise UsageError(f"{name} needs an input in one of {', '.join(FORMATS)}")
    named_outputs = tuple(given or output_names)
    others = {
        key: array for key, array in (named_inputs | given).items() if name_of(array.dtype) not in FORMATS
    }
    roles = {key: "bool" if array.dtype == bool else "index" for key, array in others.items()}
    op = Op(
        python_api, lambda pick: {}, name=name, inputs=tuple(named_inputs), outputs=named_outputs, roles=roles
    )

    def kernel(*tensors: Any, **keywords: Any) -> tuple[Any, ...]:
        grouped = {slot: [tensors[i] for i in input_positions[slot]] for slot in inputs}
        arguments = [
            group if _is_list(inputs[slot]) else next(iter(group), None) for slot, group in grouped.items()
        ]
        return tuple(
            tensor for output in as_tuple(python_api(*arguments, **keywords)) for tensor in as_tuple(output)
        )

    kernel.__name__ = getattr(python_api, "__name__", name)
    sample = Sample(
        name_of(named_inputs[floats[0]].dtype), tuple(map(Buffer.of, named_inputs.values())), attrs
    )
    positions = output_positions or {key: (i,) for i, key in enumerate(named_outputs)}
    return Setup(op, False, sample, kernel, input_positions, positions, dict(enumerate(given.values())))


def _flatten(slots: Mapping[str, Any]) -> tuple[dict[str, tuple[int, ...]], dict[str, Array]]:
    arrays = {name: array for slot in slots.items() for name, array in _pairs(*slot)}
    positions = {name: (i,) for i, name in enumerate(arrays)}
    whole = {
        slot: tuple(positions[name][0] for name, _ in _pairs(slot, value)) for slot, value in slots.items()
    }
    return whole | positions, arrays


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(pair, tuple) and isinstance(pair[0], str) for pair in value
    )


def _pairs(slot: str, value: Any) -> list[tuple[str, Array]]:
    pairs = [] if value is None else value if _is_list(value) else [(slot, value)]
    return [(name, as_array(array)) for name, array in pairs]


def _in_dtype(op: Op, sample: Sample, dtype: object) -> Sample:
    """Round the tensors to the test's dtype if they have another, and scalars to its accumulator type."""
    name = sample.dtype
    if dtype is not None:
        name = "bfloat16" if dtype in (np.uint16, "uint16") else dtype_name(dtype, FORMATS)
    return with_storage(op, sample, name, keep_mixed=name == sample.dtype)


def with_storage(op: Op, sample: Sample, dtype: str, *, keep_mixed: bool = False) -> Sample:
    def convert(name: str, buffer: Buffer | None) -> Buffer | None:
        if buffer is None or buffer.dtype not in FORMATS or (keep_mixed and op.role(name) == "storage"):
            return buffer
        return Buffer.of(cast(buffer.values(), op.dtype_of(name, dtype, sample.attrs)), buffer.strides)

    return replace(sample, dtype=dtype, inputs=tuple(map(convert, op.inputs, sample.inputs)))


def _positions(kind: str, names: Names | None, known: Mapping[str, tuple[int, ...]]) -> list[int]:
    listed = [names] if isinstance(names, str) else sorted(names) if isinstance(names, set) else names or []
    return [position for name in listed for position in known[require_one_of(kind, name, known)]]


@dataclass(frozen=True)
class CPUPlace:
    def __str__(self) -> str:
        return "impl:cpu"


@dataclass(frozen=True)
class CUDAPlace:
    device_id: int = 0

    def __str__(self) -> str:
        return "impl:cuda"


def convert_float_to_uint16(values: ArrayLike) -> Array:
    """The bits of the nearest bfloat16."""
    return cast(values, "bfloat16").view(np.uint16)


def convert_uint16_to_float(bits: ArrayLike) -> Array:
    """bfloat16 bits as float32."""
    return np.asarray(bits).astype(np.uint16, casting="same_kind").view(DTYPES["bfloat16"]).astype(np.float32)
