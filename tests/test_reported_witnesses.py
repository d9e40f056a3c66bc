"""Each reported bug is real: on one call it is far from an honest kernel, which agrees with the reference."""

import kernels
import numpy as np
import pytest
from kernels import reported

from opproof import reference

BUGS = {bug.name: bug for bug in reported.PLANTED}
POOL = {"kernel_size": (2, 2), "stride": (1, 1)}


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def floats(*values, dtype=np.float32):
    return np.array(values, dtype)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def call(*inputs, cotangent=None, **attrs):
    return inputs, attrs, cotangent


WITNESSES = {
    "leaky_relu-backward-branch-from-output": call(floats(-1, 2), negative_slope=-0.5),
    "elu-backward-unused-exp-overflows": call(floats(-1, 100), alpha=1.0),
    "sin-half-turns-saturate": call(floats(1, 1e9)),
    "pow-zero-has-finite-logarithm": call(floats(0, 2), floats(0.01, 2)),
    "clamp-min-wins-crossed-bounds": call(floats(0, 5), min=3.0, max=1.0),
    "softmax-misaligned-rows-lose-a-term": call(6 * np.eye(515)[[0, 0]], axis=-1),
    "cumsum-grid-holds-65535-rows": call(normal(2, 65536), axis=0),
    "normalize-backward-nan-at-zero-row": call(floats([0, 0], [3, 4]), axis=-1, epsilon=0.1),
    "cross_entropy-smooths-ignored-rows": call(normal(2, 3), np.array([1, -100]), label_smoothing=0.5),
    "topk-negative-nan-is-smallest": call(floats(1, -np.nan, 2), k=1, axis=0, largest=True),
    "sort-minus-zero-below-zero": call(floats(0, -0.0), axis=0, descending=False, stable=True),
    "tril-negative-diagonal-subtracts": call(floats([1, np.inf], [2, 3]), diagonal=-1),
    "pad-backward-one-corner-per-column": call(
        normal(1, 1, 3, 3), padding=(1, 1, 1, 1), mode="reflect", value=0.0
    ),
    "embedding_bag-backward-max-as-mean": call(
        normal(3, 2), np.array([0, 2, 1]), np.array([0, 2, 2]), None, mode="max"
    ),
    "scatter_add-ignores-index-broadcast": call(
        normal(2, 2), np.broadcast_to(np.array([[1], [0]]), (2, 2)), floats([1, 2], [3, 4]), axis=0
    ),
    "layer_norm-backward-many-rows-keep-one-axis": call(
        normal(65537, 2, 2), normal(2, 2), None, begin_norm_axis=1
    ),
    "rms_norm-backward-drops-partial-row-block": call(normal(4099, 4), normal(4)),
    "rms_norm-second-pass-assumes-unit-stride": call(normal(4, 3).T, normal(4)),
    "group_norm-spare-lanes-read-next-group": call(normal(1, 6, 2), groups=2),
    "batch_norm-backward-input-takes-cotangent-layout": call(
        normal(2, 3, 2, 2),
        floats(0, 0, 0),
        floats(1, 1, 1),
        normal(3),
        None,
        training=True,
        cotangent=channels_last(normal(2, 3, 2, 2, seed=1)),
    ),
    "add_rms_norm-residual-takes-stride-of-x": call(
        normal(3, 6)[:, :4], normal(3, 4), normal(4), epsilon=1e-6
    ),
    "matmul-one-batch-stride": call(normal(2, 3, 2, 4).swapaxes(1, 2), normal(4, 2)),
    "addmm-zero-beta-reads-bias": call(floats(np.nan, 1), normal(2, 3), normal(3, 2), beta=0.0, alpha=2.0),
    "linear_cross_entropy-backward-cotangent-taken-for-scalar": call(
        normal(3, 4), normal(5, 4), np.array([-100, 1, 4]), ignore_index=-100, reduction="none"
    ),
    "adaptive_avg_pool2d-stop-rounds-down": call(normal(1, 1, 5, 7), output_size=(2, 3)),
    "avg_pool2d-backward-channels-last-forgets-padding": call(
        channels_last(normal(1, 2, 3, 3)), padding=(1, 1), **POOL
    ),
    "max_pool2d-odd-channel-skips-nan": call(np.tile([[1, np.nan], [3, 2]], (1, 3, 1, 1)), **POOL),
    "max_pool2d-backward-column-reach-from-row-dilation": call(normal(1, 2, 4, 5), dilation=(1, 2), **POOL),
    "conv2d-filter-index-in-16-bits": call(floats([[[2]]]), normal(65537, 1, 1, 1)),
    "flash_attention-paired-heads-nan-on-whole-tiles": call(
        normal(1, 2, 1, 4),
        normal(1, 1, 256, 4),
        normal(1, 1, 256, 4, seed=1),
        None,
        causal=True,
        sliding_window=None,
        softcap=None,
        scale=None,
    ),
    "paged_attention-slots-wrap-at-128": call(
        normal(1, 1, 4),
        normal(1, 256, 1, 4),
        normal(1, 256, 1, 4, seed=1),
        np.array([[0]]),
        np.array([256]),
        scale=2.0,
    ),
    "merge_attention-head-split-between-blocks": call(
        normal(2, 3, 96), normal(2, 3) + 3, normal(2, 3, 96, seed=1), normal(2, 3)
    ),
}


def outputs(result):
    return [each for each in (result if isinstance(result, tuple) else (result,)) if each is not None]


def agree(a, b, tolerance):
    return all(
        x.shape == y.shape and np.allclose(x, y, tolerance, tolerance, equal_nan=True)
        for x, y in zip(outputs(a), outputs(b), strict=True)
    )


def widened(inputs):
    return [x if x is None or x.dtype.kind != "f" else x.astype(np.float64) for x in inputs]


def honest_twin(bug):
    return next(
        v for v in reported.HONEST + kernels.HONEST if v.op == bug.op and {*bug.dtypes} <= {*v.dtypes}
    )


def test_every_bug_has_a_witness_and_a_name_of_its_own():
    everything = {id(v): v.name for family in (kernels, reported) for v in family.HONEST + family.PLANTED}
    assert len({*everything.values()}) == len(everything)
    assert WITNESSES.keys() == BUGS.keys()


@pytest.mark.parametrize("name", WITNESSES)
def test_the_witness_shows_the_bug(name):
    bug, (inputs, attrs, cotangent) = BUGS[name], WITNESSES[name]
    (kernel, vjp), (honest_kernel, honest_vjp) = bug.make(), honest_twin(bug).make()
    definition = getattr(reference, bug.op)
    assert inputs[0].dtype.name in bug.dtypes

    expected = definition(*widened(inputs), **attrs)
    assert agree(honest_kernel(*inputs, **attrs), expected, 1e-4)
    if bug.checks == ("output",):
        assert not agree(kernel(*inputs, **attrs), expected, 0.05)
        return

    dy = normal(*outputs(expected)[0].shape, seed=2) if cotangent is None else cotangent
    gradients = honest_vjp(dy, *inputs, **attrs)
    assert not agree(vjp(dy, *inputs, **attrs), gradients, 0.01)

    # A difference of the reference tells which of the two gradients is the right one.
    for position, gradient in enumerate(gradients):
        if gradient is not None:
            step, moved = 1e-6 * normal(*gradient.shape, seed=3, dtype=np.float64), widened(inputs)
            moved[position] += step
            change = np.sum(dy * (outputs(definition(*moved, **attrs))[0] - outputs(expected)[0]))
            assert np.sum(gradient * step) == pytest.approx(change, rel=1e-3)
