"""Read the logs of NVRTC, ptxas and nvJitLink."""

import re
from typing import Literal

from batchjit_workers.protocol import Diagnostic

_SEVERITY = r"(?:catastrophic |internal |command-line )?(error|fatal|warning|remark)"
_LOCATED = re.compile(rf"(\S.*?)\((\d+)\): {_SEVERITY}(?: #(\d+)(?:-D)?)?: (.*)", re.IGNORECASE)
_UNLOCATED = re.compile(rf"(?:(.*?)[:;]? )?{_SEVERITY}(?: #(\d+)(?:-D)?)? *: (.*)", re.IGNORECASE)
_NOISE = re.compile(
    r"ptxas +(info|\.) |INFO: |info +:|Remark: The warnings can be|Compilation terminated"
    r"|\d+ .*errors? detected in|Error limit reached|ERROR \d+: complete|ERROR NV\w+_ERROR"
    r'|".*": (creating|using) precompiled header file'
)
_SPILLS = re.compile(
    r"Compiling entry function '(\S+)'|Function properties for (\S+)\n.*?(\d+) bytes spill stores"
)


def _severity(word: str) -> Literal["error", "warning", "remark"]:
    word = word.lower()
    return "warning" if word == "warning" else "remark" if word == "remark" else "error"


def diagnostics(log: str) -> tuple[Diagnostic, ...]:
    blocks: list[list[str]] = []
    # NVRTC puts a NUL before what ptxas has to say of a failure.
    for line in log.replace("\0", "").split("\n"):
        if not line.strip() or _NOISE.match(line):
            continue
        if blocks and (line[0].isspace() or re.match(r"\S.*?\(\d+\): note|Note #", line)):
            blocks[-1].append(line)
        else:
            blocks.append([line])
    return tuple(_diagnostic(block[0], "\n".join(block[1:])) for block in blocks)


def _diagnostic(head: str, detail: str) -> Diagnostic:
    if found := _LOCATED.fullmatch(head):
        file, line, severity, code, message = found.groups()
        if head[: found.start(3)].lower().endswith("internal "):
            message = f"internal error: {message}"
        return Diagnostic(_severity(severity), message, file, int(line), int(code or 0), detail)
    if found := _UNLOCATED.fullmatch(head):
        origin, severity, code, message = found.groups()
        message = f"{origin}: {message}" if origin else message
        return Diagnostic(_severity(severity), message, code=int(code or 0), detail=detail)
    return Diagnostic("error" if head.startswith("ERROR") else "remark", head, detail=detail)


def spills(log: str) -> dict[str, int]:
    """Bytes of spill stores by function.

    Outside relocatable code each kernel has its own copy of a function that it calls. The cubin
    names that copy `$kernel$function`, so it is listed under that name too.
    """
    found: dict[str, int] = {}
    kernel = ""
    for entry, function, stores in _SPILLS.findall(log):
        kernel = entry or kernel
        if function and int(stores):
            found[function] = found[f"${kernel}${function}"] = int(stores)
    return found
