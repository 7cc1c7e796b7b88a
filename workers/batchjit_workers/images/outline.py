"""Describe the kernels and variables of PTX, so that a merged variant's can be compared."""

import re
from collections.abc import Iterator, Mapping

from batchjit_workers.files import digest
from batchjit_workers.images import flow, ptx
from batchjit_workers.images.reach import Numbering, Reach
from batchjit_workers.images.symbols import short_name
from batchjit_workers.protocol import Outline

_VARIABLE = re.compile(r"([\w$]+)\s*[;=\[]")
_NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$][\w$]*")
# A statement starts with its instruction, which a kernel such as `add` may be named after.
_NAME_IN_CODE = re.compile(
    rf"(?P<instruction>[;{{}}:]\s*(?:@!?%?\w+\s+)?[a-z]\w*(?=[.\s;]))|{_NAME.pattern}"
)
# A __shared__ variable stands inside the kernel if only one uses it, and else above them all.
_SHARED_IN_A_KERNEL = re.compile(r"^[ \t]+(\.shared \.align .*;)", re.MULTILINE)
_TEXT = re.compile(r"\.b8 (?P<symbol>[\w$]+)\[(?P<size>\d+)\] = \{(?P<bytes>[\d, ]+)\}")
_MERGED = re.compile(rb"batchjit_(?:v\d+_|here)(?:::)?")
_MERGED_AS_NUMBERS = re.compile(
    "|".join(", ".join(map(str, each)) for each in (b"batchjit_v", b"batchjit_here"))
)


class Ptx:
    def __init__(self, data: bytes) -> None:
        text = re.sub(
            r'"[^"\n]*"|/\*(?s:.*?)\*/|//.*|\n\s*\.(?:loc|file)\b.*',
            _kept,
            data.decode("latin-1").rstrip("\0"),
        )
        self.code = text.partition("\t.section")[0]
        parts = ptx.parts(_SHARED_IN_A_KERNEL.sub("", self.code))
        self._parts: dict[str, str] = {}
        for part in [*parts, *_SHARED_IN_A_KERNEL.findall(self.code)]:
            # A function's definition comes after its declaration.
            if named := ptx.FUNCTION.match(part) or _VARIABLE.search(part):
                self._parts[named[1]] = part

    def variables(self) -> list[str]:
        return [name for name, part in self._parts.items() if not ptx.FUNCTION.match(part)]

    def shown_namespaces(self) -> Iterator[str]:
        """The texts that name a merged variant's namespace, other than for a failed `assert`."""
        for text in _TEXT.finditer(self.code) if _MERGED_AS_NUMBERS.search(self.code) else ():
            if _MERGED_AS_NUMBERS.search(text["bytes"]) and not self._is_an_asserts(text["symbol"]):
                yield _bytes_of(text).decode(errors="replace")

    def _is_an_asserts(self, symbol: str) -> bool:
        return flow.uses(self.code, symbol) <= {"__assertfail"}

    def outline(self, kernels: Mapping[str, str], listed: Mapping[str, str]) -> Outline:
        """Of these symbols, each with its signature, and of these names, each with its symbol."""
        named = [
            (short_name(text), symbol)
            for symbol, text in kernels.items()
            if symbol not in listed.values()
        ]
        digests = {
            symbol: digest(repr(self.describe(symbol)).encode())[:16]
            for symbol in {*kernels, *listed.values()}
        }
        return tuple(sorted({(name, digests[s]) for name, s in [*named, *listed.items()]}))

    def describe(self, symbol: str) -> Reach | None:
        if symbol not in self._parts:
            return None
        reach, number, local = Reach([], []), Numbering(symbol), Numbering("")

        def numbered(found: re.Match[str]) -> str:
            name = found[0]
            if found.lastgroup == "instruction":
                return name
            if name in self._parts:
                is_drivers = self._parts[name].startswith(".extern .func")
                return name if is_drivers else f"<{number(name)}>"
            return f"[{local(name)}]" if name[0] in "_$" or "_param_" in name else name

        for name in number.met:
            part = re.sub(r"^\.(?:visible|weak) ", "", self._parts[name])
            if ptx.FUNCTION.match(part):
                reach.code.append(_NAME_IN_CODE.sub(numbered, part).split())
            else:
                reach.data.append(_NAME.sub(numbered, _TEXT.sub(self._text_as_alone, part)).split())
        return reach

    def _text_as_alone(self, text: re.Match[str]) -> str:
        """The message of a failed `assert` names its function, and so the variant's namespace."""
        data = _bytes_of(text)
        # PTX leaves out the zeros at the end.
        zeros = int(text["size"]) - len(data)
        if _MERGED.search(data) and self._is_an_asserts(text["symbol"]):
            data = _MERGED.sub(b"", data)
        return f".b8 {text['symbol']} {zeros} 0x{data.hex()}"


def _kept(found: re.Match[str]) -> str:
    """A pragma's text counts, and a comment or a place in the source does not."""
    return found[0] if found[0].startswith('"') else ""


def _bytes_of(text: re.Match[str]) -> bytes:
    return bytes(map(int, text["bytes"].split(",")))


def difference(merged: Outline, alone: Outline) -> str | None:
    """How a merged variant is not what it is alone."""
    names, names_alone = ({name for name, _ in each} for each in (merged, alone))
    for name in sorted(names ^ names_alone):
        return f"`{name}` is {'extra' if name in names else 'missing'}"
    for name, _ in sorted({*merged} ^ {*alone}):
        return f"the code or data of `{name}` differs"
    return None
