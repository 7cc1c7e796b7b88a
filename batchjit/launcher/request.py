"""The little that nvcc's list of steps does not show of a command: what nvcc does by itself."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from batchjit.plan import dialect

# The next word is another program's.
_FOR_ANOTHER = re.compile(r"-X[a-z]+|--[a-z]+-options")
_BY_ITSELF = re.compile(r"-v|--?(?:verbose|dryrun|time|run|clean|clean-targets|fdevice-time-trace)")
_SHORT = {
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--dependency-target-name": "-MT",
    "--output-directory": "-odir",
    "--options-file": "-optf",
    "--threads": "-t",
}
# These change what a device's step does, and neither its command nor its reads show it.
_UNACCOUNTED = re.compile(
    r"(?:PTXAS|CUDAFE|CICC|OCG|NVVM|LIBNVVM|NV_NVVM|EDG)_(?!HOME)\w+|NVVMCCWIZ|CAN_FINALIZE_DEBUG"
    r"|GCC_EXEC_PREFIX|COMPILER_PATH|DEPENDENCIES_OUTPUT|SUNPRO_DEPENDENCIES|LD_PRELOAD"
)
_MOST_NESTED_FILES = 16


class PassOn(Exception):
    """The command goes to nvcc as it is. The message says why, in a few words."""


class Request(NamedTuple):
    # For the depfile.
    target: str | None
    lists_system_headers: bool
    has_phony_targets: bool
    # None: it was not given. 0: as many as there are CPUs.
    threads: int | None


def read(arguments: list[str]) -> Request:
    for name, value in os.environ.items():
        if value and _UNACCOUNTED.fullmatch(name):
            raise PassOn(f"{name} is set")
    first, last = (
        dialect.in_a_variable(os.environ.get(f"NVCC_{place}_FLAGS", ""))
        for place in ("PREPEND", "APPEND")
    )
    given = dict(_flags([*first, *arguments, *last], depth=0))
    if odd := next(filter(_BY_ITSELF.fullmatch, given), None):
        raise PassOn(f"it has {odd}")
    kinds = given.keys() & {"-MD", "-MMD"}
    if len(kinds) > 1 or (kinds and "-odir" in given):
        raise PassOn("its options for the depfile are unusual")
    threads = given.get("-t", "")
    return Request(
        target=given.get("-MT"),
        lists_system_headers="-MMD" not in given,
        has_phony_targets="-MP" in given,
        threads=int(threads) if threads.isdecimal() else None,
    )


def _flags(words: list[str], depth: int) -> Iterator[tuple[str, str]]:
    """Each word's flag, by its short name, with what may be its value."""
    if depth > _MOST_NESTED_FILES:
        raise PassOn("its files of options are nested too deep")
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if _FOR_ANOTHER.fullmatch(before):
            continue
        flag, has_value, value = re.sub(r"^-t(?=\d)", "-t=", word).partition("=")
        flag, value = _SHORT.get(flag, flag), value if has_value else after
        if flag != "-optf":
            yield flag, value
            continue
        for file in dialect.items(value):
            yield from _flags(dialect.in_a_file(os.fsdecode(Path(file).read_bytes())), depth + 1)
