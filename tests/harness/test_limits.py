"""A kernel with limits meets as many cases as any other."""

from functools import cache

import numpy as np
import pytest
from plain_kernels import softmax
from quick_checks import failures, quick

from opproof import reference


def exact(name, **ignored):
    def kernel(*arrays, **attrs):
        wide = [a if a is None or a.dtype != np.float32 else a.astype(float) for a in arrays]
        outputs = getattr(reference, name)(*wide, **attrs | ignored)
        return np.array(outputs[0] if isinstance(outputs, tuple) else outputs, np.float32)

    return kernel


def recorded(kernel, calls):
    def recording(*arrays, **attrs):
        y = kernel(*arrays, **attrs)
        calls.append(([a.shape for a in arrays if a is not None], attrs))
        return y

    return recording


def declining(kernel, accepts):
    def limited(*arrays, **attrs):
        if not accepts(*arrays):
            raise NotImplementedError("not built for this")
        return kernel(*arrays, **attrs)

    return limited


@cache
def cases_without_limits(op):
    return cases_of(op)


def cases_of(op, **limits):
    return quick(op, limits.pop("kernel", exact(op)), **limits).results[0].cases


WIDTH = 72


@pytest.mark.parametrize(
    ("op", "limits"),
    [
        ("attention", {"where": lambda case: case.shapes["query"][-1] == 80}),
        ("attention", {"shapes": {"query": ("b", "h", "n", 128), "key": ("b", "h", "n", 128)}}),
        ("layer_norm", {"where": lambda case: case.shapes["x"][-1] == WIDTH}),
        ("matmul", {"where": lambda case: all(n % 16 == 0 for s in case.shapes.values() for n in s)}),
        ("matmul", {"where": lambda case: case.shapes == {"a": (24, 40), "b": (40, 56)}}),
        ("matmul", {"shapes": {"a": (7, 33), "b": (33, 10)}}),
        ("softmax", {"kernel": declining(softmax, lambda x: x.ndim == 2 and x.shape[1] % 64 == 0)}),
    ],
)
@pytest.mark.full
def test_it_meets_about_as_many_cases(op, limits):
    assert cases_of(op, **limits) > 0.85 * cases_without_limits(op)


@pytest.mark.parametrize(
    "limits",
    [
        {"where": lambda case: case.shapes["query"][-1] in (32, 256)},
        {"shapes": {"query": ("b", "h", "n", "d"), "d": [32, 256]}},
    ],
)
@pytest.mark.full
def test_each_size_that_it_takes_meets_each_attribute(limits):
    def never_causal_when_wide(query, *others, causal, scale):
        return exact("attention")(query, *others, causal=causal and query.shape[-1] < 256, scale=scale)

    assert "causal=True" in failures("attention", never_causal_when_wide, **limits)[0].case


def test_an_ignored_attribute_is_caught_at_the_sizes_that_where_allows():
    where = lambda case: case.shapes["x"][-1] in (48, 200)  # noqa: E731
    assert "epsilon=0.5" in "".join(
        f.case for f in failures("layer_norm", exact("layer_norm", epsilon=1e-5), where=where)
    )


@pytest.mark.full
def test_axes_that_must_be_equal_grow_together():
    calls = []
    kernel = declining(recorded(exact("attention"), calls), lambda q, k, *_: q.shape[2] == k.shape[2] >= 8)
    quick("attention", kernel)
    assert max(shapes[0][2] for shapes, _ in calls) > 256


def test_stated_shapes_are_kept_while_attributes_vary():
    calls = []
    quick("group_norm", recorded(exact("group_norm"), calls), shapes={"x": ("n", 12, 5, 5), "scale": 12})
    assert {shapes[0][1:] for shapes, _ in calls} == {(12, 5, 5)}
    assert len({attrs["groups"] for _, attrs in calls}) > 1
    assert len({shapes[0][0] for shapes, _ in calls}) > 3


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("attention", {"query": (1, 8, 6, 16), "key": (1, 2, 9, 16), "value": (1, 2, 9, 16)}),
        ("conv2d", {"x": (1, 3, 9, 9), "weight": (4, 3, 3, 3)}),
        ("rope", {"x": (1, 2, 3, 64)}),
        ("softmax", {"x": (2, 1, 2, 3, 4)}),
    ],
)
@pytest.mark.full
def test_shapes_that_the_plan_would_never_draw(op, shapes):
    calls = []
    quick(op, recorded(exact(op), calls), shapes=shapes)
    assert {tuple(given[: len(shapes)]) for given, _ in calls} == {tuple(shapes.values())}


@pytest.mark.parametrize(
    ("shapes", "said"),
    [
        ({"x": (3, 4)}, "neither an input of matmul"),
        ({"a": (3, 4), "b": (5, 6)}, "no call of matmul has the stated shapes"),
        ({"a": (3, 4.5)}, "takes sizes from 0 up"),
        ({"a": (3, "k"), "k": []}, "needs one size or a list"),
        ([(3, 4)], "must be a dict"),
    ],
)
def test_shapes_that_make_no_sense_are_refused(shapes, said):
    with pytest.raises(ValueError, match=said):
        quick("matmul", np.matmul, shapes=shapes)
