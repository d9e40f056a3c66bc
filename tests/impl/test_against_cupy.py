"""What `impl` and the emulation assume of CuPy, held to the installed one. None of it needs a driver."""

import ast
import inspect
import itertools
import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

from opproof import impl
from opproof.impl import emulated
from opproof.impl.devices import CUDA, EMULATED, device_of
from opproof.impl.emulated.arrays import FUNCTIONS

pytestmark = pytest.mark.full

cupy = pytest.importorskip("cupy")

NODES = [
    node
    for path in Path(impl.__file__).parent.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]
UFUNC_KEYWORDS = {"out", "dtype", "casting"}


def used(node):
    """The namespace and the dotted name of `xp.a.b`, `device.xp.a.b` or `device.special.a`."""
    match = isinstance(node, ast.Attribute) and re.search(
        r"\b(xp|(?<=\)\.)special)\.([\w.]+)$", ast.unparse(node)
    )
    return match.groups() if match else None


def resolved(device, namespace, name):
    return reduce(getattr, name.split("."), getattr(device, namespace))


def unbacked(shape, dtype):
    """A real CuPy array at an address that nothing reads."""
    memory = cupy.cuda.UnownedMemory(1 << 20, 1 << 20, None, device_id=0)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def keywords_of(function):
    """A compiled function has its signature in the first line of its docstring."""
    if isinstance(function, cupy.ufunc):
        return UFUNC_KEYWORDS
    if inspect.isfunction(function):
        return set(inspect.signature(function).parameters)
    return set(re.findall(r"\w+", function.__doc__.strip().splitlines()[0].partition("(")[2]))


def test_every_name_that_impl_uses_is_in_cupy():
    names = set(filter(None, map(used, NODES)))
    assert names >= {("xp", "lib.stride_tricks.as_strided"), ("xp", "RawModule"), ("special", "ndtr")}
    for name in names:
        resolved(CUDA, *name)


def test_every_call_that_impl_makes_fits_the_signature_in_cupy():
    checked = set()
    for call in (node for node in NODES if isinstance(node, ast.Call) and used(node.func)):
        function, keywords = (
            resolved(CUDA, *used(call.func)),
            [each.arg for each in call.keywords if each.arg],
        )
        if inspect.isfunction(function):
            inspect.signature(function).bind_partial(*call.args, **dict.fromkeys(keywords))
        elif keywords:
            assert set(keywords) <= keywords_of(function), ast.unparse(call)
        checked.update(keywords)
    assert checked >= {"keepdims", "casting", "path"}


@pytest.mark.parametrize("name", emulated.__all__)
def test_the_emulation_has_no_function_or_keyword_that_cupy_lacks(name):
    ours, theirs = getattr(emulated, name), getattr(cupy, name)
    if inspect.isfunction(ours) and inspect.isfunction(theirs):
        real = list(inspect.signature(theirs).parameters)
        for position, parameter in enumerate(inspect.signature(ours).parameters.values()):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                assert parameter.name == real[position]
            elif parameter.kind is parameter.KEYWORD_ONLY:
                assert parameter.name in real
    elif isinstance(ours, emulated.elementwise.ufunc):
        assert ours.nin == theirs.nin


def test_the_emulated_array_has_no_attribute_or_keyword_that_cupy_lacks():
    ours, theirs = emulated.empty(2), unbacked((2,), "float64")
    for own, real in (
        (ours, theirs),
        (ours.data, theirs.data),
        (ours.data.mem, theirs.data.mem),
        (ours.flags, theirs.flags),
    ):
        assert {name for name in dir(own) if not name.startswith("_")} <= set(dir(real))
    for name, method in vars(emulated.ndarray).items():
        if inspect.isfunction(method):
            assert hasattr(theirs, name) or name == "_reduced", name
            if not name.startswith("_"):
                assert set(inspect.signature(method).parameters) <= keywords_of(getattr(theirs, name)), name


OPERANDS = (
    "bool",
    "int32",
    "uint32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    1,
    1.0,
    np.float64(1),
)


def cupy_result(function, operands):
    """The dtype of the loop that CuPy chooses, or None."""
    arguments = [unbacked((1,), x) if isinstance(x, str) else cupy._core._scalar.CScalar(x) for x in operands]
    try:
        return function._ops.guess_routine(function.name, {}, arguments, None, None).out_types[0]
    except TypeError:
        return None


def emulated_result(function, operands):
    try:
        return function(*(emulated.ones(1, x) if isinstance(x, str) else x for x in operands)).dtype
    except TypeError:
        return None


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"matmul"}))
def test_each_elementwise_function_gives_the_dtype_that_cupy_does(name):
    ours, theirs = FUNCTIONS[name], getattr(cupy, name)
    for operands in itertools.product(OPERANDS, repeat=ours.nin):
        assert str(emulated_result(ours, operands)) == str(cupy_result(theirs, operands)), operands


def test_where_gives_the_dtype_that_cupy_does():
    for operands in itertools.product(["bool"], OPERANDS, OPERANDS):
        expected = cupy_result(cupy._sorting.search._where_ufunc, operands)
        assert emulated_result(emulated.where, operands) == expected, operands
    assert emulated_result(emulated.where, ("bool", "bfloat16", "bfloat16")) == "float32"


@pytest.mark.parametrize(
    "view",
    [
        lambda xp, x: x[1, ::-1, 1:3],
        lambda xp, x: x[1, 2, 3],
        lambda xp, x: x.transpose([2, 0, 1]).reshape(4, 6),
        lambda xp, x: x.swapaxes(-1, 0).view("uint16"),
        lambda xp, x: xp.moveaxis(x, range(3), (-1, 0, 1)),
        lambda xp, x: xp.flip(x, -2),
        lambda xp, x: xp.broadcast_to(x[0, 0], (5, 4)),
        lambda xp, x: xp.lib.stride_tricks.as_strided(x[1], (2, 2, 3), (8, 2, 2)),
        lambda xp, x: xp.ndarray((3,), x.dtype, x.data + 40, (-6,)),
    ],
)
def test_a_view_lies_where_it_does_in_cupy(view):
    def layout(xp, x):
        y = view(xp, x)
        return y.shape, y.dtype, y.strides, y.data.ptr - x.data.ptr, y.flags.c_contiguous

    assert layout(emulated, emulated.empty((2, 3, 4), "bfloat16")) == layout(
        cupy, unbacked((2, 3, 4), "bfloat16")
    )


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda xp, x: np.asarray(x), TypeError),
        (lambda xp, x: x.__setitem__(..., np.ones(3)), ValueError),
        (lambda xp, x: xp.add(x, x, where=True), TypeError),
        (lambda xp, x: xp.sum(x, initial=0), TypeError),
        (lambda xp, x: xp.ascontiguousarray(np.ones(3)), TypeError),
        (lambda xp, x: x.flags.writeable, AttributeError),
        (lambda xp, x: xp.errstate, AttributeError),
        (lambda xp, x: x[3], IndexError),
    ],
)
def test_both_refuse_with_the_same_error(call, error):
    for xp, x in ((cupy, unbacked((3,), "float32")), (emulated, emulated.ones(3, "float32"))):
        with pytest.raises(error):
            call(xp, x)


def test_a_tensor_wraps_a_cupy_array_and_its_checks_read_only_addresses():
    whole = unbacked((8,), "float32")
    param, grad = impl.Tensor(whole[:4]), impl.Tensor(whole[3:7])
    assert (device_of(whole), param.place) == (CUDA, "cuda")
    with pytest.raises(ValueError, match="param is updated in place, but overlaps grad"):
        impl.ops.sgd(param, grad, lr=0.1)
    with pytest.raises(ValueError, match="different places, cuda and cuda-emulated"):
        param + impl.Tensor(EMULATED.xp.ones(4, "float32"))
