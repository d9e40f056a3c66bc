"""A reference that is written in PyTorch. This module loads only for one."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.errors import UsageError
from ...core.formats import FORMATS, Array, Shape, is_half, name_of
from ...core.op import Op
from ...inputs.example import Example
from ...oracle.aten import Recording
from ...oracle.aten.memory import dtype_name, values_of
from ...oracle.aten.survey import Survey, own_backwards
from ...oracle.choices import Choices
from ...oracle.model import ErrorModel, Estimate
from ...oracle.trace import Trace
from ...places.backend import Kernel
from ...places.binding import Binding
from .reference import Facts, Output, Reading, Reference, Rejected

# Blocks of a deep graph need most of it, so that is evaluated whole unless its arrays are too large.
_FEW_REDUCTIONS, _WORTH_BLOCKS, _TOO_LARGE = 6, 2**20, 2**25
_PRODUCTS_AN_ELEMENT = 64


class LeavesPyTorch(UsageError):
    pass


class _Trace(Trace):
    def _track(self, position: int, array: Array | None) -> Any:
        """PyTorch's reference needs any other input in its own dtype."""
        return (
            super()._track(position, array)
            if array is not None and name_of(array.dtype) in FORMATS
            else array
        )

    def _evaluate(self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Sequence[Any]:
        results: Sequence[Any] = op.reference(self.model, inputs)
        return results

    def _scaled_last(self, gradient: Estimate, seeds: Sequence[Estimate | None]) -> Estimate:
        """Autograd starts from the cotangent, so a loss scale must save what would underflow."""
        return gradient


class TorchReference(Reference):
    def __init__(self, code: Kernel, binding: Binding, examples: Sequence[Example], device: str) -> None:
        super().__init__(code, binding, examples)
        self._device, self._survey = device, Survey()
        survey, tensors = self._survey, self._tensors([example.values for example in examples])
        results = self._surveyed(survey, tensors)
        if survey.leaves_pytorch:
            raise LeavesPyTorch(
                "the reference takes values out of PyTorch, where the oracle cannot follow them"
            )
        for x in results.values():
            if not isinstance(x, Tensor | Real):
                raise UsageError(f"the reference returned {type(x).__name__}, not a tensor")
        outputs = tuple(
            Output(place, tuple(x.shape), (dtype_name(x),), any(_shares(x, each) for each in tensors))
            if isinstance(x, Tensor)
            else Output(place, (), (name_of(np.array(x).dtype),))
            for place, x in results.items()
        )
        facts = Facts(
            dtype := self._narrowest(survey.dtypes),
            outputs,
            tuple(i for i, tensor in enumerate(tensors) if survey.writes(tensor) or i in self._rebound),
            is_loose=(survey.rounds_each_step, is_half(dtype)),  # autograd adds gradients in their own type
            random=survey.random,
            reads_values=survey.reads_values,
            changes=survey.changes,
            calls=survey.calls,
            arithmetic=2 * survey.products + sum(survey.elements),
            unread=[i for i, tensor in enumerate(tensors) if not survey.reads(tensor)],
            steps=survey.steps,
        )
        self._learn(facts)

    def shapes(self, arrays: Sequence[Array]) -> tuple[Shape, ...]:
        """A negative index is padding that this call has run into, unless the example's run has one too."""
        has_padding = any(x.dtype.kind == "i" and x.min(initial=0) < 0 for x in arrays)
        if has_padding and not self._survey.indexes_backwards:
            self._surveyed(survey := Survey(), self._tensors(arrays))
            if survey.indexes_backwards:
                raise Rejected("the reference indexes with padding")
        return super().shapes(arrays)

    def find_gradients(self, wanted: Collection[int]) -> None:
        tensors = self._tensors([example.values for example in self.examples], wanted)
        results = list(self._surveyed(Survey(), tensors).values())
        outputs = (
            replace(output, has_gradient=getattr(x, "requires_grad", False))
            for output, x in zip(self.facts.outputs, results, strict=True)
        )
        self.facts = replace(
            self.facts, outputs=tuple(outputs), own_backward=next(own_backwards(results), "")
        )

    def trace(
        self, op: Op, model: ErrorModel, arrays: Sequence[Array], wanted: Collection[int], reading: Reading
    ) -> Trace:
        def formula(side: int, model: ErrorModel, inputs: Sequence[Any]) -> list[Any]:
            choices = Choices(reading.choices.preferred) if side else reading.choices
            recording = Recording(model, choices, widens=reading.widens, side=side, change=reading.change)
            with warnings.catch_warnings(action="ignore"):
                return recording.run(partial(self._results, op), self._tensors(arrays), inputs)

        survey = self._survey
        sides = [partial(formula, side) for side in (1, -1) if survey.reads_a_float]
        largest = max(survey.elements, default=0)
        is_large = sum(survey.elements) + survey.products / _PRODUCTS_AN_ELEMENT > _WORTH_BLOCKS
        has_blocks = (is_large and survey.reductions <= _FEW_REDUCTIONS) or largest > _TOO_LARGE
        records = has_blocks and not (wanted or reading.is_whole or survey.reads_values)
        return _Trace(
            op.with_formula(partial(formula, 0), *sides), model, arrays, {}, wanted, records=records
        )

    def plain_gradients(
        self, arrays: Sequence[Array], wanted: Sequence[int], cotangents: Sequence[Array | None]
    ) -> dict[int, Array]:
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            tensors = self._tensors(arrays, wanted)
            results = zip(self._called(tensors).values(), cotangents, strict=False)
            pairs = [
                (y, self._tensor(g).to(y.dtype)) for y, g in results if g is not None and y.requires_grad
            ]
            roots, seeds = [y for y, _ in pairs], [g for _, g in pairs]
            try:
                found = torch.autograd.grad(roots, [tensors[i] for i in wanted], seeds, allow_unused=True)
            except RuntimeError:  # the trace follows some that autograd cannot, as after a step in place
                return {}
        return {
            i: values_of(gradient) for i, gradient in zip(wanted, found, strict=True) if gradient is not None
        }

    def _plain(self, arrays: Sequence[Array]) -> list[Array]:
        with torch.inference_mode(False):
            results = self._called(self._tensors(arrays)).values()
        return [values_of(x) if isinstance(x, Tensor) else np.asarray(x) for x in results]

    def _surveyed(self, survey: Survey, tensors: Sequence[Tensor]) -> Any:
        """A reference that draws random numbers leaves the generator as it was."""
        forked = torch.random.fork_rng(devices=[]) if self._device == "cpu" else nullcontext()
        with forked, warnings.catch_warnings(action="ignore"):
            return survey.run(lambda *given: self._called(given), *tensors)

    def _tensors(self, arrays: Sequence[Array], wanted: Collection[int] = ()) -> list[Tensor]:
        """Each has its axes in the order of the example's, on which the reference may count."""
        tensors = []
        with torch.inference_mode(False):
            for i, (values, example) in enumerate(zip(arrays, self.examples, strict=True)):
                is_plain = example.layout == "contiguous" or 0 in example.strides
                order = (
                    np.arange(values.ndim)
                    if is_plain
                    else np.argsort(np.negative(example.strides), kind="stable")
                )
                tensor = self._tensor(values.transpose(order))
                tensor = tensor if is_plain else tensor.permute(np.argsort(order).tolist()).detach()
                tensors.append(tensor.requires_grad_(i in wanted and example.dtype in FORMATS))
        return tensors

    def _tensor(self, values: Array) -> Tensor:
        tensor = torch.empty(values.shape, dtype=getattr(torch, name_of(values.dtype)), device="cpu")
        if values.size:
            tensor.reshape(-1).view(torch.uint8).numpy().view(values.dtype).reshape(values.shape)[...] = (
                values
            )
        return tensor.to(self._device)


def _shares(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage()
