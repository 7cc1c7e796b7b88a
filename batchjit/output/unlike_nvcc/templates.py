"""Find the kernel templates that no fatbin holds, such as those that only the host launches."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from batchjit.output.unlike_nvcc.reach import Reaches
from batchjit_workers.cpp.text import line_at, masked, without_directives


class File(msgspec.Struct):
    text: str
    is_source: bool = False
    # Those that read it.
    modules: set[str] = set()


class _Kernel(NamedTuple):
    # Empty if it is not plain to see.
    name: str
    position: int
    is_template: bool
    wanted: bool


def advice(kernel: str) -> str:
    return (
        f"the kernel template `{kernel}` is never instantiated, so no fatbin holds it; list it in"
        f' `kernels` as "{kernel}<...>", with its namespace if it has one, or set compiler = "nvcc"'
        " to build what the host launches"
    )


def never_instantiated(
    files: Mapping[str, File], symbols: Mapping[str, set[str]], kept: set[str]
) -> Iterator[tuple[str, int, str]]:
    """The file, line and name of each. `symbols` has the kernels that each module holds.

    A header may offer more than one library needs, and a condition may leave a template out on
    purpose. Those count only if something launches them.
    """

    @functools.cache
    def symbols_of(modules: frozenset[str]) -> str:
        return " ".join(["", *kept.union(*(symbols[each] for each in modules)), ""])

    def launched(name: str, modules: set[str]) -> bool:
        texts = (each.text for each in files.values() if each.modules & modules)
        return any(_holds(text, name, r"\b%s\b[^;{}()]*<<<") for text in texts)

    @functools.cache
    def any_launch() -> bool:
        return any("<<<" in each.text for each in files.values())

    for path, file in files.items():
        if "__global__" not in file.text or not (file.is_source or any_launch()):
            continue
        built = symbols_of(frozenset(file.modules))
        # Most files are cleared by a look at the raw text.
        if all(_is_built(each, built) for each in _kernels(file.text)):
            continue
        code = masked(file.text)
        reaches = Reaches(code)
        said = set()
        for kernel in _kernels(without_directives(code)):
            name, reach = kernel.name, reaches.at(kernel.position)
            if not (name and kernel.is_template and kernel.wanted) or _is_built(kernel, built):
                continue
            if name in said or reach == "never":
                continue
            plain = file.is_source and reach != "sometimes"
            if plain or launched(name, file.modules):
                said.add(name)
                yield path, line_at(file.text, kernel.position), name


def defines(text: str, name: str) -> bool:
    """Whether a name is a macro, so that a kernel written with it has another."""
    return _holds(text, name, r"#\s*define\s+%s\b")


def _holds(text: str, name: str, pattern: str) -> bool:
    # Stripping the comments is slow, so it comes last.
    found = name in text and re.search(pattern % name, text)
    return bool(found and re.search(pattern % name, masked(text)))


def may_lack_kernels(texts: Iterable[bytes], symbols: Iterable[str]) -> bool:
    """Whether these files hold a kernel template, or a kernel that is not among the symbols."""
    built = " ".join(["", *symbols, ""])
    kernels = (each for text in texts for each in _kernels(masked(text.decode("latin-1"))))
    return any(each.is_template or not _is_built(each, built) for each in kernels)


def _is_built(kernel: _Kernel, symbols: str) -> bool:
    # A mangled name has its length before it, and a template's arguments start with "I".
    mangled = f"{len(kernel.name)}{kernel.name}"
    spellings = (
        [f"{mangled}I", f"{mangled}B"] if kernel.is_template else [mangled, f" {kernel.name} "]
    )
    return bool(kernel.name) and any(each in symbols for each in spellings)


def _kernels(code: str) -> Iterator[_Kernel]:
    for found in re.finditer(r"__global__\b(?=([^;{]*)(.?))", code):
        start = found.start()
        head = code[max(code.rfind(end, max(start - 4096, 0), start) for end in ";{}") + 1 : start]
        rest, brackets = found[1], 1
        while brackets:
            rest, brackets = re.subn(r"\([^()]*\)", "@", rest)
        # The parameters are the last brackets; __launch_bounds__ and the like come before.
        name = re.search(r"\b(?!__)(\w+)\s*@\s*$", re.split(r"\b(?:noexcept|requires)\b", rest)[0])
        yield _Kernel(
            name=name[1] if name else "",
            position=start,
            is_template=re.search(r"\btemplate\s*<", head) is not None,
            wanted=found[2] == "{" and "maybe_unused" not in head + rest,
        )
