"""The group_norm op, through Paddle's slots. behaviours.md lists the rows."""

import itertools
from typing import Any

import numpy as np
import pytest
from parameterized import parameterized, parameterized_class

from opproof import impl
from opproof.harness import OpTest, convert_float_to_uint16, convert_uint16_to_float, skip_check_grad_ci
from opproof.reference import group_norm_naive

_GROUPS = (1, 2, 4)
_GRID = list(itertools.product(_GROUPS, (1e-5, 0.5)))
_CUDA_PLACES = ("impl:cuda-emulated", "impl:cuda")
# A class for each place, so that a missing GPU shows as a skip.
_ON_EACH_PLACE = [(groups, (place,)) for groups in _GROUPS for place in ("impl:cpu", *_CUDA_PLACES)]
_LARGE = {"NCHW": (2, 32, 64, 64), "NHWC": (2, 64, 32, 32)}
_STATED_RELATIVE_ERROR = 0.005
_SLOTS = ("X", "Scale", "Bias")


class GroupNormCase(OpTest):
    dtype: Any = np.float64
    shape: tuple[int, ...] = (2, 100, 3, 5)  # channels first, whatever the layout
    data_layout = "NCHW"
    groups = 2
    epsilon = 1e-5

    def setUp(self) -> None:
        rng = np.random.default_rng(0)
        x = rng.random(self.shape)
        if self.data_layout == "NHWC":
            x = np.ascontiguousarray(np.moveaxis(x, 1, -1))
        drawn = (x, rng.random(self.shape[1]), rng.random(self.shape[1]))
        if self.dtype == np.uint16:
            stored = [convert_float_to_uint16(array) for array in drawn]
            x, scale, bias = map(convert_uint16_to_float, stored)
        else:
            x, scale, bias = stored = [array.astype(self.dtype) for array in drawn]

        self.op_type = "group_norm"
        self.inputs = dict(zip(_SLOTS, stored, strict=True))
        self.attrs = {"epsilon": self.epsilon, "groups": self.groups, "data_layout": self.data_layout}
        expected = group_norm_naive(x, scale, bias, self.epsilon, self.groups, self.data_layout)
        self.outputs = dict(zip(("Y", "Mean", "Variance"), expected, strict=True))


@parameterized_class(("groups", "epsilon"), _GRID)
class TestChannelsFirst(GroupNormCase):
    @pytest.mark.behaviour("GN-01")
    def test_outputs_match(self) -> None:
        self.check_output()

    @pytest.mark.behaviour("GN-03")
    def test_gradients_match(self) -> None:
        self.check_grad(_SLOTS, "Y")


@parameterized_class(("groups", "epsilon"), _GRID)
class TestChannelsLast(GroupNormCase):
    data_layout = "NHWC"

    @pytest.mark.behaviour("GN-02")
    def test_outputs_match(self) -> None:
        self.check_output()

    @pytest.mark.behaviour("GN-03")
    def test_gradients_match(self) -> None:
        self.check_grad(_SLOTS, "Y")


@skip_check_grad_ci(reason="the entry points share the gradient that GN-03 checks")
@pytest.mark.behaviour("GN-04")
class TestEntryPoints(GroupNormCase):
    places = ("impl:cpu",)

    @parameterized.expand(itertools.product(("NCHW", "NHWC"), _GROUPS))
    def test_functional_form_matches(self, data_layout: str, groups: int) -> None:
        self.data_layout, self.groups = data_layout, groups
        self.setUp()
        self.python_api = impl.ops.group_norm
        self.check_output()

    @parameterized.expand(["NCHW", "NHWC"])
    def test_in_place_form_leaves_y_in_x(self, data_layout: str) -> None:
        def x_afterwards(x: impl.Tensor, *weights: impl.Tensor, **attrs: Any) -> tuple[impl.Tensor, ...]:
            own = impl.to_tensor(x.numpy())
            _, mean, variance = impl.ops.group_norm_(own, *weights, **attrs)
            return own, mean, variance

        self.data_layout = data_layout
        self.setUp()
        self.python_api = x_afterwards
        self.check_output()

    def test_unspecified_layout_is_channels_first(self) -> None:
        def without_layout(*tensors: impl.Tensor, data_layout: str, **attrs: Any) -> tuple[impl.Tensor, ...]:
            return impl.ops.group_norm(*tensors, **attrs)

        self.python_api = without_layout
        self.check_output()


@parameterized_class(("groups", "places"), _ON_EACH_PLACE)
@pytest.mark.behaviour("GN-05")
class TestFloat16(GroupNormCase):
    dtype = np.float16

    def test_outputs_and_gradients_match(self) -> None:
        self.check_output()
        self.check_grad(_SLOTS, "Y")


@parameterized_class(("groups", "places"), _ON_EACH_PLACE)
@pytest.mark.behaviour("GN-06")
class TestBfloat16Bits(GroupNormCase):
    dtype = np.uint16

    def test_outputs_and_gradients_match(self) -> None:
        self.check_output()
        self.check_grad(_SLOTS, "Y")


@parameterized_class(("data_layout", "shape"), list(_LARGE.items()))
@skip_check_grad_ci(reason="GN-03 checks the gradients; this row is about size")
@pytest.mark.behaviour("GN-07")
class TestLarge(GroupNormCase):
    groups = 8

    def test_outputs_match(self) -> None:
        self.check_output()


@parameterized_class(
    ("places", "data_layout", "shape"),
    [(("impl:cpu", place), *large) for place in _CUDA_PLACES for large in _LARGE.items()],
)
@pytest.mark.behaviour("GN-08")
class TestLargeGradients(GroupNormCase):
    groups = 8

    def test_both_places_match_the_reference_and_each_other(self) -> None:
        on_cpu, on_cuda = self.check_across_places().results
        assert on_cpu.gradients_checked == on_cuda.gradients_checked == ("x", "scale", "bias")
        assert on_cuda.device_kernels
        assert all(alike.ulps * 2.0**-52 < _STATED_RELATIVE_ERROR for alike in on_cuda.agreement.values())
