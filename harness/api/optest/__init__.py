"""An op test in the manner of Paddle's: slots set in `setUp`, then `check_output` and `check_grad`."""

import inspect
import unittest
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from ...checks.call.subject import KernelSubject, place_subject
from ...core.errors import UsageError
from ...core.finding import Outcome
from ...core.op import Op
from ...core.result import Report
from ...inputs.sample import Sample
from .gradients import check_gradients, gradient_options
from .outputs import OutputOptions, check_outputs
from .places import Place, across, on_each
from .slots import Names, Setup, read_setup

T = TypeVar("T", bound="type[OpTest]")


class OpTest(unittest.TestCase):
    """Set `op_type`, `inputs` and `attrs` in `setUp`; optionally `outputs`, `dtype` and `python_api`.

    Tolerances are derived unless given. Each check returns a Report or raises ConformanceError.
    """

    op_type: str | Op
    inputs: Mapping[str, Any]
    attrs: Mapping[str, Any] = {}
    outputs: Mapping[str, Any] = {}
    dtype: Any = None
    python_api: Callable[..., Any] | None = None
    # Where the checks run. By default, on each available place of `impl` that is not emulated.
    places: Sequence[Place] = ()

    _no_gradient_reason: ClassVar[str | None] = None
    _finished: ClassVar[set[str]]
    _owes_gradient_check: ClassVar[bool | None]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._finished, cls._owes_gradient_check = set(), None

    def check_output(
        self,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Names | None = None,
        inplace_atol: float | None = None,
    ) -> Report:
        """Hold every output to `self.outputs`, or to the reference where none is given."""
        __tracebackhide__ = True
        return self.check_output_with_place(None, atol, rtol, no_check_set, inplace_atol)

    def check_output_with_place(
        self,
        place: Place | None,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Names | None = None,
        inplace_atol: float | None = None,
    ) -> Report:
        __tracebackhide__ = True
        setup = self._setup()
        _require_nonnegative(atol=atol, rtol=rtol, inplace_atol=inplace_atol)
        options = OutputOptions(atol, rtol, inplace_atol, skipped=setup.outputs_named(no_check_set))

        def check(subject: KernelSubject, name: str) -> tuple[Outcome, Sample]:
            in_place = None if setup.kernel else place_subject(setup.op, subject.dtype, name, in_place=True)
            return check_outputs(setup, subject, in_place, options), setup.sample

        report = on_each([place] if place else self.places, setup, check)
        # Only now, since a check that was skipped owes nothing.
        if type(self)._owes_gradient_check is None and setup.has_reference and setup.op.gradient_inputs:
            type(self)._owes_gradient_check = True
        return report

    def check_grad(
        self,
        inputs_to_check: Names,
        output_names: Names,
        no_grad_set: Names | None = None,
        numeric_grad_delta: float | None = None,
        max_relative_error: float | None = None,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Any = None,
    ) -> Report:
        """Hold gradients to the tape's and to central differences."""
        __tracebackhide__ = True
        numeric = no_grad_set, numeric_grad_delta, max_relative_error
        given = user_defined_grads, user_defined_grad_outputs
        return self.check_grad_with_place(None, inputs_to_check, output_names, *numeric, *given)

    def check_grad_with_place(
        self,
        place: Place | None,
        inputs_to_check: Names,
        output_names: Names,
        no_grad_set: Names | None = None,
        numeric_grad_delta: float | None = None,
        max_relative_error: float | None = None,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Any = None,
    ) -> Report:
        __tracebackhide__ = True
        type(self)._owes_gradient_check = False
        setup = self._setup(output_names)
        _require_nonnegative(numeric_grad_delta=numeric_grad_delta, max_relative_error=max_relative_error)
        options = gradient_options(
            setup,
            checked=setup.inputs_named(inputs_to_check),
            outputs=setup.outputs_named(output_names),
            frozen=setup.inputs_named(no_grad_set),
            step=numeric_grad_delta,
            max_relative_error=max_relative_error,
            gradients=user_defined_grads,
            cotangents=user_defined_grad_outputs,
        )
        places = [place] if place else self.places
        return on_each(places, setup, lambda subject, name: check_gradients(setup, subject, options))

    def check_across_places(self) -> Report:
        """Run on the first of `self.places` beside each other one, by default `impl:cpu` beside CUDA.

        Outputs and gradients are held to the reference on both, and the report says how closely they agree.
        """
        __tracebackhide__ = True
        type(self)._owes_gradient_check = False
        return across(self.places, self._setup())

    def doCleanups(self) -> Any:
        cls = type(self)
        cls._finished.add(self._testMethodName)
        ran_every_test = cls._finished >= set(unittest.TestLoader().getTestCaseNames(cls))
        if ran_every_test and cls._owes_gradient_check and not cls._no_gradient_reason:
            advice = "call check_grad, or say why not with @skip_check_grad_ci(reason=...)"
            warnings.warn(f"{cls.__name__} never checks a gradient; {advice}", stacklevel=1)
        return super().doCleanups()

    def _setup(self, output_names: Names = ()) -> Setup:
        for name in ("op_type", "inputs"):
            if not hasattr(self, name):
                raise UsageError(f"setUp must set self.{name}")
        api = self.python_api
        # A plain function in the class body arrives bound, though it takes no self.
        if (
            inspect.ismethod(api)
            and api.__self__ is self
            and "self" not in inspect.signature(api.__func__).parameters
        ):
            api = api.__func__
        named = [output_names] if isinstance(output_names, str) else list(output_names)
        return read_setup(
            self.op_type, self.inputs, self.attrs or {}, self.outputs or {}, self.dtype, api, named
        )


def skip_check_grad_ci(reason: str) -> Callable[[T], T]:
    """Say why a class of a differentiable op checks no gradient, which otherwise draws a warning."""
    if not isinstance(reason, str) or not reason.strip():
        raise UsageError("skip_check_grad_ci needs a reason")

    def mark(cls: T) -> T:
        cls._no_gradient_reason = reason
        return cls

    return mark


def _require_nonnegative(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not value >= 0:
            raise UsageError(f"{name} must not be negative, and is {value}")
