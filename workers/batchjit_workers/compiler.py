"""One run of NVRTC."""

import functools
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from batchjit_workers import contents, linker, logs, trace
from batchjit_workers.nvidia import Program
from batchjit_workers.protocol import Compile, Contents, Reply

_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_SENTINEL = "--batchjit-sentinel"


class Run(NamedTuple):
    reply: Reply
    log: str
    texts: dict[str, bytes | None]
    only_probed_stand_in: bool
    heap_needed: int
    heap_exhausted: bool


def refusal(option: str) -> str | None:
    """NVRTC's objection to an option. It stops at the first bad one, so nothing compiles."""
    program = Program(b"", "check")
    _, log = program.compile([option, _SENTINEL])
    program.close()
    return None if _SENTINEL in log else log.strip().removeprefix("nvrtc: error: ")


@functools.cache
def accepts(option: str) -> bool:
    return refusal(option) is None


def run(request: Compile, text: bytes, extra_options: Sequence[str]) -> Run:
    options = [*request.options, *extra_options]
    if request.stand_ins:
        options.append(f"-I{request.stand_ins}")
    if accepts("-frandom-seed=1"):
        options.append(f"-frandom-seed={request.seed}")
    # NVRTC's own cache starts the driver, and a hit in it drops the ptxas report.
    if accepts("--no-cache"):
        options.append("--no-cache")

    program = Program(text, request.name, request.expressions)
    with trace.tracing(request) as seen:
        started = time.perf_counter()
        ok, log = program.compile(options)
        seconds = time.perf_counter() - started
        only_probed = seen.only_probed_stand_in()
    if seen.unreadable:
        ok, log = False, seen.errors()

    data = program.output(request.output.upper()) if ok else b""
    if ok and not data:
        ok, log = False, log + f"\nerror: these options make NVRTC give no {request.output}"
    spoken = [text, " ".join(options).encode(), *filter(None, seen.texts.values())]
    reply = Reply(
        ok=ok,
        data=data,
        contents=_contents(request, program, data, log) if ok else Contents(),
        diagnostics=logs.diagnostics(log),
        reads=seen.reads(),
        volatile=seen.unsteady or any(map(reads_clock, spoken)),
        seconds=seconds,
    )
    creating = request.prefix and request.prefix.create
    needed, exhausted = program.pch_heap() if creating else (0, False)
    program.close()
    return Run(reply, log, seen.texts, only_probed, needed, exhausted)


def reads_clock(text: bytes) -> bool:
    return (b"__DATE__" in text or b"__TIME" in text) and _CLOCK.search(text) is not None


def _contents(request: Compile, program: Program, data: bytes, log: str) -> Contents:
    lowered = {expression: program.lowered(expression) for expression in request.expressions}
    wanted = set(lowered.values())
    if request.output == "cubin":
        found = contents.of_cubin(data, logs.spills(log), wanted)
    elif request.output == "ptx":
        found = contents.of_ptx(data, wanted)
    else:
        found = linker.ltoir_contents(data, wanted) if request.list_ltoir_kernels else Contents()
    return msgspec.structs.replace(found, lowered=lowered)


def compile_plain(request: Compile) -> Reply:
    macros = [f"-D{name}={value}" for name, value in request.macros]
    first = run(request, request.text, macros)
    if not first.only_probed_stand_in:
        return first.reply
    # A stand-in answered `__has_include`, which must not change a source that can do without.
    bare = run(msgspec.structs.replace(request, stand_ins=None), request.text, macros).reply
    return msgspec.structs.replace(
        bare if bare.ok else first.reply,
        reads=first.reply.reads | bare.reads,
        volatile=first.reply.volatile
        or any(first.reply.reads.get(name, state) != state for name, state in bare.reads.items()),
        seconds=first.reply.seconds + bare.seconds,
    )
