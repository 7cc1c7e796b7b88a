"""The fingerprint of a compile by NVRTC: a digest of the two kinds of IR that it can stop at.

Neither is enough. LTO-IR is all that a linker needs, but its front end is that of relocatable code,
which passes over an unused `extern __device__` variable that a plain compile defines. OptiX IR has
the plain front end, but nothing promises that it keeps what OptiX has no use for.

The text is the real one, since NVRTC cannot be given its own preprocessed text. So the fingerprint
changes when device code moves to other lines.
"""

import os
import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from batchjit_workers import compilation, reuse
from batchjit_workers.compilation import Gate, Run
from batchjit_workers.files import digest, read_file
from batchjit_workers.nvrtc import compiler, signatures
from batchjit_workers.protocol import Adopt, Compile, Fingerprint, Reply, Survey, Unfinished

_RELOCATABLE = "__CUDACC_RDC__"
_CLOCK = re.compile(rb"#define __(?:DATE|TIME|TIMESTAMP)__ .*")

_Modes = list[tuple[str, ...]]


def survey(request: Compile, gate: Gate | None) -> Run:
    earlier = request.reuse.origin if isinstance(request.reuse, Survey) else None
    if earlier:
        request = replace(request, text=earlier.text, expressions=earlier.expressions)
    runs: list[Run] = []
    for mode in _modes(request):
        # One expanded text is enough.
        asked = replace(_stopping(request, mode), expand=request.expand and not runs)
        runs.append(compiler.compile_plain(asked, None if runs else gate))
        if not runs[-1].image or runs[-1].reply.diagnostics != runs[0].reply.diagnostics:
            return reuse.unfinished(runs[-1].reply)
    if not runs:
        return Run(Reply(Unfinished()))
    reply = compilation.accounting_for(runs[0].reply, (each.reply for each in runs))
    if earlier and (reply.volatile or not reply.reads.items() <= earlier.reads.items()):
        return reuse.unfinished(reply)
    images = [each.image for each in runs if each.image]
    names = images[0].contents
    parts = [each.data for each in images], names.lowered
    found = Fingerprint(digest(msgspec.msgpack.encode(parts)), declared=names.declared)
    return Run(replace(reply, outcome=found), runs[0].expanded)


def finish(request: Compile, adopt: Adopt) -> Run:
    found = adopt.survey.outcome
    assert isinstance(found, Fingerprint)
    kernels = tuple(signatures.unmangled(adopt.code.contents.kernels))
    if not found.declared.keys() >= set(kernels):
        # As in a full compile, those that were not guessed take one more front end.
        asked = replace(_stopping(request, _modes(request)[0]), c_kernels=kernels)
        again = compiler.compile_plain(asked).reply
        if not again.image or again.reads != adopt.survey.reads:
            return reuse.unfinished(again)
        found = replace(found, declared=again.image.contents.declared)
    return reuse.adopted(request, replace(adopt, survey=replace(adopt.survey, outcome=found)))


def _stopping(request: Compile, mode: tuple[str, ...]) -> Compile:
    options = (*request.options, *mode)
    return replace(request, options=options, output="ltoir", list_ltoir_kernels=False, prefix=None)


def _modes(request: Compile) -> _Modes:
    """The options that stop at each IR. None if they would change a macro, as -dlto does.

    The answer for each set of options is kept in the scratch folder, for the other workers.
    """
    note = Path(os.environ["TMPDIR"], f"modes-{digest(repr(request.options).encode())}")
    if known := read_file(str(note)):
        return msgspec.msgpack.decode(known, type=_Modes)
    plain = _macros(request)
    undo = () if f"#define {_RELOCATABLE} ".encode() in plain else (f"-U{_RELOCATABLE}",)
    modes: _Modes = [("-dlto", *undo), (compiler.OPTIX_IR, "-Xnvvm=-opt=0")]
    are_listed = b"#define __CUDA_ARCH__ " in plain
    if not are_listed or any(_macros(_stopping(request, each)) != plain for each in modes):
        modes = []
    partial = note.with_suffix(f".{os.getpid()}")
    partial.write_bytes(msgspec.msgpack.encode(modes))
    partial.replace(note)
    return modes


def _macros(request: Compile) -> bytes:
    """Every macro that an empty source would see."""
    empty = replace(request, expressions=(), members=(), expand=True, prefix=None, reuse=None)
    run = compiler.run(empty, b"", ["-Xcudafe=--list_macros"], bare=True).run
    return _CLOCK.sub(b"", run.expanded) if run.image else b""
