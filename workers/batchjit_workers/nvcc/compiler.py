"""A module's compile by nvcc's programs: the host's preprocessor, cicc, and ptxas for a cubin."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from batchjit_workers import protocol, reuse
from batchjit_workers.compilation import Gate, Run, contents_of
from batchjit_workers.diagnostics import logs
from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.files import job_folder
from batchjit_workers.nvcc import (
    names,
    preprocessor,
    programs,
    steps,
    stubs,
    tracer,
)
from batchjit_workers.nvcc.device import DeviceSteps
from batchjit_workers.protocol import (
    OWN_FOLDERS,
    Adopt,
    Answer,
    CheckNvcc,
    Diagnostic,
    Image,
    NvccCompile,
    Reply,
)

_FOR_THE_PREPROCESSOR = (
    # A header keeps the name that it was asked for by, links and all.
    "-fno-canonical-system-headers",
    "-fno-working-directory",
    "-fdiagnostics-color=never",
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
    try:
        with _Compilation(request) as compilation:
            return compilation.compile(gate)
    except steps.Refused as refusal:
        return Run(protocol.fault(str(refusal)))


def survey(request: NvccCompile, gate: Gate | None) -> Run:
    with _Compilation(request) as compilation:
        return compilation.survey(gate)


def finish(request: NvccCompile, adopt: Adopt) -> Run:
    if adopt.survey.diagnostics:
        # Those of the steady text are all at line 1.
        with _Compilation(request) as compilation:
            placed = compilation.survey(None, is_steady=False).reply
        if not reuse.repeats(placed, adopt.survey):
            return reuse.unfinished(placed)
        adopt = replace(adopt, survey=replace(adopt.survey, diagnostics=placed.diagnostics))
    return reuse.adopted(request, adopt)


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


class _Compilation(DeviceSteps):
    def __init__(self, request: NvccCompile) -> None:
        self._request = request
        options = (*request.options, *(f"-D{name}={value}" for name, value in request.macros))
        direct, for_nvcc = _split(options)
        self._steps = found = steps.of(request.nvcc, for_nvcc, request.output)
        preprocess, cicc = self._preprocessing(direct), self._filled(found.translate)
        super().__init__(request, preprocess, cicc, found.variables)

    def _preprocessing(self, direct: list[str]) -> list[str]:
        """The preprocessor's command, with the user's options in it."""
        request = self._request
        host, *arguments = self._filled(self._steps.preprocess)
        # nvcc spells its own include folders from that of its program.
        own = f"{os.path.dirname(request.nvcc.program)}/../"
        seen_as = request.view.locate(self._toolkit()) if request.real_paths else self._toolkit()
        arguments = [each.replace(own, seen_as) for each in arguments]
        at = [*direct, OWN_FOLDERS].index(OWN_FOLDERS)
        return [host, *direct[:at], *arguments, *direct[at + 1 :], *_FOR_THE_PREPROCESSOR]

    def _filled(self, command: list[str]) -> list[str]:
        name, seed = preprocessor.source_name(self._request), str(self._request.seed)
        return [
            name
            if word == steps.SOURCE
            else word.replace(steps.SEED, seed).replace(protocol.FOLDER, job_folder(os.getpid()))
            for word in command
        ]

    def _preprocessed(self, gate: Gate | None) -> bytes:
        text = super()._preprocessed(gate)
        self._ended[0] = self._ended[0]._replace(log=preprocessor.reworded(self._ended[0].log))
        return text

    def _text(self) -> bytes:
        return self._request.text + names.appended(self._request.expressions)

    def _toolkit(self) -> str:
        return f"{protocol.NVCC_ALIAS}/"

    def _log(self) -> str:
        return "".join(each.log for each in self._ended)

    def _said(self) -> tuple[Diagnostic, ...]:
        return logs.diagnostics(_REPORTED.sub("", self._log()))

    def _generate(self, preprocessed: bytes) -> Callable[[], Image]:
        lowered = self._translate(preprocessed)
        if self._steps.assemble:
            self._step(self._filled(self._steps.assemble))
        return lambda: self._image(lowered)

    def _translate(self, preprocessed: bytes) -> dict[str, str]:
        """Run cicc, and return the symbol of each name expression."""
        command, expressions = self._cicc, self._request.expressions
        if not expressions:
            self._step(command)
            return {}
        as_ptx = [word for word in command if word != "-lto"]
        if not self._step(as_ptx):
            return {}
        output = Path(steps.output_of(command))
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

    def _image(self, lowered: dict[str, str]) -> Image:
        last = self._steps.assemble or self._steps.translate
        data = Path(steps.output_of(self._filled(last))).read_bytes()
        found = contents_of(self._request, data, self._log(), lowered)
        return Image(data, replace(found, declared=stubs.declared(self._cicc)))
