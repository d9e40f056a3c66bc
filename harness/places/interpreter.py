"""A backend in the interpreter that runs it: how it gets there, and whether its framework is there."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points

from .backend import Backend
from .hardware import machine_memory
from .process import SECONDS_TO_START, Died, Process
from .seam import Raised
from .wire import Inquire, basic_versions


@dataclass(frozen=True)
class Installation:
    backend: type[Backend]
    python: str | None  # None for this one

    @property
    def address(self) -> str:
        return f"{self.backend.__module__}:{self.backend.__qualname__}"

    def start(self) -> Process:
        return Process(self.python, _modules_of(self.backend))

    def why_unavailable(self, device: str) -> str | None:
        if self.python is None:
            return self.backend.why_unavailable(device)
        reason = _inquire(self, device)[0]
        return reason and f"in {self.python}, {reason}"

    def version(self, device: str) -> str | None:
        return self.backend.installed_version() if self.python is None else _inquire(self, device)[1]

    def versions(self, device: str) -> dict[str, str]:
        """Those of Python, NumPy and the framework."""
        basic = basic_versions() if self.python is None else _inquire(self, device)[2]
        name, framework = self.backend.requires, self.version(device)
        return {**basic, name: framework} if name and framework else {**basic}


@cache
def _inquire(installation: Installation, device: str) -> tuple[str | None, str | None, dict[str, str]]:
    try:
        process = installation.start()
        answer = process.ask(Inquire(installation.address, device), SECONDS_TO_START, machine_memory())
    except Died as death:
        return f"a worker cannot start: {death}", None, {}
    process.stop()
    is_raised = isinstance(answer, Raised)
    return (f"the backend cannot be loaded: {answer.message}", None, {}) if is_raised else answer


@cache
def _modules_of(backend: type[Backend]) -> frozenset[str]:
    """The top-level modules of a third party's package, but never the framework itself."""
    home = backend.__module__.partition(".")[0]
    if home == "opproof":
        return frozenset()
    modules = {home}
    for entry_point in entry_points(group="opproof.backends"):
        if entry_point.dist and entry_point.module.partition(".")[0] == home:
            modules.update((entry_point.dist.read_text("top_level.txt") or "").split())
            sources = (file for file in entry_point.dist.files or () if file.suffix == ".py")
            modules.update(file.parts[0].removesuffix(".py") for file in sources)
    return frozenset(filter(str.isidentifier, modules)) - {(backend.requires or "").partition(".")[0]}
