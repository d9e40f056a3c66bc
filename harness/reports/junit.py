"""A report as JUnit XML: a suite for each place, and a test case for each op and dtype."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..core.result import EMULATED, Report, Result
from ..core.text import inert

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(report: Report) -> bytes:
    root = Element("testsuites", name="opproof")
    results: dict[str, list[Result]] = defaultdict(list)
    for result in report.results:
        results[result.place].append(result)
    for place in dict.fromkeys([*results, *(place for place, _, _ in report.missing)]):
        suite = _child(root, "testsuite", name=place)
        _add_properties(suite, report, results[place])
        for result in results[place]:
            _add_result(suite, result)
        for _, op, dtype in (target for target in report.missing if target[0] == place):
            why = "the run is incomplete, and this check has no result"
            _child(_case(suite, place, op, dtype), "error", type="incomplete", message=why)
    if report.lacking:
        _add_error_of_run(root, "inconclusive", "\n".join(report.lacking))
    # A CI server shows a file of skips, or an empty one, as green. Only a shard may be left with no more.
    if report.complete and not (report.failures or report.inconclusive or report.passed or report.shard):
        _add_error_of_run(root, "nothing judged", "nothing was judged")
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//testcase/{tag}"))))
    del root.attrib["skipped"]  # Jenkins' schema has it only for a suite
    indent(root)
    content: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return content + b"\n"


def _child(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: inert(value) for name, value in attributes.items()})
    element.text = inert(text)
    return element


def _case(suite: Element, place: str, op: str, dtype: str, *, emulated: bool = False) -> Element:
    # Most servers show no properties, so the name itself tells of emulation.
    classname = f"opproof.{place}" + " (emulated)" * emulated
    return _child(suite, "testcase", classname=classname, name=f"{op}[{dtype}]")


def _add_error_of_run(root: Element, kind: str, text: str) -> None:
    case = _child(_child(root, "testsuite", name="opproof"), "testcase", classname="opproof", name="run")
    _child(case, "error", text, type=kind, message=text.partition("\n")[0])


def _add_properties(suite: Element, report: Report, results: list[Result]) -> None:
    shard = report.shard and "/".join(map(str, report.shard))
    facts = [("seed", report.seed), ("effort", report.effort), ("shard", shard)]
    for result in results:
        facts += [*result.versions.items(), ("device", result.device)]
        facts += [("emulated", EMULATED)] * result.emulated
    properties = _child(suite, "properties")
    for name, value in dict.fromkeys(facts):
        if value is not None:
            _child(properties, "property", name=name, value=str(value))


def _add_result(suite: Element, result: Result) -> None:
    case = _case(suite, result.place, result.op, result.dtype, emulated=result.emulated)
    if result.failures:
        # Servers read one such element in a test case, so it holds every fault.
        first, more = result.failures[0], len(result.failures) - 1
        is_crash = result.status == "crashed"
        _child(
            case,
            "error" if is_crash else "failure",
            "\n\n".join(failure.message for failure in result.failures),
            type="crash" if is_crash else first.check,
            message=first.message.partition("\n")[0] + f" (and {more} more)" * bool(more),
        )
    elif result.status == "inconclusive":
        # Servers show a skip as green, and a failure would say that the kernel is wrong.
        message = ": ".join(["inconclusive", *result.lacking[:1]])
        _child(case, "error", result.doubt, type="inconclusive", message=message)
    elif result.status == "known":
        reasons = dict.fromkeys(listed.reason for listed in result.known if listed.matched)
        _child(case, "skipped", message=f"known failure: {' '.join(reasons)}")
    elif result.status != "passed":
        _child(case, "skipped", message=f"unsupported: {'; '.join(result.notes) or 'no case could run'}")
    _child(case, "system-out", str(result))
