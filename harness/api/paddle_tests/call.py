"""One test's call of its op, on NumPy arrays. A complex one is held as pairs, along a last axis."""

import textwrap
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from ...backends.paddle import op_table
from ...backends.paddle.static import as_program
from ...core.formats import DTYPES, FORMATS, Array, name_of
from ...inputs.case import attrs_text
from ...inputs.operand import shape_text
from ..optest.slots import as_array
from .results import NO_DTYPE

Arrays = dict[str, Array]
_LONGEST_DESCRIPTION = 300  # an attribute may hold a whole array


class Refused(Exception):
    """Paddle or the test is the cause, and not opproof."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def _theirs() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Refused(error) from error


class OpCall:
    """Arrays go by the name of their slot or, in a list, by their own."""

    def __init__(
        self,
        op_type: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        target: Any,
    ) -> None:
        self.op_type, self.target = op_type, target
        self.attrs = {name: value for name, value in attrs.items() if value is not None}
        self.stated_inputs, self.stated_outputs = inputs, outputs
        given, expected = _members(inputs), _members(outputs)
        self._complex = {name for name, x in given.items() if x.dtype.kind == "c"}
        self.inputs, self.expected = ({k: real(x) for k, x in each.items()} for each in (given, expected))
        dtypes = [name_of(x.dtype) for x in (*given.values(), *expected.values())]
        self.dtype = next((name for name in dtypes if name in FORMATS), next(iter(dtypes), NO_DTYPE))

    def named(self, names: str | Collection[str], known: Arrays) -> list[str]:
        """A slot stands for all that it lists."""
        listed = [names] if isinstance(names, str) else sorted(names) if isinstance(names, set) else names
        slots = self.stated_inputs if known is self.inputs else self.stated_outputs
        return [each for name in listed for each in _names(name, None if name in known else slots.get(name))]

    def outputs(self, changed: Arrays | None = None, place: Any = None) -> Arrays:
        with _theirs(), paddle.no_grad():
            results = self._run(self._uploaded(self.inputs | (changed or {}), place or self.target))
            return {name: _downloaded(x) for name, x in results.items() if x._is_initialized() or not x.size}

    def intermediates(self) -> Arrays:
        """All the results, from a static program."""
        names = list[str]()

        def kernel(*tensors: Any) -> list[Any]:
            results = self._run(dict(zip(self.inputs, tensors, strict=True)), with_intermediates=True)
            names.extend(name for name in results if name in self.expected)
            return [results[name] for name in names]

        with _theirs():
            results = as_program(kernel, *self._uploaded(self.inputs, self.target).values())
            return dict(zip(names, map(_downloaded, results), strict=True))

    def gradients(self, cotangents: Arrays, frozen: Collection[str], place: Any = None) -> Arrays:
        """Of each float input that is not frozen and has one."""
        with _theirs():
            tensors = self._uploaded(self.inputs, place := place or self.target)
            leaves = {k: x for k, x in tensors.items() if is_float(self.inputs[k]) and k not in frozen}
            for leaf in leaves.values():
                leaf.stop_gradient = False
            results = self._run(tensors)
            roots = {name: results[name] for name in cotangents if not results[name].stop_gradient}
            seeds = [_tensor(cotangents[k], y.is_complex(), place) for k, y in roots.items()]
            if roots:
                paddle.autograd.backward(list(roots.values()), seeds)
            return {name: _downloaded(x.grad) for name, x in leaves.items() if x.grad is not None}

    def _uploaded(self, arrays: Arrays, place: Any) -> dict[str, Any]:
        return {name: _tensor(x, name in self._complex, place) for name, x in arrays.items()}

    def _run(self, tensors: Mapping[str, Any], *, with_intermediates: bool = False) -> dict[str, Any]:
        slots = {
            slot: [tensors[name] for name, _ in value] if _is_list(value) else tensors[slot]
            for slot, value in self.stated_inputs.items()
            if value is not None
        }
        results = op_table.run(self.op_type, slots, self.attrs, with_intermediates=with_intermediates)
        flat: dict[str, Any] = {}
        for slot, result in results.items():
            names = _names(slot, self.stated_outputs.get(slot))
            flat |= dict(zip(names, result if isinstance(result, list | tuple) else [result], strict=False))
        return {name: x for name, x in flat.items() if x is not None}


def described(call: OpCall) -> str:
    shapes = ", ".join(f"{name} {shape_text(x.shape)}" for name, x in call.inputs.items())
    text = "; ".join(filter(None, (call.op_type, shapes, attrs_text(call.attrs))))
    return textwrap.shorten(text, _LONGEST_DESCRIPTION, placeholder=" ...")


def is_float(x: Array) -> bool:
    return name_of(x.dtype) in FORMATS


def real(value: Any) -> Array:
    x = as_array(value)
    return np.stack([x.real, x.imag], axis=-1) if x.dtype.kind == "c" else x


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(x, tuple) and isinstance(x[0], str) for x in value)


def _names(slot: str, value: Any) -> list[str]:
    return [name for name, _ in value] if _is_list(value) else [slot]


def _members(slots: Mapping[str, Any]) -> Arrays:
    """An array may come in a pair with the lengths of its sequences, which no eager op takes."""
    pairs = (
        pair for slot, value in slots.items() for pair in (value if _is_list(value) else [(slot, value)])
    )
    return {
        name: as_array(x[0] if isinstance(x, tuple) and isinstance(x[0], np.ndarray) else x)
        for name, x in pairs
        if x is not None
    }


def _tensor(x: Array, is_complex: bool, place: Any) -> Any:
    x = np.array(x, order="C")
    if is_complex:
        x = x.view(f"c{2 * x.itemsize}")[..., 0]
    return paddle.Tensor(value=x.view(np.uint16) if x.dtype == DTYPES["bfloat16"] else x, place=place)


def _downloaded(tensor: Any) -> Array:
    return real(tensor.numpy())
