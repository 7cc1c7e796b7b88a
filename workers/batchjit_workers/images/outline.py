"""Describe a kernel or a variable of a PTX image."""

import re

from batchjit_workers.images.reach import Numbering, Reach, as_alone

_START = re.compile(
    r"^(?=\.(?:visible|weak|extern|common|entry|func|global|const|shared)\b)", re.MULTILINE
)
_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_VARIABLE = re.compile(r"([\w$]+)\s*[;=\[]")
_NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$][\w$]*")
_BYTES = re.compile(r"\[\d+\] = \{([\d, ]+)\}")


class Ptx:
    def __init__(self, data: bytes) -> None:
        self._parts: dict[str, str] = {}
        text = re.sub(r"(?m)//.*|^\s*\.(?:loc|file)\b.*", "", data.decode("latin-1").rstrip("\0"))
        for part in _START.split(text.partition("\t.section")[0])[1:]:
            # A function's definition comes after its declaration.
            if named := _FUNCTION.search(part) or _VARIABLE.search(part):
                self._parts[named[1]] = part

    def variables(self) -> list[str]:
        return [name for name, part in self._parts.items() if not _FUNCTION.search(part)]

    def describe(self, symbol: str) -> Reach | None:
        if symbol not in self._parts:
            return None
        reach, number, local = Reach([], []), Numbering(symbol), Numbering("")

        def numbered(found: re.Match[str]) -> str:
            name = found[0]
            if name in self._parts:
                is_drivers = self._parts[name].startswith(".extern .func")
                return name if is_drivers else f"<{number(name)}>"
            return f"[{local(name)}]" if name[0] in "_$" or "_param_" in name else name

        for name in number.met:
            part = re.sub(r"^\.(?:visible|weak) ", "", self._parts[name])
            part = _BYTES.sub(_text_as_alone, part) if " .b8 " in part[:40] else part
            words = _NAME.sub(numbered, part).split()
            (reach.code if _FUNCTION.search(part) else reach.data).append(words)
        return reach


def _text_as_alone(found: re.Match[str]) -> str:
    # PTX leaves out the zeros at the end, so their number stays.
    data = bytes(map(int, found[1].split(",")))
    zeros = int(found[0][1:].partition("]")[0]) - len(data)
    return f" {zeros} 0x{as_alone(data).hex()}"
