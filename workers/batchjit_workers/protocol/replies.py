"""What a worker, or the server in its place, sends back."""

from typing import Literal

from batchjit_workers.protocol.parts import (
    Abilities,
    Contents,
    Diagnostic,
    Message,
    Reads,
    Seal,
)


class Origin(Message, frozen=True):
    """What a compile's front end was given, from which its fingerprint can be taken later."""

    # For nvcc, the preprocessed text. The other fields are then empty.
    text: bytes
    expressions: tuple[str, ...] = ()
    reads: Reads = {}
    # The text of each of those headers that is not the toolkit's.
    headers: dict[str, bytes] = {}
    # Each set of names that led to one file, which `#pragma once` goes by.
    same_files: tuple[tuple[str, ...], ...] = ()


class Code(Message, frozen=True):
    """What a compile's back end made."""

    data: bytes
    contents: Contents
    # If the request needs it.
    ptx: bytes
    # What ptxas said, and the `gist` of all that the front end and the optimizer did.
    said: tuple[Diagnostic, ...]
    other_messages: tuple[str, ...]


class Keepsake(Message, frozen=True):
    """What the cache needs of a compile whose code is worth keeping."""

    code: Code
    origin: Origin
    # These two are as in `Fingerprint`.
    call: str = ""
    likeness: str = ""


class Products(Message, frozen=True):
    """What listed steps leave for the host's steps."""

    # By name in `FOLDER`.
    files: dict[str, bytes]
    # One for each step.
    logs: tuple[str, ...]
    # Each file that belongs in the depfile, and whether it is a system header.
    entered: tuple[tuple[bytes, bool], ...]


class PchReport(Message, frozen=True):
    # dependent: `step` cannot be shared.
    status: Literal["created", "used", "exhausted", "dependent", "refused"]
    step: int = 0
    heap_needed: int = 0
    file_bytes: int = 0
    reads: Reads = {}
    diagnostics: tuple[Diagnostic, ...] = ()
    # It serves only the compiles that define these macros, and only this source, if one is named.
    tested: tuple[str, ...] = ()
    source: str | None = None
    # What stood in the way, and the fix.
    why: Diagnostic | None = None
    seal: Seal | None = None


class Outcome(Message, frozen=True, tag=True):
    """How a request ended."""


class Image(Outcome, frozen=True):
    """A cubin, PTX, LTO-IR or a fatbin."""

    data: bytes
    contents: Contents


class Errors(Outcome, frozen=True):
    """The compiler refused its input, and would do so again."""

    # Of a merged link: the numbers of the variants that seem to be why.
    suspects: tuple[int, ...] = ()


class NotMerged(Outcome, frozen=True):
    """The group was declined. The fields are those that `Contents` keeps."""

    why: Diagnostic
    declines_all: bool
    suspects: tuple[int, ...]


class Fault(Outcome, frozen=True):
    """The machine or the compiler itself failed, which says nothing of the input."""


class Unfinished(Outcome, frozen=True):
    """A PCH was created, or a shortcut could not serve. The source has yet to be compiled."""


class Fingerprint(Outcome, frozen=True):
    """Of a survey. With one compiler and one set of options, equal digests mean equal code."""

    digest: str
    # A digest that a full compile gives for nothing. If it differs, the fingerprint most likely
    # does too. Empty if the compiler has none.
    likeness: str = ""
    # Which of the request's compiles this is of. A merged one may take several.
    call: str = ""
    # As in `Contents`, and as in `Run`.
    declared: dict[str, tuple[str, ...]] = {}
    expanded: bytes = b""


class Answer(Outcome, frozen=True):
    """To a question about the toolchain. Any objections are the reply's diagnostics."""

    abilities: Abilities | None = None
    tracer: bytes = b""


class Reply(Message, frozen=True, tag=True):
    outcome: Image | Errors | NotMerged | Fault | Unfinished | Fingerprint | Answer
    diagnostics: tuple[Diagnostic, ...] = ()
    reads: Reads = {}
    # The same inputs may not give this result again, so it must not be cached.
    volatile: bool = False
    pch: PchReport | None = None
    keepsake: Keepsake | None = None
    # Time inside NVIDIA's libraries.
    seconds: float = 0.0
    # The part of it from the first header that was read to the last.
    header_seconds: float = 0.0
    peak_bytes: int = 0
    resident_bytes: int = 0

    @property
    def image(self) -> Image | None:
        return self.outcome if isinstance(self.outcome, Image) else None


class Exit(Message, frozen=True, tag=True):
    """From the server, on a worker's socket: its exit code, or the negated signal."""

    code: int


def fault(message: str) -> Reply:
    return Reply(Fault(), (Diagnostic("error", message),))
