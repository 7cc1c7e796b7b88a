"""What every job has, and what goes into cache keys."""

from collections.abc import Callable, Hashable, Mapping
from typing import ClassVar, Literal, NamedTuple, Protocol

import msgspec

from batchjit import events
from batchjit.manifest.document import Node
from batchjit.manifest.load import Module
from batchjit.toolchain.compatibility import Version
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.arch import Arch
from batchjit_workers.files import digest
from batchjit_workers.protocol import (
    Contents,
    Diagnostic,
    ImageKind,
    InputKind,
    Member,
    Request,
    View,
)

# Raise this whenever the same recipe would give another result, or one read differently.
KEY_VERSION = 1
# Raise this when only some results were wrong, and let `Job.trusts` say which.
RULES = 1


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


class Trial(NamedTuple):
    """A request whose errors are the manifest's. Of those with one key, one is made."""

    key: Hashable
    request: Request


_Variant = dict[str, str]
_Subject = tuple[int, events.JobKind, str, _Variant, str | None, str | None, tuple[_Variant, ...]]
Known = Mapping["Job", Result]


class Finished(Protocol):
    """The jobs that are done."""

    @property
    def known(self) -> Known: ...

    def data(self, job: "Job") -> bytes: ...


class Job(msgspec.Struct, eq=False, kw_only=True, gc=False):
    """A new kind gives `kind`, `key`, `request` and `estimate`. The rest have defaults."""

    kind: ClassVar[events.JobKind]
    # Whether running it takes less time than asking another machine for its result.
    trivial: ClassVar[bool] = False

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
    # A source's first merged compile is the *scout* of its others. If it finds a reason against
    # merging that holds for them all, they need not run, and do not count if they did.
    scout: "Job | None" = None
    is_scout: bool = False

    def key(self, known: Known) -> str:
        """Its name in the cache, which covers all that is known before it runs."""
        raise NotImplementedError

    def request(self, finished: Finished, view: View) -> Request:
        """What a worker must do, once the jobs that this one needs are finished."""
        raise NotImplementedError

    def estimate(self) -> Estimate:
        """A guess from the plan alone, for use until the job has been measured."""
        raise NotImplementedError

    def served(self) -> tuple[dict[str, str], ...]:
        return self.variants or (self.variant,)

    def declined(self, known: Known) -> Diagnostic | None:
        """Why its group cannot be merged, if this job or one that it needs has found that."""
        if not self.variants:
            return None
        if why := self._scouts_reason(known):
            return why
        own = known[self].contents.declined if self in known else None
        return own or next(filter(None, (job.declined(known) for job in self.needs)), None)

    def _scouts_reason(self, known: Known) -> Diagnostic | None:
        found = known[self.scout].contents if self.scout and self.scout in known else None
        return found.declined if found and found.declines_all else None

    def rejected(self, known: Known) -> "Job | None":
        """The job, this one or one that it needs, whose errors leave an optional variant out."""
        if not self.module.settings.optional:
            return None
        if self in known and known[self].contents.rejected:
            return self
        return next(filter(None, (job.rejected(known) for job in self.needs)), None)

    def has_no_image(self, known: Known) -> bool:
        may_lack = self.variants or self.module.settings.optional
        return bool(may_lack and (self.declined(known) or self.rejected(known)))

    def suspects(self, known: Known) -> set[int]:
        """The numbers of the variants that seem to be why its group was declined."""
        if self._scouts_reason(known):
            return set()
        own = known[self].contents.suspects if self in known else ()
        return set(own).union(*(job.suspects(known) for job in self.needs))

    def measured_as(self) -> str:
        """Equal for jobs that need about the same memory. Empty: the estimate always serves."""
        return f"{self.recipe.source}{self._group_size()}" if self.recipe else ""

    def _group_size(self) -> str:
        return f" x{len(self.variants)}" if self.variants else ""

    def trusts(self, result: Result) -> bool:
        """Whether a stored result is right, even if an earlier release made it."""
        return True

    def travels(self) -> bool:
        """Whether it should run on a cluster, if there is one."""
        return not self.trivial

    def nvrtc_options(self) -> tuple[str, ...]:
        """The options that NVRTC must know, or else the build stops before it compiles."""
        return ()

    def trial(self, toolchain: Toolchain) -> Trial | None:
        """What else to ask before anything is compiled."""
        return None

    def listed(self, known: Known) -> dict[str, str]:
        """The symbol of each name in `kernels` that its image should hold."""
        return {name: symbol for job in self.needs for name, symbol in job.listed(known).items()}

    def prebuilt(self) -> tuple[Prebuilt, ...]:
        return ()

    def ptx_version(self, toolchain: Toolchain) -> Version | None:
        """The version of the PTX that it would write, if its arch is a compute_XX."""
        return None

    def hint(self, diagnostic: Diagnostic, toolchain: Toolchain) -> str | None:
        return None

    def buries_the_rest(self, diagnostic: Diagnostic) -> bool:
        """Whether the errors after this one only follow from it, and would hide its hint."""
        return False

    def subject(self) -> _Subject:
        """The leading fields of an event about this job."""
        source = self.recipe.source if self.recipe else None
        arch = str(self.arch) if self.arch else None
        return self.id, self.kind, self.module.name, self.variant, arch, source, self.variants

    def problem(
        self,
        message: str,
        node: Node,
        arch: str | None = None,
        severity: Literal["error", "warning"] = "error",
        variant: dict[str, str] | None = None,
    ) -> events.Diagnostic:
        """What a check has to say of this job, placed at a key of the manifest."""
        return events.Diagnostic(
            severity,
            message,
            file=node.file,
            line=node.line() or None,
            module=self.module.name,
            variant=self.variant if variant is None else variant,
            arch=arch,
            job=self.id,
        )
