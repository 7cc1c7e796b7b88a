"""Find the nvcc command in one entry of a compilation database, and tell its words apart."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from batchjit.cli.init import shell
from batchjit.cli.init.notes import Notes
from batchjit.manifest import words
from batchjit.plan import dialect, nvcc_options
from batchjit.text import shown
from batchjit_workers.files import clean_text, read_file

T = TypeVar("T")

_MAX_RESPONSE_FILES = 64
_NVCC = re.compile(r"(?:.*/)?nvcc(?:-[\d.]+)?")
_VARIABLE = re.compile(r"(\w+)=(.*)", re.DOTALL)
_OPTIONS_FILES = re.compile(r"(?:--options-file|-optf)(?:=(.+))?")
# One command may compile and link several files.
_INPUT = re.compile(r".*\.(?:cu|c|cc|cpp|cxx|o|a|so)")
# Those of `nvcc --help`, and the host's that name a path. After any other, a word is an input.
_TAKES_A_VALUE = re.compile(
    r"""-X[a-z]+ | -[DUILlOemotx] | -M[FTQ] | -i(?:nclude|system|quote|dirafter|macros|sysroot)
      | --?(?: \w+-options | x | std | stdlib | cudart | cudadevrt | dopt | time | run-args | Werror
             | arch | code | gencode | gpu-architecture | gpu-code | generate-code | rdc | entries
             | relocatable-device-code | maxrregcount | ftz | prec-div | prec-sqrt | fmad | machine
             | output-file | odir | output-directory | keep-dir | dependency-output | threads
             | dependency-target-name | pre-include | define-macro | undefine-macro | include-path
             | system-include | library | library-path | ccbin | compiler-bindir | arbin | optimize
             | archiver-binary | ldir | libdevice-directory | target-dir | target-directory | Ofc
             | Ofast-compile | opt-info | optimization-info | ftemplate-depth | fmax-errors | jtd
             | ftemplate-backtrace-limit | apply-controls | static-global-template-stub | hls
             | device-entity-has-hidden-visibility | split-compile | split-compile-extended
             | fdevice-time-trace | fdevice-time-trace-granularity | [id]?dp | [\w-]*drive-prefix
             | default-stream | diag-error | diag-suppress | diag-warn | host-linker-script
             | brief-diag | brief-diagnostics | jump-table-density | device-stack-protector
             | compress-mode | frandom-seed | fdevice-sanitize | tile-preview | qpp-config | sysroot
        )""",
    re.VERBOSE,
)

_STRAY = "warning: leaving out words that are neither a flag nor a source; add what they stand for"
_UNEXPANDED = "warning: leaving out what only a shell could fill in; add what it stands for"
_VARIABLES = "warning: leaving out the variables that the commands set; set those that still matter"


class Entry(msgspec.Struct):
    directory: str
    file: str
    arguments: list[str] | None = None
    command: str | None = None
    output: str = ""


class Command(NamedTuple):
    # A path, or a name to look for on PATH.
    nvcc: str
    # Each with its value, as in `-ccbin=g++`.
    options: tuple[str, ...]
    directory: str
    # Besides the entry's own.
    other_sources: tuple[str, ...]


class _Call(NamedTuple):
    nvcc: str
    arguments: list[str]
    variables: dict[str, str]
    directory: str


def command_of(entry: Entry, directory: str, notes: Notes) -> Command | None:
    """None unless nvcc compiles CUDA in it. Raises ValueError."""
    if not (call := _call_of_nvcc(_commands(entry), directory)):
        return None
    given = _with_variables(call.arguments, call.variables)
    options, inputs = _sorted(_with_response_files(given, call.directory))
    if not entry.file.endswith(".cu") and not {"-x=cu", "--x=cu"} & set(options):
        return None

    source = os.path.realpath(os.path.join(directory, entry.file))
    others = {
        word: path
        for word in inputs
        if os.path.realpath(path := os.path.join(call.directory, word)) != source
    }
    # Quotes make no difference, since nvcc hands each option to a shell of its own.
    unknown = [
        e for e in options if shell.would_fill_in(e) and not nvcc_options.is_about_outputs(e)
    ]
    notes.add(_STRAY, *(word for word in others if not _INPUT.fullmatch(word)))
    notes.add(_UNEXPANDED, *unknown)
    notes.add(_VARIABLES, *(name for name in call.variables if not name.startswith("NVCC_")))
    return Command(
        nvcc=os.path.join(call.directory, call.nvcc) if "/" in call.nvcc else call.nvcc,
        options=tuple(each for each in options if each not in unknown),
        directory=call.directory,
        other_sources=tuple(path for word, path in others.items() if word.endswith(".cu")),
    )


def _commands(entry: Entry) -> list[list[str]]:
    if entry.arguments is None and entry.command is None:
        raise ValueError("it has neither `command` nor `arguments`; write the database again")
    if entry.arguments:
        # No shell reads these, but some tools list a whole line of one here.
        parts = itertools.groupby(entry.arguments, lambda word: word == "&&")
        return [list(part) for is_between, part in parts if not is_between]
    text = entry.command or ""
    return _split(text if "nvcc" in text else "", "its command", shell.split)


def _call_of_nvcc(commands: list[list[str]], directory: str) -> _Call | None:
    """Before it may stand ccache, variables, or a `cd`."""
    variables = {}
    for command in commands:
        for place, (before, word) in enumerate(itertools.pairwise(["", *command])):
            if word.startswith("-") and before not in ("env", "-E") and word != "-E":
                break
            if before in ("cd", "(cd"):
                directory = os.path.join(directory, word)
            elif setting := _VARIABLE.fullmatch(word):
                variables[setting[1]] = setting[2]
            elif _NVCC.fullmatch(word):
                return _Call(word, command[place + 1 :], variables, directory)
    return None


def _with_variables(arguments: list[str], variables: dict[str, str]) -> list[str]:
    first, last = (
        _split(variables.get(name, ""), name, dialect.options_in_a_variable)
        for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
    )
    host = [f"-ccbin={variables['NVCC_CCBIN']}"] if "NVCC_CCBIN" in variables else []
    return [*host, *first, *arguments, *last]


def _split(text: str, what: str, split: Callable[[str], T]) -> T:
    try:
        return split(text)
    except ValueError as error:
        raise ValueError(f"{what} cannot be read: {str(error).lower()}; correct it") from None


def _with_response_files(arguments: list[str], directory: str) -> Iterator[str]:
    waiting, opened, is_a_value = arguments[::-1], 0, False
    while waiting:
        word = waiting.pop()
        found = _OPTIONS_FILES.fullmatch(word)
        if is_a_value or not (found or word.startswith("@")):
            is_a_value = not is_a_value and bool(_TAKES_A_VALUE.fullmatch(word))
            yield word
            continue
        names = (found[1] or "".join(waiting[-1:])).split(",") if found else [word[1:]]
        if found and not found[1]:
            del waiting[-1:]
        for name in reversed(names):
            path = os.path.join(directory, name)
            if (data := read_file(path)) is None:
                fix = "configure that build again, or with ninja use `ninja -t compdb -x`"
                raise ValueError(f"its response file {shown(path)} cannot be read; {fix}")
            if (opened := opened + 1) > _MAX_RESPONSE_FILES:
                fix = f"see whether {shown(path)} names itself"
                raise ValueError(f"it reads over {_MAX_RESPONSE_FILES} response files; {fix}")
            text = clean_text(data).decode(errors="replace")
            waiting += _split(text, shown(path), dialect.in_a_file if found else shlex.split)[::-1]


def _sorted(arguments: Iterator[str]) -> tuple[list[str], list[str]]:
    """The options, each with its value, and the other words."""
    options: list[str] = []
    inputs: list[str] = []
    for word in arguments:
        if word == "--" or not word.startswith("-"):
            inputs += [word] * (word not in ("", "--"))
            continue
        value = [next(arguments, "")] if _TAKES_A_VALUE.fullmatch(word) else []
        for option in words.joined([word, *value]):
            # As in `-Xcompiler -include -Xcompiler first.h`.
            is_a_value = re.fullmatch(r"-Xcompiler=([^-@'\"\s].*)", option)
            if is_a_value and options and options[-1].startswith("-Xcompiler="):
                options[-1] += f",{is_a_value[1]}"
            else:
                options.append(option)
    return options, inputs
