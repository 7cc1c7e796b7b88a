"""Link with nvJitLink, and say which input is at fault when that fails."""

import itertools
import os
import re
import time
from collections.abc import Container, Sequence

import msgspec

from batchjit_workers.diagnostics import blame, faults, logs
from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.images import contents, prebuilt
from batchjit_workers.images.ptx import directive
from batchjit_workers.images.symbols import demangle
from batchjit_workers.libraries import nvidia
from batchjit_workers.protocol import (
    Answer,
    CheckLink,
    Contents,
    Diagnostic,
    Errors,
    Fault,
    Image,
    Link,
    LinkInput,
    Reply,
)

_UNDEFINED = re.compile(r"(?:Undefined reference to|Unresolved extern \w+) '([^']+)'")
_DUPLICATE = re.compile(r"(?:Multiple definition of|Linking globals named) '([^']+)'")
_MAX_PAIRS = 200
_MAX_EXPLAINED = 20
_QUIET = ("-Xptxas=-w", "-Xptxas=--disable-warnings")
# Dynamic shared memory is always extern, and the driver has these functions.
_EXTERN = re.compile(
    rb"\.extern\s++(?!\.shared|\.func\s*(?:\([^)]*\)\s*)?(?:vprintf|malloc|free|__assertfail)\b)"
)


def run(inputs: Sequence[LinkInput], arch: str, options: Sequence[str]) -> tuple[bytes, str]:
    """The image, which is empty on failure, and the log."""
    output = "ptx" if arch.startswith("compute") else "cubin"
    # Under LTO, ptxas only warns of an undefined variable, and then makes one up.
    flags = [f"-arch={arch}", *(each for each in options if each not in _QUIET)]
    if output == "ptx":
        flags.append("-ptx")
    # -lto is needed with LTO-IR, and an error without any.
    if any(prebuilt.needs_lto(each, arch) for each in inputs):
        flags.append("-lto")
    # A hit in the driver's cache would drop the ptxas report.
    flags += ["-Xptxas=-v", "-no-cache"]
    os.ftruncate(2, 0)
    linker = nvidia.Linker(flags)
    if linker.status:
        linker.close()
        return b"", f"error: nvJitLink does not take the options {' '.join(flags)}"
    for each in inputs:
        linker.add(each.kind, each.data + b"\0" if each.kind == "ptx" else each.data, each.name)
    image = linker.complete(output.capitalize())
    problem = f"error: nvJitLink returned status {linker.status}" if linker.status else ""
    # A duplicate symbol shows only on standard error, and the link "succeeds".
    parts = [linker.output("InfoLog"), linker.output("ErrorLog"), os.pread(2, 1 << 20, 0)]
    linker.close()
    # There 12.6 puts a mark before each error.
    log = b"\n".join(parts).replace(b"\0", b"").replace(b"@E@", b"").decode(errors="replace")
    if _UNDEFINED.search(log) or any(each.severity == "error" for each in logs.diagnostics(log)):
        return b"", log
    return image, f"{log}\n{problem}"


def ltoir_as_ptx(data: bytes) -> bytes:
    arch = prebuilt.ltoir_arch(data)._replace(kind="compute")
    return run([LinkInput("input", "ltoir", data)], str(arch), ())[0]


def ltoir_contents(data: bytes, wanted: Container[str] | None) -> Contents:
    return msgspec.structs.replace(contents.of_ptx(ltoir_as_ptx(data), wanted), ptx_version=None)


def link(request: Link) -> Reply:
    started = time.perf_counter()
    image, log = (ready, "") if (ready := _ready(request)) else _link(request)
    quiet = image and any(each in _QUIET for each in request.options)
    said = () if quiet else logs.diagnostics(log)
    diagnostics = tuple(_explain(each, request) for each in said[:_MAX_EXPLAINED])
    diagnostics += said[_MAX_EXPLAINED:]
    if not image:
        suspects = blame.suspects(said, request.members) if request.members else ()
        # nvJitLink has one status for an undefined symbol and for a fault of its own.
        is_refusal = isinstance(faults.outcome(Ending.REFUSED, said), Errors)
        return Reply(Errors(suspects) if is_refusal else Fault(), diagnostics)
    if request.arch.startswith("sm"):
        spills = {name: size for each in request.inputs for name, size in each.spills.items()}
        found = contents.of_cubin(image, spills | logs.spills(log), request.variables)
    else:
        read = contents.of_ptx if request.arch.startswith("compute") else ltoir_contents
        found = read(image, request.variables)
    return Reply(Image(image, found), diagnostics, seconds=time.perf_counter() - started)


def _ready(request: Link) -> bytes:
    """A lone input that is already the image asked for."""
    only, *others = request.inputs
    if others or not prebuilt.is_image(only, request.arch):
        return b""
    return only.data.rstrip(b"\0") + b"\0" if only.kind == "ptx" else only.data


def _link(request: Link) -> tuple[bytes, str]:
    image, log = run(request.inputs, request.arch, request.options)
    # Linking to PTX leaves an undefined symbol for the driver to find missing.
    if request.arch.startswith("compute") and (missing := undefined_in(image, request.arch)):
        return b"", "".join(f"error: Undefined reference to '{each}'\n" for each in missing)
    return image, log


def undefined_in(ptx: bytes, arch: str) -> list[str]:
    """The symbols that keep PTX from loading. Only the linker knows which the driver has."""
    if not _EXTERN.search(ptx):
        return []
    log = run([LinkInput("image", "ptx", ptx)], arch.replace("compute", "sm"), ())[1]
    return list(dict.fromkeys(_UNDEFINED.findall(log)))


def knows_version_of(ptx: bytes, arch: str) -> bool:
    """Whether PTX of this version and target can be assembled for the arch, if it holds nothing."""
    version, target = directive(ptx, "version"), directive(ptx, "target")
    stub = f".version {version}\n.target {target}\n.address_size 64\n".encode()
    return bool(run([LinkInput("stub", "ptx", stub)], arch, ())[0])


def _explain(diagnostic: Diagnostic, request: Link) -> Diagnostic:
    undefined = _UNDEFINED.search(diagnostic.message)
    found = undefined or _DUPLICATE.search(diagnostic.message)
    if not found:
        return diagnostic
    symbol, name = found[1], demangle(found[1])
    if not undefined:
        where = _definers(request, symbol)
        return Diagnostic("error", f"duplicate symbol `{name}` in {where}; define it only once")
    # nvJitLink's own message names its last input, whichever one needs the symbol.
    needing = [each for each in request.inputs if _mentions(each, symbol)]
    where = ", ".join(each.name for each in needing) or "a device function of this module"
    runtime = re.match(r"_*cuda", name)
    fix = 'add libraries = ["cudadevrt"]' if runtime else "add its source to `sources`"
    return Diagnostic("error", f"undefined symbol `{name}`, needed by {where}; {fix}")


def _definers(request: Link, symbol: str) -> str:
    """Two inputs that define a symbol. LTO-IR cannot be read, so this links them in pairs."""
    for pair in itertools.islice(itertools.combinations(request.inputs, 2), _MAX_PAIRS):
        if symbol in _DUPLICATE.findall(run(pair, request.arch, request.options)[1]):
            return ", ".join(each.name for each in pair)
    return "two of " + ", ".join(each.name for each in request.inputs)


def _mentions(each: LinkInput, symbol: str) -> bool:
    data = ltoir_as_ptx(each.data) if each.kind == "ltoir" else each.data
    name = re.escape(symbol.encode())
    if each.kind in ("ltoir", "ptx"):
        return bool(re.search(rb"\.extern\b[^;]*?\s%b\s*[;(\[]" % name, data))
    return b"\0%b\0" % symbol.encode() in data


def check(request: CheckLink) -> Reply:
    """Find what would keep the prebuilt inputs from linking, before anything is compiled."""
    arch, version = request.link.arch, nvidia.version("nvJitLink")
    problems: list[str] = []
    doubts: list[str] = []
    for each in request.link.inputs:
        problem = prebuilt.problem(each, arch, request.alone, version)
        is_assembled = each.kind == "ptx" and arch.startswith("sm")
        if not problem and is_assembled and not knows_version_of(each.data, arch):
            problem = (
                f"is PTX {directive(each.data, 'version')}, which is newer than nvJitLink"
                f" {version[0]}.{version[1]} reads; upgrade nvJitLink, or make the PTX with an"
                " older compiler"
            )
        if problem:
            problems.append(f"{each.name} {problem}")
        elif each.kind in ("fatbin", "object") and _adds_nothing(each, arch):
            doubt = "seems to hold only final code, which the linker drops; make it with -rdc=true"
            if request.alone:
                problems.append(f"{each.name} {doubt}, or list just its own images in `archs`")
            else:
                doubts.append(f"{each.name} {doubt}")
    for option in request.link.options:
        linker = nvidia.Linker([f"-arch=sm_{arch.partition('_')[2]}", option])
        linker.close()
        if linker.status:
            problems.append(f"nvJitLink does not take {option}; remove it from `link_options`")
    errors = [Diagnostic("error", each) for each in problems]
    return Reply(Answer(), (*errors, *(Diagnostic("warning", d) for d in doubts)))


def _adds_nothing(each: LinkInput, arch: str) -> bool:
    """Its images may be compressed, so it is linked with itself: relocatable code would clash.

    Code that has only weak device functions looks the same, so this can only raise a doubt.
    """
    image = run([each, each], arch, ())[0]
    return bool(image) and not contents.of_cubin(image, {}, ()).kernels
