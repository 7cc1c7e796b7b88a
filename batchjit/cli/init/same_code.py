"""Compare the machine code that NVRTC and nvcc give for one module."""

import itertools
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from batchjit.output.index import Entry, Image
from batchjit.output.verify.cubin import Cubin
from batchjit_workers.images import elf
from batchjit_workers.images.entries import entries
from batchjit_workers.images.symbols import demangle

# Under nvcc, merely including CUB gives this kernel, which does nothing.
_UNASKED = re.compile(r"cub::[\w:]*EmptyKernel\b")
# The compilers' own symbols, and those that no other file can name. They count only through the
# kernels and variables that use them.
_PRIVATE = re.compile(r"\$|_INTERNAL_|_GLOBAL__N_|^_ZL|^_ZZ|^\.|^__(?:nv|cuda|unnamed|T\d)")
# A record of a kernel's attributes: its form, its attribute, and in one form the size of its value.
_RECORD, _SIZED = struct.Struct("<BBH"), 4
# EIATTR_SW_WAR, the hardware's faults that ptxas knows of, and EIATTR_CUDA_API_VERSION.
_ASSEMBLERS_MARKS = (0x36, 0x37)


class Built(NamedTuple):
    entry: Entry
    # Not compressed.
    fatbin: bytes


def difference(nvrtc: Built, nvcc: Built) -> str | None:
    """The first that there is, as the end of a sentence that starts with NVRTC's file."""
    return next(_differences(nvrtc, nvcc), None)


def _differences(nvrtc: Built, nvcc: Built) -> Iterator[str]:
    built, wanted = (
        [name for name in each.entry.kernels if not _UNASKED.match(name)] for each in (nvrtc, nvcc)
    )
    yield from (f"lacks the kernel {name}" for name in wanted if name not in built)
    yield from (f"has a kernel {name} that nvcc does not" for name in built if name not in wanted)
    our_images = _cubins(nvrtc)
    for arch, theirs in _cubins(nvcc).items():
        ours = our_images.get(arch)
        # NVRTC also keeps the headers' constants, which nothing reads.
        for name in itertools.filterfalse(_UNASKED.match, theirs.symbols):
            if not ours or name not in ours.symbols:
                yield f"lacks {name} on {arch}"
            elif ours.described(name) != theirs.described(name):
                yield f"gives other code or data for {name} on {arch}"


class _Image:
    def __init__(self, data: bytes, entry: Entry, image: Image) -> None:
        self._cubin, self._resources = Cubin(_without_the_assemblers_marks(data)), image.resources
        kinds = (elf.OBJECT, elf.FUNCTION) if image.relocatable else (elf.OBJECT,)
        kernels = entry.kernels | image.kernels
        others = {
            each.name for each in elf.Elf(data).symbols() if each.defined and each.kind in kinds
        }
        public = sorted(
            each for each in others - set(kernels.values()) if not _PRIVATE.search(each)
        )
        # All that a program could launch, read or link. By name, since the two compilers mangle
        # `int64_t` differently.
        self.symbols = kernels | {demangle(each): each for each in public}

    def described(self, name: str) -> object:
        return self._cubin.describe(self.symbols[name]), (self._resources or {}).get(name)


def _cubins(built: Built) -> dict[str, _Image]:
    data = {str(each.arch): each.image() for each in entries(built.fatbin)}
    cubins = (each for each in built.entry.images if each.arch.startswith("sm_"))
    return {each.arch: _Image(data[each.arch], built.entry, each) for each in cubins}


def _without_the_assemblers_marks(data: bytes) -> bytes:
    """NVRTC has its own build of ptxas, which says other things of the very same instructions."""
    blanked = bytearray(data)
    for name, section in elf.Elf(data).sections.items():
        if name.startswith(".nv.info."):
            at = section.offset
            while at < section.offset + section.size:
                form, attribute, size = _RECORD.unpack_from(data, at)
                at, size = at + _RECORD.size, size if form == _SIZED else 0
                if attribute in _ASSEMBLERS_MARKS:
                    blanked[at : at + size] = bytes(size)
                at += size
    return bytes(blanked)
