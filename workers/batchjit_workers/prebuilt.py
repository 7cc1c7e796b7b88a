"""Read the headers of link inputs, to refuse those that cannot work or would be dropped."""

import re
import struct
from collections.abc import Iterator

from batchjit_workers import contents, elf
from batchjit_workers.arch import Arch
from batchjit_workers.protocol import IMAGE_KINDS, LinkInput

_FATBIN_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_LTOIR_MAGIC = b"\xed\x43\x4e\x7f"
_FATBIN_KINDS = {1: "compute", 2: "sm", 8: "lto"}
# Tags in the header of LTO-IR.
_ARCH_TIMES_TEN, _ARCH_SPECIFIC = 1, 0x20
# The minor version of the LTO-IR container in CUDA 13.0.
_FIRST_LTOIR_OF_13 = 65


def ltoir_arch(data: bytes) -> Arch:
    if not data.startswith(_LTOIR_MAGIC):
        raise ValueError("no LTO-IR")
    start, _, end = struct.unpack_from("<HHI", data, 12)
    fields = dict(struct.iter_unpack("<HH", data[start:end]))
    return Arch("lto", fields[_ARCH_TIMES_TEN] // 10, "a" if fields.get(_ARCH_SPECIFIC) else "")


def _fatbin_archs(data: bytes) -> Iterator[Arch]:
    """The images of each fatbin in a file, be it a fatbin, a host object or an archive."""
    for found in re.finditer(re.escape(_FATBIN_MAGIC), data):
        offset = found.start() + 16
        end = offset + struct.unpack_from("<Q", data, offset - 8)[0]
        while offset < end <= len(data):
            kind, header, size, number, flags = struct.unpack_from("<H2xIQ12xI8xQ", data, offset)
            suffix = "a" if flags & 1 << 20 else "f" if flags & 1 << 21 else ""
            if kind in _FATBIN_KINDS:
                yield Arch(_FATBIN_KINDS[kind], number, suffix)
            offset += max(header + size, 1)


def _archs(each: LinkInput) -> list[Arch]:
    if each.kind == "ptx":
        target = Arch.named(contents.ptx_directive(each.data, "target") or "")
        return [target._replace(kind="compute")]
    if each.kind == "ltoir":
        return [ltoir_arch(each.data)]
    if each.kind == "cubin":
        if not each.data.startswith(elf.MAGIC):
            raise ValueError("no ELF")
        return [contents.cubin_arch(elf.Elf(each.data))]
    return list(_fatbin_archs(each.data))


def needs_lto(each: LinkInput) -> bool:
    return {arch.kind for arch in _archs(each)} == {"lto"}


def problem(each: LinkInput, arch: str, alone: bool, linker: tuple[int, int]) -> str | None:
    """Why this input cannot be linked for `arch`, as the rest of a sentence."""
    try:
        held = _archs(each)
    except (ValueError, LookupError, struct.error):
        return f"is not a valid {each.kind} file; make it again"
    if not held:
        return "holds no device code; make it with `nvcc -dc`, or remove it from `sources`"
    if not any(have.fits(Arch.named(arch)) for have in held):
        names = {f"{IMAGE_KINDS[have.kind]} for {have._replace(kind='sm')}" for have in held}
        listed = ", ".join(sorted(names))
        return f"holds {listed}, which cannot be linked for {arch}; rebuild it, or change `archs`"
    if each.kind == "cubin" and not alone and elf.Elf(each.data).kind != elf.RELOCATABLE:
        return "is not relocatable, so the linker would drop it; make it with -rdc=true"
    if each.kind == "ltoir":
        major = 13 if each.data[5] >= _FIRST_LTOIR_OF_13 else 12
        if major != linker[0]:
            return (
                f"is LTO-IR from CUDA {major}, and links only within that major version;"
                f" set `cuda = {major}`, or make it again with CUDA {linker[0]}"
            )
    return None
