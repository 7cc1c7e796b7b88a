"""What requests and replies are made of."""

from typing import Literal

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

    @property
    def is_from_ptxas(self) -> bool:
        # Other messages may start with a file's name, such as ptxas_test.cu.
        return self.message.startswith(("ptxas: ", "ptxas "))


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
