"""What cicc tells of a compile short of its code. Each function takes its command, once filled in.

The fingerprint is a digest of the LTO-IR, which is all that a linker needs to make the code. It
comes from the real compile's own command and tokens, so no macro can differ.
"""

import os
import re
from pathlib import Path

from batchjit_workers.files import digest, read_file
from batchjit_workers.nvcc import steps, stubs
from batchjit_workers.protocol import Fingerprint

_LOWERED = "--gen_device_file_name"


def command(cicc: list[str]) -> list[str]:
    """The same, but for stopping at the IR."""
    return [*cicc, "-lto"]


def taken(cicc: list[str]) -> Fingerprint:
    """Once `command` has run."""
    ir = Path(steps.output_of(cicc)).read_bytes()
    return Fingerprint(digest(ir), likeness(cicc), declared=stubs.declared(cicc))


def likeness(cicc: list[str]) -> str:
    """A digest of the functions in the C that the front end writes, without their positions.

    It misses attributes and pragmas, so it can only rule a match out.
    """
    lowered = read_file(cicc[cicc.index(_LOWERED) + 1]) or b""
    functions = re.sub(rb"\n#.*", b"", lowered[lowered.find(b"\n{") :])
    return digest(re.sub(rb"local_var_\d+", b"", functions).translate(None, b" \n"))


def front_end_ended(cicc: list[str]) -> float:
    """The time of day at which it closed its first file. The others stay open until cicc ends."""
    return os.stat(cicc[cicc.index("--gen_c_file_name") + 1]).st_mtime
