from functools import partial
from typing import Any

from opproof import reference
from opproof.harness import Op, Picker

from . import _windows


def _pool(pick: Picker, dilation: _windows.Sizes) -> dict[str, Any]:
    planes = pick.size("samples", 2), pick.size("channels", 3, least=1)
    kernel = _windows.kernel_size(pick, rank := len(dilation))
    padding = tuple(
        min(pad, size // 2) for pad, size in zip(_windows.padding(pick, rank), kernel, strict=True)
    )
    # A dilated window over a small image could hold nothing but padding.
    least = [d * (k - 1) + 1 - 2 * p * (d == 1) for k, p, d in zip(kernel, padding, dilation, strict=True)]
    stride = _windows.stride(pick, rank)
    attrs = {"kernel_size": kernel, "stride": stride, "padding": padding}
    return {
        "x": (*planes, *_windows.image(pick, least, stride)),
        **attrs,
        "ceil_mode": pick.one_of("ceil_mode", False, True),
    }


def _max_pool(pick: Picker, rank: int = 2) -> dict[str, Any]:
    dilation = _windows.dilation(pick, rank)
    return _pool(pick, dilation) | {"dilation": dilation}


def _avg_pool(pick: Picker, rank: int = 2) -> dict[str, Any]:
    call = _pool(pick, (1,) * rank)
    if rank == 3:  # PyTorch defines no window that is larger than the volume without its padding
        call["x"] = (*call["x"][:2], *map(max, call["x"][2:], call["kernel_size"]))
    return call | {"count_include_pad": pick.one_of("count_include_pad", True, False)}


def _adaptive(pick: Picker) -> dict[str, Any]:
    x = (pick.size("samples", 2), pick.size("channels", 3, least=1), *_windows.image(pick))
    output = pick.one_of("output_size", (4, 3), (1, 1), (2, 1), (7, 7))
    # The image grows with a large output, which would otherwise only repeat its pixels.
    image = (size * max(count // 4, 1) + count // 8 for size, count in zip(x[2:], output, strict=True))
    return {"x": (*x[:2], *image), "output_size": output}


def _counting_padding(counted: bool) -> Any:
    return lambda x, count_include_pad, **attrs: reference.avg_pool2d(x, count_include_pad=counted, **attrs)


_NO_ROOM = {"a window larger than the padded image": {"kernel_size": (12, 2)}}
_STEM = {
    "ResNet-50, stem": {
        "samples": 1,
        "channels": 64,
        "height": 112,
        "width": 112,
        "kernel": (3, 3),
        "stride": (2, 2),
        "padding": (1, 1),
    }
}
_AUDIO = {"an audio encoder": {"channels": 256, "width": 1500}}
_VIDEO = {"a video network": {"samples": 1, "channels": 32, "depth": 8, "height": 28, "width": 28}}

OPS = (
    Op(
        reference.max_pool2d,
        _max_pool,
        selects=True,
        invalid=_NO_ROOM,
        models=_STEM,
        large=_windows.LARGE_DILATED,
    ),
    Op(
        reference.avg_pool2d,
        _avg_pool,
        lookalikes={
            "a divisor that counts the padding": _counting_padding(True),
            "a divisor that leaves out the padding": _counting_padding(False),
        },
        invalid=_NO_ROOM,
        models=_STEM,
        large=_windows.LARGE,
    ),
    Op(
        reference.adaptive_avg_pool2d,
        _adaptive,
        large={"output_size": ((1, 257), (259, 2), (14, 14), (33, 35))},
        models={
            "ResNet-50, head": {
                "samples": 8,
                "channels": 2048,
                "height": 7,
                "width": 7,
                "output_size": (1, 1),
            }
        },
    ),
    Op(
        reference.max_pool1d, partial(_max_pool, rank=1), selects=True, models=_AUDIO, large=_windows.LARGE_1D
    ),
    Op(reference.avg_pool1d, partial(_avg_pool, rank=1), models=_AUDIO, large=_windows.LARGE_1D),
    Op(reference.max_pool3d, partial(_max_pool, rank=3), selects=True, models=_VIDEO),
    Op(reference.avg_pool3d, partial(_avg_pool, rank=3), models=_VIDEO),
)
