"""Fused layers and recurrences. `how` names an honest way, or one fault."""

import numpy as np
from scipy.special import expit

from .variant import HALF, computed, joined, with_faults


def add_rms_norm(how, x, residual, scale, *, epsilon):
    total = computed(x) + computed(residual)
    used = computed(total.astype(x.dtype)) if how == "from-the-stored-sum" else total
    measured = computed(x) if how == "norm-of-x-alone" else used
    squares = (
        computed(np.square(measured.astype(x.dtype))) if how == "squares-in-half" else np.square(measured)
    )
    y = used / np.sqrt(squares.mean(axis=-1, keepdims=True) + epsilon) * computed(scale)
    return y.astype(x.dtype), (residual.copy() if how == "residual-not-updated" else total.astype(x.dtype))


def causal_conv1d(how, x, weight, bias, *, activation):
    taps, length = weight.shape[1], x.shape[2]
    past = np.pad(
        computed(x),
        [(0, 0), (0, 0), (taps - 1, 0)],
        "edge" if how == "past-repeats-the-first" else "constant",
    )
    weight = computed(weight)[:, :: -1 if how == "taps-reversed" else 1]
    y = sum(past[..., i : i + length] * weight[:, i, None] for i in range(taps))
    y = y if bias is None else y + computed(bias)[:, None]
    return (y * expit(y) if activation else y).astype(x.dtype)


def selective_scan(how, x, delta, a, b, c, d, *, delta_softplus):
    wide, delta, a, b, c = map(computed, (x, delta, a, b, c))
    delta = np.logaddexp(delta, 0) if delta_softplus else delta
    state, y = np.zeros((len(x), *a.shape), wide.dtype), np.zeros_like(wide)
    for t in range(x.shape[2]):
        state *= not (how == "state-lost-between-chunks" and t % 256 == 0)
        step = delta[..., t, None]
        state = (
            np.exp(step * a) * state
            + (1 if how == "input-without-delta" else step) * b[:, None, :, t] * wide[..., t, None]
        )
        y[..., t] = (state * c[:, None, :, t]).sum(axis=-1)
    return (y if d is None else y + computed(d)[:, None] * wide).astype(x.dtype)


def lstm_cell(how, x, hidden, cell, input_weight, hidden_weight, bias):
    gates = computed(x) @ computed(input_weight).T + computed(hidden) @ computed(hidden_weight).T
    i, f, g, o = np.split(gates if bias is None else gates + computed(bias), 4, axis=-1)
    g, o = (o, g) if how == "gates-in-another-order" else (g, o)
    new = expit(f + (how == "forget-bias-of-one")) * computed(cell) + expit(i) * np.tanh(g)
    return (expit(o) * np.tanh(new)).astype(x.dtype), new.astype(x.dtype)


def linear_cross_entropy(how, x, weight, labels, *, ignore_index, reduction):
    logits, counted = computed(x) @ computed(weight).T, labels != ignore_index
    logits = computed(logits.astype(x.dtype)) if how == "logits-stored" else logits
    shifted = logits - (0 if how == "no-peak" else logits.max(axis=-1, keepdims=True))
    losses = np.where(
        counted, np.log(np.exp(shifted).sum(axis=-1)) - shifted[np.arange(len(x)), labels * counted], 0
    )
    count = logits.dtype.type(len(x) if how == "mean-counts-ignored" else counted.sum())
    return np.asarray({"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]).astype(
        x.dtype
    )


def kl_div(how, x, target, *, reduction, log_target):
    wide, target = computed(x), computed(target)
    logs = (
        target
        if log_target
        else np.log(target if how == "log-of-zero" else np.where(target > 0, target, target + 1))
    )
    losses = (np.exp(target) if log_target else target) * (logs - wide)
    count = {"batchmean": x.size if how == "batchmean-over-elements" else len(x), "mean": x.size}.get(
        reduction, 1
    )
    return np.asarray(losses if reduction == "none" else losses.sum() / count).astype(x.dtype)


HONEST, PLANTED = joined(
    with_faults(
        "add_rms_norm",
        add_rms_norm,
        ways=["from-the-stored-sum"],
        faults=("norm-of-x-alone", "residual-not-updated"),
    ),
    ([], with_faults("add_rms_norm", add_rms_norm, faults=["squares-in-half"], fault_dtypes=HALF[:1])[1]),
    with_faults("causal_conv1d", causal_conv1d, faults=("past-repeats-the-first", "taps-reversed")),
    with_faults(
        "selective_scan", selective_scan, faults=("state-lost-between-chunks", "input-without-delta")
    ),
    with_faults("lstm_cell", lstm_cell, faults=("gates-in-another-order", "forget-bias-of-one")),
    with_faults(
        "linear_cross_entropy",
        linear_cross_entropy,
        ways=["logits-stored"],
        faults=("no-peak", "mean-counts-ignored"),
    ),
    with_faults("kl_div", kl_div, faults=("log-of-zero", "batchmean-over-elements")),
)
