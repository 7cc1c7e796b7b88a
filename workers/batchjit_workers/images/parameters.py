"""Kernels' parameters: where an image puts them, and the types in a demangled name."""

import re
import struct

from batchjit_workers.images import elf, ptx
from batchjit_workers.protocol import Parameter

# Attributes in a kernel's own section of a cubin. The second is for over 4 kB of parameters.
_INFO, _LARGE_INFO = 0x17, 0x45
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?")
_PTX_PARAMETER = re.compile(
    r"\s*\.param\s+(?:\.align\s+(\d+)\s*)?\.[bsuf](8|16|32|64|128)\b[^\[]*(?:\[\s*(\d+)\s*\]\s*)?"
)
# A demangler puts the operands of a comparison or a shift in parentheses: `(3)>(2)`.
_MARK = re.compile(r"(?<=\))(?P<operator>[<>]+=?)(?=\()|[][()<>{},]")

BySymbol = dict[str, tuple[Parameter, ...]]
# The size and offset of each parameter.
_Layout = list[tuple[int, int]]


def of_image(data: bytes, kernels: dict[str, str]) -> BySymbol:
    """Of a cubin or PTX. `kernels` has the demangled name of each symbol."""
    if data.startswith(elf.MAGIC):
        return of_cubin(elf.Elf(data), kernels)
    return of_ptx(ptx.code(data), kernels)


def of_cubin(cubin: elf.Elf, kernels: dict[str, str]) -> BySymbol:
    return {
        symbol: _described(_in_cubin(cubin.read(f".nv.info.{symbol}")), signature)
        for symbol, signature in kernels.items()
    }


def _in_cubin(section: bytes) -> _Layout:
    found = {}
    for attribute, payload in elf.attributes(section):
        if attribute in (_INFO, _LARGE_INFO):
            position, offset, word = struct.unpack_from("<4xHHI", payload)
            found[position] = word >> 18 if attribute == _INFO else word & 0xFFFF, offset
    return [found[position] for position in sorted(found)]


def of_ptx(code: str, kernels: dict[str, str]) -> BySymbol:
    return {
        symbol: _described(layout, kernels[symbol])
        for symbol, declarations in _PTX_ENTRY.findall(code)
        if symbol in kernels and (layout := _in_ptx(declarations)) is not None
    }


def _in_ptx(declarations: str) -> _Layout | None:
    """None for what is not plain data, such as a texture reference."""
    layout, end = [], 0
    for declaration in declarations.split(",") if declarations.strip() else ():
        found = _PTX_PARAMETER.fullmatch(declaration)
        if not found:
            return None
        width = int(found[2]) // 8
        offset = end + -end % max(int(found[1] or 1), width)
        end = offset + width * int(found[3] or 1)
        layout.append((end - offset, offset))
    return layout


def types_in(signature: str) -> tuple[str, ...]:
    """The items in the parentheses that end a demangled function."""
    if not signature.endswith(")"):
        return ()
    types, depth, end = [], 0, len(signature) - 1
    for mark in reversed(list(_MARK.finditer(signature))):
        if mark["operator"]:
            continue
        depth += (mark[0] in ")]>}") - (mark[0] in "([<{")
        if not depth or (depth == 1 and mark[0] == ","):
            types.append(signature[mark.end() : end].strip())
            end = mark.start()
        if not depth:
            # An empty pack can leave an empty item.
            return tuple(filter(None, reversed(types)))
    return ()


def _described(layout: _Layout, signature: str) -> tuple[Parameter, ...]:
    types: tuple[str | None, ...] = types_in(signature)
    if len(types) != len(layout):
        types = (None,) * len(layout)
    return tuple(Parameter(kind, *place) for kind, place in zip(types, layout, strict=True))
