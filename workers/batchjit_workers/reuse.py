"""A worker's part in keeping the code of kernels that have not changed.

`batchjit/run/reuse.py` describes the exchange. A request may take several compiles, as a merged one
does. All this concerns the first that runs to its end, and the others are made as always.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from batchjit_workers.compilation import Gate, Run
from batchjit_workers.files import digest
from batchjit_workers.protocol import (
    Adopt,
    Code,
    Compile,
    Fingerprint,
    Image,
    Keepsake,
    Reply,
    Survey,
    Unfinished,
)

C = TypeVar("C", bound=Compile)


class Reusing(Generic[C]):
    """Stands in for a compiler during one request."""

    def __init__(
        self,
        compile_one: Callable[[C, Gate | None], Run],
        survey: Callable[[C, Gate | None], Run],
        finish: Callable[[C, Adopt], Run],
    ) -> None:
        """`finish` gives an image, or `Unfinished` if the code will not do after all."""
        self._compile_one, self._survey, self._finish = compile_one, survey, finish
        self._is_done = False
        self._keepsake: Keepsake | None = None

    def compile(self, request: C, gate: Gate | None = None) -> Run:
        reuse, plain = request.reuse, replace(request, reuse=None)
        if self._is_done or not reuse:
            return self._compile_one(plain, gate)
        if isinstance(reuse, Survey):
            run = self._survey(request, gate)
            if not isinstance(found := run.reply.outcome, Fingerprint):
                return unfinished(run.reply)
            found = replace(found, call=_call(request), expanded=run.expanded)
            return Run(replace(run.reply, outcome=found))
        if isinstance(reuse, Adopt):
            found = reuse.survey.outcome
            if not isinstance(found, Fingerprint) or found.call != _call(request):
                # The gate cancelled this one in the survey, and so it must again.
                return unfinished(self._compile_one(plain, gate).reply)
            self._is_done = True
            return self._finish(plain, reuse)
        run = self._compile_one(request, gate)
        self._is_done = True
        if run.image and run.origin:
            self._keepsake = Keepsake(_code(run), run.origin, _call(request), run.likeness)
        return run

    def with_keepsake(self, reply: Reply) -> Reply:
        return replace(reply, keepsake=self._keepsake) if self._keepsake and reply.image else reply


def adopted(request: Compile, adopt: Adopt) -> Run:
    """For a survey whose messages are at today's lines."""
    survey, code = adopt.survey, adopt.code
    found = survey.outcome
    assert isinstance(found, Fingerprint)
    # A parameter's type can change, and leave the code as it was.
    held = code.contents.kernels.keys() | code.contents.declared.keys()
    if code.contents.declared != {n: types for n, types in found.declared.items() if n in held}:
        return unfinished(survey)
    said = survey.diagnostics + code.said
    reply = Reply(Image(code.data, code.contents), said, survey.reads, survey.volatile)
    return Run(reply, found.expanded, code.ptx)


def repeats(again: Reply, survey: Reply) -> bool:
    """Whether a second run of the front end went well, and read what the first did."""
    return isinstance(again.outcome, Fingerprint) and again.reads == survey.reads


def unfinished(reply: Reply) -> Run:
    return Run(Reply(Unfinished(), seconds=reply.seconds))


def _call(request: Compile) -> str:
    return digest(msgspec.msgpack.encode((request.text, request.expressions, request.options)))


def _code(run: Run) -> Code:
    assert run.image
    every = run.reply.diagnostics[run.earlier_messages :]
    said = tuple(each for each in every if each.is_from_ptxas and not each.code)
    others = tuple(each.gist for each in every if each not in said)
    return Code(run.image.data, run.image.contents, run.ptx, said, others)
