"""Compile through a PCH, and prove that the result is that of a plain compile.

The source is rewritten as: its leading directives, a stop point, the variant's macros, and the
rest of the text at its own line numbers. The first job of a group creates the PCH as it compiles.

NVRTC refuses a PCH whose options differ, so a macro that varies is given in the options as a
*trap*, which is a fatal error wherever it is expanded, and gets its value below the stop point.
A PCH that was created without error therefore does not depend on the value. The trap has to be
in the options, since `--pre-include` headers come before the source.

Whenever anything is unusual, the reply has no image, and the parent compiles the job plain.
That is also why no injected text can show in an error.
"""

import contextlib
import os
import re
from collections.abc import Iterable

import msgspec

from batchjit_workers import compiler, logs
from batchjit_workers.protocol import Compile, Diagnostic, PchReport, Prefix, Reply, read_file
from batchjit_workers.trace import MARK

_OURS = "__batchjit_"
# An open `#pragma pack` is lost at the stop point, so it must keep the PCH from being used.
_PACK_PROBE = (
    f"struct {_OURS}probe {{ char a; int4 b; }};"
    f' static_assert(sizeof({_OURS}probe) == 32, "{_OURS}pack");'
)
_MACRO_REDEFINED = 47
_LINE_STOPS_CREATION = 20283
_PASTED_TEST = re.compile(rb"defined[ (]*\w+ *##")
_COMMENT = re.compile(
    rb"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?\*/""", re.DOTALL
)


def _source(request: Compile, prefix: Prefix) -> bytes:
    lines = []
    for number, step in enumerate(prefix.steps):
        lines += [_mark(number), step]
    below = [_mark(len(prefix.steps)).decode(), _PACK_PROBE, "#pragma nv_hdrstop"]
    values = dict(request.macros)
    for name in prefix.trapped:
        if name in values:
            below += [f"#undef {_OURS}{name}", f"#define {_OURS}{name} {values[name]}"]
        else:
            below.append(f"#undef {name}")
    line = request.text.count(b"\n", 0, prefix.body_offset) + 1
    below.append(f"#line {line}")
    return b"\n".join([*lines, "\n".join(below).encode(), request.text[prefix.body_offset :]])


def _mark(step: int) -> bytes:
    return f'#if __has_include("/{MARK}/{step}")\n#endif'.encode()


def _options(request: Compile, prefix: Prefix, path: str) -> list[str]:
    options = [f"-D{name}={value}" for name, value in request.macros if name not in prefix.trapped]
    for name in prefix.trapped:
        options += [f"-D{name}={_OURS}{name}", f"-D{_OURS}{name}={_OURS}trap_(1,2)"]
    return [
        *options,
        # Too many arguments is only a warning if a header says so; the "@" is always fatal.
        f"-D{_OURS}trap_(x)=@",
        # Instantiating early would miss overloads and specializations below the stop point.
        "--instantiate-templates-in-pch=false",
        # The `#line` comes after the stop point, and the PCH is whole by then.
        f"--diag-suppress={_LINE_STOPS_CREATION}",
        f"--{'create' if prefix.create else 'use'}-pch={path}",
    ]


def _suspect(diagnostic: Diagnostic) -> bool:
    """Whether a plain compile might not have said this."""
    text = diagnostic.message + diagnostic.detail
    return diagnostic.code == _MACRO_REDEFINED or _OURS in text or "PCH" in diagnostic.message


def compile_with_pch(request: Compile, prefix: Prefix, builtins: str) -> Reply:
    path = f"{os.environ['TMPDIR']}/{prefix.file}"
    source = _source(request, prefix)
    run = compiler.run(request, source, _options(request, prefix, path))
    verb = "creating" if prefix.create else "using"
    above, announced, below = run.log.partition(f'"{request.name}": {verb} precompiled header file')
    said_above = logs.diagnostics(above)
    said_below = logs.diagnostics(below.partition("\n")[2])

    steps = _steps_of(run.texts)
    reads = {name: state for name, state in run.reply.reads.items() if name in steps}
    if prefix.create:
        report = _judge(request, prefix, run, steps, said_above, builtins)
        held = {name: state for name, state in reads.items() if steps[name] < len(prefix.steps)}
        reads = {name: state for name, state in reads.items() if name not in held}
        report = msgspec.structs.replace(report, reads=held, heap_needed=run.heap_needed)
        if report.status == "created":
            size = os.path.getsize(path)
            report = msgspec.structs.replace(report, file_bytes=size, diagnostics=said_above)
        else:
            with contextlib.suppress(OSError):
                os.unlink(path)
    else:
        report = PchReport("used" if announced and not said_above else "refused")

    trusted = (
        report.status in ("created", "used")
        and run.reply.ok
        and not run.only_probed_stand_in
        and not any(map(_suspect, said_below))
    )
    if not trusted:
        return Reply(ok=False, pch=report, seconds=run.reply.seconds)
    return msgspec.structs.replace(run.reply, diagnostics=said_below, reads=reads, pch=report)


def _steps_of(names: Iterable[str]) -> dict[str, int]:
    """The step in which each name was first asked for; -1 is before the source."""
    step, steps = -1, {}
    for name in names:
        if name.startswith(f"/{MARK}/"):
            step = int(name.rpartition("/")[2])
        else:
            steps[name] = step
    return steps


def _judge(
    request: Compile,
    prefix: Prefix,
    run: compiler.Run,
    steps: dict[str, int],
    said: tuple[Diagnostic, ...],
    builtins: str,
) -> PchReport:
    """Decide whether a new PCH may serve the whole group."""
    if run.heap_exhausted:
        return PchReport("exhausted")
    count = len(prefix.steps)
    headers = {name: text for name, text in run.texts.items() if text and steps[name] < count}
    unshared = [
        steps[name]
        for name, text in headers.items()
        if b"__BASE_FILE__" in text or compiler.reads_clock(text)
    ]
    if run.only_probed_stand_in:
        unshared += [steps[name] for name in headers if name.startswith(request.stand_ins or "")]
    for diagnostic in said:
        if diagnostic.file == request.name:
            unshared.append(_step_at(prefix, diagnostic.line))
        elif diagnostic.severity == "error" or _suspect(diagnostic):
            unshared.append(steps.get(diagnostic.file, -1))
    if any(f"{_OURS}pack" in diagnostic.message for diagnostic in run.reply.diagnostics):
        packing = [steps[name] for name, text in headers.items() if re.search(rb"\bpack\b", text)]
        unshared.append(max(packing, default=0))
    if unshared and min(unshared) < count:
        return PchReport("dependent", step=min(unshared))
    if "creating precompiled header file" not in run.log or any(map(_suspect, said)):
        return PchReport("refused")
    if not run.reply.ok and not _whole(run):
        return PchReport("refused")
    texts = [*headers.values(), *prefix.steps]
    if prefix.optional and _could_notice(prefix.optional, texts, request.options, builtins):
        return PchReport("tested")
    return PchReport("created")


def _whole(run: compiler.Run) -> bool:
    """Whether a failed compile had written all of its PCH, and failed in the source's own text."""
    return any(d.severity == "error" and d.line for d in run.reply.diagnostics) and not any(
        "precompiled" in d.message or "PCH" in d.message for d in run.reply.diagnostics
    )


def _step_at(prefix: Prefix, line: int) -> int:
    for number, step in enumerate(prefix.steps):
        line -= _mark(number).count(b"\n") + step.count(b"\n") + 2
        if line <= 0:
            return number
    return len(prefix.steps)


def _could_notice(
    names: tuple[str, ...], texts: list[bytes], options: tuple[str, ...], builtins: str
) -> bool:
    """Whether anything above the stop point could tell a trap from an undefined macro."""
    word = re.compile(rb"\b(?:%b)\b" % "|".join(names).encode())

    def holds_word(text: bytes) -> bool:
        return any(name.encode() in text for name in names) and bool(word.search(text))

    # NVRTC's own header, which tests NDEBUG among others, is text inside this library.
    built_in = read_file(builtins) or b""
    if b"NDEBUG" not in built_in or holds_word(built_in):
        return True
    if any(name in option for name in names for option in options if option[:2] != "-I"):
        return True
    for text in texts:
        text = text.replace(b"\\\n", b"")
        if b"##" in text and _PASTED_TEST.search(text):
            return True
        if holds_word(text) and (b'R"' in text or word.search(_COMMENT.sub(rb"\1 ", text))):
            return True
    return False
