"""The subcommands. Each imports what it needs, so that `--help` is quick."""

import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..core.errors import UsageError
from ..core.result import CONFORMS, COULD_NOT_RUN, DOES_NOT_CONFORM, INCONCLUSIVE, Report
from ..core.text import inert
from ..reports.files import ReportFiles, read_report
from ..running.blame import own_error_text
from ..running.earlier import remove_earlier, reports_among
from ..running.settings import REPORTS, Settings, process_count
from ..running.signals import termination_as_interrupt, uninterrupted
from .options import LISTS, SEARCH, SPLIT, WORKER, Flags, with_flags

app = typer.Typer(
    help="Check deep-learning ops and kernels against plain references, with derived tolerances.",
    epilog="Exit status: 0 conforms, 1 does not, 2 could not run, 3 inconclusive.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Vjp = Annotated[str | None, Option(metavar="FILE.py:FUNCTION", help="The kernel's backward.")]
Precision = Annotated[str, Option(help="strict, loose, tf32, winograd, fp8, fast-tanh, or A+B.")]
Remotes = Annotated[
    list[str] | None, Option("--tx", metavar="SPEC", help="A remote worker of pytest-xdist's; repeatable.")
]
_INTERRUPTED = 130  # as Typer reports it


class _Verdict(Exception):
    """The exit status of a run. Libraries exit with 1 for reasons of their own, such as a closed pipe."""


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"opproof {version('opproof')}")
        raise typer.Exit


@app.callback()
def _before_any(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_flags("places", "ops", "shapes", *SEARCH, "huge", *SPLIT, *WORKER, "declared", *LISTS, *REPORTS)
def run(flags: Flags, remotes: Remotes = None) -> None:
    """Run the conformance suite."""
    _run_suite(flags, remotes or [])


@app.command()
@with_flags(*SEARCH, "huge", *WORKER, *LISTS, *REPORTS)
def check(
    flags: Flags,
    op: Annotated[
        str, Argument(metavar="OP", help="The op that the kernel computes: its name, or FILE.py:OP.")
    ],
    kernel: Annotated[str, Argument(metavar="FILE.py:FUNCTION", help="Called as the op's reference is.")],
    arrays: Annotated[str, Option(help="What the kernel takes: numpy, torch, jax and so on.")] = "numpy",
    device: Annotated[str, Option(help="Where those arrays are.")] = "cpu",
    vjp: Vjp = None,
    out: Annotated[bool, Option("--out", help="Allocate the outputs, and pass them as out=.")] = False,
    precision: Precision = "strict",
    shapes: Annotated[
        list[str] | None,
        Option("--shape", metavar="NAME=SIZES", help="As in x=rows,width or width=64,128; repeatable."),
    ] = None,
) -> None:
    """Check a kernel of your own, in a process that it may crash."""
    from ..api.ops import check_file, nothing_to_check
    from ..api.own_op import declared
    from ..known.lists import known_from, read_lists
    from ..places.user_code import Address
    from .shapes import parse_shapes

    settings = Settings.chosen(flags)
    os.environ.update(settings.variables())
    forward, backward = Address.parse(kernel), None if vjp is None else Address.parse(vjp)
    declaration, home = declared(op)
    files = settings.report_files(address.file for address in (forward, backward, home) if address)
    report = check_file(
        declaration,
        forward,
        home=home,
        arrays=arrays,
        device=device,
        dtypes=settings.dtypes or None,
        vjp=backward,
        gradients=False if settings.forward_only else None,
        shapes=parse_shapes(shapes, declaration.inputs) if shapes else None,
        out=out,
        precision=precision,
        effort=settings.effort,
        seed=settings.seed,
        huge=settings.huge,
        known=known_from(read_lists(settings.known), no_known=settings.no_known),
    )
    problems = _write(report, files)
    if report.complete and not problems and _judged_nothing(report):
        raise nothing_to_check(report)
    print(report)
    _finish(report, problems + ["interrupted"] * (not report.complete))


@app.command()
@with_flags("effort", "seed", "workers", *WORKER, *REPORTS)
def verify(
    flags: Flags,
    problem: Annotated[Path, Argument(metavar="PROBLEM", help="problem.py, definition.json or a folder.")],
    solution: Annotated[Path, Argument(metavar="SOLUTION", help="solution.py, solution.json or a folder.")],
    workloads: Annotated[Path | None, Option(metavar="FILE", help="A definition's, as JSON lines.")] = None,
    device: Annotated[str, Option(help="Where the tensors are.")] = "cpu",
    dtypes: Annotated[
        list[str] | None,
        Option("--dtype", metavar="DTYPE", help="Cast the model and its inputs; repeatable."),
    ] = None,
    gradients: Annotated[bool, Option("--gradients", help="Check the gradients too.")] = False,
    sizes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a size or an axis; repeatable.")
    ] = None,
    precision: Precision = "strict",
) -> None:
    """Check solutions of KernelBench, FlashInfer-Bench or SOL-ExecBench problems."""
    from .verify import request_for, verified

    settings = Settings.of_flags({**flags, "dtypes": dtypes})
    os.environ.update(settings.variables())
    request = request_for(settings, workloads, device, gradients, sizes or [], precision)
    files = settings.report_files(filter(None, (problem, solution, workloads)))
    report, problems = verified(problem, solution, request, settings.workers)
    problems += _write(report, files)
    (_print_table if problem.is_dir() else print)(report)
    if report.inconclusive and not (problems or report.failures or report.missing):
        raise _Verdict(INCONCLUSIVE)  # even where no case could run
    _finish(report, problems)


@app.command()
@with_flags(*REPORTS)
def model(
    flags: Flags,
    function: Annotated[
        str, Argument(metavar="FILE.py:FUNCTION", help="Returns (model, args), or check_model's keywords.")
    ],
    gradients: Annotated[bool, Option("--gradients", help="Run backward too.")] = False,
    precision: Precision = "strict",
    save_shapes: Annotated[
        Path | None, Option(metavar="FILE", help="Write its distinct calls, for `run --shapes`.")
    ] = None,
) -> None:
    """Judge each op call of a PyTorch model."""
    from ..places.user_code import Address
    from .model import checked_model

    address = Address.parse(function)
    files = Settings.of_flags(flags).report_files(filter(None, (address.file, save_shapes)))
    report, problems = checked_model(address, gradients, precision, save_shapes)
    problems += _write(report, files)
    print(report)
    if report.inconclusive and not problems:
        raise _Verdict(INCONCLUSIVE)
    _finish(report, problems)


@app.command()
@with_flags("workers", "timeout", "memory", *REPORTS)
def optest(
    flags: Flags,
    paths: Annotated[list[Path], Argument(metavar="FILE_OR_FOLDER...")],
    place: Annotated[str, Option(metavar="paddle:DEVICE", help="Where they run.")] = "paddle:cpu",
) -> None:
    """Run op tests that were written for Paddle's op_test, unchanged."""
    from ..api.paddle_tests import run_files
    from ..api.paddle_tests.results import remarks_on
    from .progress import Counting

    settings = Settings.of_flags(flags)
    os.environ.update(settings.variables())
    files = settings.report_files(paths)
    with Counting() as done:
        report, problems = run_files(paths, place, process_count(settings.workers), done)
    problems += _write(report, files)
    _print_table(report)
    print(*remarks_on(report), sep="\n")
    if report.inconclusive and not (problems or report.failures or report.missing):
        raise _Verdict(INCONCLUSIVE)
    _finish(report, problems)


@app.command()
@with_flags("ops", *SEARCH, *SPLIT, *WORKER, "declared", *LISTS, *REPORTS)
def compare(
    flags: Flags,
    first: Annotated[str, Argument(metavar="PLACE")],
    second: Annotated[str, Argument(metavar="PLACE")],
    remotes: Remotes = None,
) -> None:
    """Run the same cases on two places, and hold each to the reference."""
    _run_suite({**flags, "places": [first], "against": second}, remotes or [])


@app.command()
@with_flags("forward_only", *WORKER, "declared", *REPORTS)
def replay(
    flags: Flags,
    case: Annotated[Path, Argument(metavar="CASE.npz", help="A saved failure.")],
    place: Annotated[str | None, Option(help="Where to run it.  [default: where it failed]")] = None,
    kernel: Annotated[
        str | None, Option(metavar="FILE.py:FUNCTION", help="A kernel or class to run.")
    ] = None,
    vjp: Vjp = None,
    reference: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="Your own reference or op, if the case is of one.")
    ] = None,
) -> None:
    """Run a saved failure again."""
    from ..api.replay import replay_file
    from ..places.user_code import Address

    if (place and kernel) or (vjp and not kernel):
        raise UsageError("pass either --place, or --kernel with or without --vjp")
    settings = Settings.of_flags(flags)
    os.environ.update(settings.variables())
    named = {"kernel": kernel, "vjp": vjp, "reference": reference}
    addresses = {role: Address.parse(text) for role, text in named.items() if text}
    files = settings.report_files([case, *(address.file for address in addresses.values())])
    report = replay_file(case, place=place, forward_only=settings.forward_only, **addresses)
    problems = _write(report, files)
    print(report)
    _finish(report, problems)


@app.command()
@with_flags("write_known", *REPORTS)
def merge(flags: Flags, paths: Annotated[list[Path], Argument(metavar="REPORT.json...")]) -> None:
    """Join the reports of a run's shards, or of runs on different places."""
    from ..running.merging import absent_shards, merged

    files = Settings.of_flags(flags).report_files(paths)
    reports = [(path, read_report(path)) for path in paths]
    report = merged(reports)
    problems = _write(report, files)
    _print_table(report)
    if not report.complete:
        problems += [
            f"{path} is incomplete" for path, part in reports if set(part.missing) & {*report.missing}
        ]
        problems += [f"no report for shard {', '.join(absent)}"] if (absent := absent_shards(reports)) else []
    _finish(report, problems)


@app.command("list")
def list_(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """List the ops, suites and places."""
    from ..core.catalogue import catalogue, suite_names
    from ..places.lookup import place_names, why_unavailable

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
@with_flags("python")
def support(flags: Flags, places: Annotated[list[str], Argument(metavar="PLACE...")]) -> None:
    """Print a table of which ops these places have."""
    from ..api.places import support_table

    os.environ.update(Settings.of_flags(flags).variables())
    print(support_table(places))


@app.command()
def new(op: Annotated[str, Argument(metavar="OP", help="The name of your op.")]) -> None:
    """Write a working test of an op of your own."""
    from .starter import write_starter

    path = write_starter(op)
    print(f"wrote {path}; run it with: pytest {path}")


def _run_suite(flags: Flags, remotes: Sequence[str]) -> None:
    if remotes and flags["workers"]:
        raise UsageError("pass either -n or --tx; --tx 4*popen adds workers on this machine")
    # Before NumPy loads. The same for any -n, since the number of threads changes the order of a sum.
    # OpenBLAS and MKL follow the first, unless their own variables are set.
    for variable in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(variable, "1")
    from .suite_run import run_suite

    report, problems = run_suite(Settings.chosen(flags), remotes)
    _print_table(report)
    _finish(report, problems)


def _print_table(report: Report) -> None:
    from ..reports.terminal import print_comparison, print_summary
    from ..running.selection import selection_from

    selection = selection_from(report.selection) if report.selection else None
    if selection and selection.against and len(selection.places) == 1:
        print_comparison(report, selection.places[0], selection.against)
    else:
        print_summary(report)


def _write(report: Report, files: ReportFiles) -> list[str]:
    """Returns what went wrong, so that the verdict is still printed."""
    with uninterrupted():
        try:
            files.write(report)
        except UsageError as error:
            return [str(error)]
    return []


def _finish(report: Report, problems: Sequence[str]) -> None:
    if problems or not report.complete:
        raise UsageError("\n".join([*problems, *[report.incompleteness] * (not report.complete)]))
    if report.failures:
        raise _Verdict(DOES_NOT_CONFORM)
    # A shard may hold nothing that its place supports. The merge of them all may not.
    if _judged_nothing(report) and not report.shard:
        reasons = dict.fromkeys(why for result in report.results for why in (*result.lacking, *result.notes))
        raise UsageError(f"nothing to check: {'; '.join(reasons)}")
    raise _Verdict(INCONCLUSIVE if report.inconclusive else CONFORMS)


def _judged_nothing(report: Report) -> bool:
    return report.ran_nothing or not (report.failures or report.inconclusive or report.passed)


def _remove_earlier_reports(words: Sequence[str]) -> None:
    paths, others = reports_among(words, "--")
    command = next((word for word in others if not word.startswith("-")), None)
    if "--help" in others or others == ["merge"]:  # which has perhaps been given its input as --json
        return
    if command in ("run", "check", "compare", "replay", "merge", "verify", "optest", "model"):
        remove_earlier(paths, others, filed=command in ("run", "check", "compare"))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack ±
    try:
        with termination_as_interrupt():
            _remove_earlier_reports(sys.argv[1:])
            app()
    except _Verdict as verdict:
        sys.exit(verdict.args[0])
    except (UsageError, KeyboardInterrupt) as error:
        print(f"opproof: {inert(str(error)) or 'interrupted'}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    except SystemExit as ended:
        if ended.code in (None, CONFORMS, COULD_NOT_RUN):
            raise
        cause = (
            "interrupted" if ended.code == _INTERRUPTED else f"ended early: {ended.__context__ or ended!r}"
        )
        print(f"opproof: {inert(cause)}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    except Exception as error:
        print(own_error_text(error), file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
