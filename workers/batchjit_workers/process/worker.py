"""The loaded libraries, and a worker's loop of requests."""

import ctypes
import mmap
import os
import resource
import socket
import tempfile
from typing import Any

import msgspec

from batchjit_workers import framing, protocol
from batchjit_workers.compilation import Gate, Run
from batchjit_workers.examine import compile_examined
from batchjit_workers.libc import memory_file
from batchjit_workers.libraries import nvidia
from batchjit_workers.libraries.intercept import Imports
from batchjit_workers.link import fatbin, linker
from batchjit_workers.nvrtc import compiler, fingerprint, trace
from batchjit_workers.pch import compile as precompiled
from batchjit_workers.pch.heap import Heap
from batchjit_workers.protocol import Answer, AnyRequest, Compile, Diagnostic, Libraries, Reply
from batchjit_workers.reuse import Reusing


class Compilers:
    def __init__(self, paths: Libraries) -> None:
        self._fatbin = ctypes.CDLL(paths.nvfatbin)
        # ctypes binds every import at once, so the table holds the real functions.
        self._imports = Imports(paths.nvrtc, nvidia.load(paths))
        trace.install(self._imports)
        self.heap = Heap(self._imports)

    def serve(self, connection: socket.socket) -> None:
        """Answer requests until the parent hangs up."""
        decoder = msgspec.msgpack.Decoder(AnyRequest)
        buffer = bytearray()
        while True:
            while (body := framing.unframe(buffer)) is None:
                chunk = connection.recv(1 << 18)
                if not chunk:
                    return
                buffer += chunk
            try:
                reply = self._answer(decoder.decode(body))
            except MemoryError:
                reply = protocol.fault("the worker ran out of memory; raise `ulimit -v`")
            except Exception as error:
                reply = protocol.fault(f"the worker failed: {error!r}")
            with open("/proc/self/statm", "rb") as pages:
                resident = int(pages.read().split()[1]) * mmap.PAGESIZE
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + reply.peak_bytes
            reply = msgspec.structs.replace(reply, peak_bytes=peak, resident_bytes=resident)
            connection.sendall(_framed(reply))

    def _answer(self, request: AnyRequest) -> Reply:
        match request:
            case protocol.CheckNvcc():
                from batchjit_workers.nvcc import compiler as nvcc

                return nvcc.check(request)
            case Compile():
                return self._answer_compile(request)
            case protocol.Pack():
                return fatbin.pack(self._fatbin, request)
            case protocol.Link():
                return linker.link(request)
            case protocol.CheckLink():
                return linker.check(request)
            case protocol.CheckOptions():
                found = [
                    Diagnostic("error", refusal, detail=option)
                    for option in request.options
                    if (refusal := compiler.refusal(option))
                ]
                return Reply(Answer(), tuple(found))
            case protocol.Probe():
                return Reply(Answer(self._probe()))

    def _answer_compile(self, request: Compile) -> Reply:
        reusing: Reusing[Any]
        if isinstance(request, protocol.ListedCompile):
            from batchjit_workers.nvcc import listed

            reusing = Reusing(listed.compile_plain, listed.survey, listed.finish)
        elif isinstance(request, protocol.NvccCompile):
            from batchjit_workers.nvcc import compiler as nvcc

            reusing = Reusing(nvcc.compile_plain, nvcc.survey, nvcc.finish)
        else:
            reusing = Reusing(self._compile, fingerprint.survey, fingerprint.finish)
        is_of_earlier_text = isinstance(request.reuse, protocol.Survey) and request.reuse.origin
        if is_of_earlier_text or not (request.members or request.examine):
            reply = reusing.compile(request).reply
        elif request.members:
            from batchjit_workers.merge.compile import compile_merged

            reply = compile_merged(request, reusing.compile)
        else:
            reply = compile_examined(request, reusing.compile)
        return reusing.with_keepsake(reply)

    def _compile(self, request: Compile, gate: Gate | None) -> Run:
        if not request.prefix:
            return compiler.compile_plain(request, gate)
        try:
            if request.prefix.create:
                return precompiled.create(request, request.prefix)
            return precompiled.use(request, request.prefix, self.heap, gate)
        finally:
            self.heap.wipe()

    def _probe(self) -> protocol.Abilities:
        archs = nvidia.supported_archs()
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/found.h", "w") as header:
                header.write("#if __has_include(<absent.h>)\n#endif\n#error reached\n")
            view = protocol.View(folder, {"<probe>": folder})
            options = (f"-arch=compute_{archs[-1]}", "-I<probe>")
            request = Compile("probe.cu", b"#include <found.h>\n", options, (), (), 0, "ptx", view)
            reply = compiler.compile_plain(request).reply
        return protocol.Abilities(
            nvrtc=nvidia.version("nvrtc"),
            nvjitlink=nvidia.version("nvJitLink"),
            nvfatbin=fatbin.version(self._fatbin),
            archs=archs,
            pch=compiler.accepts("--pch"),
            traced=any("reached" in each.message for each in reply.diagnostics)
            and reply.reads.get("<probe>/absent.h", "") is None,
        )


def _framed(reply: Reply) -> bytes:
    try:
        return framing.frame(reply)
    except UnicodeEncodeError as error:
        name = os.fsencode(error.object).decode(errors="backslashreplace")
        refusal = protocol.fault(f"the name {name} is not valid UTF-8; rename it")
        # `watch` must still learn of the file that holds the name.
        reads = {
            name: state
            for name, state in reply.reads.items()
            if name.encode(errors="replace").decode() == name
        }
        return framing.frame(msgspec.structs.replace(refusal, reads=reads))


def capture_standard_error() -> None:
    """nvJitLink reports some errors only there, and the linker reads them back."""
    descriptor = os.open(f"/proc/self/fd/{memory_file()}", os.O_RDWR | os.O_APPEND)
    os.dup2(descriptor, 2)
