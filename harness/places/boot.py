"""The script that a worker starts as, in an interpreter that may never have heard of opproof.

Arguments: the socket, the lifeline, and as JSON the modules that the parent lends.
"""

from __future__ import annotations

import sys

# This folder's modules must not shadow a framework's.
if not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

import json
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any


class Lent:
    """Finds the named modules where the parent has them, and nothing that lies beside them."""

    def __init__(self, homes: Mapping[str, Any]) -> None:
        self._homes = homes

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._homes:
            return None
        file, folders = self._homes[name]
        if file:
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = folders
        return namespace


def main(socket: str, lifeline: str, lent: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"a worker needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    overriding, missing = json.loads(lent)
    sys.meta_path = [Lent(overriding), *sys.meta_path, Lent(missing)]
    del sys.argv[1:]

    from opproof.harness.places.watchdog import fork_under_watchdog

    fork_under_watchdog(int(lifeline), int(socket))

    from opproof.harness.places.server import serve

    serve(int(socket))


if __name__ == "__main__":
    main(*sys.argv[1:])
