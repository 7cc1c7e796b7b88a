"""One run of NVRTC."""

import functools
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from batchjit_workers.diagnostics import logs
from batchjit_workers.images import contents
from batchjit_workers.libraries.nvidia import Program
from batchjit_workers.link import linker
from batchjit_workers.nvrtc import signatures, trace
from batchjit_workers.protocol import Compile, Contents, Reply

_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_SENTINEL = "--batchjit-sentinel"
_MISPLACED_SPECIALIZATION = re.compile(
    r'"cuda::std::.*" cannot be specialized in the current scope'
    r"|a partial specialization of a class template must be declared in the namespace"
)
_NO_CONSTANT = re.compile(
    r"^__nv_name_map.* cannot be used as a constant\n *#pragma nv_mangled_name (&.*)", re.MULTILINE
)
_UNMANAGED = b"#undef __managed__\n#define __managed__ __device__\n#line 1\n"

Gate = Callable[[Reply], None]
"""Sees a compile's reads and expanded text before any code is generated. What it raises ends the
compile, and goes to the caller. It may yet have errors, and not every compiler calls this."""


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


def _with_stand_ins(request: Compile, options: list[str]) -> list[str]:
    folder, aliases = request.stand_ins, request.view.aliases
    for toolkit in ("<cuda>", "<cccl>"):
        if toolkit in aliases and os.path.exists(f"{aliases[toolkit]}/cuda.h"):
            # The wrappers go just before the toolkit's folder, so a user's own header still wins.
            spellings = (f"-I{toolkit}", f"-I{aliases[toolkit]}")
            at = max((n for n, each in enumerate(options) if each in spellings), default=0)
            return [*options[:at], f"-I{folder}/batchjit/ahead", *options[at:], f"-I{folder}"]
    return [*options, f"-I{folder}"]


def run(
    request: Compile,
    text: bytes,
    extra_options: Sequence[str],
    *,
    bare: bool = False,
    lowered: Mapping[str, str] = {},
    gate: Gate | None = None,
) -> Run:
    """`bare` leaves the stand-ins off the include path. `lowered` has names already known."""
    options = [*request.options, *extra_options]
    if request.stand_ins:
        options = options if bare else _with_stand_ins(request, options)
        options.insert(0, f"--pre-include={request.stand_ins}/batchjit/predefined.h")
    if accepts("-frandom-seed=1"):
        options.append(f"-frandom-seed={request.seed}")
    # NVRTC's own cache starts the driver, and a hit in it drops the ptxas report.
    if accepts("--no-cache"):
        options.append("--no-cache")

    if request.expand:
        # The front end writes its preprocessor's output as it compiles, for a tenth more time.
        flags = "--preprocess", "--no_preproc_only", f"--output={trace.EXPANDED}"
        options += [f"-Xcudafe={flag}" for flag in flags]

    asked = [each for each in request.expressions if each not in lowered]
    program = signatures.Probed(request, text, asked)
    raised: list[Exception] = []
    with trace.tracing(request) as seen:
        started = time.perf_counter()
        if gate:
            program.ask_before_back_end(functools.partial(_passes, gate, seen, started, raised))
        ok, log = program.compile(options)
        seconds = time.perf_counter() - started
        only_probed = seen.only_probed_stand_in()
    if raised:
        program.close()
        raise raised.pop()
    if seen.unreadable:
        ok, log = False, seen.errors()

    data = program.output(request.output.upper()) if ok else b""
    if ok and not data:
        ok, log = False, log + f"\nerror: these options make NVRTC give no {request.output}"
    found = _contents(request, program, data, log, lowered) if ok else Contents()
    declared = program.declared(found, seen.texts) if ok else {}
    spoken = [text, " ".join(options).encode(), *filter(None, seen.texts.values())]
    reply = Reply(
        ok=ok,
        data=data,
        contents=msgspec.structs.replace(found, declared=declared),
        diagnostics=logs.diagnostics(log),
        reads=seen.reads(),
        volatile=seen.unsteady or any(map(reads_clock, spoken)),
        seconds=seconds,
        header_seconds=seen.header_seconds(),
        expanded=seen.expanded(),
        ptx=program.output("PTX") if request.members and request.output != "ltoir" else b"",
    )
    creating = request.prefix and request.prefix.create
    needed, exhausted = program.pch_heap() if creating else (0, False)
    program.close()
    return Run(reply, log, seen.texts, only_probed, needed, exhausted)


def _passes(gate: Gate, seen: trace.Trace, started: float, raised: list[Exception]) -> bool:
    so_far = Reply(
        ok=True,
        reads=seen.reads(),
        volatile=seen.unsteady or bool(seen.unreadable),
        expanded=seen.expanded(),
        seconds=time.perf_counter() - started,
    )
    try:
        gate(so_far)
    except Exception as error:  # It cannot cross NVRTC's frames.
        raised.append(error)
    return not raised


def reads_clock(text: bytes) -> bool:
    return (b"__DATE__" in text or b"__TIME" in text) and _CLOCK.search(text) is not None


def _contents(
    request: Compile, program: Program, data: bytes, log: str, known: Mapping[str, str]
) -> Contents:
    lowered = {each: known.get(each) or program.lowered(each) for each in request.expressions}
    wanted = set(lowered.values())
    if request.output == "cubin":
        found = contents.of_cubin(data, logs.spills(log), wanted)
    elif request.output == "ptx":
        found = contents.of_ptx(data, wanted)
    else:
        found = linker.ltoir_contents(data, wanted) if request.list_ltoir_kernels else Contents()
    return msgspec.structs.replace(found, lowered=lowered)


def compile_plain(request: Compile, gate: Gate | None = None) -> Reply:
    """Compile, and again for each obstacle that another way of asking gets around."""
    options = [f"-D{name}={value}" for name, value in request.macros]
    lowered: dict[str, str] = {}
    runs: list[Run] = []

    def attempt(text: bytes = request.text, *, bare: bool = False) -> Run:
        runs.append(run(request, text, options, bare=bare, lowered=lowered, gate=gate))
        return runs[-1]

    best = attempt()
    if not best.reply.ok and request.stand_ins and _MISPLACED_SPECIALIZATION.search(best.log):
        options.append("-D__BATCHJIT_SPECIALIZABLE")
        best = attempt()
    if not best.reply.ok and (managed := _NO_CONSTANT.findall(best.log)):
        # NVRTC cannot name a __managed__ variable, whose address is no constant. As a __device__
        # one it has the same symbol.
        best = attempt(_UNMANAGED + request.text)
        if best.reply.ok:
            names = best.reply.contents.lowered
            lowered |= {each: names[each] for each in names if each.strip() in managed}
            best = attempt()
    if best.only_probed_stand_in:
        # A stand-in answered `__has_include`, which must not change a source that can do without.
        bare = attempt(bare=True)
        best = bare if bare.reply.ok else best
    if len(runs) == 1:
        return best.reply

    seen = [pair for each in runs for pair in each.reply.reads.items()]
    reads = dict(seen)
    return msgspec.structs.replace(
        best.reply,
        reads=reads,
        volatile=any(each.reply.volatile for each in runs) or len(set(seen)) > len(reads),
        seconds=sum(each.reply.seconds for each in runs),
    )
