"""One run of NVRTC."""

import functools
import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from batchjit_workers import compilation
from batchjit_workers.compilation import Gate, Run
from batchjit_workers.diagnostics import faults, logs
from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.libraries.nvidia import Program
from batchjit_workers.nvrtc import signatures, trace
from batchjit_workers.protocol import Compile, Image, Keep, Origin, Reply

# About how much PCH a second of parsing makes.
_PCH_BYTES_A_SECOND = 200 << 20
OPTIX_IR = "--optix-ir"
_SENTINEL = "--batchjit-sentinel"
_MISPLACED_SPECIALIZATION = re.compile(
    r'"cuda::std::.*" cannot be specialized in the current scope'
    r"|a partial specialization of a class template must be declared in the namespace"
)
_NO_CONSTANT = re.compile(
    r"^__nv_name_map.* cannot be used as a constant\n *#pragma nv_mangled_name (&.*)", re.MULTILINE
)
_UNMANAGED = b"#undef __managed__\n#define __managed__ __device__\n#line 1\n"


class NvrtcRun(NamedTuple):
    run: Run
    log: str
    # Each header that it asked for, or None if that was absent.
    texts: dict[str, bytes | None]
    # Whether `__has_include` found a stand-in before any was included.
    only_probed_stand_in: bool
    # Of a compile that creates a PCH.
    heap_needed: int
    heap_exhausted: bool

    @property
    def reply(self) -> Reply:
        return self.run.reply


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


def _options(request: Compile, extra_options: Sequence[str], *, bare: bool) -> list[str]:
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
    return options


def run(
    request: Compile,
    text: bytes,
    extra_options: Sequence[str],
    *,
    bare: bool = False,
    lowered: Mapping[str, str] = {},
    gate: Gate | None = None,
) -> NvrtcRun:
    """`bare` leaves the stand-ins off the include path. `lowered` has symbols already known."""
    options = _options(request, extra_options, bare=bare)
    asked = [each for each in request.expressions if each not in lowered]
    program = signatures.Probed(request, text, asked)
    raised: list[Exception] = []
    front_seconds: list[float] = []

    def may_go_on() -> bool:
        passes = not gate or _passes(gate, seen, started, raised)
        front_seconds.append(time.perf_counter() - started)
        return passes

    with trace.tracing(request) as seen:
        started = time.perf_counter()
        if gate or isinstance(request.reuse, Keep):
            program.ask_before_back_end(may_go_on)
        ending, log = program.compile(options)
        seconds = time.perf_counter() - started
        only_probed = seen.only_probed_stand_in()
    if raised:
        program.close()
        raise raised.pop()
    if seen.unreadable:
        ending, log = Ending.BROKE, seen.errors()

    data = (
        program.output("OptiXIR" if OPTIX_IR in options else request.output.upper())
        if ending is Ending.DONE
        else b""
    )
    if ending is Ending.DONE and not data:
        ending = Ending.REFUSED
        log += f"\nerror: these options make NVRTC give no {request.output}"
    image = None
    if data:
        symbols = {each: lowered.get(each) or program.lowered(each) for each in request.expressions}
        found = compilation.contents_of(request, data, log, symbols)
        image = Image(data, replace(found, declared=program.declared(found, seen.texts)))

    said = logs.diagnostics(log)
    inputs = [text, " ".join(options).encode(), *filter(None, seen.texts.values())]
    reply = Reply(
        image or faults.outcome(ending, said),
        diagnostics=said,
        reads=seen.reads(),
        volatile=seen.unsteady or any(map(compilation.reads_clock, inputs)),
        seconds=seconds,
        header_seconds=seen.header_seconds(),
    )
    ptx = program.output("PTX") if request.needs_ptx else b""
    creating = request.prefix and request.prefix.create
    heap = program.pch_heap() if creating else (0, False)
    program.close()
    # NVRTC 12.6 does not say when its front end ends.
    origin = _origin(
        request, seconds, front_seconds[0] if front_seconds else 2 * reply.header_seconds
    )
    return NvrtcRun(Run(reply, seen.expanded(), ptx, origin), log, seen.texts, only_probed, *heap)


def _origin(request: Compile, seconds: float, front: float) -> Origin | None:
    """The parent adds the headers. A fingerprint takes two front ends, without a PCH."""
    parse = request.prefix.file_bytes / _PCH_BYTES_A_SECOND if request.prefix else 0.0
    pays = compilation.is_worth_keeping(request, 2 * (front + parse), front, seconds - front)
    return Origin(request.text, request.expressions) if pays else None


def _passes(gate: Gate, seen: trace.Trace, started: float, raised: list[Exception]) -> bool:
    seconds, volatile = time.perf_counter() - started, seen.unsteady or bool(seen.unreadable)
    try:
        gate(compilation.so_far(seen.reads(), seen.expanded(), seconds, volatile=volatile))
    except Exception as error:  # It cannot cross NVRTC's frames.
        raised.append(error)
    return not raised


def compile_plain(request: Compile, gate: Gate | None = None) -> Run:
    """Compile, and again for each obstacle that another way of asking gets around."""
    options = [f"-D{name}={value}" for name, value in request.macros]
    lowered: dict[str, str] = {}
    attempts: list[NvrtcRun] = []

    def attempt(text: bytes = request.text, *, bare: bool = False) -> NvrtcRun:
        attempts.append(run(request, text, options, bare=bare, lowered=lowered, gate=gate))
        return attempts[-1]

    best = attempt()
    if not best.reply.image and request.stand_ins and _MISPLACED_SPECIALIZATION.search(best.log):
        options.append("-D__BATCHJIT_SPECIALIZABLE")
        best = attempt()
    if not best.reply.image and (managed := _NO_CONSTANT.findall(best.log)):
        # NVRTC cannot name a __managed__ variable, whose address is no constant. As a __device__
        # one it has the same symbol.
        best = attempt(_UNMANAGED + request.text)
        if best.reply.image:
            names = best.reply.image.contents.lowered
            lowered |= {each: names[each] for each in names if each.strip() in managed}
            best = attempt()
    if best.only_probed_stand_in:
        # A stand-in answered `__has_include`, which must not change a source that can do without.
        bare = attempt(bare=True)
        best = bare if bare.reply.image else best
    if len(attempts) == 1:
        return best.run
    reply = compilation.accounting_for(best.reply, (each.reply for each in attempts))
    return best.run._replace(reply=reply)
