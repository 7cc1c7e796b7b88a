"""Diagnostics as GitHub Actions workflow commands, which it shows on the source line."""

import os
from collections.abc import Iterable

from batchjit.events import Diagnostic
from batchjit.reports.outcome import affected, body

# GitHub shows no more than this many of each kind for a step.
_MOST = 10
_COMMANDS = {"error": "error", "warning": "warning", "remark": "notice"}
_IN_MESSAGE = {ord(each): f"%{ord(each):02X}" for each in "%\r\n"}
_IN_PROPERTY = {ord(each): f"%{ord(each):02X}" for each in "%\r\n:,"}


def annotations(groups: list[list[Diagnostic]]) -> Iterable[str]:
    """One line for each group of like diagnostics, errors first."""
    kinds = ([alike for alike in groups if alike[0].severity == kind] for kind in _COMMANDS)
    for alike in (alike for kind in kinds for alike in kind[:_MOST]):
        first = alike[0]
        message = "\n".join(filter(None, [body(first), affected(alike)]))
        properties = {}
        if file := _in_workspace(first.file or ""):
            properties = {"file": file} | ({"line": str(first.line)} if first.line else {})
        elif first.file:
            message = f"{first.place()}: {message}"
        properties["title"] = f"batchjit: {first.module}" if first.module else "batchjit"
        listed = ",".join(
            f"{key}={text.translate(_IN_PROPERTY)}" for key, text in properties.items()
        )
        yield f"::{_COMMANDS[first.severity]} {listed}::{message.translate(_IN_MESSAGE)}"


def _in_workspace(file: str) -> str | None:
    """The path from the root of the checkout, which is how GitHub finds the file."""
    workspace = os.environ.get("GITHUB_WORKSPACE") or os.getcwd()
    if os.path.isabs(file):
        # The real path comes first: a diff shows the file that a link leads to.
        for resolve in (os.path.realpath, os.path.abspath):
            relative = os.path.relpath(resolve(file), resolve(workspace))
            if not relative.startswith("../"):
                return relative
    return None
