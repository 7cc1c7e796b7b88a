"""Read an nvcc module's options, and the variables that nvcc would read, into one list.

The compilers then run without those variables, so all that they say is in the cache key.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchjit.errors import ConfigError
from batchjit.manifest import words
from batchjit.manifest.document import Node
from batchjit.plan import dialect
from batchjit.plan.variants import relative
from batchjit.toolchain.installation import Toolchain
from batchjit.toolchain.nvcc import IdentifiedNvcc
from batchjit_workers.cpp.options import parse
from batchjit_workers.files import digest, read_file
from batchjit_workers.protocol import OWN_FOLDERS

_PHASE = "batchjit chooses what nvcc makes, by `archs`; remove it"
_FILES = "it would have nvcc write a file of its own; remove it"
_UNSEEN = "the cache could not follow what it makes the compilers read; remove it"
_REFUSED = {
    r"-dc|--device-c": "write -rdc=true",
    r"-[cEVhr]|-MM?|-dw|-code-ls|-arch-ls|--?(?:cuda|cubin|fatbin|ptx|optix-ir|ltoir|lib|link|dlink"
    r"|run|run-args|compile|preprocess|device-w|device-link|relocatable-link|tile(?:bc|cubin|fatbin)"
    r"|tile-only|fdevice-syntax-only|dryrun|version|help|list-gpu-\w+|clean|clean-targets|lto|dlto"
    r"|dlink-time-opt|arch|code|gencode|gpu-architecture|gpu-code|generate-code)"
    r"|(?:-x|--x)(?![= ]+cu$)|-Xcompiler=-(?:[cSPC]|CC|MM?|d[DMNIU]|fdirectives-only)": _PHASE,
    r"-o|-MM?D|-M[FTP]|--?(?:output-file|odir|output-directory|keep|keep-dir|save-temps|objtemp|time"
    r"|objdir-as-tempdir|fdevice-time-trace|generate-\S*dependenc\S*|dependency-\S*)"
    r"|(?:-X(?:compiler|ptxas|cicc)=)?(?:-o|--output-file|-MM?D|-M[FTPQ]\S*|-save-temps"
    r"|-Wp\\?,-M.*)": _FILES,
    r"(?:-Xptxas=)?--?apply-controls|--?(?:ldir|libdevice-directory|noprof|dont-use-profile"
    r"|target-dir|target-directory)|(?:-Xcompiler=)?(?:@.*|-B.*|--?specs|-wrapper|-fplugin"
    r"|-fpch-preprocess|-fpreprocessed)": _UNSEEN,
}
# These concern only how nvcc runs its programs, or the host's debugger.
_IDLE = re.compile(r"-g|--debug|--?x[= ]+cu|(?:-t|--threads)[= ]*\d+|-v|--verbose|--?jobserver")
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_HOST_COMPILER = re.compile(r"(?:-ccbin|--compiler-bindir)[= ]+(.*)")
# In the order in which nvcc hands them to the preprocessor, but it keeps -U and -D as they come.
_LISTS = ("-I", "-isystem=", "-U", "-D", "-include=")


class NvccOptions(NamedTuple):
    # Each -D, -U, -I and -isystem has one value, which stands letter for letter.
    acting: list[str]
    nvcc: IdentifiedNvcc


def with_variables(options: Iterable[str]) -> tuple[str, ...]:
    first, last = map(_from_variable, _VARIABLES)
    return (*first, *options, *last)


def for_another_machine(options: Iterable[str], root: str) -> list[str]:
    """With what the variables add here, but for this machine's host compiler and folders."""
    first, last = (
        [each for each in _from_variable(name) if not _HOST_COMPILER.fullmatch(each)]
        for name in _VARIABLES
    )
    own = [each for each in _folders_of_variables(root) if not re.match(r"-(I|isystem=)/", each)]
    return [*first, *options, *last, *own]


def _from_variable(name: str) -> tuple[str, ...]:
    try:
        return words.joined(dialect.options_in_a_variable(os.environ.get(name, "")))
    except ValueError as error:
        raise ConfigError(f"{name} is no list of options: {str(error).lower()}") from None


def host_of(options: Iterable[str], root: str) -> str | None:
    named = [found[1] for found in map(_HOST_COMPILER.fullmatch, options) if found]
    if not named:
        return os.environ.get("NVCC_CCBIN")
    return os.path.join(root, os.path.expanduser(named[-1])) if "/" in named[-1] else named[-1]


def read(options: list[str], node: Node, root: str, toolchain: Toolchain) -> NvccOptions:
    # What -Xcompiler holds comes before all of nvcc's own.
    early: list[str] = []
    lists: dict[str, list[str]] = {kind: [] for kind in _LISTS}
    others: list[str] = []
    for option, for_host in unpacked(options):
        kind, values = listed(option, root, split=not for_host)
        if kind == "-include=" and for_host:
            # This one is read before cuda_runtime.h, and nvcc's own after it.
            others.append(dialect.to_the_host_compiler(f"-include{values[0]}"))
        elif kind:
            into = early if for_host else lists["-D" if kind == "-U" else kind]
            into.extend(kind + each for each in values)
        elif for_host:
            # A flag and its value were joined by `=`, which GCC takes only for some.
            spaced = re.sub(r"^(-(?:iquote|idirafter|imacros|isysroot))=", r"\1", option)
            others.append(dialect.to_the_host_compiler(spaced))
        elif not _IDLE.fullmatch(option) and not _HOST_COMPILER.fullmatch(option):
            others.append(option)
    _refuse(others, node)

    acting = [*early, *(each for values in lists.values() for each in values), *others]
    # GCC searches these after the command's folders, so another CUDA there hides nothing.
    if late := list(_folders_of_variables(root)):
        acting += [OWN_FOLDERS, *late]
    identified = toolchain.nvccs.find(host_of(options, root))
    if any(each.endswith("=native") for each in others):
        # The host compiler then defines a macro for each feature of this machine's CPU.
        features = re.search(rb"(?m)^(?:flags|Features).*", read_file("/proc/cpuinfo") or b"")
        identity = digest(identified.identity.encode() + (features[0] if features else b""))
        identified = identified._replace(identity=identity)
    return NvccOptions(acting, identified)


def _folders_of_variables(root: str) -> Iterator[str]:
    for variable, kind in (("CPATH", "-I"), ("CPLUS_INCLUDE_PATH", "-isystem=")):
        for each in os.environ[variable].split(":") if os.environ.get(variable) else ():
            yield kind + relative(os.path.abspath(each), root)


def unpacked(options: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each option, and whether it stood inside an -Xcompiler."""
    for option in options:
        inner = dialect.for_the_host_compiler(option)
        if inner is None:
            yield option, False
        else:
            yield from ((flag, True) for flag in inner)


def listed(option: str, root: str, *, split: bool) -> tuple[str | None, list[str]]:
    """Which of `_LISTS` the option adds to, if any, and what."""
    if not (parsed := parse(option)):
        return None, []
    kind, values = parsed.kind, dialect.items(parsed.value) if split else [parsed.value]
    if kind in ("-D", "-U"):
        return kind, list(map(dialect.unescaped, values)) if split else values
    paths = [relative(each.replace("\\,", ","), root) for each in values]
    return kind if kind == "-I" else f"{kind}=", paths


def is_about_outputs(option: str) -> bool:
    """Whether it only says what nvcc makes, where it puts that, or how it runs its programs."""
    patterns = (pattern for pattern, fix in _REFUSED.items() if fix != _UNSEEN)
    return bool(_IDLE.fullmatch(option)) or any(_is(each, option) for each in patterns)


def hides_reads(option: str) -> bool:
    """Whether it is refused because the cache could not follow what it makes a compiler read."""
    return any(_is(pattern, option) for pattern, fix in _REFUSED.items() if fix == _UNSEEN)


def _is(pattern: str, option: str) -> bool:
    return bool(re.match(rf"(?:{pattern})(?:[= \\]|$)", option))


def _refuse(options: list[str], node: Node) -> None:
    def origin(option: str) -> str:
        return "".join(f" in {name}" for name in _VARIABLES if option in _from_variable(name))

    problems = [
        f"`{option}`{origin(option)} cannot be given to nvcc here: {fix}"
        for option in options
        for pattern, fix in _REFUSED.items()
        if _is(pattern, option)
    ]
    if problems:
        node.fail(". ".join(problems))
