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

Whenever anything is unusual, the reply has no image, and the parent compiles the job plain.
That is also why no injected text can show in an error.
"""

import contextlib
import mmap
import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from batchjit_workers import compiler, logs, trap
from batchjit_workers.files import read_file
from batchjit_workers.pch.listing import Listing
from batchjit_workers.protocol import Compile, Diagnostic, PchReport, Prefix, Reply
from batchjit_workers.trap import OURS, TRAP

_Said = tuple[Diagnostic, ...]

_STOP = "#pragma nv_hdrstop\n"
_END = f"{OURS}end"
# NVIDIA promises nothing of the trap, so each creation springs it once, in its quietest form.
_TRIAL_AND_END = (
    f"#define {OURS}quote(x) #x\n#define {OURS}text(x) {OURS}quote(x)\n"
    f"static_assert(true, {OURS}text({TRAP}));\n#error {_END}\n"
)
_MACRO_REDEFINED = 47
_UNRECOGNIZED_PRAGMA = 161


def _source(request: Compile, prefix: Prefix) -> bytes:
    above = request.text[: max(prefix.ends, default=0)]
    if prefix.create:
        # The PCH is whole by now, and others wait for it, so the compile ends here.
        return above + (_STOP + _TRIAL_AND_END).encode()
    values = "".join(
        trap.release(name, value) for name, value in request.macros if name in prefix.trapped
    )
    line = above.count(b"\n") + 1
    return above + f"{_STOP}{values}#line {line}\n".encode() + request.text[len(above) :]


def _path(prefix: Prefix) -> str:
    return f"{os.environ['TMPDIR']}/{prefix.file}"


def _defines(request: Compile, prefix: Prefix) -> list[str]:
    return [
        "-D{}={}".format(*macro)
        for name, value in request.macros
        for macro in (trap.macros(name) if name in prefix.trapped else [(name, value)])
    ]


def _options(request: Compile, prefix: Prefix) -> list[str]:
    # Instantiating early would miss overloads and specializations below the stop point.
    options = [*_defines(request, prefix), "--instantiate-templates-in-pch=false"]
    if prefix.create:
        return [*options, f"--create-pch={_path(prefix)}", f"-Xcudafe=--list={_path(prefix)}.list"]
    return [*options, f"--use-pch={_path(prefix)}"]


def _suspect(diagnostic: Diagnostic) -> bool:
    """Whether a plain compile might not have said this."""
    text = diagnostic.message + diagnostic.detail
    return diagnostic.code == _MACRO_REDEFINED or OURS in text or "PCH" in diagnostic.message


def _run(request: Compile, prefix: Prefix) -> tuple[compiler.Run, bool, _Said, _Said]:
    """The run, whether NVRTC announced the PCH, and what it said above and below that point."""
    run = compiler.run(request, _source(request, prefix), _options(request, prefix))
    verb = "creating" if prefix.create else "using"
    above, announced, below = run.log.partition(f'"{request.name}": {verb} precompiled header file')
    return run, bool(announced), logs.diagnostics(above), logs.diagnostics(below.partition("\n")[2])


def use(request: Compile, prefix: Prefix) -> Reply:
    run, announced, above, below = _run(request, prefix)
    report = PchReport("used" if announced and not above else "refused")
    usual = report.status == "used" and not run.only_probed_stand_in
    if not usual or not run.reply.ok or any(map(_suspect, below)):
        return Reply(ok=False, pch=report, seconds=run.reply.seconds)
    return replace(run.reply, diagnostics=below, pch=report)


def create(request: Compile, prefix: Prefix) -> Reply:
    run, announced, above, below = _run(request, prefix)
    written = read_file(f"{_path(prefix)}.list") or b""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{_path(prefix)}.list")
    # The leading directives are listed twice: NVRTC reads them once to look for the stop point.
    written = written[written.find(f'\nL 1 "{request.name}"\n'.encode()) + 1 :]
    head, stopped, _ = written.rpartition(f"\nN{_STOP}".encode())
    listing = Listing(head if stopped else written, request.name)
    doubts = list(_doubts(request, prefix, run, listing, above))
    errors = [_END in each.message for each in below if each.severity == "error"]
    sprung = errors[:1] == [False] and errors[-1]

    report = PchReport("created", 0, run.heap_needed, 0, run.reply.reads, above)
    if run.heap_exhausted:
        report = replace(report, status="exhausted")
    elif doubts:
        step = _step_at(request, prefix, listing.source_line(min(doubts)))
        report = replace(report, status="dependent", step=step)
    elif not (announced and stopped and sprung) or run.reply.volatile:
        report = replace(report, status="refused")
    elif prefix.across_sources and _holds_module_name(request, prefix):
        report = replace(report, status="private")
    else:
        report = replace(report, file_bytes=os.path.getsize(_path(prefix)))
    return Reply(ok=report.status == "created", pch=report, seconds=run.reply.seconds)


def _holds_module_name(request: Compile, prefix: Prefix) -> bool:
    """Static symbols carry a name for their source, such as `_4_k_cu_`.

    The first definition with external linkage fixes that name, and it may be a header's.
    """
    name = re.sub(rb"\W", b"_", os.path.basename(request.name).encode())
    with open(_path(prefix), "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pch:
        return pch.find(b"_%d_%b_" % (len(name), name)) >= 0


def _doubts(
    request: Compile, prefix: Prefix, run: compiler.Run, listing: Listing, said: _Said
) -> Iterator[int]:
    """The places in the listing of all that might not serve the whole group."""
    yield from filter(None, [_heeded_pragma(request, prefix, listing), listing.source_name()])
    for name, text in run.texts.items():
        if f"/{name}".endswith(f"/{request.name}") or (text and compiler.reads_clock(text)):
            yield listing.first(f'"{name}" 1\n')
        elif text and run.only_probed_stand_in and name.startswith(request.stand_ins or ""):
            yield listing.first(f"<{name.removeprefix(f'{request.stand_ins}/')}>")
    stop = request.text.count(b"\n", 0, max(prefix.ends, default=0))
    for each in said:
        if each.file == request.name and each.line > stop:
            continue
        if each.file == request.name or each.severity == "error" or (each.file and _suspect(each)):
            yield listing.first(f' "{each.file}" {each.line} ')
        elif _suspect(each):
            yield 0


def _heeded_pragma(request: Compile, prefix: Prefix, listing: Listing) -> int | None:
    """Where the first unusual pragma stands, but for those like `#pragma ide ...`.

    The compiler is shown each on a line of its own, and says which it does not recognize.
    """
    pragmas = list(listing.unusual_pragmas())
    texts = list(dict.fromkeys(each.text for each in pragmas if each.text))
    ignored = set()
    if texts:
        lines = [b"#pragma nv_diag_error %d" % _UNRECOGNIZED_PRAGMA, b"#line 1"]
        lines += [b"#pragma " + text for text in texts]
        question = replace(request, prefix=None, expressions=(), expand=False)
        options = [*_defines(request, prefix), f"-Xcudafe=--error_limit={len(texts) + 2}"]
        answer = compiler.run(question, b"\n".join([*lines, b"#error\n"]), options).reply
        ignored = {
            texts[each.line - 1]
            for each in answer.diagnostics
            if each.file == request.name and each.message == "unrecognized #pragma"
        }
    return next((each.position for each in pragmas if each.text not in ignored), None)


def _step_at(request: Compile, prefix: Prefix, line: int) -> int:
    """The step that holds a line; -1 is before the source. A wrong answer only costs a retry."""
    earlier = sum(request.text.count(b"\n", 0, end) < line for end in prefix.ends)
    return min(earlier, len(prefix.ends) - 1) if line else -1
