"""`check_model`: each op call of a whole PyTorch model, on the inputs that it really got."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.errors import UsageError, own_memory
from ..core.nested import leaves
from ..core.result import Report
from ..oracle.arithmetic import names_in
from . import verdict_of


def check_model(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    reference: Any = None,
    gradients: bool | None = None,
    precision: str | None = None,
) -> Report:
    """Run `model(*args, **kwargs)` once, and judge every op call. Its weights, buffers and gradients stay.

    With `reference`, a plain copy of the model, each submodule whose code differs is held to its twin.
    Backward runs if `gradients` is true, and by default if an argument requires a gradient.

    Raises ConformanceError, which names the op and the module, or InconclusiveError if too little was judged.
    """
    __tracebackhide__ = True
    report = model_report(model, args, kwargs, reference, gradients, precision)
    return verdict_of(report, lambda report: UsageError(f"nothing to check\n{report}"))


def model_report(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    reference: Any,
    gradients: bool | None,
    precision: str | None,
    on_call: Callable[[Any, Any], None] = lambda site, call: None,
) -> Report:
    torch = sys.modules.get("torch")
    for role, module in {"model": model, **({} if reference is None else {"reference": reference})}.items():
        if not (torch and isinstance(module, torch.nn.Module)):
            raise UsageError(f"{role} must be a torch.nn.Module, not a {type(module).__name__}")
    if not isinstance(args, tuple | list):
        raise UsageError(
            f"args must be a tuple of the model's arguments, as in (x,), not a {type(args).__name__}"
        )
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"kwargs must be a dict, not a {type(kwargs).__name__}")
    if not isinstance(gradients, bool | None):
        raise UsageError(f"gradients must be True or False, not {gradients!r}")
    names_in(precision := "strict" if precision is None else precision)
    if gradients is None:
        gradients = any(getattr(x, "requires_grad", False) for _, x in leaves((args, kwargs)))
    from ..checks.model.run import ModelRun

    with own_memory("checking the model"):
        run = ModelRun(model, reference, precision, on_call)
        return Report((run.result(args, kwargs or {}, has_backward=gradients),))
