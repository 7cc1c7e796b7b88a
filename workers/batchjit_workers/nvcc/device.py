"""The device's steps of nvcc, whoever has put their commands together."""

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from batchjit_workers import compilation
from batchjit_workers.compilation import Gate, Run
from batchjit_workers.diagnostics import faults
from batchjit_workers.files import job_folder, read_file
from batchjit_workers.nvcc import fingerprint, preprocessor, programs, steady, steps
from batchjit_workers.protocol import (
    Diagnostic,
    Fingerprint,
    Image,
    NvccCompile,
    Origin,
    Reads,
    Reply,
    Survey,
)

# LTO-IR has every position, and a weaker optimizer keeps dead code that the fingerprint has lost.
_BEYOND_A_FINGERPRINT = {"-lto", "-olto", "-O0", "-O1", "-O2"}


class DeviceSteps:
    """Within `with`, it has an empty folder. It serves for one `compile` or one `survey`."""

    def __init__(
        self,
        request: NvccCompile,
        preprocess: list[str],
        cicc: list[str],
        variables: Mapping[str, str],
    ) -> None:
        self._request, self._variables = request, variables
        self._preprocess, self._cicc = preprocess, cicc
        self._file = Path(steps.output_of(preprocess))
        self._ended: list[programs.Ended] = []
        self._started = time.time()
        self._reads: Reads = {}
        self._volatile = False

    def __enter__(self) -> Self:
        os.mkdir(job_folder(os.getpid()))
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(job_folder(os.getpid()), ignore_errors=True)

    def _text(self) -> bytes:
        return self._request.text

    def _for_gcc(self) -> Mapping[str, str]:
        return self._variables

    def _toolkit(self) -> str:
        """How the names of the toolkit's headers start."""
        raise NotImplementedError

    def _generate(self, preprocessed: bytes) -> Callable[[], Image]:
        """Run cicc and ptxas. Returns what collects the image, if they succeed."""
        raise NotImplementedError

    def _said(self) -> tuple[Diagnostic, ...]:
        raise NotImplementedError

    def compile(self, gate: Gate | None) -> Run:
        request, preprocessed = self._request, self._preprocessed(gate)
        of_the_preprocessor = len(self._said())
        reply = self._reply(self._generate(preprocessed))
        ptx = self._ptx() if request.needs_ptx else b""
        run = Run(reply, preprocessed if request.expand else b"", ptx)
        if not reply.image or not request.reuse or _BEYOND_A_FINGERPRINT.intersection(self._cicc):
            return run
        front = fingerprint.front_end_ended(self._cicc) - self._started
        pays = compilation.is_worth_keeping(request, front, front, reply.seconds - front)
        if not pays or steady.shows_positions(self._ptx(), preprocessed):
            return run
        return run._replace(
            origin=Origin(preprocessed),
            likeness=fingerprint.likeness(self._cicc),
            earlier_messages=of_the_preprocessor,
        )

    def survey(self, gate: Gate | None, *, is_steady: bool = True) -> Run:
        """The real text has its messages at their lines, but its fingerprint is of no use."""
        request = self._request
        earlier = request.reuse.origin if isinstance(request.reuse, Survey) else None
        preprocessed = earlier.text if earlier else self._preprocessed(gate)
        if is_steady:
            self._file.write_bytes(steady.text(preprocessed, os.fsencode(self._toolkit())))
        self._step(fingerprint.command(self._cicc))
        reply = self._reply(lambda: fingerprint.taken(self._cicc))
        return Run(reply, b"" if earlier else self._surveyed(reply, preprocessed))

    def _surveyed(self, reply: Reply, preprocessed: bytes) -> bytes:
        """What adopting earlier code will need of this front end."""
        return preprocessed if self._request.expand else b""

    def _preprocessed(self, gate: Gate | None) -> bytes:
        text, folder = self._text(), job_folder(os.getpid())
        seen = preprocessor.run(self._request, text, self._preprocess, folder, self._for_gcc())
        self._ended.append(seen.ended)
        inputs = [text, " ".join(self._preprocess).encode(), *filter(None, seen.texts.values())]
        self._reads = seen.reads
        self._volatile = seen.unsteady or any(map(compilation.reads_clock, inputs))
        if not self._ok():
            return b""
        preprocessed = self._file.read_bytes()
        if gate:
            seconds = time.time() - self._started
            gate(compilation.so_far(seen.reads, preprocessed, seconds, volatile=seen.unsteady))
        return preprocessed

    def _step(self, command: Sequence[str]) -> bool:
        """Run it, unless an earlier one has failed."""
        if self._ok():
            # Debug info records the working folder, and so would LTO-IR.
            place = self._request.view.root if self._request.real_paths else "/"
            self._ended.append(programs.run(command, place, self._variables))
        return self._ok()

    def _ok(self) -> bool:
        return all(each.ok for each in self._ended)

    def _ptx(self) -> bytes:
        return read_file(steps.output_of(self._cicc)) or b""

    def _reply(self, made: Callable[[], Image | Fingerprint]) -> Reply:
        said = self._said()
        return Reply(
            made() if self._ok() else faults.outcome(self._ended[-1].ending, said),
            diagnostics=said,
            reads=self._reads,
            volatile=self._volatile,
            seconds=time.time() - self._started,
            peak_bytes=max(each.peak_bytes for each in self._ended),
        )
