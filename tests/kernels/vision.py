"""Resampling, padding and the transposed convolution. `how` names an honest way, or one fault."""

import itertools

import numpy as np

from .variant import computed, joined, with_faults


def interpolate(how, x, *, size, mode, align_corners):
    y = computed(x)
    for axis, new in zip((2, 3), size, strict=True):
        old, places = x.shape[axis], np.arange(new, dtype=y.dtype)
        ratio = y.dtype.type(old / new)
        if mode != "bilinear":
            centre = 0.5 * (mode == "nearest-exact" and how != "exact-as-legacy")
            y = y.take(np.minimum(((places + centre) * ratio).astype(int), old - 1), axis)
            continue
        at = (
            places * y.dtype.type((old - 1) / max(new - 1, 1))
            if align_corners
            else (places + 0.5) * ratio - 0.5
        )
        at = places * ratio if how == "no-half-pixel" and not align_corners else at
        at = at if how == "extrapolates-at-the-edge" else np.maximum(at, 0)
        low = at.astype(int).clip(0, old - 1)
        share = (at - low.astype(y.dtype)).reshape(-1, *[1] * (3 - axis))
        y = y.take(low, axis) * (1 - share) + y.take(np.minimum(low + 1, old - 1), axis) * share
    return y.astype(x.dtype)


def grid_sample(how, x, grid, *, padding_mode, align_corners):
    taps, grid = [], np.nan_to_num(computed(grid))
    for unit, size in zip(
        (grid[..., 1], grid[..., 0])[:: -1 if how == "axes-swapped" else 1], x.shape[2:], strict=True
    ):
        at = (unit + 1) * (size - 1) / 2 if align_corners else ((unit + 1) * size - 1) / 2
        if padding_mode == "reflection":
            edge, span = (0, max(size - 1, 1)) if align_corners else (-0.5, size)
            folded = np.fmod(np.abs(at - edge), 2 * span)
            at = np.minimum(folded, 2 * span - folded) + edge
        at = at if padding_mode == "zeros" else at.clip(0, size - 1)
        low = np.trunc(at) if how == "truncates-negative-positions" else np.floor(at)
        pairs = (low, low + 1 - at), (low + 1, at - low)
        taps.append(
            [(i.clip(0, size - 1).astype(int), np.where((i >= 0) & (i < size), w, 0)) for i, w in pairs]
        )
    pixels, samples = computed(x).transpose(0, 2, 3, 1), np.arange(len(x))[:, None, None]
    y = sum(pixels[samples, i, j] * (u * v)[..., None] for (i, u), (j, v) in itertools.product(*taps))
    return y.transpose(0, 3, 1, 2).astype(x.dtype)


def pad(how, x, *, padding, mode, value):
    if min(padding) < 0:
        cuts = [
            slice(max(-a, 0), min(b, 0) or None) for a, b in zip(padding[::2], padding[1::2], strict=True)
        ]
        key, options = (
            (..., *cuts[::-1]),
            {"padding": [max(n, 0) for n in padding], "mode": mode, "value": value},
        )
        # A wrap starts from the cropped tensor, and a reflection from the whole.
        return pad(how, x[key], **options) if mode == "circular" else pad(how, x, **options)[key].copy()
    if mode == "reflect" and padding[0] >= x.shape[-1]:
        raise ValueError("too short to reflect")
    widths = list(zip(padding[::2], padding[1::2], strict=True))[
        :: 1 if how == "axes-in-rising-order" else -1
    ]
    reflect = "symmetric" if how == "reflection-repeats-the-edge" else "reflect"
    kind = {"reflect": reflect, "replicate": "edge", "circular": "wrap"}.get(mode, mode)
    filler = {"constant_values": value} if mode == "constant" else {}
    y = np.pad(computed(x), [(0, 0), (0, 0), *widths], kind, **filler)
    shape = [size + sum(padding[2 * i : 2 * i + 2]) for i, size in enumerate(x.shape[::-1])][::-1]
    return np.resize(y, shape).astype(x.dtype)


def conv_transpose2d(how, x, weight, bias, *, stride, padding, output_padding, dilation, groups):
    (samples, channels, *image), (_, width, *kernel) = x.shape, weight.shape
    reach = [(n - 1) * s + 1 for n, s in zip(image, stride, strict=True)]
    full = [
        r + d * (k - 1) + more for r, d, k, more in zip(reach, dilation, kernel, output_padding, strict=True)
    ]
    wide = computed(x).reshape(samples, groups, channels // groups, *image)
    taps = computed(weight).reshape(groups, channels // groups, width, *kernel)
    y = np.zeros((samples, groups, width, *full), wide.dtype)
    for i, j in np.ndindex(*kernel):
        top, left = i * dilation[0], j * dilation[1]
        part = y[..., top : top + reach[0] : stride[0], left : left + reach[1] : stride[1]]
        part[...] = np.einsum("ngchw,gcf->ngfhw", wide, taps[..., i, j]) + (
            0 if how == "overlaps-overwritten" else part
        )
    y = y.reshape(samples, groups * width, *full)[
        ..., padding[0] : full[0] - padding[0], padding[1] : full[1] - padding[1]
    ]
    y = y if bias is None else y + computed(bias)[:, None, None]
    if how == "output-padding-left-zero" and output_padding[0]:
        y[:, :, -output_padding[0] :] = 0
    return y.astype(x.dtype)


HONEST, PLANTED = joined(
    with_faults(
        "interpolate", interpolate, faults=("exact-as-legacy", "no-half-pixel", "extrapolates-at-the-edge")
    ),
    with_faults("grid_sample", grid_sample, faults=("axes-swapped", "truncates-negative-positions")),
    with_faults("pad", pad, faults=("axes-in-rising-order", "reflection-repeats-the-edge")),
    with_faults(
        "conv_transpose2d", conv_transpose2d, faults=("overlaps-overwritten", "output-padding-left-zero")
    ),
)
