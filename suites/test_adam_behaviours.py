"""The Adam op, through Paddle's slots. behaviours.md lists the rows."""

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray
from parameterized import parameterized, parameterized_class

from opproof.harness import OpTest
from opproof.reference import adam_step

_STATE = ("Param", "Moment1", "Moment2")
_POWERS = ("Beta1Pow", "Beta2Pow")
_DTYPES = [{"dtype": "float32"}, {"dtype": "float64"}]


class AdamCase(OpTest):
    dtype = "float32"
    shape: tuple[int, ...] = (102, 105)

    def setUp(self) -> None:
        self.op_type = "adam"
        self.rng = np.random.default_rng(0)

    def scalar(self, value: float) -> NDArray[Any]:
        return np.array([value], self.dtype)

    def signed(self) -> NDArray[Any]:
        return self.rng.uniform(-1, 1, self.shape).astype(self.dtype)

    def prepare(self, lr: float, beta1: float, beta2: float, **more: NDArray[Any]) -> None:
        """The state before step 10."""
        self.betas = (beta1, beta2)
        self.inputs = {
            "Param": self.signed(),
            "Grad": self.signed(),
            "Moment1": self.signed(),
            "Moment2": self.rng.random(self.shape).astype(self.dtype),
            "LearningRate": self.scalar(lr),
            "Beta1Pow": self.scalar(beta1**10),
            "Beta2Pow": self.scalar(beta2**10),
            **more,
        }

    def expect_step(self, **attributes: float) -> None:
        stepped = adam_step(self.inputs, {**self.attrs, **attributes})
        powers = [self.inputs[slot] * beta for slot, beta in zip(_POWERS, self.betas, strict=True)]
        slots = (f"{slot}Out" for slot in _STATE + _POWERS)
        self.outputs = dict(zip(slots, (*stepped, *powers), strict=True))

    def prepare_tensors(self, **more: NDArray[Any]) -> None:
        self.prepare(0.001, 0.85, 0.95, Beta1Tensor=self.scalar(0.85), Beta2Tensor=self.scalar(0.95), **more)


@parameterized_class(_DTYPES)
class TestAdamAttributes(AdamCase):
    @pytest.mark.behaviour("ADAM-01")
    def test_attributes_set_the_step(self) -> None:
        self.attrs = {"beta1": 0.78, "beta2": 0.836, "epsilon": 1e-4}
        self.prepare(0.004, 0.78, 0.836)
        self.expect_step()
        self.check_output()

    @pytest.mark.behaviour("ADAM-01")
    def test_epsilon_joins_the_uncorrected_root(self) -> None:
        """At a small ε the raw and hat forms lie within rounding of each other."""
        self.attrs = {"beta1": 0.78, "beta2": 0.836, "epsilon": 0.1}
        self.prepare(0.5, 0.78, 0.836)
        self.expect_step()
        self.check_output()

    @parameterized.expand([((102, 105),), ((3,),)])
    @pytest.mark.behaviour("ADAM-02")
    def test_absent_attributes_take_their_defaults(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.prepare(0.001, 0.9, 0.999)
        self.expect_step(beta1=0.9, beta2=0.999, epsilon=1e-8)
        self.check_output()

    @pytest.mark.behaviour("ADAM-03")
    @pytest.mark.behaviour("ADAM-33")  # `impl:cpu:static` is among the default places
    def test_each_of_ten_steps_matches(self) -> None:
        self.attrs = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
        self.prepare(0.001, 0.9, 0.999)
        for _ in range(10):
            self.expect_step()
            self.check_output()
            fed_back = {slot: self.outputs[f"{slot}Out"].astype(self.dtype) for slot in _STATE + _POWERS}
            self.inputs = {**self.inputs, **fed_back, "Grad": self.signed()}


@parameterized_class(_DTYPES)
class TestAdamTensors(AdamCase):
    @pytest.mark.behaviour("ADAM-04")
    def test_betas_come_from_tensors(self) -> None:
        self.prepare_tensors()
        self.expect_step()
        self.check_output()

    # The second value is not the default, so an ignored tensor shows.
    @parameterized.expand([(1e-8,), (0.1,)])
    @pytest.mark.behaviour("ADAM-05")
    def test_epsilon_comes_from_a_tensor(self, epsilon: float) -> None:
        self.prepare_tensors(EpsilonTensor=self.scalar(epsilon))
        self.expect_step(epsilon=epsilon)
        self.check_output()

    @pytest.mark.behaviour("ADAM-06")
    def test_global_powers_come_back_empty(self) -> None:
        self.attrs = {"use_global_beta_pow": True}
        self.prepare_tensors(EpsilonTensor=self.scalar(1e-8))
        self.expect_step()
        self.outputs = {**self.outputs, "Beta1PowOut": np.array([]), "Beta2PowOut": np.array([])}
        self.check_output()

    @pytest.mark.behaviour("ADAM-07")
    def test_a_skipped_update_changes_nothing(self) -> None:
        self.attrs = {"use_global_beta_pow": True}
        self.prepare_tensors(EpsilonTensor=self.scalar(1e-8), SkipUpdate=np.array([True]))
        self.outputs = {f"{slot}Out": self.inputs[slot] for slot in _STATE + _POWERS}
        self.check_output()
