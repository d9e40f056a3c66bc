import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from opproof import reference

from .exact import assert_accurate, exact, mp
from .pytorch import assert_matches, tensors
from .strategies import LOGITS, arrays, normal, seeded, shapes

REDUCTIONS = ["none", "sum", "mean"]
reductions = st.sampled_from(REDUCTIONS)
smoothings = st.sampled_from([0.0, 0.1, 1.0])


def assert_is_loss(result, shape, losses, reduction):
    if reduction != "none":
        count = len(losses) if reduction == "mean" else 1
        shape, losses = (), {(): [mp.fsum(column) / count for column in zip(*losses.values(), strict=True)]}
    assert_accurate(result, shape, losses)


def labels_for(shape, classes, seed):
    return np.asarray(np.random.default_rng(seed).integers(classes, size=shape))


@seeded
@given(data=st.data(), classes=st.integers(1, 5), smoothing=smoothings, reduction=reductions)
def test_cross_entropy_agrees_with_mpmath(data, classes, smoothing, reduction):
    logits, labels = data.draw(arrays((3, classes), LOGITS)), labels_for(3, classes, seed=classes)
    losses, share = {}, mp.mpf(smoothing)
    for at, (row, label) in enumerate(zip(exact(logits), labels, strict=True)):
        normaliser = mp.fsum(map(mp.exp, row))
        targets = [share / classes + (1 - share) * int(each == label) for each in range(classes)]
        loss = -mp.fdot(targets, [mp.log(mp.exp(logit) / normaliser) for logit in row])
        # The logarithm makes the sum's relative error absolute. A common offset costs nothing.
        losses[at,] = loss, 1 + loss
    result = reference.cross_entropy(logits, labels, reduction=reduction, label_smoothing=smoothing)

    assert_is_loss(result, (3,), losses, reduction)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0.0, 0.25])
@pytest.mark.parametrize("shape", [(3,), (0, 3), (6, 3), (3, 3, 3), (2, 3, 4, 2)], ids=str)
def test_cross_entropy_follows_pytorch_with_none_some_or_all_labels_ignored(shape, smoothing, reduction):
    logits = normal(shape, seed=0)
    labels = labels_for(shape[:1] + shape[2:] if len(shape) > 1 else (), 3, seed=1)
    for ignore_index in [-100, 0, 2, 7]:
        attrs = {"ignore_index": ignore_index, "reduction": reduction, "label_smoothing": smoothing}
        for ignored in [False, labels == 1, True]:
            operands = logits, np.where(ignored, ignore_index, labels)
            expected = functional.cross_entropy(*tensors(*operands), **attrs)

            assert_matches(reference.cross_entropy(*operands, **attrs), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("attrs", [{}, {"label_smoothing": 0.25}], ids=str)
@pytest.mark.parametrize("special", [-np.inf, np.inf, np.nan])
@pytest.mark.parametrize("label", [0, 1, -100])
def test_cross_entropy_follows_pytorch_when_a_special_logit_is_picked_unpicked_or_ignored(
    label, special, attrs
):
    operands = np.array([[special, 1, 2], [0, 1, 3]]), np.array([label, 2])
    expected = functional.cross_entropy(*tensors(*operands), **attrs)

    assert_matches(reference.cross_entropy(*operands, **attrs), expected)


@pytest.mark.parametrize(
    ("labels", "error", "message"),
    [
        ([0, 3], IndexError, r"outside \[0, 3\)"),
        ([0, -1], IndexError, r"outside \[0, 3\)"),
        ([0], ValueError, "do not fit"),
        ([[0], [1]], ValueError, "do not fit"),
    ],
)
def test_cross_entropy_refuses_labels_that_do_not_fit(labels, error, message):
    with pytest.raises(error, match=message):
        reference.cross_entropy(np.ones((2, 3)), np.array(labels))


@seeded
@given(data=st.data(), shape=shapes(), reduction=reductions)
def test_mse_loss_has_a_small_relative_error_even_near_a_large_target(data, shape, reduction):
    target = data.draw(arrays(shape))
    x = np.asarray(target + data.draw(arrays(shape)))
    squares = {at: (value - float(target[at])) ** 2 for at, value in np.ndenumerate(exact(x))}
    losses = {at: (square, square) for at, square in squares.items()}

    assert_is_loss(reference.mse_loss(x, target, reduction=reduction), shape, losses, reduction)


def exact_bce(logits, target):
    losses = {}
    for at, x in np.ndenumerate(exact(logits)):
        t = mp.mpf(target[at])
        loss = t * mp.log1p(mp.exp(-x)) + (1 - t) * mp.log1p(mp.exp(x))
        losses[at] = loss, loss  # neither term is negative
    return losses


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_bce_with_logits_agrees_with_mpmath(reduction):
    logits, target = np.meshgrid([-1e4, -700, -30, -1, 0, 1e-9, 2, 30, 700, 1e4], [0.3, 0.5, 1 - 1e-9, 1])
    result = reference.bce_with_logits(logits, target, reduction=reduction)

    assert_is_loss(result, logits.shape, exact_bce(logits, target), reduction)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("attrs", [{}, {"reduction": "sum"}, {"reduction": "none"}], ids=str)
@pytest.mark.parametrize("shape", [(), (2, 0), (3, 4)], ids=str)
@pytest.mark.parametrize(
    ("op", "theirs"), [("mse_loss", "mse_loss"), ("bce_with_logits", "binary_cross_entropy_with_logits")]
)
def test_an_elementwise_loss_follows_pytorch(op, theirs, shape, attrs):
    operands = normal(shape, seed=0), np.asarray(normal(shape, seed=1, offset=0.5).clip(0, 1))
    expected = getattr(functional, theirs)(*tensors(*operands), **attrs)

    assert_matches(getattr(reference, op)(*operands, **attrs), expected)


@pytest.mark.parametrize(
    ("op", "target"), [("cross_entropy", 0), ("mse_loss", [1.0]), ("bce_with_logits", [1.0])]
)
def test_a_loss_refuses_an_unknown_reduction(op, target):
    with pytest.raises(ValueError, match="not 'batchmean'"):
        getattr(reference, op)(np.ones(1), np.array(target), reduction="batchmean")


@pytest.mark.parametrize("target", [0.0, 1e-9])
def test_bce_with_logits_does_not_cancel_on_a_confident_negative(target):
    logits, target = np.array([-5.0, -20, -40, -700]), np.full(4, target)
    result = reference.bce_with_logits(logits, target, reduction="none")

    assert_is_loss(result, logits.shape, exact_bce(logits, target), "none")
