"""The module that a vendor's file gets when it imports Paddle's `op_test`."""

import random
import unittest
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import paddle

from ...backends.paddle import op_table
from ...core.finding import Outcome
from ...core.formats import Array, name_of
from . import gradients, outputs
from .call import OpCall, Refused, described, real
from .results import NO_DTYPE
from .stand_ins import dygraph_guard, static_guard

__all__ = ["OpTest", "convert_float_to_uint16", "convert_uint16_to_float", "skip_check_grad_ci"]
T = TypeVar("T")
paddle_static_guard = static_guard


class Nonconforming(AssertionError):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.findings[0].detail or outcome.findings[0].headline)
        self.outcome = outcome


class Journal:
    """Where the tests run, and what the present one has done."""

    place: str
    target: Any

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.outcomes: list[Outcome] = []
        self.own_error: Exception | None = None
        self.dtype, self.call = NO_DTYPE, ""


journal = Journal()


class OpTest(unittest.TestCase):
    """Its methods take Paddle's arguments. Those that choose a way to run the op make no difference here."""

    op_type: str
    dtype: Any = None
    _compared: tuple[Any, ...] = ()  # what `_get_gradient` was last asked for

    @classmethod
    def setUpClass(cls) -> None:
        np.random.seed(123)
        random.seed(124)

    def check_output(self, atol: float = 1e-5, rtol: float = 1e-5, *args: Any, **options: Any) -> None:
        self.check_output_with_place(None, atol, rtol, *args, **options)

    def check_output_with_place(
        self,
        place: Any,
        atol: float = 0,
        rtol: float = 0,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = False,
        *args: Any,
        **options: Any,
    ) -> None:
        with self._checking() as call:
            _record(outputs.check(call, atol, rtol, no_check_set or ()))

    def check_output_customized(
        self, checker: Callable[[list[Array]], None], *args: Any, **options: Any
    ) -> None:
        checker(self.calc_output(None))

    def check_output_with_place_customized(
        self, checker: Callable[[list[Array]], None], *args: Any, **options: Any
    ) -> None:
        checker(self.calc_output(None))

    def calc_output(self, place: Any) -> list[Array]:
        with self._checking() as call:
            returned = call.outputs()
            return [
                x.view(np.uint16) if name_of(x.dtype) == "bfloat16" else x
                for name in call.expected
                if (x := returned.get(name)) is not None
            ]

    def check_grad(self, *args: Any, **options: Any) -> None:
        self.check_grad_with_place(None, *args, **options)

    def check_grad_with_place(
        self,
        place: Any,
        inputs_to_check: Collection[str],
        output_names: str | Sequence[str],
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float = 0.005,
        in_place: bool = False,
        max_relative_error: float = 0.005,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Any = None,
        *args: Any,
        **options: Any,
    ) -> None:
        with self._checking() as call:
            request = gradients.Request(
                call.named(inputs_to_check, call.inputs),
                call.named(output_names, call.expected),
                no_grad_set or (),
                numeric_grad_delta,
                max_relative_error,
                user_defined_grads,
                user_defined_grad_outputs,
            )
            _record(gradients.check(call, request))

    def _get_gradient(
        self,
        input_to_check: Collection[str],
        place: Any,
        output_names: str | Sequence[str],
        no_grad_set: Collection[str] | None,
        user_defined_grad_outputs: Any = None,
        **options: Any,
    ) -> list[Array]:
        """Tests compare the CPU's with their device's, so here the place counts."""
        self._compared = input_to_check, output_names, no_grad_set
        with self._checking() as call:
            checked, outputs = (
                call.named(input_to_check, call.inputs),
                call.named(output_names, call.expected),
            )
            request = gradients.Request(
                checked, outputs, no_grad_set or (), cotangents=user_defined_grad_outputs
            )
            return list(map(gradients.as_in_paddle(call, request, place).__getitem__, checked))

    def _assert_is_close(
        self, expected: Sequence[Any], got: Sequence[Any], names: Sequence[str], limit: float, *args: Any
    ) -> None:
        for name, ours, theirs in zip(names, got, expected, strict=False):
            comparison, _ = gradients.against_stated(name, real(ours), theirs, limit)
            if comparison.finding:
                raise Nonconforming(Outcome((comparison,), (comparison.finding,)))
        # The two may well come from one kernel.
        if self._compared:
            self.check_grad(*self._compared, max_relative_error=limit)

    @contextmanager
    def _checking(self) -> Iterator[OpCall]:
        if not op_table.has(self.op_type):
            raise unittest.SkipTest(f"Paddle's table of ops has no {self.op_type}")
        inputs, attrs, expected = (getattr(self, name, None) or {} for name in ("inputs", "attrs", "outputs"))
        call = OpCall(self.op_type, inputs, attrs, expected, journal.target)
        journal.dtype, journal.call = call.dtype, described(call)
        try:
            with dygraph_guard(), paddle.enable_grad():
                yield call
        except Refused as refusal:
            raise refusal.error from None
        except Nonconforming:
            raise
        except Exception as error:
            journal.own_error = error
            raise

    def _get_places(self) -> list[Any]:
        return get_places()

    def is_bfloat16_op(self) -> bool:
        return self.dtype in (np.uint16, "uint16", "bfloat16")

    def is_float16_op(self) -> bool:
        return self.dtype in (np.float16, "float16")

    @staticmethod
    def np_dtype_to_base_dtype(values: T) -> T:
        return values

    np_dtype_to_fluid_dtype = np_dtype_to_base_dtype


def _record(outcome: Outcome) -> None:
    if outcome.findings:
        raise Nonconforming(outcome)
    journal.outcomes.append(outcome)


def convert_float_to_uint16(values: Any, data_format: str = "NCHW") -> Array:
    """It truncates, as Paddle's does, since expected values were computed with that."""
    return np.asarray(np.asarray(values, np.float32).view(np.uint32) >> 16, np.uint16)


def convert_uint16_to_float(bits: Any) -> Array:
    """Like Paddle's, it takes numbers of any type."""
    return np.asarray(np.asarray(bits).astype(np.uint32) << np.uint32(16)).view(np.float32)


def skip_check_grad_ci(reason: str | None = None) -> Callable[[T], T]:
    return lambda cls: cls


skip_check_inplace_ci = skip_check_grad_ci


def get_device_place(index: int = 0) -> Any:
    return journal.target


def get_places(string_format: bool = False) -> list[Any]:
    return [get_device() if string_format else journal.target]


def get_device(with_index: bool = False) -> str:
    return journal.place.partition(":")[2]


def get_devices() -> list[str]:
    return [get_device()]


def is_custom_device() -> bool:
    return True


def _set_use_system_allocator(value: bool | None = None) -> bool:
    return False
