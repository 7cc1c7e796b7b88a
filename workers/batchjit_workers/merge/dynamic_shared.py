"""Check that each variant's `extern __shared__` arrays are aligned as they are alone.

All declarations of one name in one namespace are one array, whose alignment the compiler takes from
one of them. Merging can change which those are, and which comes first.
"""

import re

from batchjit_workers.cpp.text import WORD, masked, without_directives
from batchjit_workers.images.ptx import parts
from batchjit_workers.images.symbols import leading_names
from batchjit_workers.merge.declined import Declined, DeclinedThisGroup
from batchjit_workers.merge.macros import Macros
from batchjit_workers.merged_names import variant_in

_IN_PTX = re.compile(r"^\.extern \.shared \.align (\d+) \S+ ([\w$]+)", re.MULTILINE)
_ALIGNMENT = re.compile(r"(?:\b|_)align\w*\s*\(\s*(\d+(?=\s*\)))?", re.IGNORECASE)
_DECLARES_ONE = re.compile(r"(?:\bextern|__shared__)\b[^;]*\w\s*\[\s*\]")
# Libraries define these for other compilers.
_CUDAS_OWN = {"__align__", "alignas", "__shared__"}
_PLACE = r"\bextern\s+__shared__"


def check(ptx: str, texts: list[str], defines: list[str]) -> None:
    """`texts` are the user's files that were read, and `defines` the macros from outside them."""
    if arrays := _IN_PTX.findall(ptx):
        _check_padding(ptx, arrays)
        symbols = [symbol for _, symbol in arrays]
        shared = {_name_of(each) for each in symbols if variant_in(each) is None}
        own = {_name_of(each) for each in symbols if variant_in(each) is not None}
        if not shared:
            return
        macros = Macros(texts, defines)
        for name in sorted(shared):
            if name in own or not _has_one_alignment(name, texts, macros):
                raise Declined(
                    f"the alignment of `{name}` may depend on which declaration comes first; give"
                    " each such array a name of its own, and a number as its alignment, with no"
                    " macro",
                    locate_by=rf"{_PLACE}[^;]*\b{name}\b",
                )


def _name_of(symbol: str) -> str:
    return (leading_names(symbol)[0] or [symbol])[-1]


def _has_one_alignment(name: str, texts: list[str], macros: Macros) -> bool:
    """The same number each time, in plain sight: not `__align__(sizeof(T))`, and from no macro."""
    if any(map(_DECLARES_ONE.search, macros.definitions)):
        return False
    alignments = set()
    for text in (without_directives(masked(each)) for each in texts if name in each):
        for statement in re.split("[;{}]", text):
            if not re.search(rf"\b{name}\s*\[\s*\]", statement):
                continue
            hidden = " ".join(macros.reached_from({*WORD.findall(statement)} - _CUDAS_OWN))
            if "__shared__" not in statement + hidden:
                continue
            if "align" in hidden.lower():
                return False
            alignments.add(tuple(_ALIGNMENT.findall(statement)))
    return len(alignments) == 1 and "" not in alignments.pop()


def _check_padding(ptx: str, arrays: list[tuple[str, str]]) -> None:
    """One such array in a module pads the static shared memory of all its kernels."""
    uses = re.compile(rf"(?:{'|'.join(re.escape(name) for _, name in arrays)})\b(?!\[\];)")
    dynamic, static = set(), set()
    for body in parts(ptx):
        if not (named := re.match(r"(?:\.\w+ )?\.entry ([\w$]+)", body)):
            continue
        kernel = named[1]
        owner = kernel if variant_in(kernel) is None else variant_in(kernel)
        dynamic |= {owner} if uses.search(body) else set()
        static |= {owner} if ".shared" in body else set()
    if static - dynamic or len({alignment for alignment, _ in arrays}) > 1:
        raise DeclinedThisGroup(
            "its variants' `extern __shared__` arrays differ in alignment, or only some use one",
            locate_by=_PLACE,
        )
