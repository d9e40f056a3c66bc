"""PyTorch's process-wide settings. Scripts borrow the functions that set them."""

import sys
from typing import Any

import torch

from ...places.settings import Setting


def set_default_dtype(name: str) -> None:
    torch.set_default_dtype(getattr(torch, name))


def set_deterministic(mode: int) -> None:
    # As torch.use_deterministic_algorithms, which takes a second to import the compiler.
    torch.set_deterministic_debug_mode(mode)


def set_threads(count: int) -> None:
    torch.set_num_threads(count)


def set_grad_mode(is_on: bool) -> None:
    torch.set_grad_enabled(is_on)


def set_onednn(is_on: bool) -> None:
    torch.backends.mkldnn.enabled = is_on  # type: ignore[assignment]


def _flag(owner: Any, name: str) -> Setting:
    return Setting(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))


def _autocast(device: str) -> Setting:
    return Setting(
        lambda: torch.is_autocast_enabled(device), lambda on: torch.set_autocast_enabled(device, on)
    )


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


def _precisions() -> dict[str, Setting]:
    """From 2.9 on, the older flags raise once the newer have been set."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return {
            "float32 matmul precision": Setting(
                torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
            ),
            "cudnn.allow_tf32": _flag(backends.cudnn, "allow_tf32"),
        }
    owners = (
        backends,
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )

    def restore(precisions: list[str]) -> None:
        torch.set_float32_matmul_precision("high" if precisions[1] == "tf32" else "highest")
        backends.cudnn.allow_tf32 = precisions[2] == "tf32"
        for owner, precision in zip(owners, precisions, strict=True):
            owner.fp32_precision = precision

    return {"float32 precision": Setting(lambda: [owner.fp32_precision for owner in owners], restore)}


_SMALLEST_NORMAL = sys.float_info.min

SETTINGS = {
    "default dtype": Setting(
        lambda: str(torch.get_default_dtype()).removeprefix("torch."), set_default_dtype
    ),
    "default device": Setting(torch.get_default_device, _set_default_device),
    "grad mode": Setting(torch.is_grad_enabled, set_grad_mode),
    "anomaly detection": Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "deterministic algorithms": Setting(torch.get_deterministic_debug_mode, set_deterministic),
    "threads": Setting(torch.get_num_threads, set_threads),
    "flush denormal": Setting(lambda: not _SMALLEST_NORMAL / 2, torch.set_flush_denormal),
    "random seed": Setting(torch.initial_seed, torch.manual_seed),
    "mkldnn.enabled": Setting(lambda: torch.backends.mkldnn.enabled, set_onednn),
    **{
        f"cudnn.{name}": _flag(torch.backends.cudnn, name)
        for name in ("enabled", "benchmark", "deterministic")
    },
    **{f"{device} autocast": _autocast(device) for device in ("cpu", "cuda")},
    **_precisions(),
}
