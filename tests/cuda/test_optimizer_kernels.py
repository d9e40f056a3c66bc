"""The Adam and unscale kernels give the very bits that the CPU's do."""

import numpy as np
import pytest

from opproof import reference
from opproof.impl import cpu, cuda
from opproof.impl.cuda.runtime import runtime_for
from opproof.impl.devices import device_named, why_unavailable
from opproof.impl.dtypes import ACCUMULATOR
from opproof.impl.emulated.waits import counting_waits
from opproof.impl.probes import why_no_emulator

HYPER = {"beta1": 0.78, "beta2": 0.836, "epsilon": 0.01}
UPDATE = {"lr_ratio": 0.5, "epsilon_form": "hat", "decoupled_decay": 0.1, "l1": 0.0, "l2": 0.0}
# Empty, shorter than a vector, ragged, exactly some chunks, and several chunks and a tail.
SIZES = [0, 1, 7, 0, 1003, 4096, 9001, 0]

# Each places an array of the given shape inside a larger one, whose other elements must not change.
LAYOUTS = {
    "dense": lambda buffer, shape, n: buffer[8 : 8 + n].reshape(shape),
    "unaligned": lambda buffer, shape, n: buffer[1 : 1 + n].reshape(shape),
    "transposed": lambda buffer, shape, n: buffer[8 : 8 + n].reshape(shape[::-1]).T,
    "strided": lambda buffer, shape, n: buffer[8 : 8 + 2 * n : 2].reshape(shape),
    "backwards": lambda buffer, shape, n: buffer[8 : 8 + n][::-1].reshape(shape),
}


@pytest.fixture(params=[("cuda-emulated", 1), ("cuda-emulated", 132), ("cuda", None)], ids=str)
def device(request, monkeypatch):
    name, multiprocessors = request.param
    if reason := why_unavailable(name):
        pytest.skip(reason)
    if multiprocessors:
        monkeypatch.setattr(runtime_for(device_named(name)), "multiprocessors", multiprocessors)
    return device_named(name)


@pytest.fixture(params=["float64", "float32", "float16", "bfloat16"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda shape, dtype, low=-1: np.array(rng.uniform(low, 1, shape), dtype)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert np.array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


def assert_as_on_cpu(device, op, operands, layouts=("dense",), **attrs):
    """Compares the results, and all the memory of and around each operand. The layouts go round in turn."""
    host, there, buffers = [], [], []
    for position, values in enumerate(operands):
        if values is None:
            host.append(None), there.append(None)
            continue
        place = LAYOUTS[layouts[position % len(layouts)] if values.size > 1 else "dense"]
        buffer = np.full(2 * values.size + 24, 3, values.dtype)
        host.append(place(buffer, values.shape, values.size))
        host[-1][...] = values
        buffers.append((device.upload(buffer), buffer))
        there.append(place(buffers[-1][0], values.shape, values.size))
    with np.errstate(all="ignore"):
        expected = cpu.fused_kernel(op)(*host, **attrs)
    results = cuda.fused_kernel(device, op)(*there, **attrs)
    # The dispatcher stores the CPU's new powers. The CUDA kernel has done that itself.
    for result, value in zip(results, expected, strict=True):
        assert_same_bits(device.download(result), value)
        for operand, twin in zip(there, host, strict=True):
            if operand is result:
                twin[...] = value
    for actual, buffer in buffers:
        assert_same_bits(device.download(actual), buffer)
    return expected


def adam_state(draw, shape, dtype):
    return [draw(shape, dtype, low) for low in (-1, -1, -1, 0.1)]


def update_operands(draw, shapes, dtype, *, masters, grads=None, skip=None, clip=None, rows=None):
    """Those of `adam_update`, and the attributes that go with them."""
    wide, count = ACCUMULATOR[dtype], len(shapes)
    exact = [draw(shape, wide) for shape in shapes]
    params = [weight.astype(dtype) for weight in exact]
    for param in params:
        param.reshape(-1)[::5] = 0  # written from outside, so these no longer follow their masters
    moments = [draw(shape, wide if masters else dtype, low) for low in (-1, 0.1) for shape in shapes]
    flags = [None if value is None else np.array([value]) for value in (skip, clip)]
    own = [draw((count + 2, 2), wide, 0), *(np.array([value]) for value in HYPER.values())]
    grads = grads or [draw(shape, dtype) for shape in shapes]
    operands = [np.array([0.3]), *flags, rows, *own, *params, *grads, *moments, *(exact if masters else ())]
    return operands, UPDATE | {"count": count, "power_rows": tuple(range(count, 0, -1))}


def with_and_without_masters(dtype):
    return [False, True] if dtype.itemsize == 2 else [False]


@pytest.mark.parametrize("shape", [(), (3,), (37, 61), (70001,)], ids=str)
def test_adamw_covers_every_element_once(shape, device, dtype, draw):
    assert_as_on_cpu(
        device, "adamw", adam_state(draw, shape, dtype), step=3, lr=0.5, weight_decay=0.1, **HYPER
    )


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
@pytest.mark.parametrize("odd_one", [None, 0, 1, 2, 3])
def test_adam_takes_any_layout_of_any_operand(layout, odd_one, device, dtype, draw):
    layouts = [layout if odd_one in (None, position) else "dense" for position in range(4)]
    assert_as_on_cpu(device, "adam", adam_state(draw, (5, 13), dtype), layouts, step=1, lr=0.5, **HYPER)


@pytest.mark.parametrize("given", [(), (0,), (1, 2)], ids=str)
@pytest.mark.parametrize("skip", [None, False, True])
@pytest.mark.parametrize("use_global_beta_pow", [False, True])
def test_adam_raw_reads_its_scalars_on_the_device(given, skip, use_global_beta_pow, device, dtype, draw):
    scalars = [np.array([value], ACCUMULATOR[dtype]) for value in (0.5, 0.25, 0.75, 0.85, 0.95, 0.125)]
    overrides = [scalar if position in given else None for position, scalar in enumerate(scalars[3:])]
    operands = [
        *adam_state(draw, (4, 9), dtype),
        *scalars[:3],
        *overrides,
        None if skip is None else np.array([skip]),
    ]
    assert_as_on_cpu(device, "adam_raw", operands, use_global_beta_pow=use_global_beta_pow, **HYPER)


@pytest.mark.parametrize(
    ("controls", "attrs"),
    [
        ({}, {}),
        ({"skip": True}, {}),
        ({"skip": False, "clip": 0.3}, {"l2": 0.2}),
        ({}, {"l1": 0.2, "epsilon_form": "raw"}),
    ],
    ids=["plain", "skipped", "clipped", "l1"],
)
def test_many_tensors_step_in_one_launch(controls, attrs, device, dtype, draw):
    for masters in with_and_without_masters(dtype):
        operands, own = update_operands(draw, SIZES, dtype, masters=masters, **controls)
        before = runtime_for(device).launches.copy()
        assert_as_on_cpu(
            device, "adam_update", operands, ["dense"] * 10 + ["unaligned", "strided"], **own | attrs
        )
        step = "adam_wide_state" if masters else "adam"
        assert runtime_for(device).launches - before == {"adam_coefficients": 1, step: 1}


def test_more_tensors_than_a_block_has_threads(device, draw):
    operands, attrs = update_operands(draw, [3] * 300, np.dtype("float32"), masters=False)
    assert_as_on_cpu(device, "adam_update", operands, **attrs)


@pytest.mark.parametrize("row_shape", [(), (5,), (2, 520)], ids=str)
@pytest.mark.parametrize("layout", ["dense", "unaligned", "strided"])
@pytest.mark.parametrize("rows", [[], [8, 0, 3]], ids=str)
def test_a_lazy_update_touches_only_its_rows(rows, row_shape, layout, device, dtype, draw):
    for masters in with_and_without_masters(dtype):
        sparse = {
            "rows": np.array(rows, np.int32),
            "grads": [draw((len(rows), *row_shape), ACCUMULATOR[dtype])],
        }
        operands, attrs = update_operands(draw, [(9, *row_shape)], dtype, masters=masters, **sparse)
        assert_as_on_cpu(device, "adam_update", operands, ["dense"] * 8 + [layout] * 5, **attrs)


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize("count", [0, 1, 300])
@pytest.mark.parametrize(("row_size", "order"), [(3, "C"), (16, "C"), (16, "F")])
def test_sparse_adam_sums_duplicate_rows_first(lazy, count, row_size, order, device, dtype, draw):
    param, _, moment1, moment2 = adam_state(draw, (40, row_size), dtype)
    rows, grad = np.random.default_rng(1).integers(0, 20, count) * 2, draw((count, row_size), dtype)
    operands, attrs = (param, rows, grad, moment1, moment2), {"step": 2, "lr": 0.5, "lazy": lazy, **HYPER}
    wide = [array if array is rows else array.astype(np.float64) for array in operands]
    there = [device.upload(np.asarray(array, order=order)) for array in operands]
    results = cuda.fused_kernel(device, "sparse_adam")(*there, **attrs)
    half_ulp = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
    for result, value in zip(results, reference.sparse_adam(*wide, **attrs), strict=True):
        # One rounding to storage, after about eight in the accumulator type.
        slack = 8 * half_ulp[ACCUMULATOR[dtype].name] * np.abs(value).max()
        actual = device.download(result).astype(np.float64)
        np.testing.assert_allclose(actual, value, rtol=half_ulp[dtype.name], atol=slack)


@pytest.mark.parametrize("powers_dtype", ["float64", "float32"])
@pytest.mark.parametrize("skip", [None, False, True])
def test_only_the_listed_powers_advance(skip, powers_dtype, device, draw):
    powers, betas, listed = draw((600, 2), powers_dtype, 0), np.array([0.9, 0.999]), tuple(range(599, 0, -2))
    flag = None if skip is None else device.upload(np.array([skip]))
    operands = *map(device.upload, (powers, betas[:1], betas[1:])), flag
    (advanced,) = cuda.fused_kernel(device, "advance_powers")(*operands, power_rows=listed)
    powers[1::2] *= 1 if skip else betas.astype(powers_dtype)
    assert_same_bits(device.download(advanced), powers)


def test_special_values_step_as_on_the_cpu(device, dtype):
    smallest = {"float64": 5e-324, "float32": 1e-45, "float16": 6e-8, "bfloat16": 1e-40}[dtype.name]
    special = np.array([0, -0.0, smallest, 1e-20, 6e4, np.inf, -np.inf, np.nan], dtype)
    state = [axis.ravel() for axis in np.meshgrid(*[special] * 4)]
    assert_as_on_cpu(device, "adam", state, step=1, lr=0.5, **HYPER)
    assert_as_on_cpu(device, "check_finite_and_unscale", [np.array([3], ACCUMULATOR[dtype]), special])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("planted", [None, (1, 0, np.nan), (4, 1002, np.inf), (6, 5000, -np.inf)], ids=str)
def test_unscaling_finds_one_bad_value_anywhere(planted, layout, device, dtype, draw):
    grads = [draw(size, dtype) for size in SIZES]
    if planted:
        tensor, element, value = planted
        grads[tensor][element] = value
    operands = [np.array([3], ACCUMULATOR[dtype]), *grads]
    found_inf, *_ = assert_as_on_cpu(device, "check_finite_and_unscale", operands, [layout])
    assert found_inf.tolist() == [planted is not None]


def test_unscaling_takes_one_launch_for_each_dtype_and_shares_the_flag(device, draw):
    grads = [draw(50, dtype) for dtype in ["float16", "float32", "bfloat16"] * 20]
    grads[0][49] = np.inf
    before = runtime_for(device).launches.total()
    assert_as_on_cpu(device, "check_finite_and_unscale", [np.array([1024], np.float32), *grads])
    assert runtime_for(device).launches.total() - before == 3


@pytest.mark.skipif(bool(why_no_emulator()), reason=str(why_no_emulator()))
def test_the_host_waits_for_no_flag_rate_or_row(draw):
    device, dtype = device_named("cuda-emulated"), np.dtype("float32")
    param, grad, *moments = adam_state(draw, (3, 4), dtype)
    rows, scalars = np.array([2, 0, 2]), [draw(1, dtype, 0) for _ in range(6)]
    sparse = {"rows": rows[:2], "grads": [grad[:2]]}
    raw = [param, grad, *moments, *scalars, np.array([True])]
    calls = [
        ("check_finite_and_unscale", [scalars[0], grad], {}),
        ("adam_raw", raw, {"use_global_beta_pow": False, **HYPER}),
        ("sparse_adam", [param, rows, grad, *moments], {"step": 1, "lr": 0.1, "lazy": True, **HYPER}),
        ("adam_update", *update_operands(draw, SIZES, dtype, masters=False, skip=True, clip=0.5)),
        ("adam_update", *update_operands(draw, [(3, 4)], dtype, masters=False, skip=False, **sparse)),
    ]
    for op, operands, attrs in calls:
        with counting_waits() as waits:
            cuda.fused_kernel(device, op)(*(x if x is None else device.upload(x) for x in operands), **attrs)
        assert not waits, op
