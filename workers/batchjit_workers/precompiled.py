"""Compile through a PCH, and prove that the result is that of a plain compile.

The source is rewritten as: its leading directives, a stop point, the variant's macros, and the
rest of the text at its own line numbers. Creating the PCH takes only the first two.

NVRTC refuses a PCH whose options differ, so a macro that varies is given in the options as a
*trap*, which is a fatal error wherever it is expanded, and gets its value below the stop point.
A PCH that was created without error therefore does not depend on the value. The trap has to be
in the options, since `--pre-include` headers come before the source.

Whenever anything is unusual, the reply has no image, and the parent compiles the job plain.
That is also why no injected text can show in an error.
"""

import os
import re
from collections.abc import Iterable

import msgspec

from batchjit_workers import compiler, logs
from batchjit_workers.files import read_file
from batchjit_workers.protocol import Compile, Diagnostic, PchReport, Prefix, Reads, Reply
from batchjit_workers.trace import MARK

_Said = tuple[Diagnostic, ...]

_OURS = "__batchjit_"
# An open `#pragma pack` is lost at the stop point, so it must keep the PCH from being used.
_PACK_PROBE = (
    f"struct {_OURS}probe {{ char a; int4 b; }};"
    f' static_assert(sizeof({_OURS}probe) == 32, "{_OURS}pack");'
)
_END = f"{_OURS}end"
_MACRO_REDEFINED = 47
_PASTED_TEST = re.compile(rb"defined[ (]*\w+ *##")
_COMMENT = re.compile(
    rb"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?\*/""", re.DOTALL
)


def _source(request: Compile, prefix: Prefix) -> bytes:
    lines = []
    for number, step in enumerate(prefix.steps):
        lines += [_mark(number), step]
    below = [_mark(len(prefix.steps)).decode(), _PACK_PROBE, "#pragma nv_hdrstop"]
    if prefix.create:
        # The PCH is whole by now, and others wait for it, so the compile ends here.
        return b"\n".join([*lines, "\n".join([*below, f"#error {_END}\n"]).encode()])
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


def _path(prefix: Prefix) -> str:
    return f"{os.environ['TMPDIR']}/{prefix.file}"


def _options(request: Compile, prefix: Prefix) -> list[str]:
    options = [f"-D{name}={value}" for name, value in request.macros if name not in prefix.trapped]
    for name in prefix.trapped:
        options += [f"-D{name}={_OURS}{name}", f"-D{_OURS}{name}={_OURS}trap_(1,2)"]
    return [
        *options,
        # Too many arguments is only a warning if a header says so; the "@" is always fatal.
        f"-D{_OURS}trap_(x)=@",
        # Instantiating early would miss overloads and specializations below the stop point.
        "--instantiate-templates-in-pch=false",
        f"--{'create' if prefix.create else 'use'}-pch={_path(prefix)}",
    ]


def _suspect(diagnostic: Diagnostic) -> bool:
    """Whether a plain compile might not have said this."""
    text = diagnostic.message + diagnostic.detail
    return diagnostic.code == _MACRO_REDEFINED or _OURS in text or "PCH" in diagnostic.message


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
    return msgspec.structs.replace(run.reply, diagnostics=below, reads=_reads(run), pch=report)


def create(request: Compile, prefix: Prefix, builtins: str) -> Reply:
    run, announced, above, below = _run(request, prefix)
    steps = _steps_of(run.texts)
    headers = {name: text for name, text in run.texts.items() if text}
    step = _first_unshareable(request, prefix, run, headers, steps, above)
    if any(f"{_OURS}pack" in each.message for each in below):
        packing = [steps[name] for name, text in headers.items() if re.search(rb"\bpack\b", text)]
        step = min(step, max(packing, default=0))
    whole = announced and [_END in each.message for each in below] == [True]
    texts = [*headers.values(), *prefix.steps]

    report = PchReport("created", step, run.heap_needed, 0, _reads(run), above)
    if run.heap_exhausted:
        report = msgspec.structs.replace(report, status="exhausted")
    elif step < len(prefix.steps):
        report = msgspec.structs.replace(report, status="dependent")
    elif not whole or run.reply.volatile or any(map(_suspect, above)):
        report = msgspec.structs.replace(report, status="refused")
    elif prefix.optional and _could_notice(prefix.optional, texts, request.options, builtins):
        report = msgspec.structs.replace(report, status="tested")
    else:
        report = msgspec.structs.replace(report, file_bytes=os.path.getsize(_path(prefix)))
    return Reply(ok=report.status == "created", pch=report, seconds=run.reply.seconds)


def _reads(run: compiler.Run) -> Reads:
    return {name: state for name, state in run.reply.reads.items() if MARK not in name}


def _steps_of(names: Iterable[str]) -> dict[str, int]:
    """The step in which each name was first asked for; -1 is before the source."""
    step, steps = -1, {}
    for name in names:
        if name.startswith(f"/{MARK}/"):
            step = int(name.rpartition("/")[2])
        else:
            steps[name] = step
    return steps


def _first_unshareable(
    request: Compile,
    prefix: Prefix,
    run: compiler.Run,
    headers: dict[str, bytes],
    steps: dict[str, int],
    said: _Said,
) -> int:
    """The first step that cannot serve the whole group, or else the number of steps."""
    found = [
        steps[name]
        for name, text in headers.items()
        if b"__BASE_FILE__" in text or compiler.reads_clock(text)
    ]
    if run.only_probed_stand_in:
        found += [steps[name] for name in headers if name.startswith(request.stand_ins or "")]
    for diagnostic in said:
        if diagnostic.file == request.name:
            found.append(_step_at(prefix, diagnostic.line))
        elif diagnostic.severity == "error" or _suspect(diagnostic):
            found.append(steps.get(diagnostic.file, -1))
    return min(found, default=len(prefix.steps))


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
