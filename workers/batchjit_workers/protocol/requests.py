"""What the parent asks of the server and of a worker."""

from collections.abc import Hashable
from typing import ClassVar

from batchjit_workers.protocol.parts import (
    Examine,
    ImageKind,
    InputKind,
    Message,
    Seal,
    View,
)
from batchjit_workers.protocol.replies import (
    Code,
    Origin,
    Reply,
)


class Prefix(Message, frozen=True):
    """How to compile through a PCH."""

    # A name in the scratch folder, or a path in the cache.
    file: str
    heap_bytes: int
    create: bool
    # Where in the source each of the leading directives ends that the PCH holds.
    ends: tuple[int, ...]
    # The macros whose values differ in the group.
    trapped: tuple[str, ...]
    # Those of them that only some of its compiles define.
    optional: tuple[str, ...] = ()
    # For a merged compile: the files that the PCH holds.
    headers: tuple[str, ...] = ()
    # Of NVRTC's own part of the file.
    file_bytes: int = 0
    seal: Seal | None = None
    # Whether the report should have a seal, because the PCH may go into the cache.
    wants_seal: bool = False


class Member(Message, frozen=True):
    """One variant of a merged compile."""

    macros: tuple[tuple[str, str], ...]
    expressions: tuple[str, ...]


class Keep(Message, frozen=True, tag=True):
    """Compile, and add a keepsake if a fingerprint would cost little beside the back end."""

    most_share: float
    least_seconds: float


class Survey(Message, frozen=True, tag=True):
    """Only take the fingerprint: of today's text, or of an earlier one."""

    origin: Origin | None = None


class Adopt(Message, frozen=True, tag=True):
    """Finish as if the back end had made this code. `survey` is the reply to today's survey."""

    survey: Reply
    code: Code


class Request(Message, frozen=True, tag=True):
    # Whether it may go to any worker, and leaves that one as it was.
    stateless: ClassVar[bool] = False

    def setup(self) -> Hashable:
        """A worker goes on to another request only if this is the same, and is not None."""
        return None

    def heap_bytes(self) -> int:
        return 0


class Probe(Request, frozen=True):
    pass


class Compile(Request, frozen=True):
    name: str
    text: bytes
    options: tuple[str, ...]
    macros: tuple[tuple[str, str], ...]
    expressions: tuple[str, ...]
    seed: int
    output: ImageKind
    view: View
    # Work in the project's own folder, because debug info records it.
    real_paths: bool = False
    stand_ins: str | None = None
    list_ltoir_kernels: bool = False
    prefix: Prefix | None = None
    # The variants to merge. Their listed names are lowered under their `member_key`.
    members: tuple[Member, ...] = ()
    # Whether a group with errors should name its suspects.
    name_suspects: bool = False
    # Whether the worker's checks need the text with its macros expanded.
    expand: bool = False
    examine: Examine = ()
    # Kernels with C names that the source is known to have.
    c_kernels: tuple[str, ...] = ()
    reuse: Keep | Survey | Adopt | None = None

    @property
    def needs_ptx(self) -> bool:
        return bool(self.members or self.examine) and self.output != "ltoir"

    def setup(self) -> Hashable:
        # NVRTC keeps state from one compile to the next, so no worker sees two sets of options.
        if isinstance(self.reuse, Survey | Adopt) or (self.prefix and self.prefix.create):
            return None
        merging = bool(self.members)
        return self.options, self.list_ltoir_kernels, self.prefix and self.prefix.file, merging

    def heap_bytes(self) -> int:
        return self.prefix.heap_bytes if self.prefix else 0


class Nvcc(Message, frozen=True):
    program: str
    host: str
    takes_seed: bool


# Among the options, this marks where nvcc's own include folders go, if not last. It has the form
# of an option that does nothing, so that all other readers pass over it.
OWN_FOLDERS = "-U__batchjit_own_folders"


class NvccCompile(Compile, frozen=True, kw_only=True):
    nvcc: Nvcc

    def setup(self) -> Hashable:
        # The work is done in other processes, which leave no state.
        return self.nvcc


# In a listed command, this stands for the folder of nvcc's temporary files.
FOLDER = "/BATCHJIT_FOLDER"
# The error of listed steps that could not be cached, and that might not get a file's true time.
READS_CLOCK = "it mentions __DATE__, __TIME__ or __TIMESTAMP__"


class Listed(Message, frozen=True):
    """One arch's steps of an `nvcc -c`, as nvcc lists them."""

    preprocess: tuple[str, ...]
    translate: tuple[str, ...]
    assemble: tuple[tuple[str, ...], ...]
    # What cudafe++ wrote, from which static and anonymous names are made.
    module_id: bytes
    # Whether the host's code includes this arch's stub.
    gives_stub: bool


class ListedCompile(NvccCompile, frozen=True, kw_only=True):
    """Its image is an encoded `Products`."""

    listed: Listed
    variables: dict[str, str]


class CheckNvcc(Request, frozen=True):
    """Would nvcc take these options?"""

    nvcc: Nvcc
    options: tuple[str, ...]
    output: ImageKind
    # The library from an earlier `Answer`, which spares building it again.
    tracer: bytes = b""


class LinkInput(Message, frozen=True):
    name: str
    kind: InputKind
    data: bytes
    spills: dict[str, int] = {}


class Link(Request, frozen=True):
    inputs: tuple[LinkInput, ...]
    arch: str
    options: tuple[str, ...]
    # The symbols to look for among the image's variables. None: list them all.
    variables: tuple[str, ...] | None = None
    # The merged variants among which a failure should name its suspects.
    members: tuple[Member, ...] = ()


class Pack(Request, frozen=True):
    stateless = True
    images: tuple[tuple[str, bytes], ...]
    compress: str
    ptxas_options: str = ""
    # Whether undefined symbols are meant.
    relocatable: bool = False
    # The archs whose PTX must be shown to assemble. A merged group is declined if it does not.
    assemble: tuple[str, ...] = ()
    is_merged: bool = False


class CheckOptions(Request, frozen=True):
    """Would NVRTC take each of these? Each refusal is an error, with the option as its detail."""

    options: tuple[str, ...]


class CheckLink(Request, frozen=True):
    """Could these prebuilt inputs and options take part in a link?"""

    link: Link
    alone: bool


class Fork(Message, frozen=True, tag=True):
    """To the server, with a socket for the new worker. Closing the other end kills the worker."""

    heap_bytes: int = 0


AnyRequest = (
    Probe
    | Compile
    | NvccCompile
    | ListedCompile
    | CheckNvcc
    | Link
    | Pack
    | CheckOptions
    | CheckLink
)
