"""The end of a pytest session: its report is written, and has its say in the exit status."""

import pytest

from ..errors import UsageError
from ..report_files import ReportFiles
from .coordinator import Coordinator
from .signals import uninterrupted


def end_session(
    session: pytest.Session, coordinator: Coordinator, *, has_conformance_tests: bool
) -> list[str]:
    """Returns what the user should be told."""
    complaints = []
    with uninterrupted():
        # An interrupted session may not have come as far as its conformance tests.
        if not has_conformance_tests and session.exitstatus != pytest.ExitCode.INTERRUPTED:
            coordinator.expect([])
        report = coordinator.report()
        try:
            coordinator.files.write(report)
        except UsageError as error:
            complaints.append(str(error))
    # A shard may hold nothing that its place supports.
    if {result.status for result in report.results} == {"unsupported"} and not report.shard:
        complaints.append("nothing to check: every selected op is unsupported")
    if complaints and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.USAGE_ERROR
    if not (report.results or report.missing or report.shard) and coordinator.files != ReportFiles():
        complaints.append(
            "the report is empty: it holds the tests of `--pyargs opproof.suites`, and none ran"
        )
    return complaints + [f"the report is incomplete: {report.incompleteness}"] * (not report.complete)
