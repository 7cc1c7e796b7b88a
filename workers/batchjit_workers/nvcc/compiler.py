"""One run of nvcc's programs: the host's preprocessor, cicc, and ptxas for a cubin."""

import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from batchjit_workers import compilation, protocol, reuse
from batchjit_workers.compilation import Gate, Run
from batchjit_workers.diagnostics import faults, logs
from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.files import job_folder, read_file
from batchjit_workers.nvcc import (
    fingerprint,
    names,
    preprocessor,
    programs,
    steady,
    steps,
    stubs,
    tracer,
)
from batchjit_workers.protocol import (
    OWN_FOLDERS,
    Adopt,
    Answer,
    CheckNvcc,
    Diagnostic,
    Fingerprint,
    Image,
    NvccCompile,
    Origin,
    Reads,
    Reply,
    Survey,
)

# The one line of the report of ptxas that does not start with its name.
_REPORTED = re.compile(r"^ +\d+ bytes stack frame, .*\n", re.MULTILINE)


def check(request: CheckNvcc) -> Reply:
    try:
        found = steps.of(request.nvcc, _split(request.options)[1], request.output)
        library = tracer.library(request.nvcc.host, known=request.tracer)
    except steps.Refused as refusal:
        return protocol.fault(str(refusal))
    warnings = (Diagnostic("warning", f"nvcc says: {each}") for each in found.warnings)
    return Reply(Answer(tracer=library), tuple(warnings))


def compile_plain(request: NvccCompile, gate: Gate | None = None) -> Run:
    return _in_a_folder(request, lambda compilation: compilation.run(gate))


def survey(request: NvccCompile, gate: Gate | None) -> Run:
    return _in_a_folder(request, lambda compilation: compilation.survey(gate, is_steady=True))


def finish(request: NvccCompile, adopt: Adopt) -> Run:
    if adopt.survey.diagnostics:
        # Those of the steady text are all at line 1.
        placed = _in_a_folder(request, lambda each: each.survey(None, is_steady=False)).reply
        if not isinstance(placed.outcome, Fingerprint) or placed.reads != adopt.survey.reads:
            return reuse.unfinished(placed)
        adopt = replace(adopt, survey=replace(adopt.survey, diagnostics=placed.diagnostics))
    return reuse.adopted(request, adopt)


def _in_a_folder(request: NvccCompile, work: "Callable[[_Compilation], Run]") -> Run:
    options = (*request.options, *(f"-D{name}={value}" for name, value in request.macros))
    folder = job_folder(os.getpid())
    os.mkdir(folder)
    try:
        return work(_Compilation(request, options, folder))
    except steps.Refused as refusal:
        return Run(protocol.fault(str(refusal)))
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
        self._cicc = self._filled(self._steps.translate)
        self._file = Path(steps.output_of(self._filled(self._steps.preprocess)))
        self._started = time.time()
        self._reads: Reads = {}
        self._volatile = False

    def run(self, gate: Gate | None) -> Run:
        request, preprocessed = self._request, self._preprocessed(gate)
        lowered = self._translate(preprocessed) if self._ok() else {}
        if self._steps.assemble and self._ok():
            self._step(self._steps.assemble)
        reply = self._reply(lambda log: self._image(log, lowered))
        ptx = self._ptx() if request.needs_ptx else b""
        run = Run(reply, preprocessed if request.expand else b"", ptx)
        if not reply.image or not request.reuse:
            return run
        front = fingerprint.front_end_ended(self._cicc) - self._started
        pays = compilation.is_worth_keeping(request, front, front, reply.seconds - front)
        if not pays or steady.shows_positions(self._ptx(), preprocessed):
            return run
        return run._replace(origin=Origin(preprocessed), likeness=fingerprint.likeness(self._cicc))

    def survey(self, gate: Gate | None, *, is_steady: bool) -> Run:
        request = self._request
        earlier = request.reuse.origin if isinstance(request.reuse, Survey) else None
        preprocessed = earlier.text if earlier else self._preprocessed(gate)
        if self._ok():
            if is_steady:
                self._file.write_bytes(steady.text(preprocessed, protocol.NVCC_ALIAS.encode()))
            self._step(fingerprint.command(self._steps.translate))
        reply = self._reply(lambda log: fingerprint.taken(self._cicc))
        return Run(reply, preprocessed if request.expand and not earlier else b"")

    def _preprocessed(self, gate: Gate | None) -> bytes:
        request = self._request
        command, text = self._preprocess(), request.text + names.appended(request.expressions)
        seen = preprocessor.run(request, text, command, self._folder, self._steps.variables)
        self._ended.append(seen.ended)
        inputs = [text, " ".join(self._options).encode(), *filter(None, seen.texts.values())]
        self._reads = seen.reads
        self._volatile = seen.unsteady or any(map(compilation.reads_clock, inputs))
        if not self._ok():
            return b""
        preprocessed = self._file.read_bytes()
        if gate:
            seconds = time.time() - self._started
            gate(compilation.so_far(seen.reads, preprocessed, seconds, volatile=seen.unsteady))
        return preprocessed

    def _reply(self, outcome: Callable[[str], Image | Fingerprint]) -> Reply:
        """`outcome` gets the log, if all went well."""
        log = "".join(each.log for each in self._ended)
        said, ending = logs.diagnostics(_REPORTED.sub("", log)), self._ended[-1].ending
        return Reply(
            outcome(log) if self._ok() else faults.outcome(ending, said),
            diagnostics=said,
            reads=self._reads,
            volatile=self._volatile,
            seconds=time.time() - self._started,
            peak_bytes=max(each.peak_bytes for each in self._ended),
        )

    def _preprocess(self) -> list[str]:
        """The preprocessor's command, with the user's options in it."""
        request = self._request
        host, *arguments = self._filled(self._steps.preprocess)
        # nvcc spells its own include folders from that of its program.
        own = f"{os.path.dirname(request.nvcc.program)}/../"
        alias = f"{protocol.NVCC_ALIAS}/"
        seen_as = request.view.locate(alias) if request.real_paths else alias
        arguments = [each.replace(own, seen_as) for each in arguments]
        at = [*self._direct, OWN_FOLDERS].index(OWN_FOLDERS)
        return [host, *self._direct[:at], *arguments, *self._direct[at + 1 :]]

    def _ptx(self) -> bytes:
        return read_file(steps.output_of(self._cicc)) or b""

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

    def _translate(self, preprocessed: bytes) -> dict[str, str]:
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
            self._ended.append(programs.Ended(Ending.REFUSED, log))
        elif as_ptx == command and b".debug_info" not in ptx:
            output.write_bytes(names.removed(ptx))
        else:
            self._file.write_bytes(names.on_the_host(preprocessed))
            # The second run says it all again.
            self._ended[-1] = self._ended[-1]._replace(log="")
            self._step(command)
        return lowered

    def _image(self, log: str, lowered: dict[str, str]) -> Image:
        last = self._steps.assemble or self._steps.translate
        data = Path(steps.output_of(self._filled(last))).read_bytes()
        found = compilation.contents_of(self._request, data, log, lowered)
        return Image(data, replace(found, declared=stubs.declared(self._cicc)))
