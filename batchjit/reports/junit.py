"""JUnit XML: a suite for each module, and a case for each job."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from batchjit.events import Diagnostic, label
from batchjit.reports.outcome import Outcome, body
from batchjit.reports.tables import printable


def render(build: Outcome) -> bytes:
    root = Element("testsuites", name=_legal(build.name))
    suites: dict[str, Element] = {}

    def case(module: str | None, name: str, seconds: float = 0.0) -> Element:
        suite = _legal(f"{build.name}.{module}" if module else build.name)
        if suite not in suites:
            suites[suite] = SubElement(root, "testsuite", name=suite)
        fields = {"classname": suite, "name": _legal(name), "time": f"{seconds:.3f}"}
        return SubElement(suites[suite], "testcase", fields)

    said: dict[tuple[str | None, int | None], list[Diagnostic]] = {}
    for each in build.diagnostics:
        said.setdefault((each.module, each.job), []).append(each)
    # The order of the plan, which does not depend on timing.
    for job in sorted(build.jobs, key=lambda job: job.id):
        _attach(case(job.module, job.title(), job.seconds), said.pop((job.module, job.id), []))
    for planned in build.planned:
        SubElement(case(planned.module, planned.title()), "skipped", message="dry run")
    for gone in build.left_out:
        name = f"left out {label(gone.module, gone.variant, gone.arch)}"
        SubElement(case(gone.module, name), "skipped", message=_legal(gone.reason))
    # What stopped the build before or between jobs.
    for (module, _), diagnostics in said.items():
        _attach(case(module, f"check {module}" if module else "build"), diagnostics)
    if build.interrupted:
        SubElement(case(None, "build"), "error", message="the build was interrupted")

    for group in (*suites.values(), root):
        counts = {"tests": "testcase", "failures": "failure", "errors": "error"}
        if group is not root:  # Jenkins's schema has no such attribute there.
            counts["skipped"] = "skipped"
        for name, tag in counts.items():
            group.set(name, str(len(group.findall(f".//{tag}"))))
        seconds = sum(float(each.attrib["time"]) for each in group.iter("testcase"))
        group.set("time", f"{build.summary.seconds if group is root else seconds:.3f}")
    ElementTree.indent(root)
    data: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return data + b"\n"


def _attach(case: Element, diagnostics: list[Diagnostic]) -> None:
    if errors := [each for each in diagnostics if each.severity == "error"]:
        SubElement(case, "failure", message=_legal(errors[0].message)).text = _text(errors)
    if others := [each for each in diagnostics if each.severity != "error"]:
        SubElement(case, "system-err").text = _text(others)


def _text(diagnostics: list[Diagnostic]) -> str:
    parts = (filter(None, [each.place(), each.severity, body(each)]) for each in diagnostics)
    return _legal("\n".join(map(": ".join, parts)))


def _legal(text: str) -> str:
    # XML cannot hold most control characters, even escaped.
    return printable(text, keep="\n\t")
