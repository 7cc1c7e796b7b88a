"""What every job has, and what goes into cache keys."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Protocol

import msgspec

from batchjit import events
from batchjit.manifest.load import Module
from batchjit_workers.arch import Arch
from batchjit_workers.files import digest
from batchjit_workers.protocol import (
    Contents,
    Diagnostic,
    Examine,
    ImageKind,
    InputKind,
    Member,
    Request,
    View,
)

# Raise this whenever the same recipe would give another result, or one read differently.
KEY_VERSION = 1
# Raise this when only some results were wrong, and let `cache/old_results.py` say which.
RULES = 2


def key_of(*fields: object) -> str:
    # MessagePack delimits each field, and labels those of a struct.
    return digest(msgspec.msgpack.encode((KEY_VERSION, *fields)))


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that decides a compile, but for its headers. Keys and --explain both come from it."""

    # Empty in a job's own recipe: see `with_compiler`.
    compiler: str
    source: str
    source_digest: str
    output: ImageKind
    options: tuple[str, ...]
    macros: tuple[tuple[str, str], ...]
    expressions: tuple[str, ...]
    stand_ins: str | None
    list_ltoir_kernels: bool
    # The project's folder, where it reaches the output.
    folder: str | None
    # The variants of a merged compile. `macros` are then those above the first of them.
    members: tuple[Member, ...] = ()
    # An optional compile's errors are stored like a result, where no other must find them.
    optional: bool = False
    examine: Examine = ()
    # A *witness* is compiled only to be examined. It keeps no image, and says nothing.
    is_witness: bool = False
    # For the launcher: a digest of nvcc's own commands, and of all else that they depend on.
    listed: str = ""

    def with_compiler(self, identity: str) -> "Recipe":
        """As it is stored. Until then it lacks that, so that a compile need not wait for it."""
        return msgspec.structs.replace(self, compiler=identity)


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    size: int
    contents: Contents = Contents()
    diagnostics: tuple[Diagnostic, ...] = ()
    # For a compile: the digests of its stored lists of reads, its PCH's and its own.
    reads: tuple[str, ...] = ()
    # The `RULES` that it was made under.
    rules: int = 0


class Prebuilt(msgspec.Struct, frozen=True, eq=False):
    """A link input that the user made."""

    name: str
    kind: InputKind
    data: bytes
    digest: str


class Estimate(NamedTuple):
    seconds: float
    memory: int


_Variant = dict[str, str]
_Subject = tuple[int, events.JobKind, str, _Variant, str | None, str | None, tuple[_Variant, ...]]
Known = Mapping["Job", Result]


class Finished(Protocol):
    """The jobs that are done."""

    @property
    def known(self) -> Known: ...

    def data(self, job: "Job") -> bytes: ...


class Job(msgspec.Struct, eq=False, kw_only=True, gc=False):
    """A new kind gives `kind`, `key`, `request` and `estimate`."""

    kind: ClassVar[events.JobKind]

    id: int
    # The identity of the compiler that runs it, which is part of its key.
    identity: Callable[[], str]
    # The first variant that needs the job.
    module: Module
    variant: dict[str, str]
    # For a job of a merged group: all its variants, in order.
    variants: tuple[dict[str, str], ...] = ()
    arch: Arch | None = None
    needs: tuple["Job", ...] = ()
    # A job that compiles a source has these two. It needs no other job, and reads headers.
    recipe: Recipe | None = None
    text: bytes = b""
    # A module's first merged compile of a source is the *scout* of its others. If it finds a reason
    # against merging that holds for them all, they need not run, and do not count if they did.
    scout: "Job | None" = None
    is_scout: bool = False

    @property
    def is_witness(self) -> bool:
        return self.recipe is not None and self.recipe.is_witness

    def key(self, known: Known) -> str:
        """Its name in the cache, which covers all that is known before it runs."""
        raise NotImplementedError

    def request(self, finished: Finished, view: View) -> Request:
        """What a worker must do, once the jobs that this one needs are finished."""
        raise NotImplementedError

    def estimate(self) -> Estimate:
        """A guess from the plan alone, for use until the job has been measured."""
        raise NotImplementedError

    @property
    def trivial(self) -> bool:
        """Whether running it takes less time than asking another machine for its result."""
        return False

    def served(self) -> tuple[dict[str, str], ...]:
        return self.variants or (self.variant,)

    def subject(self) -> _Subject:
        """The leading fields of an event about this job."""
        source = self.recipe.source if self.recipe else None
        arch = str(self.arch) if self.arch else None
        return self.id, self.kind, self.module.title, self.variant, arch, source, self.variants
