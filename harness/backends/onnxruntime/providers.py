"""From a device's name to an execution provider, which is built in or a plug-in."""

import pkgutil
from importlib import import_module

import onnxruntime

from ...core.errors import UsageError
from .ops import devices_of

_PACKAGE, _ENDING = "onnxruntime_ep_", "ExecutionProvider"


def provider_named(device: str) -> tuple[str, int, str]:
    """Its full name, the index of the device, and the module of a plug-in."""
    kind, _, index = device.partition(":")
    modules = dict.fromkeys(onnxruntime.get_available_providers(), "")
    for module in pkgutil.iter_modules():
        if module.name == _PACKAGE + kind:
            modules[import_module(module.name).get_ep_name()] = module.name
    for name, module_name in modules.items():
        if name.removesuffix(_ENDING).lower() == kind:
            if module_name and len(found := devices_of(name, module_name)) <= int(index or 0):
                raise UsageError(f"{name} finds {len(found)} devices on this machine")
            return name, int(index or 0), module_name
    names = ", ".join(name.removesuffix(_ENDING) for name in modules)
    raise UsageError(
        f"ONNX Runtime has no provider {kind!r}, and no {_PACKAGE}{kind} is installed; it has {names}"
    )
