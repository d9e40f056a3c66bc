"""Judges any implementation of an op against its NumPy reference.

Names load on first use: a place's adapter must be importable without Hypothesis or SciPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.kernels import accuracy_check, check_kernel
    from .api.models import check_model
    from .api.ops import check_op, check_result
    from .api.optest import OpTest, skip_check_grad_ci
    from .api.optest.slots import (
        CPUPlace,
        CUDAPlace,
        OpType,
        convert_float_to_uint16,
        convert_uint16_to_float,
    )
    from .api.optimizers import check_optimizer, check_scaler
    from .api.places import compare_places
    from .core.catalogue import OptimizerModel
    from .core.choices import Picker
    from .core.op import Op
    from .core.result import ConformanceError, InconclusiveError, Report
    from .inputs.case import Case
    from .inputs.strategy import cases
    from .places.backend import Backend, Convention
    from .places.hardware import Device
    from .places.training import Training

__all__ = [
    "Backend",
    "CPUPlace",
    "CUDAPlace",
    "Case",
    "ConformanceError",
    "Convention",
    "Device",
    "InconclusiveError",
    "Op",
    "OpTest",
    "OpType",
    "OptimizerModel",
    "Picker",
    "Report",
    "Training",
    "accuracy_check",
    "cases",
    "check_kernel",
    "check_model",
    "check_op",
    "check_optimizer",
    "check_result",
    "check_scaler",
    "compare_places",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "skip_check_grad_ci",
]

_HOMES = {
    "api.optest": ("OpTest", "skip_check_grad_ci"),
    "api.optest.slots": (
        "CPUPlace",
        "CUDAPlace",
        "OpType",
        "convert_float_to_uint16",
        "convert_uint16_to_float",
    ),
    "api.kernels": ("accuracy_check", "check_kernel"),
    "api.models": ("check_model",),
    "api.ops": ("check_op", "check_result"),
    "api.places": ("compare_places",),
    "core.catalogue": ("OptimizerModel",),
    "core.choices": ("Picker",),
    "core.op": ("Op",),
    "core.result": ("ConformanceError", "InconclusiveError", "Report"),
    "inputs.case": ("Case",),
    "inputs.strategy": ("cases",),
    "places.backend": ("Backend", "Convention"),
    "places.hardware": ("Device",),
    "places.training": ("Training",),
    "api.optimizers": ("check_optimizer", "check_scaler"),
}


def _load(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would take any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
