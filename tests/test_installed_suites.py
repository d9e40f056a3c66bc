import subprocess
import sys
from pathlib import Path

import pytest

NAMES = ("harness", "impl", "reference", "suites")
PLUGINS = ("opproof.harness.running.plugin", "opproof.harness.running.collecting")


@pytest.mark.full
@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_the_bundled_suites_leave_a_users_modules_of_the_same_names(mode):
    for name in NAMES:
        Path(f"{name}.py").write_text("IS_THE_USERS = True\n")
    Path("test_own.py").write_text(
        f"def test_own():\n    assert all(__import__(name).IS_THE_USERS for name in {NAMES})\n"
    )
    plugins = ["--disable-plugin-autoload", *(f"-p{name}" for name in PLUGINS)]
    tests = ["--pyargs", "opproof.suites.test_layer_behaviours", "test_own.py"]
    command = [sys.executable, "-m", "pytest", f"--import-mode={mode}", *plugins, *tests]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
