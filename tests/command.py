"""The `opproof` command in this process, which saves the seconds of starting it, and pytest in another."""

import os
import subprocess
import sys
from unittest.mock import patch

import pytest

from opproof.harness.cli.commands import main
from opproof.harness.places.worker import stop_workers


def exit_status_of(*arguments):
    with (
        patch.dict(os.environ),
        patch("sys.argv", ["opproof", *map(str, arguments)]),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    stop_workers()
    return ended.value.code


def pytest_with(*arguments):
    """With no other plugin, since Hypothesis's costs more than the rest of the run."""
    ours = (
        "--disable-plugin-autoload",
        "-p",
        "opproof.harness.running.plugin",
        "-p",
        "no:cacheprovider",
        "-q",
    )
    return subprocess.run(
        [sys.executable, "-B", "-m", "pytest", *ours, *arguments], capture_output=True, text=True
    )


def conformance(*flags):
    """pytest's arguments for these options of `opproof run`."""
    return ["--pyargs", "opproof.suites.test_conformance", *(f.replace("--", "--opproof-") for f in flags)]
