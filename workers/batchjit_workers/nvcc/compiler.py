"""One run of nvcc's programs: the host's preprocessor, cicc, and ptxas for a cubin."""

import os
import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from batchjit_workers import protocol
from batchjit_workers.diagnostics import logs
from batchjit_workers.files import job_folder, read_file
from batchjit_workers.images import contents
from batchjit_workers.link import linker
from batchjit_workers.nvcc import names, preprocessor, programs, steps, stubs
from batchjit_workers.nvrtc.compiler import Gate, Run, reads_clock
from batchjit_workers.protocol import (
    OWN_FOLDERS,
    CheckNvcc,
    Contents,
    Diagnostic,
    NvccCompile,
    Reply,
)

# The one line of the report of ptxas that does not start with its name.
_REPORTED = re.compile(r"^ +\d+ bytes stack frame, .*\n", re.MULTILINE)


def check(request: CheckNvcc) -> Reply:
    try:
        found = steps.of(request.nvcc, _split(request.options)[1], request.output)
        preprocessor.tracer(request.nvcc.host)
    except steps.Refused as refusal:
        return protocol.failure(str(refusal))
    warnings = (Diagnostic("warning", f"nvcc says: {each}") for each in found.warnings)
    return Reply(True, diagnostics=tuple(warnings))


def compile_plain(request: NvccCompile, gate: Gate | None = None) -> Reply:
    defines = [f"-D{name}={value}" for name, value in request.macros]
    return run(request, request.text, defines, gate).reply


def run(
    request: NvccCompile, text: bytes, extra_options: Sequence[str], gate: Gate | None = None
) -> Run:
    """Compile `text` under the source's name."""
    folder = job_folder(os.getpid())
    os.mkdir(folder)
    try:
        return _Compilation(request, (*request.options, *extra_options), folder).run(text, gate)
    except steps.Refused as refusal:
        return Run(protocol.failure(str(refusal)), "", {}, False, 0, False)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _split(options: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
    """The preprocessor's arguments, and nvcc's."""
    # GCC would take `@name` for a file of options.
    options = [re.sub(r"^(-I|-isystem=|-include=)@", r"\1./@", each) for each in options]
    direct = [
        word
        for each in filter(steps.PREPROCESSING.match, options)
        for word in (each.split("=", 1) if each.startswith("-isystem=") else [each])
    ]
    return direct, tuple(each for each in options if not steps.PREPROCESSING.match(each))


class _Compilation:
    def __init__(self, request: NvccCompile, options: Sequence[str], folder: str) -> None:
        self._request, self._options, self._folder = request, options, folder
        self._direct, for_nvcc = _split(options)
        self._steps = steps.of(request.nvcc, for_nvcc, request.output)
        self._ended: list[programs.Ended] = []

    def run(self, text: bytes, gate: Gate | None) -> Run:
        request, started = self._request, time.perf_counter()
        host, *arguments = self._filled(self._steps.preprocess)
        # nvcc spells its own include folders from that of its program.
        own = f"{os.path.dirname(request.nvcc.program)}/../"
        alias = f"{protocol.NVCC_ALIAS}/"
        seen_as = request.view.locate(alias) if request.real_paths else alias
        arguments = [each.replace(own, seen_as) for each in arguments]
        at = [*self._direct, OWN_FOLDERS].index(OWN_FOLDERS)
        command = [host, *self._direct[:at], *arguments, *self._direct[at + 1 :]]
        whole = text + names.appended(request.expressions)
        seen = preprocessor.run(request, whole, command, self._folder, self._steps.variables)
        self._ended.append(seen.ended)

        data, lowered, preprocessed = b"", dict[str, str](), b""
        if seen.ended.ok:
            file = Path(steps.output_of(command))
            preprocessed = file.read_bytes()
            if gate:
                gate(Reply(True, reads=seen.reads, volatile=seen.unsteady, expanded=preprocessed))
            lowered = self._translate(file, preprocessed)
        if self._steps.assemble and self._ok():
            self._step(self._steps.assemble)
        if self._ok():
            last = self._steps.assemble or self._steps.translate
            data = Path(steps.output_of(self._filled(last))).read_bytes()

        log = "".join(each.log for each in self._ended)
        spoken = [whole, " ".join(self._options).encode(), *filter(None, seen.texts.values())]
        reply = Reply(
            ok=self._ok(),
            data=data,
            contents=self._contents(data, log, lowered) if self._ok() else Contents(),
            diagnostics=logs.diagnostics(_REPORTED.sub("", log)),
            reads=seen.reads,
            volatile=seen.unsteady or any(map(reads_clock, spoken)),
            seconds=time.perf_counter() - started,
            peak_bytes=max(each.peak_bytes for each in self._ended),
            expanded=preprocessed if request.expand else b"",
            ptx=self._ptx() if request.members and request.output != "ltoir" else b"",
        )
        return Run(reply, log, seen.texts, False, 0, False)

    def _ptx(self) -> bytes:
        return read_file(steps.output_of(self._filled(self._steps.translate))) or b""

    def _ok(self) -> bool:
        return all(each.ok for each in self._ended)

    def _filled(self, command: list[str]) -> list[str]:
        name, seed = preprocessor.source_name(self._request), str(self._request.seed)
        return [
            name
            if word == steps.SOURCE
            else word.replace(steps.SEED, seed).replace(steps.FOLDER, self._folder)
            for word in command
        ]

    def _step(self, command: list[str]) -> bool:
        request = self._request
        # Debug info records the working folder, and so would LTO-IR.
        place = request.view.root if request.real_paths else "/"
        self._ended.append(programs.run(self._filled(command), place, self._steps.variables))
        return self._ok()

    def _translate(self, file: Path, preprocessed: bytes) -> dict[str, str]:
        """Run cicc, and return the symbol of each name expression."""
        command, expressions = self._steps.translate, self._request.expressions
        if not expressions:
            self._step(command)
            return {}
        as_ptx = [word for word in command if word != "-lto"]
        if not self._step(as_ptx):
            return {}
        output = Path(steps.output_of(self._filled(command)))
        ptx = output.read_bytes()
        lowered = names.symbols(ptx, expressions)
        if missing := [each for each in expressions if each not in lowered]:
            said = "{}(1): error: `{}` is not the address of a kernel or of a device variable\n"
            log = "".join(said.format(names.FILE, each) for each in missing)
            self._ended.append(programs.Ended(False, log, 0))
        elif as_ptx == command and b".debug_info" not in ptx:
            output.write_bytes(names.removed(ptx))
        else:
            file.write_bytes(names.on_the_host(preprocessed))
            # The second run says it all again.
            self._ended[-1] = self._ended[-1]._replace(log="")
            self._step(command)
        return lowered

    def _contents(self, data: bytes, log: str, lowered: dict[str, str]) -> Contents:
        request, wanted = self._request, set(lowered.values())
        if request.output == "cubin":
            found = contents.of_cubin(data, logs.spills(log), wanted)
        elif request.output == "ptx":
            found = contents.of_ptx(data, wanted)
        else:
            found = (
                linker.ltoir_contents(data, wanted) if request.list_ltoir_kernels else Contents()
            )
        declared = stubs.declared(self._filled(self._steps.translate))
        return msgspec.structs.replace(found, lowered=lowered, declared=declared)
