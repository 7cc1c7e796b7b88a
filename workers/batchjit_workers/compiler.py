"""One run of NVRTC."""

import functools
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from cuda.bindings import nvrtc

from batchjit_workers import contents, linker, logs, trace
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


def _create(text: bytes, name: str) -> Any:
    return nvrtc.nvrtcCreateProgram(text, name.encode(), 0, [], [])[1]


def _compile(program: Any, options: Sequence[str]) -> tuple[bool, str]:
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
    return not status, log or (f"error: NVRTC returned {status.name}" if status else "")


def _fetch(program: Any, what: str) -> bytes:
    buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)


def refusal(option: str) -> str | None:
    """NVRTC's objection to an option. It stops at the first bad one, so nothing compiles."""
    program = _create(b"", "check")
    _, log = _compile(program, [option, _SENTINEL])
    nvrtc.nvrtcDestroyProgram(program)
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

    program = _create(text, request.name)
    for expression in request.expressions:
        nvrtc.nvrtcAddNameExpression(program, expression.encode())
    with trace.tracing(request) as seen:
        started = time.perf_counter()
        ok, log = _compile(program, options)
        seconds = time.perf_counter() - started
        only_probed = seen.only_probed_stand_in()

    data = _fetch(program, request.output.upper()) if ok else b""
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
    needed, exhausted = 0, False
    if request.prefix and request.prefix.create:
        needed = nvrtc.nvrtcGetPCHHeapSizeRequired(program)[1] or 0
        exhausted = "HEAP_EXHAUSTED" in nvrtc.nvrtcGetPCHCreateStatus(program)[0].name
    nvrtc.nvrtcDestroyProgram(program)
    return Run(reply, log, seen.texts, only_probed, needed, exhausted)


def reads_clock(text: bytes) -> bool:
    return (b"__DATE__" in text or b"__TIME" in text) and _CLOCK.search(text) is not None


def _contents(request: Compile, program: Any, data: bytes, log: str) -> Contents:
    lowered = {
        expression: nvrtc.nvrtcGetLoweredName(program, expression.encode())[1].decode()
        for expression in request.expressions
    }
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
