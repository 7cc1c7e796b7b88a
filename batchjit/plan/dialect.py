"""Take options that were written for nvcc, as far as NVRTC can give them the same meaning."""

import itertools
import re
import shlex
from collections.abc import Sequence

from batchjit.manifest import words

_FOR_THE_HOST_COMPILER = re.compile(r"(?:-Xcompiler|--compiler-options)[= ]+(.*)", re.DOTALL)
_ITEM = re.compile(r'(?:\\.|"(?:\\.|[^"])*"|[^,])+', re.DOTALL)
_WORD_IN_A_FILE = re.compile(r'(?:\\.|"(?:\\.|[^"\\])*"|[^\s"\\])+', re.DOTALL | re.ASCII)
_WORD_IN_A_VARIABLE = re.compile(r'(?:"(?:\\.|[^"\\])*"|\S)+', re.ASCII)
_WORD_IN_A_SHELL = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\S)+""", re.ASCII)
_BEFORE_A_MACRO = ("-D", "--define-macro", "-Xcompiler", "--compiler-options")
_MAY_DEFINE = re.compile(
    r"(?:-D[= ]?|--define-macro[= ])\w\S*=|(?:-Xcompiler|--compiler-options)[= ]\S*-D"
)
# nvcc preprocesses device code with the host compiler, so these reach it.
_PREPROCESSING = re.compile(r"-[DUI].|-(?:isystem|include)=")
# The host compiler's flags that neither make device code nor define a macro that it could need.
_HOST_ALONE = (
    r"-f(?:no-)?(?:PIC|PIE|pic|pie|strict-aliasing|omit-frame-pointer|function-sections"
    r"|data-sections|plt|stack-protector\S*|visibility\S*|diagnostics\S*|semantic-interposition)"
    r"|-W(?!p,)\S*|-w|-O[0-3gs]?|-g\w*|-pedantic|-pipe|-pthread|-rdynamic"
)
_NVCC_ALONE = (
    r"-O=?[0-3]|--optimize[= ]\d|-g|--debug|-m=?64|--m64|--machine[= ]64|-c|--compile|-x[= ]cu"
    r"|(?:-t|--threads|--?cudart|--?compress-mode|-Xlinker|--linker-options|-Xfatbin)[= ].*|-t\d+"
    r"|--?(?:forward-unknown-to-host-\w+|Wno-deprecated-gpu-targets|allow-unsupported-compiler)"
    r"|--?shared|-L.+|(?:-ccbin|--compiler-bindir)[= ].*"
)
_FORWARDING = re.compile(r"--?forward-unknown-(?:to-host-compiler|opts)")
# They look like the host's, but nvcc keeps them, and NVRTC has them too.
_NEVER_FORWARDED = re.compile(r"-w|-Werror=.*")


def items(value: str) -> list[str]:
    """nvcc splits a value at each comma that is neither in double quotes nor after a backslash."""
    return _ITEM.findall(value)


def unescaped(item: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", item)


def in_a_file(text: str) -> list[str]:
    """The words in one of nvcc's files of options, where `'` is a letter like any other."""
    if stray := _WORD_IN_A_FILE.sub("", text).strip():
        raise ValueError("no closing quotation" if '"' in stray else "no escaped character")
    # nvcc undoes the escapes before it drops the quotes, so a quote that is to stay needs three
    # backslashes.
    return [re.sub(r'(?<!\\)"', "", unescaped(each)) for each in _WORD_IN_A_FILE.findall(text)]


def in_a_variable(text: str) -> list[str]:
    """The words that nvcc finds in NVCC_APPEND_FLAGS. They keep their quotes and backslashes."""
    return _WORD_IN_A_VARIABLE.findall(text)


def options_in_a_variable(text: str) -> list[str]:
    """Read as a shell would, but for the words whose quotes nvcc may hand to a macro."""
    typed = _WORD_IN_A_SHELL.findall(text)

    def read(before: str, word: str) -> list[str]:
        may_define = _MAY_DEFINE.match(f"{before} {word}" if before in _BEFORE_A_MACRO else word)
        return [word] if may_define and in_a_variable(word) == [word] else shlex.split(word)

    return [each for pair in itertools.pairwise(["", *typed]) for each in read(*pair)]


def read_otherwise_by_nvcc(text: str, given: list[str]) -> str | None:
    """The first of the words from a file of options that nvcc would not find there."""
    try:
        own = in_a_file(text)
    except ValueError:
        own = []
    return next((each for each in given if each not in own), None)


def for_the_host_compiler(option: str) -> tuple[str, ...] | None:
    """The flags inside an `-Xcompiler`."""
    found = _FOR_THE_HOST_COMPILER.fullmatch(option)
    if not found:
        return None
    # Quotes around the whole were meant for the shell that a command line is typed into.
    value = re.sub(r"""^(["'])((?:(?!\1).)*)\1$""", r"\2", found[1].strip())
    # nvcc hands the items to a shell.
    line = " ".join(map(unescaped, items(value)))
    try:
        return words.joined(shlex.split(line))
    except ValueError:
        return words.joined(line.split())


def to_the_host_compiler(flag: str) -> str:
    """The `-Xcompiler` that hands on one flag, letter for letter."""
    for_the_shell = re.sub(r"[^\w@%+=:,./-]", r"\\\g<0>", flag)
    return "-Xcompiler=" + re.sub(r'[\\,"]', r"\\\g<0>", for_the_shell)


def sort(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The options that may act on device code, and those that are known not to."""
    acting: list[str] = []
    idle: list[str] = []
    forwards = any(map(_FORWARDING.fullmatch, options))
    for option in options:
        for flag in for_the_host_compiler(option) or ():
            if _PREPROCESSING.match(flag):
                acting.append(flag)
            else:
                (idle if re.fullmatch(_HOST_ALONE, flag) else acting).append(f"-Xcompiler={flag}")
        if for_the_host_compiler(option) is None:
            for_host = forwards and not _NEVER_FORWARDED.fullmatch(option)
            known = f"{_NVCC_ALONE}|{_HOST_ALONE}" if for_host else _NVCC_ALONE
            (idle if re.fullmatch(known, option) else acting).append(option)
    return acting, idle
