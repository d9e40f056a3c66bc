"""optax's optimizers, which are pure functions, held as live objects. This module loads without JAX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from ...places.backend import Backend
from ...places.training import Hyper, Make, Training, respelled

if TYPE_CHECKING:
    from . import JaxBackend

_KEYWORDS = {"lr": "learning_rate", "beta1": "b1", "beta2": "b2", "epsilon": "eps"}


@dataclass(eq=False)
class Parameter:
    """Where the latest value is kept, since an array never changes."""

    value: Any
    grad: Any = None


@dataclass
class _Group:
    """One tree of parameters, with its own transformation and state."""

    make: Make
    keywords: dict[str, Any]
    params: dict[str, Parameter]
    state: Any = None

    def values(self) -> dict[str, Any]:
        return {name: param.value for name, param in self.params.items()}


class JaxTraining(Training):
    def __init__(self, backend: Backend) -> None:
        import jax
        import optax

        super().__init__(backend)
        self._jax, self._optax, self._settings = jax, optax, cast("JaxBackend", backend).settings
        self._jitted = cache(lambda: jax.jit(self._stepped, static_argnums=(0, 1)))

    def optimizers(self) -> Mapping[str, Make]:
        optax = self._optax
        return {"sgd": optax.sgd, "momentum": optax.sgd, "adam": optax.adam, "adamw": optax.adamw}

    def parameter(self, array: Any) -> Parameter:
        return Parameter(array)

    def assign(self, param: Parameter, values: Any) -> None:
        param.value = values

    def build(self, make: Make, groups: Sequence[tuple[list[Any], Hyper]], options: Hyper) -> list[_Group]:
        """`make` takes no parameters: it returns a transformation, whose `init` does."""
        optimizer = []
        for params, hyper in groups:
            keywords = {**respelled(hyper, _KEYWORDS), **options}
            group = _Group(make, keywords, {f"parameter {i}": param for i, param in enumerate(params)})
            with self._settings(x64=_has_float64(group)):
                group.state = make(**keywords).init(group.values())
            optimizer.append(group)
        return optimizer

    def set_gradient(self, param: Parameter, values: Any | None, rows: Any | None) -> None:
        if rows is not None:
            raise NotImplementedError("optax takes only dense ones")
        param.grad = values

    def set_rates(self, optimizer: list[_Group], rates: Sequence[float]) -> None:
        for group, rate in zip(optimizer, rates, strict=True):
            group.keywords["learning_rate"] = rate

    def state(self, optimizer: list[_Group], param: Parameter) -> Mapping[Any, Any]:
        """By path, such as "0.mu". What is filed under no parameter, such as a count, belongs to all."""
        group = next(group for group in optimizer if param in group.params.values())
        tree_util, held = self._jax.tree_util, {}
        for path, leaf in tree_util.tree_leaves_with_path(group.state):
            steps = [tree_util.keystr((step,), simple=True) for step in path]
            if all(group.params.get(step, param) is param for step in steps):
                held[".".join(step for step in steps if step not in group.params)] = leaf
        return held

    def resume(self, old: list[_Group], new: list[_Group]) -> None:
        """A checkpoint holds the leaves of the state. The rate is the caller's to keep."""
        tree = self._jax.tree
        for saved, group in zip(old, new, strict=True):
            with self._settings(x64=_has_float64(group)):
                leaves = self._jax.device_put(self._jax.device_get(tree.leaves(saved.state)))
            group.state, group.keywords = tree.unflatten(tree.structure(group.state), leaves), saved.keywords

    def step(self, optimizer: list[_Group], scaler: Any | None) -> None:
        for group in optimizer:
            grads = {name: param.grad for name, param in group.params.items() if param.grad is not None}
            if grads and len(grads) < len(group.params):
                raise NotImplementedError("optax steps a whole tree, and needs a gradient for every leaf")
            if grads:
                self._step_group(group, grads)

    def _step_group(self, group: _Group, grads: Mapping[str, Any]) -> None:
        # Under jit the numbers are arguments, so that one program serves them all.
        numbers = {name: value for name, value in group.keywords.items() if isinstance(value, float)}
        flags = tuple((name, value) for name, value in group.keywords.items() if name not in numbers)
        stepped = self._jitted() if self.backend.mode == "jit" else self._stepped
        with self._settings(x64=_has_float64(group)):
            values, group.state = stepped(group.make, flags, numbers, group.values(), grads, group.state)
        for name, param in group.params.items():
            param.value = values[name]

    def _stepped(self, make: Make, flags: Any, numbers: Hyper, values: Any, grads: Any, state: Any) -> Any:
        updates, state = make(**dict(flags), **numbers).update(grads, state, values)
        return self._optax.apply_updates(values, updates), state


def _has_float64(group: _Group) -> bool:
    return any(param.value.dtype == "float64" for param in group.params.values())
