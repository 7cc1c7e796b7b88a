"""The depfile, which nvcc writes by itself from the preprocessor's line markers."""

import os
from collections.abc import Iterable

from batchjit.launcher.request import PassOn, Request


def text(
    request: Request, source: str, target: str, entered: Iterable[tuple[bytes, bool]]
) -> bytes:
    headers = (name for name, system in entered if request.lists_system_headers or not system)
    names = list(dict.fromkeys([os.fsencode(source), *headers]))
    if any(b"\\" in name for name in names):
        raise PassOn("a header's name has a backslash or a quote")
    # nvcc escapes nothing else, and nothing in the target.
    names = [name.replace(b" ", b"\\ ") for name in names]
    named = target if request.target is None else request.target
    rule = os.fsencode(named) + b" : " + b" \\\n    ".join(names) + b"\n"
    phony = (b"\n" + name + b":\n" for name in names[1:] if request.has_phony_targets)
    return rule + b"".join(phony)
