"""Ways in which real frameworks honestly differ from the reference, each beside a fault that still fails."""

import numpy as np
import pytest
from quick_checks import complaint, failures, quick

from opproof import reference
from opproof.harness.dtypes import FORMATS
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.trace import Trace
from opproof.harness.oracle.verdict import judge
from opproof.harness.registry import find_op

TINY = np.finfo("float32").smallest_normal


def test_subnormals_of_opposite_signs_may_compare_equal():
    x = np.float32([[-0.7, 0.7]]) * TINY
    assert quick("argmax", lambda x, **attrs: np.argmax(np.where(abs(x) < TINY, 0, x), **attrs)).passed
    assert "is wrong" in complaint("argmax", np.int64([0]), x * 4, axis=1, keepdims=False)


def test_the_gradient_of_a_divisor_may_be_flushed_before_it_meets_the_numerator():
    def vjp(dy, a, b):
        weight = np.float32(dy / b / b)
        return None, -a * np.where(abs(weight) < TINY, 0, weight)

    def verdict(b):
        a, b, dy = (np.float32([each]) for each in (1e30, b, 0.01))
        trace = Trace(find_op("divide"), ErrorModel(FORMATS["float32"]), [a, b], {}, [1])
        return [judge(db, trace.gradients([dy])[1]).miss is None for db in (vjp(dy, a, b)[1], 0 * a)]

    assert (verdict(2e18), verdict(2e16)) == ([True, True], [True, False])


def guarded_cross_entropy(guard):
    def kernel(logits, labels, *, reduction, **attrs):
        wide, count = logits.astype("float64"), np.count_nonzero(labels != attrs["ignore_index"])
        loss = reference.cross_entropy(wide, labels, reduction=reduction.replace("mean", "sum"), **attrs)
        return np.asarray(loss / guard(count) if reduction == "mean" else loss, logits.dtype)

    return kernel


def test_a_mean_over_no_label_may_be_zero():
    assert quick("cross_entropy", guarded_cross_entropy(lambda count: max(count, 1))).passed
    assert failures("cross_entropy", guarded_cross_entropy(lambda count: count + 1))


@pytest.mark.parametrize(("spoilt_channels", "is_honest"), [(1, True), (2, False)])
def test_a_nan_weight_may_reach_all_of_its_own_channel_of_the_input_gradient(spoilt_channels, is_honest):
    op, weight = find_op("conv2d"), np.ones((1, 2, 2, 2), "float32")
    weight[0, 0, 0, 0] = np.nan
    attrs = op.complete_attrs({"stride": (1, 1), "padding": (0, 0)})
    trace = Trace(
        op, ErrorModel(FORMATS["float32"]), [np.ones((1, 2, 2, 2), "float32"), weight, None], attrs, [0]
    )
    dx = np.ones((1, 2, 2, 2), "float32")
    dx[:, :spoilt_channels] = np.nan
    assert (judge(dx, trace.gradients([np.ones((1, 1, 1, 1), "float32")])[0]).miss is None) == is_honest
