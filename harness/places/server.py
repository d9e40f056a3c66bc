"""Inside a worker: answers one message at a time, until the socket closes."""

import contextlib
import os
import pkgutil
import socket
import warnings
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from ..core.errors import UsageError
from ..core.seam import Raised
from .backend import Backend, Kernel
from .calls import Call, Start
from .driver import Driver
from .runner import Runner
from .scripts.orders import WriteScript
from .user_code import load_functions
from .wire import LENGTH, Inquire, Load, Open, Run, TakeLaunches, basic_versions, decode, encode


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    # Empty and invalid calls are made on purpose.
    warnings.simplefilter("ignore")
    session = _Session()
    with (
        socket.socket(fileno=descriptor) as parent,
        parent.makefile("rb") as messages,
        contextlib.suppress(ConnectionError),
    ):
        while header := messages.read(LENGTH.size):
            body = messages.read(*LENGTH.unpack(header))
            try:
                answer = encode(session.answer(decode(body)))
            except Exception as error:
                # A kernel's own exceptions are in its reply. Here, not even the operands could be moved.
                kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
                answer = encode(Raised(f"{kind}{error}", crashed=True))
            parent.sendall(answer)


class _Session:
    _backend: Backend
    _kernels: Mapping[str, Kernel]
    _user_code: Mapping[str, Kernel]

    def answer(self, message: object) -> Any:
        match message:
            case Run(kernel, request):
                return Runner(self._backend, self._kernels[kernel], self._user_code.get("vjp"))(request)
            case Start() | Call():
                return self._driver(message)
            case WriteScript():
                from .scripts.writing import script_for  # here, since every crash costs a new worker

                return script_for(self._backend, self._kernels, message)
            case TakeLaunches():
                return self._backend.take_launches()
            case Inquire(backend, device):
                return *_availability(pkgutil.resolve_name(backend), device), basic_versions()
            case Open(backend, device, mode):
                self._backend = pkgutil.resolve_name(backend)(device, mode)
            case Load(user_code):
                self._user_code = dict(zip(user_code, load_functions([*user_code.values()]), strict=True))
                self._kernels = self._user_code or self._backend.kernels()
                return list(self._kernels)
        return None

    @cached_property
    def _driver(self) -> Driver:
        make, make_scaler = map(self._user_code.get, ("make", "make_scaler"))
        return Driver(self._backend.open_training(), make, make_scaler)


def _availability(backend: type[Backend], device: str) -> tuple[str | None, str | None]:
    # The backend's own advice, to install an extra of opproof, does not suit another environment.
    if backend.requires and not find_spec(backend.requires):
        return f"{backend.requires} is not installed", None
    return backend.why_unavailable(device), backend.installed_version()
