"""Read the headers of link inputs, to refuse those that cannot work or would be dropped."""

import struct

from batchjit_workers.arch import Arch
from batchjit_workers.images import contents, elf
from batchjit_workers.images.entries import entries
from batchjit_workers.images.ptx import directive
from batchjit_workers.protocol import IMAGE_KINDS, LinkInput

_LTOIR_MAGIC = b"\xed\x43\x4e\x7f"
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


def _archs(each: LinkInput) -> list[Arch]:
    if each.kind == "ptx":
        target = Arch.named(directive(each.data, "target") or "")
        return [target._replace(kind="compute")]
    if each.kind == "ltoir":
        return [ltoir_arch(each.data)]
    if each.kind == "cubin":
        if not each.data.startswith(elf.MAGIC):
            raise ValueError("no ELF")
        return [contents.cubin_arch(elf.Elf(each.data))]
    return [entry.arch for entry in entries(each.data)]


def needs_lto(each: LinkInput, arch: str) -> bool:
    return {have.kind for have in _archs(each) if have.fits(Arch.named(arch))} == {"lto"}


def finished_image(fatbin: bytes, arch: Arch) -> bytes | None:
    """A fatbin's one image for just this arch, unless that is a cubin that needs linking."""
    try:
        (image,) = [entry.image() for entry in entries(fatbin) if entry.arch == arch]
        relocatable = arch.kind == "sm" and elf.Elf(image).kind == elf.RELOCATABLE
    except (ValueError, LookupError, struct.error):
        # The link's own check says what is wrong with it.
        return None
    return None if relocatable else image


def is_image(each: LinkInput, arch: str) -> bool:
    """Whether a lone input needs no linking to be that arch's kind of image."""
    if each.kind != IMAGE_KINDS[arch.partition("_")[0]]:
        return False
    return each.kind != "cubin" or elf.Elf(each.data).kind != elf.RELOCATABLE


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
    finished = alone and each.kind == "cubin" and is_image(each, arch)
    if finished and held[0].number != Arch.named(arch).number:
        return (
            f"is a finished {held[0]} image, and cannot be packed as {arch}; give this module"
            f' archs = ["{held[0]}"], which serves the same GPUs'
        )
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
