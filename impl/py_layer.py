"""Functions whose gradient the user writes."""

from collections.abc import Mapping
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any

from .devices import Device, check_same_place
from .dtypes import ACCUMULATOR, DType, Shape
from .gradients import copied, dense
from .nests import tensors_in
from .ops.plumbing import zeros
from .recording import is_recording, no_grad
from .rewriting import active_rules
from .tape import CustomCall, CustomOutput, Saved, source_of
from .tensor import Tensor
from .tracing.context import capturing


class PyLayerContext:
    """Carries what `backward` needs from `forward`. Values that are not tensors can be attributes."""

    def __init__(self, name: str) -> None:
        self._name, self._saved = name, Saved.of(())

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor | None):
                raise TypeError(f"save_for_backward takes Tensors or None, not {type(tensor).__name__}")
        self._saved = Saved.of(tensors)

    def saved_tensor(self) -> tuple[Any, ...]:
        """What was saved, as tensors that stop gradients."""
        self._saved.check(self._name)
        return Saved.of(self._saved.tensors).tensors


class PyLayer:
    """Define the static methods `forward(ctx, *args, **kwargs)` and `backward(ctx, *cotangents)`.

    `backward` gets a cotangent for each output: zeros for an unused one, and None for one that is not a
    float tensor. It returns a gradient, or None, for each Tensor among `args`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must define the static method forward")

    @staticmethod
    def backward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer that is differentiated must define the static method backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Call `forward`, and record the call if an input needs a gradient."""
        inputs = [argument for argument in args if isinstance(argument, Tensor)]
        sources = tuple(source_of(tensor) if is_recording() else None for tensor in inputs)
        others = [*(argument for argument in args if not isinstance(argument, Tensor)), kwargs]
        if is_recording() and not all(tensor.stop_gradient for tensor in tensors_in(others)):
            raise TypeError(f"{cls.__name__}: a tensor that needs a gradient must be a positional argument")

        ctx = PyLayerContext(cls.__name__)
        tracked = Saved.of(
            tensor for tensor, source in zip(inputs, sources, strict=True) if source is not None
        )
        with no_grad():
            returned = cls.forward(ctx, *args, **kwargs)
        if tracked.is_stale():
            raise RuntimeError(f"{cls.__name__}.forward modified in place an input that needs a gradient")

        several = isinstance(returned, tuple | list)
        outputs = [_fresh(output, inputs) for output in (returned if several else [returned])]
        if tracked.tensors:
            specs = [_Spec.of(output) if _is_float(output) else None for output in outputs]
            rule = _Rule(cls, ctx, copy_context(), list(map(_Spec.of, inputs)), specs)
            call = CustomCall(sources, rule)
            for position, output in enumerate(outputs):
                if _is_float(output):
                    output.stop_gradient = False
                    output._node = CustomOutput((call,), output.dtype, position)
        return tuple(outputs) if several else outputs[0]


@dataclass(frozen=True)
class _Spec:
    """What a gradient must know of a tensor, without keeping its memory."""

    shape: Shape
    dtype: DType
    device: Device

    @staticmethod
    def of(tensor: Tensor) -> "_Spec":
        return _Spec(tensor.shape, tensor.dtype, tensor._device)

    def zeros(self, beside: Tensor) -> Tensor:
        return zeros(beside, self.shape, self.dtype).to(self.device.name)


@dataclass(frozen=True)
class _Rule:
    layer: type[PyLayer]
    ctx: PyLayerContext
    context: Context  # forward's: under its autocast policy, a half cotangent can meet float32 tensors
    inputs: list[_Spec]
    outputs: list[_Spec | None]

    def __call__(self, arrived: Mapping[int, Tensor]) -> list[Tensor | None]:
        beside = next(iter(arrived.values()))
        cotangents = [
            arrived[position] if position in arrived else spec and spec.zeros(beside)
            for position, spec in enumerate(self.outputs)
        ]
        context = self.context.copy()
        context.run(capturing.set, capturing.get())
        context.run(active_rules.set, active_rules.get())
        returned = context.run(self.layer.backward, self.ctx, *cotangents)
        gradients = returned if isinstance(returned, tuple | list) else [returned]
        if len(gradients) != len(self.inputs):
            raise ValueError(
                f"{self.layer.__name__}.backward must return a gradient or None for each of its "
                f"{len(self.inputs)} tensor inputs, but returned {len(gradients)}"
            )
        return [None if each is None else self._checked(at, each) for at, each in enumerate(gradients)]

    def _checked(self, position: int, gradient: Any) -> Tensor:
        name, spec = f"gradient {position} of {self.layer.__name__}.backward", self.inputs[position]
        if not _is_float(gradient):
            found = gradient.dtype if isinstance(gradient, Tensor) else type(gradient).__name__
            raise TypeError(f"{name} must be a float Tensor or None, not {found}")
        if gradient.shape != spec.shape:
            raise ValueError(f"{name} has shape {gradient.shape}, but its input has {spec.shape}")
        check_same_place(name, gradient.place, "its input", spec.device.name)
        # A copy, since it may be a cotangent or a saved tensor. The sweep rounds it to its input's dtype.
        return dense(copied(gradient, gradient.dtype))


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in ACCUMULATOR


def _fresh(output: Any, inputs: list[Tensor]) -> Any:
    """An output as a tensor of its own, whose history can be set and whose memory is no input's."""
    if not _is_float(output):
        return output
    borrowed = not output.stop_gradient or any(output._storage is tensor._storage for tensor in inputs)
    return copied(output, output.dtype) if borrowed else output.detach()
