"""Just enough of 64-bit little-endian ELF, for cubins and for NVRTC's table of imports.

The fields are those of the System V ABI: https://refspecs.linuxfoundation.org/elf/gabi4+/
"""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"
# e_type
RELOCATABLE = 1
# The low half of st_info
OBJECT = 1
FUNCTION = 2

_UNDEFINED_SECTION = 0
_IN_FIRST_SECTION = 0xFFFF


class _Header(NamedTuple):
    abi_version: int  # e_ident[EI_ABIVERSION]
    kind: int  # e_type
    section_table: int  # e_shoff
    flags: int  # e_flags
    section_count: int  # e_shnum
    names_section: int  # e_shstrndx


class Section(NamedTuple):
    name_offset: int  # sh_name
    offset: int  # sh_offset
    size: int  # sh_size
    link: int  # sh_link


class Symbol(NamedTuple):
    name: str
    kind: int
    other: int
    defined: bool
    section: int  # st_shndx
    value: int
    size: int


class Relocation(NamedTuple):
    offset: int  # r_offset
    kind: int  # The low half of r_info
    symbol: int
    addend: int = 0


_HEADER = struct.Struct("<8xB7xH22xQI8xHH")
_SECTION = struct.Struct("<I20xQQI20x")
# st_name, st_info, st_other, st_shndx, st_value, st_size
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATIONS = {".rel": struct.Struct("<QII"), ".rela": struct.Struct("<QIIq")}


class Elf:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        header = _Header(*_HEADER.unpack_from(data))
        self.abi_version, self.kind, self.flags = header.abi_version, header.kind, header.flags

        def section(number: int) -> Section:
            offset = header.section_table + number * _SECTION.size
            return Section(*_SECTION.unpack_from(data, offset))

        # Past 65,279 sections, the real numbers are in the first section's header.
        first, names = section(0), header.names_section
        self._by_number = [section(number) for number in range(header.section_count or first.size)]
        self._names = strings = self._by_number[first.link if names == _IN_FIRST_SECTION else names]
        self.sections = {self._string(strings, each.name_offset): each for each in self._by_number}

    def _string(self, strings: Section, offset: int) -> str:
        start = strings.offset + offset
        return self.data[start : self.data.find(b"\0", start)].decode(errors="replace")

    def read(self, name: str) -> bytes:
        section = self.sections.get(name)
        return self.data[section.offset : section.offset + section.size] if section else b""

    def symbols(self, table: str = ".symtab") -> list[Symbol]:
        strings = self._by_number[self.sections[table].link]
        return [
            Symbol(
                self._string(strings, name), info & 15, other, at != _UNDEFINED_SECTION, at, *rest
            )
            for name, info, other, at, *rest in _SYMBOL.iter_unpack(self.read(table))
        ]

    def section_name(self, number: int) -> str:
        return self._string(self._names, self._by_number[number].name_offset)

    def relocations(self, section: str) -> list[Relocation]:
        return [
            Relocation(*fields)
            for prefix, layout in _RELOCATIONS.items()
            for fields in layout.iter_unpack(self.read(prefix + section))
        ]

    def imports(self) -> Iterator[tuple[str, int]]:
        """Each imported function, with the offset of the slot that holds its address."""
        symbols = self.symbols(".dynsym")
        for each in self.relocations(".plt"):
            yield symbols[each.symbol].name, each.offset


def attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The records of a cubin's `.nv.info` or `.nv.compat` section."""
    offset = 0
    while offset + 4 <= len(data):
        form, attribute, size = struct.unpack_from("<BBH", data, offset)
        sized = form == 4
        yield attribute, data[offset + 4 :][:size] if sized else data[offset + 2 : offset + 4]
        offset += 4 + size if sized else 4
