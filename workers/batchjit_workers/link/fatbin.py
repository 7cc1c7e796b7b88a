"""Check the final images, and pack them into a fatbin with nvFatbin."""

import ctypes
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from batchjit_workers.images import elf
from batchjit_workers.images.symbols import demangle
from batchjit_workers.link import assembly, linker
from batchjit_workers.protocol import (
    Contents,
    Diagnostic,
    Errors,
    Image,
    NotMerged,
    Pack,
    Reply,
    fault,
)

_ADD = {"sm": "nvFatbinAddCubin", "compute": "nvFatbinAddPTX", "lto": "nvFatbinAddLTOIR"}


def version(library: ctypes.CDLL) -> tuple[int, int]:
    major, minor = c_int(), c_int()
    library.nvFatbinVersion(byref(major), byref(minor))
    return major.value, minor.value


def pack(library: ctypes.CDLL, request: Pack) -> Reply:
    started = time.perf_counter()
    unlinked = []
    for arch, image in request.images:
        missing = linker.undefined_in(image, arch) if arch.startswith("compute") else []
        if missing and not request.relocatable:
            message = (
                f"undefined symbol `{demangle(missing[0])}` in the {arch} image; add its"
                ' source to `sources`, or set options = ["-rdc=true"] if another build links it'
            )
            return Reply(Errors(), (Diagnostic("error", message),))
        if missing or (arch.startswith("sm") and elf.Elf(image).kind == elf.RELOCATABLE):
            unlinked.append(arch)
    verdicts = {
        arch: assembly.verdict(image, arch, request.ptxas_options)
        for arch, image in request.images
        if arch in request.assemble
    }
    unassembled = {arch: each.objections for arch, each in verdicts.items() if each.objections}
    if unassembled and request.is_merged:
        # One variant's fault would keep all from loading, and only their own images tell whose.
        arch, objections = next(iter(unassembled.items()))
        why = Diagnostic("remark", f"its {arch} image cannot be assembled: {objections[0]}")
        return Reply(NotMerged(why, declines_all=False, suspects=()))
    # Without -compress-all, cubins stay uncompressed. The default mode differs between releases.
    options = [b"-compress-all", f"-compress-mode={request.compress}".encode()]
    if request.compress == "none":
        options = [b"-compress=false"]
    handle, size = c_void_p(), c_size_t()
    status = library.nvFatbinCreate(
        byref(handle), (c_char_p * len(options))(*options), c_size_t(len(options))
    )
    for arch, image in request.images:
        kind, _, label = arch.partition("_")
        # A cubin takes no options argument, and C ignores the extra one.
        add = getattr(library, _ADD[kind])
        given = request.ptxas_options.encode() if kind == "compute" else b""
        status = status or add(handle, image, c_size_t(len(image)), label.encode(), b"", given)
    status = status or library.nvFatbinSize(handle, byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    status = status or library.nvFatbinGet(handle, buffer)
    library.nvFatbinDestroy(byref(handle))
    if status:
        library.nvFatbinGetErrorString.restype = c_char_p
        return fault(f"nvFatbin failed: {library.nvFatbinGetErrorString(status).decode()}")
    doubts = (
        f"the {arch} image is unchecked: {v.doubt}" for arch, v in verdicts.items() if v.doubt
    )
    return Reply(
        Image(buffer.raw, Contents(unlinked=tuple(unlinked), unassembled=unassembled)),
        tuple(Diagnostic("warning", each) for each in doubts),
        volatile=any(each.volatile for each in verdicts.values()),
        seconds=time.perf_counter() - started,
    )
