"""One arch of an `nvcc -c` that the launcher stands in for, by nvcc's very commands.

The *stub* is C that cicc writes for the host: it registers each kernel and variable by name. It
depends on more than the device code does, so it is never kept with that.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from batchjit_workers import reuse
from batchjit_workers.compilation import Gate, Run
from batchjit_workers.cpp.includes import entered
from batchjit_workers.diagnostics import logs
from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.files import job_folder
from batchjit_workers.nvcc import programs, steps
from batchjit_workers.nvcc.device import DeviceSteps
from batchjit_workers.protocol import (
    FOLDER,
    READS_CLOCK,
    Adopt,
    Contents,
    Diagnostic,
    Fingerprint,
    Image,
    ListedCompile,
    Products,
    Reply,
)

# The preprocessor and cicc.
_FRONT_STEPS = 2
# A stub has no line, in a marker or in a name, if all its kernels are templates.
_HAS_LINES = re.compile(rb"\n#(?:line)? \d|__cuda_local_var")
_PRODUCTS = msgspec.msgpack.Decoder(Products)


def compile_plain(request: ListedCompile, gate: Gate | None) -> Run:
    with _Steps(request) as device:
        return device.compile(gate)


def survey(request: ListedCompile, gate: Gate | None) -> Run:
    with _Steps(request) as device:
        return device.survey(gate)


def finish(request: ListedCompile, adopt: Adopt) -> Run:
    found = adopt.survey.outcome
    assert isinstance(found, Fingerprint)
    today, earlier = _PRODUCTS.decode(found.expanded), _PRODUCTS.decode(adopt.code.data)
    if any(today.logs) or any(map(_HAS_LINES.search, today.files.values())):
        # The steady text has put the messages, and the stub's functions, at line 1.
        with _Steps(request) as device:
            placed = device.survey(None, is_steady=False)
        if not reuse.repeats(placed.reply, adopt.survey):
            return reuse.unfinished(placed.reply)
        today = _PRODUCTS.decode(placed.expanded)
    whole = Products(
        earlier.files | today.files, today.logs + earlier.logs[_FRONT_STEPS:], today.entered
    )
    return Run(replace(adopt.survey, outcome=_image(whole), seconds=0.0))


def _image(products: Products) -> Image:
    return Image(msgspec.msgpack.encode(products), Contents())


class _Steps(DeviceSteps):
    def __init__(self, request: ListedCompile) -> None:
        self._listed, self._folder = request.listed, job_folder(os.getpid())
        preprocess, cicc = map(self._filled, (self._listed.preprocess, self._listed.translate))
        super().__init__(request, preprocess, cicc, request.variables)

    def __enter__(self) -> Self:
        super().__enter__()
        Path(self._after("--module_id_file_name")).write_bytes(self._listed.module_id)
        return self

    def _filled(self, command: Sequence[str]) -> list[str]:
        return [word.replace(FOLDER, self._folder) for word in command]

    def _after(self, flag: str) -> str:
        return self._cicc[self._cicc.index(flag) + 1]

    def _for_gcc(self) -> Mapping[str, str]:
        # It may be a wrapper, which must do here what it does for the host's steps.
        return {**os.environ, **self._variables, "BATCHJIT_REAL_TIMES": "1"}

    def _toolkit(self) -> str:
        return f"{self._variables['_HERE_']}/../"

    def _said(self) -> tuple[Diagnostic, ...]:
        # `Products` has them as they were printed. These only show that the optimizer was silent.
        steps_that_count = self._ended[:_FRONT_STEPS] if self._ok() else self._ended
        return logs.diagnostics("".join(each.log for each in steps_that_count))

    def _generate(self, preprocessed: bytes) -> Callable[[], Image]:
        if self._volatile and self._ok():
            self._ended.append(programs.Ended(Ending.REFUSED, f"error: {READS_CLOCK}\n"))
        commands = [self._cicc, *map(self._filled, self._listed.assemble)]
        for command in commands:
            self._step(command)
        paths = [steps.output_of(command) for command in commands if "-o" in command]
        if "-olto" in self._cicc:
            paths.append(self._after("-olto"))
        return lambda: _image(self._products(paths, preprocessed))

    def _surveyed(self, reply: Reply, preprocessed: bytes) -> bytes:
        is_whole = isinstance(reply.outcome, Fingerprint)
        return msgspec.msgpack.encode(self._products([], preprocessed)) if is_whole else b""

    def _products(self, paths: list[str], preprocessed: bytes) -> Products:
        files = {os.path.basename(path): Path(path).read_bytes() for path in paths}
        if self._listed.gives_stub:
            stub = Path(self._after("--stub_file_name"))
            files[stub.name] = stub.read_bytes().replace(self._folder.encode(), FOLDER.encode())
        said = tuple(each.log.replace(self._folder, FOLDER) for each in self._ended)
        return Products(files, said, entered(preprocessed))
