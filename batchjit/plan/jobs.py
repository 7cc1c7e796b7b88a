"""The jobs of a build, and what goes into their cache keys."""

from typing import ClassVar, Literal

import msgspec

from batchjit import events
from batchjit.manifest.document import Node
from batchjit.manifest.load import Module
from batchjit_workers.arch import Arch
from batchjit_workers.protocol import Contents, Diagnostic, ImageKind, InputKind, digest

# Raise this whenever the same recipe would give another result, or one read differently.
KEY_VERSION = 1


def key_of(*fields: object) -> str:
    # MessagePack delimits each field, and labels those of a struct.
    return digest(msgspec.msgpack.encode((KEY_VERSION, *fields)))


class Recipe(msgspec.Struct, frozen=True):
    """All that decides a compile, but for its headers. Keys and --explain both come from it."""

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


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    size: int
    contents: Contents = Contents()
    diagnostics: tuple[Diagnostic, ...] = ()
    # For a compile: the digests of its stored lists of reads, its PCH's and its own.
    reads: tuple[str, ...] = ()


class Job(msgspec.Struct, eq=False, kw_only=True, gc=False):
    kind: ClassVar[events.JobKind]
    id: int
    # The first variant that needs the job.
    module: Module
    variant: dict[str, str]
    arch: Arch | None = None
    needs: tuple["Job", ...] = ()

    def subject(self) -> tuple[int, events.JobKind, str, dict[str, str], str | None, str | None]:
        """The leading fields of an event about this job."""
        source = self.recipe.source if isinstance(self, CompileJob) else None
        arch = str(self.arch) if self.arch else None
        return self.id, self.kind, self.module.name, self.variant, arch, source

    def problem(
        self,
        message: str,
        node: Node,
        arch: str | None = None,
        severity: Literal["error", "warning"] = "error",
    ) -> events.Diagnostic:
        """What a check has to say of this job, placed at a key of the manifest."""
        return events.Diagnostic(
            severity,
            message,
            file=node.file,
            line=node.line() or None,
            module=self.module.name,
            variant=self.variant,
            arch=arch,
            job=self.id,
        )

    def key(self, results: dict["Job", Result]) -> str:
        raise NotImplementedError


class CompileJob(Job, eq=False, kw_only=True):
    kind = "compile"
    recipe: Recipe
    recipe_key: str
    text: bytes

    def key(self, results: dict[Job, Result]) -> str:
        return self.recipe_key


class Prebuilt(msgspec.Struct, frozen=True, eq=False):
    name: str
    kind: InputKind
    data: bytes
    digest: str


class LinkJob(Job, eq=False, kw_only=True):
    kind = "link"
    compiler: str
    inputs: tuple[CompileJob | Prebuilt, ...]
    options: tuple[str, ...]

    def listed_symbols(self, results: dict[Job, Result]) -> tuple[str, ...] | None:
        """None if there is no C++ source to say which symbols the listed names stand for."""
        lowered = [results[job].contents.lowered for job in self.needs]
        return tuple(symbol for each in lowered for symbol in each.values()) if lowered else None

    def key(self, results: dict[Job, Result]) -> str:
        inputs = [
            (each.name, each.kind, each.digest)
            if isinstance(each, Prebuilt)
            else (each.recipe.source, each.recipe.output, results[each].digest)
            for each in self.inputs
        ]
        listed = self.listed_symbols(results)
        return key_of(self.kind, self.compiler, str(self.arch), self.options, inputs, listed)


class PackJob(Job, eq=False, kw_only=True):
    """One variant's fatbin. `needs` gives the image of each of `archs`."""

    kind = "fatbin"
    compiler: str
    archs: tuple[Arch, ...]
    compress: str
    file: str
    # Listed names that no C++ source could be asked for, so the image must have them by name.
    expected: tuple[str, ...] = ()
    code_file: str | None = None

    def key(self, results: dict[Job, Result]) -> str:
        images = [results[job].digest for job in self.needs]
        return key_of(self.kind, self.compiler, self.archs, self.compress, images)
