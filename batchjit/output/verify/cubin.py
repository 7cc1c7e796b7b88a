"""Describe a kernel or a variable of a cubin."""

import struct

from batchjit_workers.images import elf
from batchjit_workers.images.reach import Numbering, Reach

# Code finds a variable's address in this constant bank, at an offset that is in the instruction.
_ADDRESSES, _BANK = ".nv.constant4", 4
_INSTRUCTION = struct.Struct("<QQ")
_FORMS_WITH_A_CONSTANT = (3, 5)
# MOV, and the IMAD and HFMA2 that stand in for it.
_MOVES_OF_AN_IMMEDIATE = (0x802, 0x424, 0x431, 0x435)
_LOAD_CONSTANT, _LOAD_UNIFORM_CONSTANT = 0xB82, 0x7AC
_ZERO_REGISTER = 0xFF
# The attributes that hold numbers from the symbol table: the parameters' bank, and the externs.
_NAME_SYMBOLS = (0x0A, 0x0F)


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
                # Launch bounds, parameters and the like.
                records = elf.attributes(self._elf.read(f".nv.info.{name}"))
                reach.code.append(sorted(each for each in records if each[0] not in _NAME_SYMBOLS))
            else:
                # Only these sections have bytes in the file.
                stored = section.endswith(".init") or section.startswith(".nv.constant")
                data = self._elf.read(section)[each.value :][: each.size] if stored else each.size
                reach.data.append(data)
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
        lows, highs = map(list, zip(*_INSTRUCTION.iter_unpack(text), strict=True))
        targets: list[object] = []
        for at, low in enumerate(lows):
            if low >> 54 & 31 != _BANK or low >> 9 & 7 not in _FORMS_WITH_A_CONSTANT:
                continue
            opcode, register = low & 0xFFF, low >> 24 & 0xFF
            holder, shift, width = at, 37 if opcode == _LOAD_UNIFORM_CONSTANT else 38, 16
            if opcode == _LOAD_CONSTANT and register != _ZERO_REGISTER:
                # The offset was put in a register, as an immediate, by an earlier instruction.
                setters = (n for n in reversed(range(at)) if lows[n] >> 16 & 0xFF == register)
                immediates = (n for n in setters if lows[n] & 0xFFF in _MOVES_OF_AN_IMMEDIATE)
                holder, shift, width = next(immediates, at), 32, 32
            offset = lows[holder] >> shift & (1 << width) - 8
            if slot := self._slots.get(offset):
                targets.append((at, number(self._symbols[slot.symbol].name), slot.addend))
                lows[holder] -= offset << shift
        return [lows, highs, targets]

    def variables(self) -> list[str]:
        return [each.name for each in self._symbols if each.defined and each.kind == elf.OBJECT]
