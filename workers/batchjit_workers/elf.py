"""Just enough of 64-bit little-endian ELF, for cubins and for NVRTC's table of imports."""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"
RELOCATABLE = 1
OBJECT = 1
FUNCTION = 2


class Section(NamedTuple):
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: str
    kind: int
    other: int
    defined: bool


class Elf:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self.abi_version: int = data[8]
        self.kind: int = struct.unpack_from("<H", data, 16)[0]
        self.flags: int = struct.unpack_from("<I", data, 48)[0]
        (table,) = struct.unpack_from("<Q", data, 40)
        count, names = struct.unpack_from("<HH", data, 60)
        # Past 65,279 sections, the real numbers are in the first section's header.
        many, far_names = struct.unpack_from("<QI", data, table + 32)
        rows = [
            struct.unpack_from("<I20xQQI", data, table + 64 * row) for row in range(count or many)
        ]
        self._by_number = [Section(*row[1:]) for row in rows]
        strings = self._by_number[far_names if names == 0xFFFF else names]
        self.sections = {self._string(strings, row[0]): Section(*row[1:]) for row in rows}

    def _string(self, strings: Section, offset: int) -> str:
        start = strings.offset + offset
        return self.data[start : self.data.find(b"\0", start)].decode(errors="replace")

    def read(self, name: str) -> bytes:
        section = self.sections.get(name)
        return self.data[section.offset : section.offset + section.size] if section else b""

    def symbols(self, table: str = ".symtab") -> list[Symbol]:
        strings = self._by_number[self.sections[table].link]
        return [
            Symbol(self._string(strings, name), info & 15, other, section != 0)
            for name, info, other, section in struct.iter_unpack("<IBBH16x", self.read(table))
        ]

    def imports(self) -> Iterator[tuple[str, int]]:
        """Each imported function, with the offset of the slot that holds its address."""
        symbols = self.symbols(".dynsym")
        for offset, symbol in struct.iter_unpack("<Q4xI8x", self.read(".rela.plt")):
            yield symbols[symbol].name, offset
