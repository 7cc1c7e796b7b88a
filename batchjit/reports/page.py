"""The HTML report: one file that holds its data, its style and its script."""

import json
from importlib import resources

import msgspec
from msgspec.structs import astuple

from batchjit.events import Diagnostic, label
from batchjit.output.index import Index
from batchjit.reports.outcome import Outcome, affected, body


def render(build: Outcome, index: Index | None) -> bytes:
    # JSON has `<` only inside strings, and without one nothing can end the script element.
    data = json.dumps(_data(build, index), separators=(",", ":")).replace("<", "\\u003c")
    folder = resources.files(__package__)
    page = (folder / "page.html").read_text("utf-8")
    for name in ("page.css", "page.js"):
        page = page.replace(f"/* {name} */", (folder / name).read_text("utf-8"))
    return page.replace("/* data */", data).encode()


def _data(build: Outcome, index: Index | None) -> dict[str, object]:
    fields = ("id", "kind", "status", "worker", "start", "seconds", "peak_bytes")
    shortcuts = ("pch", "pch_creator", "pch_heap_bytes", "reused")
    jobs = [
        {"title": job.title()} | {name: getattr(job, name) for name in fields + shortcuts}
        for job in build.jobs
    ]
    jobs += [
        {"title": job.title(), "kind": job.kind, "status": "would run"} for job in build.planned
    ]
    state = "dry run" if build.planned else "passed"
    if not build.summary.ok:
        state = "interrupted" if build.interrupted else "failed"
    return {
        "name": build.name,
        "state": state,
        "summary": msgspec.to_builtins(build.summary),
        "toolchain": index.toolchain if index else {},
        "sizes": list(index.sizes().values()) if index else [],
        "messages": _messages(build),
        "jobs": jobs,
        "critical": [job.id for job in build.critical_path()],
        "kernels": _kernels(index) if index else [],
        "left_out": [[label(e.module, e.variant), e.arch, e.reason] for e in build.left_out],
    }


def _messages(build: Outcome) -> list[dict[str, str]]:
    groups: dict[tuple[object, ...], list[Diagnostic]] = {}
    notices = [Diagnostic("warning", notice) for notice in build.notices]
    for each in sorted(build.diagnostics + notices, key=lambda each: each.severity != "error"):
        groups.setdefault((each.severity, each.file, each.line, each.message), []).append(each)
    return [
        {
            "severity": alike[0].severity,
            "place": alike[0].place(),
            "text": body(alike[0]),
            "affected": affected(alike),
        }
        for alike in groups.values()
    ]


def _kernels(index: Index) -> list[list[object]]:
    rows: list[list[object]] = []
    for entry in index.modules:
        name = label(entry.name, entry.variant)
        # PTX and LTO-IR have no figures, so their kernels are named only if no cubin names them.
        unmeasured = [] if any(image.resources for image in entry.images) else list(entry.kernels)
        for image in entry.images:
            figures = [[k, *astuple(each)] for k, each in (image.resources or {}).items()]
            for kernel, *cells in figures or [[k, *[None] * 4] for k in unmeasured or [""]]:
                rows.append([name, kernel or None, image.arch, *cells, entry.size])
    return rows
