"""The `opproof` command in this process, which saves the seconds that starting it takes."""

import os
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
