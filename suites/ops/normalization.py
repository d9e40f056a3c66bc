import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import INFINITIES, shaped

_EPSILONS = (1e-5, 0.5, 1e-12)
_RUNNING = ("running_mean", "running_variance")


def _by_channel(pick: Picker, samples: int, channels: int, space: tuple[int, ...]) -> dict[str, Any]:
    layout = pick.one_of("data_layout", "NCHW", "NHWC")
    x = (samples, channels, *space) if layout == "NCHW" else (samples, *space, channels)
    attrs = {"epsilon": pick.one_of("epsilon", *_EPSILONS), "data_layout": layout}
    return {"x": x, "scale": (channels,), "bias": (channels,), **attrs}


def _group_norm(pick: Picker) -> dict[str, Any]:
    samples, groups = pick.size("samples", 2), pick.size("groups", 2, least=1)
    width = pick.size("channels per group", 3, least=1)
    space = pick.shape("space", ranks=(2, 0, 1, 3), least=1)
    # PyTorch defines no group_norm for a batch that gives each group a single value.
    channels = groups * (2 if samples * width * math.prod(space) == 1 else width)
    return _by_channel(pick, samples, channels, space) | {"groups": groups}


def _instance_norm(pick: Picker) -> dict[str, Any]:
    samples, channels = pick.size("samples", 2), pick.size("channels", 4, least=1)
    space = pick.shape("space", ranks=(2, 1, 3), least=1)
    # Nor any other norm by channel over a single value.
    return _by_channel(pick, samples, channels, space if math.prod(space) > 1 else (*space[:-1], 2))


def _batch_norm(pick: Picker) -> dict[str, Any]:
    samples, channels = pick.size("samples", 2), pick.size("channels", 4, least=1)
    space, training = pick.shape("space", ranks=(2, 0, 1, 3), least=1), pick.one_of("training", True, False)
    if training and samples * math.prod(space) < 2:
        samples = 2
    attrs = {"training": training, "momentum": pick.one_of("momentum", 0.1, 1.0, 0.0, 0.001)}
    return _by_channel(pick, samples, channels, space) | dict.fromkeys(_RUNNING, (channels,)) | attrs


def _rms_norm(pick: Picker) -> dict[str, Any]:
    rows, features = pick.shape("rows", ranks=(2, 0, 1)), pick.shape("features", ranks=(1, 2, 3), least=1)
    begin = -len(features) if pick.one_of("negative axis", True, False) else len(rows)
    attrs = {"epsilon": pick.one_of("epsilon", *_EPSILONS), "begin_norm_axis": begin}
    return {"x": rows + features, "scale": features, **attrs}


def _layer_norm(pick: Picker) -> dict[str, Any]:
    call = _rms_norm(pick)
    return call | {"bias": call["scale"]}


def _add_norm(pick: Picker, *weights: str) -> dict[str, Any]:
    x = pick.shape("rows", ranks=(2, 0, 1)) + pick.shape("features", ranks=(1,), least=1)
    return {
        "x": x,
        "residual": x,
        **dict.fromkeys(weights, x[-1:]),
        "epsilon": pick.one_of("epsilon", *_EPSILONS),
    }


def _other_denominators(norm: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """Each is `norm` with an epsilon for every group, chosen to make √(variance + ε) the other formula."""

    def unbiased(x: Any, *weights: Any, epsilon: Any, **attrs: Any) -> Any:
        variance = norm(x, epsilon=epsilon, **attrs)[2]
        surplus = variance / (x.size // max(variance.size, 1) - 1)
        y, mean, _ = norm(x, *weights, epsilon=epsilon + surplus[..., None], **attrs)
        return y, mean, variance + surplus

    def outside(x: Any, *weights: Any, epsilon: Any, **attrs: Any) -> Any:
        deviation = np.sqrt(norm(x, epsilon=epsilon, **attrs)[2])[..., None]
        return norm(x, *weights, epsilon=epsilon * (2 * deviation + epsilon), **attrs)

    return {"the unbiased variance": unbiased, "epsilon outside the root": outside}


def _per_channel(formula: Callable[..., Any]) -> Callable[..., Any]:
    """A formula for group_norm, as one for instance_norm."""
    return lambda x, *weights, data_layout, epsilon: formula(
        x,
        *weights,
        groups=x.shape[1 if data_layout == "NCHW" else -1],
        data_layout=data_layout,
        epsilon=epsilon,
    )[0]


def _rms_with_epsilon_outside(x: Any, scale: Any, *, epsilon: Any, begin_norm_axis: int) -> Any:
    axes = tuple(range(begin_norm_axis % x.ndim, x.ndim))
    return (
        x
        / (np.sqrt(np.mean(np.square(x), axis=axes, keepdims=True)) + epsilon)
        * (1 if scale is None else scale)
    )


def _with_biased_running_variance(x: Any, mean: Any, variance: Any, *weights: Any, **attrs: Any) -> Any:
    y, new_mean, unbiased = reference.batch_norm(x, mean, variance, *weights, **attrs)
    from_batch = (unbiased - (1 - attrs["momentum"]) * variance) * attrs["training"]
    return y, new_mean, unbiased - from_batch / (x.size // mean.size)


_SHORT_SCALE = {"a scale that is too short": {"scale": (3,)}}
_ROWS = {
    "GPT-2": shaped("rows", 1, 1024) | shaped("features", 768),
    "Llama": shaped("rows", 1, 256) | shaped("features", 4096),
}
_RESNET = {"ResNet-50, stem": {"channels": 64, **shaped("space", 112, 112)}}
# Welford's update and a folded scale and shift turn into NaN what the formula leaves infinite.
_norm = partial(Op, mixed=("scale", "bias"), unspecified=INFINITIES, invalid=_SHORT_SCALE)
_with_statistics = partial(
    _norm, outputs=("y", "mean", "variance"), roles={"mean": "accumulator", "variance": "accumulator"}
)
_with_residual = partial(_norm, outputs=("y", "total"), models=_ROWS)

OPS = (
    _with_statistics(
        reference.group_norm,
        _group_norm,
        lookalikes=_other_denominators(reference.group_norm),
        invalid={**_SHORT_SCALE, "channels that do not divide into the groups": {"groups": 4}},
        models={
            "ResNet-50, in 32 groups": {"groups": 32, "channels per group": 8, **shaped("space", 56, 56)}
        },
    ),
    _with_statistics(
        reference.layer_norm, _layer_norm, lookalikes=_other_denominators(reference.layer_norm), models=_ROWS
    ),
    _norm(
        reference.rms_norm,
        _rms_norm,
        mixed=("scale",),
        lookalikes={"epsilon outside the root": _rms_with_epsilon_outside},
        models=_ROWS,
    ),
    _norm(
        reference.instance_norm,
        _instance_norm,
        lookalikes={name: _per_channel(f) for name, f in _other_denominators(reference.group_norm).items()},
        models=_RESNET,
    ),
    _norm(
        reference.batch_norm,
        _batch_norm,
        outputs=("y", *_RUNNING),
        roles=dict.fromkeys(_RUNNING, "accumulator"),
        domains={"running_variance": (0, math.inf)},
        updated=_RUNNING,
        interpolation_weights=("momentum",),
        lookalikes={
            "a biased running variance": _with_biased_running_variance,
            "momentum as the share that is kept": lambda *inputs, momentum, **attrs: reference.batch_norm(
                *inputs, momentum=1 - momentum, **attrs
            ),
        },
        models=_RESNET,
    ),
    _with_residual(reference.add_rms_norm, lambda pick: _add_norm(pick, "scale"), mixed=("scale",)),
    _with_residual(reference.add_layer_norm, lambda pick: _add_norm(pick, "scale", "bias")),
)
