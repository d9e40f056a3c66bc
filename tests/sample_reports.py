"""Reports for the tests of what shows them: one of a real search, and others built field by field."""

from functools import cache
from itertools import product

import numpy as np

from opproof.harness import ConformanceError, check_op
from opproof.harness.core.result import Coverage, Evidence, Failure, Listed, Picture, Report, Result

DTYPES = ("float64", "float32", "float16", "bfloat16")
HOSTILE = (
    "</pre></title><img src=x><script>alert(1)</script>]]>\"'&amp;[red] \x00\x1b[2J\r\x9b\u202e\udc80\uffff"
)
HOSTILE_SHOWN = HOSTILE.split(" \x00")[0] + r" \x00\x1b[2J\r\x9b\u202e\udc80\uffff"


def relu_without_its_tail(x):
    y = np.maximum(x, np.zeros_like(x))
    if x.dtype == np.float32 and x.ndim and x.shape[-1] > 8:
        y[..., -1] = -1
    return y


@cache
def searched():
    """It passes in float64, and in float32 is wrong at the end of each long row."""
    try:
        check_op("relu", relu_without_its_tail, dtypes=["float64", "float32"], effort="quick", seed=7)
    except ConformanceError as error:
        return error.report
    raise AssertionError("the fault was not found")


def result(status, place="own:cpu", op="relu", dtype="float32", **fields):
    message = f"{op} {dtype} on {place}: output y is wrong\n  x (9)\n  y[8] is 0, expected 1"
    listed = Listed("list.toml, entry 1", None, "It forgets the tail.", 3, 3)
    usual = {
        "passed": {"cases": 9, "evidence": {"y": Evidence(90, 0, 0, 1e-7, 0.25)}},
        "known": {"cases": 9, "known": (listed,)},
        "failed": {"cases": 9, "failures": (Failure("output", message).with_rerun("opproof replay a.npz"),)},
        "crashed": {"cases": 9, "failures": (Failure("error", f"{op} {dtype} on {place}: it crashed"),)},
        "inconclusive": {"cases": 2, "lacking": ("only 2 cases ran; state the kernel's sizes with shapes=",)},
        "unsupported": {"notes": (f"{place} has no {op}",)},
    }
    return Result(place, op, dtype, status, **{**usual[status], **fields})


def of_every_status(**fields):
    statuses = ("passed", "known", "failed", "crashed", "inconclusive", "unsupported")
    return Report(tuple(result(status, op=f"op_{status}") for status in statuses), 3, "quick", **fields)


def hostile():
    """With markup and control characters in every string."""
    text = HOSTILE
    picture = Picture(text, (2,), 0, 1, (".#",), text)
    failure = Failure(text, f"{text}\n  {text}\n  {text}", case=text, picture=picture).with_rerun(text)
    fields = {
        "evidence": {text: Evidence(1, 0, 0, None, 0.0, 0.0, {text: [text]})},
        "notes": (f"no huge call: {text}",),
        "known": (Listed(text, text, text, 1, 1, 1),),
        "coverage": Coverage((1,), layouts=(text,), attributes={text: (text,)}, calls={text: 1}),
        "versions": {text: text},
        "device": text,
        "device_kernels": (text,),
        "emulated": True,
    }
    results = (
        result("failed", text, text, text, failures=(failure,), **fields),
        result("known", text, text, "float32", **fields),
        result("inconclusive", text, text, "float64", lacking=(text,)),
    )
    return Report(results, 0, text, missing=((text, text, "float16"),), named_dtypes=((text, text + "2"),))


def large(places=10, ops=80):
    """A whole catalogue on many places, with a failure in every eleventh check."""
    targets = product((f"framework{i}:cpu:mode" for i in range(places)), range(ops), DTYPES)
    statuses = ("failed", "known", "unsupported", *["passed"] * 8)
    results = (
        result(statuses[i % 11], place, f"check_finite_and_scale{op:02}", dtype)
        for i, (place, op, dtype) in enumerate(targets)
    )
    return Report(tuple(results), 0, "standard")
