"""Messages between the parent, the fork server and the workers."""

from collections.abc import Hashable
from typing import ClassVar, Literal

import msgspec

ImageKind = Literal["cubin", "ptx", "ltoir"]
InputKind = Literal["cubin", "ptx", "ltoir", "fatbin", "object", "library"]
# By the kind of an arch.
IMAGE_KINDS: dict[str, ImageKind] = {"sm": "cubin", "compute": "ptx", "lto": "ltoir"}

# The name under which a compile sees the folder of nvcc's toolkit.
NVCC_ALIAS = "<nvcc>"

Reads = dict[str, str | None]
"""Each name that a compile asked for, with the digest of its text, or None if it was absent."""


Outline = tuple[tuple[str, str], ...]
"""The name of each kernel of a variant, with a digest of its PTX and of all that this leads to."""

Examine = tuple[Literal["code", "variables"], ...]
"""What a compile should say besides: its variants' outlines, and its writable variables."""


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Libraries(Message, frozen=True):
    nvrtc: str
    builtins: str
    nvjitlink: str
    nvfatbin: str


class Abilities(Message, frozen=True):
    """What the loaded libraries say of themselves."""

    nvrtc: tuple[int, int]
    nvjitlink: tuple[int, int]
    nvfatbin: tuple[int, int]
    archs: tuple[int, ...]
    pch: bool
    traced: bool


class View(Message, frozen=True):
    """Where the names that the compiler sees lead."""

    root: str
    aliases: dict[str, str]
    # On a cluster node, the folder that stands for the client's "/".
    mirror: str = ""

    def locate(self, name: str) -> str:
        alias, _, rest = name.partition("/")
        if alias in self.aliases:
            return f"{self.aliases[alias]}/{rest}"
        return self.mirror + (name if name.startswith("/") else f"{self.root}/{name}")


class Diagnostic(Message, frozen=True):
    severity: Literal["error", "warning", "remark"]
    message: str
    file: str = ""
    line: int = 0
    code: int = 0
    # The quoted source line, the caret and any notes.
    detail: str = ""
    # In a merged compile, the number of the variant that drew it. None: each of them.
    variant: int | None = None

    @property
    def gist(self) -> str:
        """What stays the same when the code moves. A numbered message may name other lines."""
        return str(self.code or self.message)


class Resources(Message, frozen=True):
    registers: int
    spill_bytes: int
    stack_bytes: int
    static_shared_bytes: int


class Parameter(Message, frozen=True, gc=False):
    # As the demangler spells it. None where the compiler did not tell.
    type: str | None
    size: int
    offset: int


class Contents(Message, frozen=True):
    """What an image holds."""

    # Symbol to demangled signature.
    kernels: dict[str, str] = {}
    variables: dict[str, str] = {}
    # Name expression to symbol.
    lowered: dict[str, str] = {}
    resources: dict[str, Resources] = {}
    # By symbol. None for an image that was not read, or a result from before they were kept.
    parameters: dict[str, tuple[Parameter, ...]] | None = None
    # The parameter types of the source's extern "C" kernels.
    declared: dict[str, tuple[str, ...]] = {}
    # By function, for relocatable code: only the link knows which kernels reach them.
    spills: dict[str, int] = {}
    ptx_version: str | None = None
    # Of a fatbin: the archs whose cubin or PTX cannot be loaded before it is linked.
    unlinked: tuple[str, ...] = ()
    # And by arch, what the assembler has against a PTX image.
    unassembled: dict[str, tuple[str, ...]] = {}
    # Why a group could not be merged. Then there is no image.
    declined: Diagnostic | None = None
    # Whether that reason is taken to hold for every group and arch of the source.
    declines_all: bool = False
    # The numbers of the variants that seem to be why.
    suspects: tuple[int, ...] = ()
    # All that an optional variant's failed compile or link said. Then there is no image.
    rejected: tuple[Diagnostic, ...] = ()
    # Of a merged compile: the symbols of the kernels that each variant has.
    held: tuple[tuple[str, ...], ...] = ()
    # Of a merged compile: the name of each C kernel whose symbol has a namespace of the source's.
    c_names: dict[str, str] = {}
    # By the variant's number. A merged compile always has those of `branches`.
    outlines: dict[int, Outline] = {}
    # Of a merged compile with namespaces: the variants to spot-check, the last one first, each with
    # the places of its code under an #if.
    branches: dict[int, tuple[str, ...]] = {}
    # The names of the variables that its code uses and a program could change. None if not known.
    writable: tuple[str, ...] | None = None


class Seal(Message, frozen=True):
    """What a PCH must be, and where, for another process to load it."""

    # The addresses of the compiler's libraries, into which it points.
    libraries: tuple[int, ...]
    head_bytes: int
    # The checksums of its head and of the rest.
    head: bytes
    body: bytes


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


class Keep(Message, frozen=True, tag=True):
    """Compile, and add a keepsake if a fingerprint would cost little beside the back end."""

    most_share: float
    least_seconds: float


class Survey(Message, frozen=True, tag=True):
    """Only take the fingerprint: of today's text, or of an earlier one."""

    origin: Origin | None = None


class Adopt(Message, frozen=True, tag=True):
    """Finish as if the back end had made this code. `survey` is the reply to today's survey."""

    survey: "Reply"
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


class Products(Message, frozen=True):
    """What listed steps leave for the host's steps."""

    # By name in `FOLDER`.
    files: dict[str, bytes]
    # One for each step.
    logs: tuple[str, ...]
    # Each file that the preprocessor entered, and whether it is a system header.
    entered: tuple[tuple[bytes, bool], ...]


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


def fault(message: str) -> Reply:
    return Reply(Fault(), (Diagnostic("error", message),))
