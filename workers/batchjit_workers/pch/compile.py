"""Compile through a PCH, where the result is known to be that of a plain compile.

The source keeps every byte. After its leading directives come a stop point and the variant's
macros, and then the rest of the text at its own line numbers. Creating the PCH ends at the stop.

A PCH is kept only if all of this holds above the stop point:

- No macro that varies was expanded. NVRTC refuses a PCH whose options differ, so such a macro is
  given in the options as a *trap*, which is an error wherever it is expanded, and gets its value
  below the stop point. It has to be in the options, since `--pre-include` comes before the source.
- Every pragma is one of a few that are known to be harmless, or one that the compiler says it
  ignores. An open `#pragma pack` is lost.
- Nothing used the clock or the source's name, be it a macro or the compiler itself.

A macro that only some of the compiles define is trapped too, and the others undefine it below the
stop point. `#ifdef` springs no trap, so the compiler's cross-reference is asked whether anything
tested such a macro. If so, the PCH serves only the compiles that define it.

Whenever anything is unusual, the reply is `Unfinished`, and the parent compiles the job plain.
That is also why no injected text can show in an error.
"""

import mmap
import os
import re

from msgspec.structs import replace

from batchjit_workers import trap
from batchjit_workers.compilation import Gate, Run
from batchjit_workers.diagnostics import logs
from batchjit_workers.files import job_folder, read_file
from batchjit_workers.libraries import placement
from batchjit_workers.nvrtc import compiler
from batchjit_workers.pch import doubts, loading, questions
from batchjit_workers.pch.heap import Heap
from batchjit_workers.pch.listing import Listing
from batchjit_workers.protocol import Compile, Diagnostic, PchReport, Prefix, Reply, Unfinished
from batchjit_workers.trap import OURS, TRAP

_Said = tuple[Diagnostic, ...]

_STOP = "#pragma nv_hdrstop\n"
_END = f"{OURS}end"
_TESTED = f"{OURS}tested"
# NVIDIA promises nothing of the trap or the cross-reference, so each creation tries them: it tests
# a macro, and springs the trap in its quietest form.
_TRIAL_AND_END = (
    f"#define {_TESTED}\n#ifdef {_TESTED}\n#endif\n"
    f"#define {OURS}quote(x) #x\n#define {OURS}text(x) {OURS}quote(x)\n"
    f"static_assert(true, {OURS}text({TRAP}));\n#error {_END}\n"
)


def use(request: Compile, prefix: Prefix, heap: Heap, gate: Gate | None) -> Run:
    if not prefix.seal and not prefix.wants_seal:
        return _use(request, prefix, _path(prefix), heap, gate)
    with loading.opened(_path(prefix), prefix) as heap.load:
        if not heap.load:
            return _unfinished(PchReport("refused"))
        run = _use(request, prefix, heap.load.path, heap, gate)
        libraries = placement.addresses()
        seal = heap.load.seal(libraries) if libraries and heap.is_in_place() else None
    if not run.reply.pch or (prefix.seal and seal != prefix.seal):
        return _unfinished(PchReport("refused"), run.reply.seconds)
    return run._replace(reply=replace(run.reply, pch=replace(run.reply.pch, seal=seal)))


def _use(request: Compile, prefix: Prefix, path: str, heap: Heap, gate: Gate | None) -> Run:
    above = _above(request, prefix)
    values = trap.values(request.macros)
    given = "".join(trap.give(name, values.get(name)) for name in prefix.trapped)
    line = above.count(b"\n") + 1
    text = above + f"{_STOP}{given}#line {line}\n".encode() + request.text[len(above) :]
    done, announced, early, said = _run(request, prefix, text, [f"--use-pch={path}"], gate)
    if early or not announced:
        return _unfinished(PchReport("refused"), done.reply.seconds)
    report = PchReport("used", heap_needed=heap.used_bytes())
    unusual = [each for each in said if each.severity == "error" or doubts.is_suspect(each)]
    if unusual or not done.reply.image or done.only_probed_stand_in:
        report = replace(report, why=doubts.in_use(request, unusual))
        return _unfinished(report, done.reply.seconds)
    return done.run._replace(reply=replace(done.reply, diagnostics=said, pch=report))


def _unfinished(report: PchReport, seconds: float = 0.0) -> Run:
    return Run(Reply(Unfinished(), pch=report, seconds=seconds))


def create(request: Compile, prefix: Prefix) -> Run:
    path, above = _path(prefix), _above(request, prefix)
    os.makedirs(folder := job_folder(os.getpid()), exist_ok=True)
    options = [f"--create-pch={path}", f"-Xcudafe=--list={folder}/list"]
    options += [f"-Xcudafe=--xref={folder}/xref"] if prefix.optional else []
    # The PCH is whole at the stop point, and others wait for it, so the compile ends there.
    text = above + (_STOP + _TRIAL_AND_END).encode()
    run, announced, said, trial = _run(request, prefix, text, options)
    errors = [_END in each.message for each in trial if each.severity == "error"]
    # The trial uses a trapped macro, which must be an error, and comes before the last one.
    trap_works = bool(errors) and not errors[0] and errors[-1]

    written = read_file(f"{folder}/list") or b""
    # The leading directives are listed twice: NVRTC reads them once to look for the stop point.
    written = written[written.find(f'\nL 1 "{request.name}"\n'.encode()) + 1 :]
    head, stopped, _ = written.rpartition(f"\nN{_STOP}".encode())
    listing = Listing(head if stopped else written, request.name)
    found = [
        *doubts.in_pragmas(request, _defines(request, prefix), listing),
        *doubts.in_files(request, run, listing),
        *doubts.in_diagnostics(request, said, above.count(b"\n"), listing),
    ]

    tested = _tested(request, prefix, read_file(f"{folder}/xref") or b"")
    report = PchReport("created", 0, run.heap_needed, 0, run.reply.reads, said, tested=tested)
    if run.heap_exhausted:
        report = replace(report, status="exhausted")
    elif found:
        position, reason, place = min(found, key=lambda doubt: doubt.position)
        step = _step_at(request, prefix, listing.source_line(position))
        # A shorter PCH that holds under a tenth of this one would not repay its use.
        step = step if position > listing.end // 10 else -1
        why = Diagnostic("remark", reason, *(place or listing.place(position)))
        report = replace(report, status="dependent", step=step, why=why)
    elif not (announced and stopped and trap_works) or run.reply.volatile:
        report = replace(report, status="refused")
    else:
        os.chmod(path, 0o600)
        source = request.name if _holds_module_name(request, path) else None
        report = replace(report, file_bytes=os.path.getsize(path), source=source)
    return _unfinished(report, run.reply.seconds)


def _above(request: Compile, prefix: Prefix) -> bytes:
    return request.text[: max(prefix.ends, default=0)]


def _path(prefix: Prefix) -> str:
    return os.path.join(os.environ["TMPDIR"], prefix.file)


def _defines(request: Compile, prefix: Prefix, *, without: tuple[str, ...] = ()) -> list[str]:
    """The same options for every compile of the group."""
    values = trap.values(request.macros)
    macros = [(name, values[name]) for name in sorted(values) if name not in prefix.trapped]
    macros += [each for name in prefix.trapped if name not in without for each in trap.macros(name)]
    return [f"-D{name}={value}" for name, value in macros]


def _run(
    request: Compile, prefix: Prefix, text: bytes, options: list[str], gate: Gate | None = None
) -> tuple[compiler.NvrtcRun, bool, _Said, _Said]:
    """The run, whether NVRTC announced the PCH, and what it said above and below that point."""
    # Instantiating early would miss overloads and specializations below the stop point.
    options = [*_defines(request, prefix), "--instantiate-templates-in-pch=false", *options]
    run = compiler.run(request, text, options, gate=gate)
    verb = "creating" if prefix.create else "using"
    above, announced, below = run.log.partition(f'"{request.name}": {verb} precompiled header file')
    return run, bool(announced), logs.diagnostics(above), logs.diagnostics(below.partition("\n")[2])


def _tested(request: Compile, prefix: Prefix, references: bytes) -> tuple[str, ...]:
    """The optional macros whose absence could have made a difference above the stop point.

    The cross-reference has a line such as `0x7f00 FAST R cfg.h 8 5`, with tabs, for each `#ifdef`,
    `defined`, `#undef`, `#define` and expansion of a macro, however its name was put together.
    """
    if f"\t{_TESTED}\tR\t".encode() not in references:
        return prefix.optional
    # With -DFAST=1 among the options, a compile without its own FAST must not undefine it.
    others = _defines(request, prefix, without=prefix.optional)
    free = questions.undefined_macros(request, others, prefix.optional)
    return tuple(
        name for name in prefix.optional if name not in free or f"\t{name}\t".encode() in references
    )


def _holds_module_name(request: Compile, path: str) -> bool:
    """Static symbols carry a name for their source, such as `_4_k_cu_`.

    The first definition with external linkage fixes that name, and it may be a header's.
    """
    name = re.sub(rb"\W", b"_", os.path.basename(request.name).encode())
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pch:
        return pch.find(b"_%d_%b_" % (len(name), name)) >= 0


def _step_at(request: Compile, prefix: Prefix, line: int) -> int:
    """The step that holds a line; -1 is before the source. A wrong answer only costs a retry."""
    earlier = sum(request.text.count(b"\n", 0, end) < line for end in prefix.ends)
    return min(earlier, len(prefix.ends) - 1) if line else -1
