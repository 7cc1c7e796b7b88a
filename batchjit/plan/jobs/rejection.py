"""Tell a failure that the same inputs would give again from a fault of the machine's."""

import errno
import os
import re

from msgspec.structs import replace

from batchjit_workers.protocol import Contents, Diagnostic, Reply

# What ptxas and the linker say of the code has no file to show that it is about the code.
_OF_THE_CODE = re.compile(r"ptxas|(?:undefined|duplicate) symbol `|.*\buses too much\b")
_OF_THE_TOOL = re.compile(
    r"internal (?:compiler )?error|out of memory|memory allocation|cannot be read|error while writ",
    re.IGNORECASE,
)


def as_result(reply: Reply) -> Reply:
    """Under `optional`, errors in the code are a result with no image. Other failures stay."""
    errors = [each for each in reply.diagnostics if each.severity == "error"]
    if reply.ok or not errors or not all(map(_is_of_the_code, errors)):
        return reply
    return replace(reply, ok=True, contents=Contents(rejected=reply.diagnostics), diagnostics=())


def _is_of_the_code(error: Diagnostic) -> bool:
    # These two quote the user's own words, which may be any.
    if error.line and error.message.startswith(("#error", "static assertion failed")):
        return True
    # That a header is absent is among the compile's reads, so its coming is noticed.
    troubles = tuple(os.strerror(code) for code in errno.errorcode if code != errno.ENOENT)
    if _OF_THE_TOOL.search(error.message) or error.message.endswith(troubles):
        return False
    return bool(error.line or _OF_THE_CODE.match(error.message))
