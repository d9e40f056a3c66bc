"""Inside a worker: answers one message at a time, until the socket closes."""

import contextlib
import os
import pkgutil
import socket
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, BinaryIO

from ..core.errors import UsageError
from ..core.seam import Raised
from .backend import Backend, Kernel
from .calls import Call, Start
from .driver import Driver
from .guards import Guarded
from .modules import holdings, module_behind
from .runner import Runner
from .scripts.orders import WriteScript
from .training import Training
from .user_code import load_functions
from .wire import (
    LENGTH,
    Inquire,
    Inquiry,
    Invoke,
    ListTensors,
    Load,
    Open,
    OwnError,
    Run,
    TakeLaunches,
    basic_versions,
    decode,
    encode,
)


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
            session.has_called = False
            try:
                answer = encode(session.answer(decode(_body(messages, *LENGTH.unpack(header)))))
            except Exception as error:
                answer = encode(session.blamed(error))
            parent.sendall(answer)


def _body(messages: BinaryIO, size: int) -> bytes:
    try:
        return messages.read(size)
    except MemoryError:
        # The parent listens only once it has sent all.
        while size and (dropped := messages.read(min(size, 2**16))):
            size -= len(dropped)
        raise


class _Session:
    has_called = False  # a kernel, in answer to this message
    _backend: Backend
    _kernels: Mapping[str, Kernel]
    _user_code: Mapping[str, Kernel]

    def answer(self, message: object) -> Any:
        match message:
            case Run(kernel, request, binding) if binding:
                code = self._kernels[kernel]
                return binding.run(self._backend, partial(self._call, code), module_behind(code), request)
            case ListTensors(kernel):
                return holdings(self._backend, self._kernels[kernel], module_behind(self._kernels[kernel]))
            case Run(kernel, request):
                watched = partial(self._call, self._kernels[kernel])
                return Runner(self._backend, watched, self._user_code.get("vjp"))(request)
            case Start() | Call():
                return self._driver(message)
            case WriteScript():
                from .scripts.writing import script_for  # here, since every crash costs a new worker

                return script_for(self._backend, self._kernels, message)
            case Invoke(function, arguments):
                return pkgutil.resolve_name(function)(*arguments)
            case TakeLaunches():
                return self._backend.take_launches()
            case Inquire(backend, device):
                return _inquiry(pkgutil.resolve_name(backend), device)
            case Open(backend, device, mode):
                self._backend = pkgutil.resolve_name(backend)(device, mode)
            case Load(user_code):
                self._user_code = dict(zip(user_code, load_functions([*user_code.values()]), strict=True))
                self._kernels = self._user_code or self._backend.kernels()
                return list(self._kernels)
        return None

    def _call(self, kernel: Kernel, /, *inputs: Any, **attrs: Any) -> Any:
        self.has_called = True
        return kernel(*inputs, **attrs)

    def blamed(self, error: Exception) -> Raised | OwnError:
        """A kernel's own exceptions are in its reply. It is still to blame for what it has left unusable."""
        if isinstance(error, UsageError):
            return OwnError(str(error), is_refusal=True)
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, MemoryError):
            return OwnError(message, is_memory=True)
        callers = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_backend = any(isinstance(caller, Backend | Training) for caller in callers)
        in_operand = in_backend or any(isinstance(caller, Guarded) for caller in callers)
        if (self.has_called and in_operand) or self._has_lost_device():
            return Raised(message, crashed=True)
        is_adapters = in_backend and isinstance(error, ImportError | AttributeError)
        return OwnError(message, "".join(traceback.format_exception(error)), is_adapters=is_adapters)

    def _has_lost_device(self) -> bool:
        try:
            if hasattr(self, "_backend"):
                self._backend.synchronize()
        except Exception:
            return True
        return False

    @cached_property
    def _driver(self) -> Driver:
        make, make_scaler = map(self._user_code.get, ("make", "make_scaler"))
        training = self._backend.open_training()
        if not make:
            # An adapter that names a class which the framework lacks must not fail as the first call.
            with contextlib.suppress(NotImplementedError):
                training.optimizers()
        return Driver(training, make, make_scaler)


def _inquiry(backend: type[Backend], device: str) -> Inquiry:
    # The backend's own advice, to install an extra of opproof, does not suit another environment.
    if backend.requires and not find_spec(backend.requires):
        return Inquiry(f"{backend.requires} is not installed")
    found = Inquiry(backend.why_unavailable(device), backend.installed_version(), basic_versions())
    if found.why_unavailable or backend.is_listed(device):
        return found
    try:
        opened = backend(device)
    except UsageError as error:
        return replace(found, why_unavailable=str(error))
    return replace(found, model=opened.own_model(), is_dense=opened.is_dense)
