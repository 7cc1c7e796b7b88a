"""Compile one variant, and also say what its PTX shows: see `Examine` in the protocol."""

from msgspec.structs import replace

from batchjit_workers import variables
from batchjit_workers.attempts import Attempts, CompileOne, NoVerdict
from batchjit_workers.images import contents, ptx
from batchjit_workers.images.outline import Ptx
from batchjit_workers.images.symbols import readable
from batchjit_workers.protocol import Compile, Reply


def compile_examined(request: Compile, compile_one: CompileOne) -> Reply:
    attempts = Attempts(request, compile_one)
    try:
        run = attempts.compile(request.text, request.expressions, expand=request.expand)
        if not run.image:
            return run.reply
        found, code = run.image.contents, attempts.ptx_in(run)
        if "code" in request.examine:
            kernels = contents.kernels_of_ptx(ptx.code(code))
            found = replace(found, outlines={0: Ptx(code).outline(kernels, found.lowered)})
        if "variables" in request.examine:
            if not attempts.gives_plain_ptx():
                code = attempts.aside(request.text, request.expressions).ptx
            symbols = variables.writable(code, {*found.lowered.values()}, request.text, attempts)
            found = replace(found, writable=tuple(map(readable, symbols)) if code else None)
    except NoVerdict as undecided:
        return undecided.reply
    return attempts.accounted(replace(run.reply, outcome=replace(run.image, contents=found)))
