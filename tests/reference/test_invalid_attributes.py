import numpy as np
import pytest

from opproof import reference

from .strategies import normal

IMAGE, WEIGHT = normal((1, 1, 4, 4), seed=0), np.ones((1, 1, 2, 2))


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("mse_loss", [np.ones(1), np.zeros(4)], {}),
        ("bce_with_logits", [np.ones(1), np.zeros(4)], {}),
        ("cross_entropy", [np.ones(2), np.array(0)], {"label_smoothing": 1.5}),
        ("max_pool2d", [IMAGE], {"kernel_size": 2, "padding": 2}),
        ("avg_pool2d", [IMAGE], {"kernel_size": 2, "padding": 2}),
        ("avg_pool2d", [IMAGE], {"kernel_size": 2, "stride": 0}),
        ("conv2d", [IMAGE, WEIGHT], {"padding": -1}),
        ("conv2d", [IMAGE, WEIGHT], {"stride": 0}),
        ("conv2d", [IMAGE, WEIGHT], {"dilation": 0}),
        ("celu", [IMAGE], {"alpha": 0.0}),
        ("reshape", [IMAGE], {"shape": (-2, 4)}),
    ],
)
def test_an_invalid_call_is_refused(op, operands, attrs):
    with pytest.raises(ValueError):
        getattr(reference, op)(*operands, **attrs)
