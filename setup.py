"""The one build step that pyproject.toml cannot state."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithParentPackage(build_py):
    """Without `opproof/__init__.py`, pytest imports our suites as `suites`, over a user's own modules.

    An editable install stays a namespace, which is how import-linter finds the four packages. There
    the plugin in harness/running/collecting.py names the suites.
    """

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            parent = Path(self.build_lib, "opproof")
            (parent / "__init__.py").write_text('"""A conformance suite for deep-learning ops."""\n')
            (parent / "py.typed").touch()


setup(cmdclass={"build_py": BuildWithParentPackage})
