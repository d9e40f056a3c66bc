"""Install the last commit in an empty environment, and use it from a folder that has look-alike modules.

python .ci/check_install.py [--source wheel|git] [--whole EFFORT] [-n WORKERS]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("harness", "impl", "reference", "suites")
# Numba compiles for each op on first use, so the short run has few.
SHORT = {"op": "sigmoid", "dtype": "float32", "effort": "quick"}
SHORT_TESTS = "test_op_conforms or test_layer_behaviours or test_user"

USERS_FILES = {
    **{f"{name}.py": "IS_THE_USERS = True\n" for name in PACKAGES},
    "conftest.py": """
import harness, suites

def pytest_addoption(parser):
    parser.addoption("--dtype")
""",
    "test_user.py": """
def test_own_modules_are_not_shadowed():
    import harness, impl, reference, suites

    assert all(module.IS_THE_USERS for module in (harness, impl, reference, suites))
""",
    # mypy fails if an ignore is unused, and so if these names have no types.
    "typed_use.py": """
import numpy as np
from opproof.harness import chek_op  # type: ignore[attr-defined]
from opproof.harness import check_op

check_op("abs", np.abs, seed="one")  # type: ignore[arg-type]
""",
}


def run(*command: str | Path, cwd: Path) -> None:
    print("+", *command, flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run(command, cwd=cwd, env=environment).returncode:
        sys.exit("check_install: that command failed")


def built_wheel(scratch: Path) -> Path:
    """By way of the sdist, so that a file that it lacks is missed here too."""
    run("git", "clone", "-q", ROOT, "source", cwd=scratch)
    run(sys.executable, "-m", "build", "-qq", "--no-isolation", "--outdir", "dist", "source", cwd=scratch)
    (wheel,) = scratch.glob("dist/*.whl")
    tracked = subprocess.check_output(["git", "ls-files", *PACKAGES], cwd=scratch / "source", text=True)
    expected = {f"opproof/{name}" for name in (*tracked.splitlines(), "__init__.py", "py.typed")}
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    faults = [f"lacks {name}" for name in sorted(expected - names)]
    faults += [f"has the stray file {name}" for name in sorted(names - metadata - expected)]
    if not any(name.endswith("/LICENSE") for name in metadata):
        faults.append("lacks the licence")
    if faults:
        sys.exit("\n".join(f"check_install: the wheel {fault}" for fault in faults))
    return wheel


def use(scripts: Path, folder: Path, *, whole: str | None, workers: str) -> None:
    folder.mkdir()
    for name, text in USERS_FILES.items():
        (folder / name).write_text(text)
    selection = {"effort": whole} if whole else SHORT
    flags = [f"--{name}={value}" for name, value in selection.items()]
    run(scripts / "opproof", "run", "-n", workers, *flags, "--json", "report.json", cwd=folder)
    if not any(r["status"] == "passed" for r in json.loads((folder / "report.json").read_text())["results"]):
        sys.exit("check_install: the report holds no pass")

    flags = [f"--opproof-{name}={value}" for name, value in selection.items()]
    flags += [] if whole else ["-k", SHORT_TESTS]
    flags += [] if workers == "1" else ["-n", workers]
    run(scripts / "pytest", "-q", *flags, "--pyargs", "opproof.suites", "test_user.py", cwd=folder)

    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", str(scripts / "python")]
    run(*mypy, "typed_use.py", cwd=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=("wheel", "git"), default="wheel")
    parser.add_argument("--whole", metavar="EFFORT", help="run every op and suite, at this effort")
    parser.add_argument("-n", dest="workers", default="1")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="opproof-install-") as name:
        scratch = Path(name)
        source = built_wheel(scratch) if options.source == "wheel" else f"git+{ROOT.as_uri()}"
        run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=scratch)
        scripts = scratch / "venv/bin"
        pip = [sys.executable, "-m", "pip", "--python", str(scripts / "python")]
        run(*pip, "install", "-qq", "--no-compile", source, cwd=scratch)
        use(scripts, scratch / "project", whole=options.whole, workers=options.workers)


if __name__ == "__main__":
    main()
