"""What a build reports. `--json` prints these as they are, so their fields are public."""

from collections.abc import Callable
from typing import Literal

import msgspec

from batchjit.text import shown

JobKind = Literal["compile", "link", "fatbin"]


class Event(msgspec.Struct, frozen=True, tag_field="event"):
    pass


class Subject(Event, frozen=True):
    """An event about one job."""

    id: int
    kind: JobKind
    module: str
    variant: dict[str, str]
    arch: str | None
    source: str | None
    # All the variants of a merged job, of which `variant` is the first. Otherwise empty.
    variants: tuple[dict[str, str], ...]

    def title(self) -> str:
        source = f" ({self.source})" if self.source else ""
        more = f" and {len(self.variants) - 1} more" if self.variants else ""
        arch = f" {self.arch}" if self.arch else ""
        return f"{self.kind} {label(self.module, self.variant)}{more}{arch}{source}"


class Start(Event, frozen=True, tag="start"):
    """The cache has been searched, and this many jobs are left."""

    name: str
    jobs: int


class Restart(Event, frozen=True, tag="restart"):
    """An input changed during the build, which starts over. Its diagnostics so far are void."""

    input: str


class Reason(msgspec.Struct, frozen=True):
    kind: str
    subject: str
    text: str


class Planned(Subject, frozen=True, tag="plan"):
    """Under --dry-run, a job that would run."""


class Explained(Subject, frozen=True, tag="explain"):
    reasons: tuple[Reason, ...]


class JobDone(Subject, frozen=True, tag="job"):
    # rejected: it had errors, and its variant is optional.
    status: Literal["built", "cached", "failed", "rejected"]
    # The ids of the jobs whose results this one takes.
    needs: tuple[int, ...] = ()
    worker: str | None = None
    # From the start of the build.
    start: float = 0.0
    seconds: float = 0.0
    compiler_seconds: float = 0.0
    peak_bytes: int = 0
    pch: Literal["created", "used"] | None = None
    # For a job that created or used a PCH: the id of its creator, and the heap that it needed.
    pch_creator: int | None = None
    pch_heap_bytes: int = 0
    # Whether it ran only the front end, and kept its earlier code.
    reused: bool = False


class Diagnostic(Event, frozen=True, tag="diagnostic"):
    severity: Literal["error", "warning", "remark"]
    message: str
    # An absolute path where there is a file, or else the name that the compiler gave.
    file: str | None = None
    line: int | None = None
    detail: str = ""
    hint: str | None = None
    module: str | None = None
    variant: dict[str, str] = {}
    arch: str | None = None
    job: int | None = None

    def place(self) -> str:
        file = self.file or ""
        name = shown(file) if file.startswith("/") else file
        return f"{name}:{self.line}" if name and self.line else name


class LeftOut(Event, frozen=True, tag="left_out"):
    """An optional variant that did not compile, or broke a limit."""

    module: str
    variant: dict[str, str]
    arch: str | None
    reason: str


class Notice(Event, frozen=True, tag="notice"):
    message: str


class PchSummary(msgspec.Struct):
    created: int = 0
    used: int = 0
    resized: int = 0
    heap_bytes: int = 0


class Summary(Event, frozen=True, tag="summary"):
    ok: bool
    compiled: int
    linked: int
    cached: int
    failed: int
    pch: PchSummary
    seconds: float
    # How many of `compiled` ran only the front end.
    reused: int = 0


Listener = Callable[[Event], None]


def label(module: str, variant: dict[str, str], arch: str | None = None) -> str:
    """A variant as people read it: `stencil[RADIUS=1, ELEM=float] sm_80`."""
    values = ", ".join(f"{key}={value}" for key, value in variant.items())
    name = f"{module}[{values}]" if values else module
    return f"{name} {arch}" if arch else name
