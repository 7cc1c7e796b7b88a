"""The options that reach the preprocessor, in all the spellings of NVRTC and nvcc."""

import functools
import re
from typing import Literal, NamedTuple

Kind = Literal["-I", "-isystem", "-U", "-D", "-include"]

_SPELLINGS: dict[Kind, str] = {
    "-I": r"-I=?|--include-path[= ]",
    "-isystem": r"(?:-isystem|--system-include)=?",
    "-U": r"-U=?|--undefine-macro[= ]",
    "-D": r"-D=?|--define-macro[= ]",
    "-include": r"(?:-include|--pre-include)[= ]",
}


class Option(NamedTuple):
    kind: Kind
    value: str


class Preprocessing(NamedTuple):
    """Each in the order given."""

    folders: tuple[str, ...]
    # Searched after all the others.
    system_folders: tuple[str, ...]
    # Like `AREA=(N * N)`.
    defines: tuple[str, ...]
    # The headers that are read before the source.
    pre_included: tuple[str, ...]


def parse(option: str) -> Option | None:
    for kind, spelling in _SPELLINGS.items():
        if found := re.fullmatch(rf"(?:{spelling}) *(.+)", option, re.DOTALL):
            return Option(kind, found[1])
    return None


@functools.lru_cache(maxsize=256)
def preprocessing(options: tuple[str, ...]) -> Preprocessing:
    parsed = list(filter(None, map(parse, options)))

    def values(kind: Kind) -> tuple[str, ...]:
        return tuple(each.value for each in parsed if each.kind == kind)

    return Preprocessing(values("-I"), values("-isystem"), values("-D"), values("-include"))
