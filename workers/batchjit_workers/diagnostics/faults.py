"""Tell a failure that the same input would give again from a fault of the machine's.

How the compiler ended decides: only one that ran to its end can have refused its input. But the
compilers also report a full disk or a lack of memory as an ordinary error. So their words can
still turn a refusal into a fault, though never a fault into a refusal.
"""

import enum
import errno
import os
import re

from batchjit_workers.protocol import Diagnostic, Errors, Fault


class Ending(enum.Enum):
    DONE = enum.auto()
    # It ran to its end, and gave the status for errors in its input.
    REFUSED = enum.auto()
    # It was killed, did not start, could not read a file, or gave any other status.
    BROKE = enum.auto()


_OF_THE_MACHINE = re.compile(
    r"internal (?:compiler )?error|out of memory|memory allocation|error while writ"
    r"|signal terminated program",
    re.IGNORECASE,
)
# That a header is absent is among the compile's reads, so its coming is noticed.
_SYSTEM_ERRORS = tuple(os.strerror(code) for code in errno.errorcode if code != errno.ENOENT)


def outcome(ending: Ending, said: tuple[Diagnostic, ...]) -> Errors | Fault:
    """Of a compile or a link that gave no image."""
    errors = [each for each in said if each.severity == "error"]
    is_refusal = ending is Ending.REFUSED and errors and not any(map(_blames_the_machine, errors))
    return Errors() if is_refusal else Fault()


def _blames_the_machine(error: Diagnostic) -> bool:
    # These two quote the user's own words, which may be any.
    if error.line and error.message.startswith(("#error", "static assertion failed")):
        return False
    return bool(_OF_THE_MACHINE.search(error.message)) or error.message.endswith(_SYSTEM_ERRORS)
