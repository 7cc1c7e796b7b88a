"""Build tracer.cpp, which the host compiler's preprocessor loads, once for each fork server."""

import functools
import os
from pathlib import Path

from batchjit_workers.files import TRACER_SOURCE, digest
from batchjit_workers.libc import memory_file
from batchjit_workers.nvcc import programs
from batchjit_workers.nvcc.steps import Refused

_FLAGS = ("-shared", "-fPIC", "-fno-exceptions", "-Wl,--as-needed")


def library(host: str, known: bytes = b"") -> bytes:
    """`known` is what this gave in an earlier process."""
    scratch, stamp = Path(os.environ["TMPDIR"]), repr((host, os.stat(host).st_ctime_ns))
    built = scratch / f"tracer-{digest(stamp.encode())[:16]}.so"
    if not built.exists():
        partial = built.with_suffix(f".{os.getpid()}")
        if known:
            partial.write_bytes(known)
        else:
            ended = programs.run([host, *_FLAGS, TRACER_SOURCE, "-o", str(partial)], str(scratch))
            if not ended.ok:
                said = ended.log.strip()
                raise Refused(f"the host compiler {host} cannot build a library: {said}")
        partial.replace(built)
    return built.read_bytes()


@functools.cache
def path(host: str) -> str:
    # The scratch folder may forbid running code, or have a name that LD_PRELOAD would split.
    descriptor = memory_file()
    os.write(descriptor, library(host))
    return f"/proc/{os.getpid()}/fd/{descriptor}"
