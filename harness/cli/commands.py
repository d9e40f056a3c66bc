"""The subcommands. Each imports what it needs, so that `--help` is quick."""

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import UsageError
from ..places.isolation import DEFAULT_TIMEOUT, variables_for
from ..report import Report
from ..report_files import ReportFiles, chosen_known

CONFORMS, DOES_NOT_CONFORM, COULD_NOT_RUN = 0, 1, 2

app = typer.Typer(
    help="Check deep-learning ops against NumPy references, with derived tolerances.",
    epilog="Exit status: 0 conforms, 1 does not, 2 could not run.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Dtypes = Annotated[list[str] | None, Option(help="A dtype to check; repeatable.  [default: all]")]
Effort = Annotated[str, Option(help="quick, standard or deep.")]
Seed = Annotated[int, Option(help="Fixes the generated inputs.")]
Workers = Annotated[int, Option("-n", min=1, help="Processes to run in.")]
JsonFile = Annotated[Path | None, Option("--json", metavar="FILE", help="Write the report here.")]
Python = Annotated[
    str | None, Option(metavar="EXE", help="Run the framework in this environment, which needs no opproof.")
]
Timeout = Annotated[
    str | None,
    Option(metavar="SECONDS", help=f"The longest a call may take.  [default: {DEFAULT_TIMEOUT:g}]"),
]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE", help="The most a worker may hold, as in 4G.  [default: half the machine's, to 16G]"
    ),
]
Huge = Annotated[bool, Option("--huge", help="Add a call past 2^31 elements for each op.")]
KnownFiles = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Known failures, besides the bundled ones; repeatable.")
]
NoKnown = Annotated[bool, Option("--no-known", help="Use no list of known failures.")]
WriteKnown = Annotated[
    Path | None, Option(metavar="FILE", help="Write a starting list of the failures here.")
]
Vjp = Annotated[str | None, Option(metavar="FILE.py:FUNCTION", help="The kernel's backward.")]


@app.command()
def run(
    place: Annotated[list[str] | None, Option(help="Where to run; repeatable.  [default: impl:cpu]")] = None,
    op: Annotated[list[str] | None, Option(help="An op or suite; repeatable.  [default: all]")] = None,
    dtype: Dtypes = None,
    effort: Effort = "standard",
    seed: Seed = 0,
    workers: Workers = 1,
    huge: Huge = False,
    python: Python = None,
    timeout: Timeout = None,
    memory: Memory = None,
    known: KnownFiles = None,
    no_known: NoKnown = False,
    write_known: WriteKnown = None,
    json_file: JsonFile = None,
) -> None:
    """Run the conformance suite."""
    from .suite_run import run_suite
    from .summary import print_summary

    os.environ.update(variables_for(python, timeout, memory))
    files = ReportFiles(json_file, write_known).checked(known or ())
    report = run_suite(
        place or [],
        op or [],
        dtype or [],
        effort=effort,
        seed=seed,
        workers=workers,
        huge=huge,
        known=known or (),
        no_known=no_known,
    )
    print_summary(report)
    _finish(report, files)


@app.command()
def check(
    op: Annotated[str, Argument(metavar="OP", help="The op that the kernel computes.")],
    kernel: Annotated[str, Argument(metavar="FILE.py:FUNCTION", help="Called as the op's reference is.")],
    arrays: Annotated[str, Option(help="What the kernel takes: numpy, torch, jax and so on.")] = "numpy",
    device: Annotated[str, Option(help="Where those arrays are.")] = "cpu",
    vjp: Vjp = None,
    out: Annotated[bool, Option("--out", help="Allocate the outputs, and pass them as out=.")] = False,
    precision: Annotated[str, Option(help="strict, loose or tf32.")] = "strict",
    dtype: Dtypes = None,
    effort: Effort = "standard",
    seed: Seed = 0,
    huge: Huge = False,
    python: Python = None,
    timeout: Timeout = None,
    memory: Memory = None,
    known: KnownFiles = None,
    no_known: NoKnown = False,
    write_known: WriteKnown = None,
    json_file: JsonFile = None,
) -> None:
    """Check a kernel of your own, in a process that it may crash."""
    from ..checks.kernels import check_file, require_evidence
    from ..places.user_code import Address

    os.environ.update(variables_for(python, timeout, memory))
    forward, backward = Address.parse(kernel), None if vjp is None else Address.parse(vjp)
    sources = [Path(address.file) for address in (forward, backward) if address]
    files = ReportFiles(json_file, write_known).checked([*sources, *(known or ())])
    report = check_file(
        op,
        forward,
        arrays=arrays,
        device=device,
        dtypes=dtype or None,
        vjp=backward,
        out=out,
        precision=precision,
        effort=effort,
        seed=seed,
        huge=huge,
        known=chosen_known(known or (), no_known=no_known),
    )
    require_evidence(report)
    print(report)
    _finish(report, files)


@app.command()
def compare(
    first: Annotated[str, Argument(metavar="PLACE")],
    second: Annotated[str, Argument(metavar="PLACE")],
    op: Annotated[list[str] | None, Option(help="An op to compare; repeatable.  [default: all]")] = None,
    dtype: Dtypes = None,
    effort: Effort = "standard",
    seed: Seed = 0,
    workers: Workers = 1,
    python: Python = None,
    timeout: Timeout = None,
    memory: Memory = None,
    known: KnownFiles = None,
    no_known: NoKnown = False,
    write_known: WriteKnown = None,
    json_file: JsonFile = None,
) -> None:
    """Run the same cases on two places, and hold each to the reference."""
    from .suite_run import run_suite
    from .summary import print_comparison

    os.environ.update(variables_for(python, timeout, memory))
    files = ReportFiles(json_file, write_known).checked(known or ())
    report = run_suite(
        [first],
        op or [],
        dtype or [],
        effort=effort,
        seed=seed,
        workers=workers,
        against=second,
        known=known or (),
        no_known=no_known,
    )
    print_comparison(report, first, second)
    _finish(report, files)


@app.command()
def replay(
    case: Annotated[Path, Argument(metavar="CASE.npz", help="A saved failure.")],
    place: Annotated[str | None, Option(help="Where to run it.  [default: where it failed]")] = None,
    kernel: Annotated[
        str | None, Option(metavar="FILE.py:FUNCTION", help="A kernel or class to run.")
    ] = None,
    vjp: Vjp = None,
    python: Python = None,
    timeout: Timeout = None,
    memory: Memory = None,
    json_file: JsonFile = None,
) -> None:
    """Run a saved failure again."""
    from ..places.user_code import Address
    from ..targets import replay_file

    if (place and kernel) or (vjp and not kernel):
        raise UsageError("pass either --place, or --kernel with or without --vjp")
    os.environ.update(variables_for(python, timeout, memory))
    addresses = {role: Address.parse(text) for role, text in (("kernel", kernel), ("vjp", vjp)) if text}
    files = ReportFiles(json_file).checked([case, *(Path(address.file) for address in addresses.values())])
    report = replay_file(case, place=place, **addresses)
    print(report)
    _finish(report, files)


@app.command("list")
def list_(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """List the ops, suites and places."""
    from ..checks.selection import suite_names
    from ..places.lookup import place_names, why_unavailable
    from ..registry import catalogue

    reasons = {place: why_unavailable(place) for place in place_names()}
    if as_json:
        unavailable = {place: reason for place, reason in reasons.items() if reason}
        names = {"ops": sorted(catalogue()), "suites": suite_names(), "places": list(reasons)}
        print(json.dumps({**names, "unavailable": unavailable}))
        return
    print("ops:", *(op.describe() for _, op in sorted(catalogue().items())), sep="\n  ")
    print("suites:", *suite_names(), sep="\n  ")
    print("places:", *(f"{place} ({why})" if why else place for place, why in reasons.items()), sep="\n  ")


@app.command()
def support(places: Annotated[list[str], Argument(metavar="PLACE...")], python: Python = None) -> None:
    """Print a table of which ops these places have."""
    from ..checks.support import support_table

    os.environ.update(variables_for(python, None, None))
    print(support_table(places))


@app.command()
def new(op: Annotated[str, Argument(metavar="OP", help="The name of your op.")]) -> None:
    """Write a working test of an op of your own."""
    from .starter import write_starter

    path = write_starter(op)
    print(f"wrote {path}; run it with: pytest {path}")


def _finish(report: Report, files: ReportFiles) -> None:
    files.write(report)
    if not report.failures and not report.passed:
        reasons = dict.fromkeys(note for result in report.results for note in result.notes)
        raise UsageError(f"nothing to check: {'; '.join(reasons)}")
    raise typer.Exit(CONFORMS if report.passed else DOES_NOT_CONFORM)


def main() -> None:
    try:
        app()
    except UsageError as error:
        print(f"opproof: {error}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    except Exception:
        # A fault of our own must not exit as a verdict on the kernel.
        traceback.print_exc()
        sys.exit(COULD_NOT_RUN)
