"""Read the headers of link inputs, to refuse those that cannot work or would be dropped."""

import re
import struct
from collections.abc import Iterator

from batchjit_workers import contents, elf
from batchjit_workers.protocol import LinkInput

Target = tuple[int, str]

_FATBIN_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_LTOIR_MAGIC = b"\xed\x43\x4e\x7f"
_FATBIN_KINDS = {1: "ptx", 2: "cubin", 8: "ltoir"}
# The minor version of the LTO-IR container in CUDA 13.0.
_FIRST_LTOIR_OF_13 = 65


def _parse(arch: str) -> Target:
    found = re.fullmatch(r"[a-z]+_(\d+)([af]?)", arch)
    if not found:
        raise ValueError(arch)
    return int(found[1]), found[2]


def ltoir_target(data: bytes) -> Target:
    if not data.startswith(_LTOIR_MAGIC):
        raise ValueError("no LTO-IR")
    start, _, end = struct.unpack_from("<HHI", data, 12)
    fields = dict(struct.iter_unpack("<HH", data[start:end]))
    return fields[1] // 10, "a" if fields.get(0x20) else ""


def _fatbin_entries(data: bytes) -> Iterator[tuple[str, Target]]:
    """The images of each fatbin in a file, be it a fatbin, a host object or an archive."""
    for found in re.finditer(re.escape(_FATBIN_MAGIC), data):
        offset = found.start() + 16
        end = offset + struct.unpack_from("<Q", data, offset - 8)[0]
        while offset < end <= len(data):
            kind, header, size, number, flags = struct.unpack_from("<H2xIQ12xI8xQ", data, offset)
            suffix = "a" if flags & 1 << 20 else "f" if flags & 1 << 21 else ""
            if kind in _FATBIN_KINDS:
                yield _FATBIN_KINDS[kind], (number, suffix)
            offset += max(header + size, 1)


def _entries(each: LinkInput) -> list[tuple[str, Target]]:
    if each.kind == "ptx":
        return [("ptx", _parse(contents.ptx_directive(each.data, "target") or ""))]
    if each.kind == "ltoir":
        return [("ltoir", ltoir_target(each.data))]
    if each.kind == "cubin":
        if not each.data.startswith(elf.MAGIC):
            raise ValueError("no ELF")
        return [("cubin", contents.cubin_target(elf.Elf(each.data)))]
    return list(_fatbin_entries(each.data))


def needs_lto(each: LinkInput) -> bool:
    return {kind for kind, _ in _entries(each)} == {"ltoir"}


def _fits(kind: str, have: Target, want: Target) -> bool:
    if have[1] == "a":
        return have == want
    same_major = have[0] // 10 == want[0] // 10
    return have[0] <= want[0] and (same_major or (kind != "cubin" and not have[1]))


def problem(each: LinkInput, arch: str, alone: bool, linker: tuple[int, int]) -> str | None:
    """Why this input cannot be linked for `arch`, as the rest of a sentence."""
    try:
        entries = _entries(each)
    except (ValueError, LookupError, struct.error):
        return f"is not a valid {each.kind} file; make it again"
    if not entries:
        return "holds no device code; make it with `nvcc -dc`, or remove it from `sources`"
    if not any(_fits(kind, have, _parse(arch)) for kind, have in entries):
        held = ", ".join(sorted({f"{kind} for sm_{n}{suffix}" for kind, (n, suffix) in entries}))
        return f"holds {held}, which cannot be linked for {arch}; rebuild it, or change `archs`"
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
