"""Describe a kernel or a variable of a cubin."""

import struct

from batchjit.output.verify.reach import Numbering, Reach, as_alone
from batchjit_workers import elf

# Code finds a variable's address in this constant bank, at an offset that is in the instruction.
_ADDRESSES, _BANK = ".nv.constant4", 4
_INSTRUCTION = struct.Struct("<QQ")
_FORMS_WITH_A_CONSTANT = (3, 5)
_LOAD_UNIFORM_CONSTANT = 0x7AC


class Cubin:
    def __init__(self, data: bytes) -> None:
        self._elf = elf.Elf(data)
        self._symbols = self._elf.symbols()
        self._by_name = {each.name: each for each in self._symbols}
        self._slots = {each.offset: each for each in self._elf.relocations(_ADDRESSES)}

    def describe(self, symbol: str) -> Reach | None:
        if not symbol or symbol not in self._by_name:
            return None
        reach, number = Reach([], []), Numbering(symbol)
        for name in number.met:
            each = self._by_name[name]
            section = self._elf.section_name(each.section) if each.defined else ""
            if not each.defined:
                # The driver's, such as vprintf.
                reach.code.append(name)
            elif section.startswith(".text."):
                reach.code.append(self._code(section, number))
                reach.code.append(self._targets(section, 0, 1 << 62, number))
                reach.data.append(self._elf.read(f".nv.constant2.{name}"))
            else:
                # Only these sections have bytes in the file.
                stored = section.endswith(".init") or section.startswith(".nv.constant")
                data = self._elf.read(section)[each.value :][: each.size] if stored else each.size
                reach.data.append(as_alone(data) if isinstance(data, bytes) else data)
                reach.data.append(self._targets(section, each.value, each.size, number))
        return reach

    def _targets(self, section: str, start: int, size: int, number: Numbering) -> list[object]:
        return [
            (each.offset - start, each.kind, each.addend, number(self._symbols[each.symbol].name))
            for each in sorted(self._elf.relocations(section))
            if start <= each.offset < start + size
        ]

    def _code(self, section: str, number: Numbering) -> list[object]:
        text = self._elf.read(section)
        if len(text) % _INSTRUCTION.size:
            return [text]
        code: list[object] = []
        for low, high in _INSTRUCTION.iter_unpack(text):
            shift = 37 if low & 0xFFF == _LOAD_UNIFORM_CONSTANT else 38
            offset = (low & (1 << 54) - 1) >> shift
            reads_bank = low >> 54 & 31 == _BANK and low >> 9 & 7 in _FORMS_WITH_A_CONSTANT
            if reads_bank and (slot := self._slots.get(offset & ~7)):
                code.append((number(self._symbols[slot.symbol].name), slot.addend))
                low -= (offset & ~7) << shift
            code += [low, high]
        return code
