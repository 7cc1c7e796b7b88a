"""What a run of NVRTC and a run of nvcc have in common."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from batchjit_workers.diagnostics import logs
from batchjit_workers.images import contents
from batchjit_workers.link import linker
from batchjit_workers.protocol import (
    Compile,
    Contents,
    Image,
    Keep,
    Origin,
    Reads,
    Reply,
    Unfinished,
)

_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")


class Run(NamedTuple):
    """A reply, with what the worker's own checks read and the parent has no use for."""

    reply: Reply
    # The text with its macros expanded, if the request asked for that.
    expanded: bytes = b""
    # If the request needs it.
    ptx: bytes = b""
    # If the request asked to keep the code, and that would pay: what the front end was given.
    origin: Origin | None = None
    likeness: str = ""
    # How many of the messages are about what came before `origin`.
    earlier_messages: int = 0

    @property
    def image(self) -> Image | None:
        return self.reply.image


Gate = Callable[[Run], None]
"""Sees a compile's reads and expanded text before any code is generated. What it raises ends the
compile, and goes to the caller. The text may have errors, and not every compiler calls this."""


def so_far(reads: Reads, expanded: bytes, seconds: float, *, volatile: bool) -> Run:
    """What a gate sees."""
    return Run(Reply(Unfinished(), reads=reads, volatile=volatile, seconds=seconds), expanded)


def is_worth_keeping(request: Compile, fingerprint: float, front: float, back: float) -> bool:
    """By the seconds that a fingerprint would take, and those of the two halves of the compile."""
    keep = request.reuse
    return (
        isinstance(keep, Keep)
        and back >= keep.least_seconds
        and fingerprint <= keep.most_share * (front + back)
    )


def reads_clock(text: bytes) -> bool:
    # The plain search is many times faster, and rules out nearly every text.
    return (b"__DATE__" in text or b"__TIME" in text) and _CLOCK.search(text) is not None


def contents_of(request: Compile, image: bytes, log: str, lowered: dict[str, str]) -> Contents:
    """`lowered` has the symbol of each of the request's name expressions."""
    wanted = set(lowered.values())
    if request.output == "cubin":
        found = contents.of_cubin(image, logs.spills(log), wanted)
    elif request.output == "ptx":
        found = contents.of_ptx(image, wanted)
    else:
        found = linker.ltoir_contents(image, wanted) if request.list_ltoir_kernels else Contents()
    return replace(found, lowered=lowered)


def accounting_for(reply: Reply, earlier: Iterable[Reply]) -> Reply:
    """The reply, with the reads and the time of all the compiles that led to it, itself too."""
    replies = list(earlier)
    states = {pair for each in replies for pair in each.reads.items()}
    reads = {name: state for each in replies for name, state in each.reads.items()}
    changed_in_between = len(states) > len(reads)
    return replace(
        reply,
        reads=reads,
        volatile=changed_in_between or any(each.volatile for each in replies),
        seconds=sum(each.seconds for each in replies),
    )
