"""Ask nvcc which programs it would run, so that the worker can run them itself.

nvcc hands its arguments to a shell, splits them at commas, and puts the source's absolute path
into symbols. So it sees only stand-in words for what is the user's own text.
"""

import functools
import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from batchjit_workers.nvcc import programs, stubs
from batchjit_workers.protocol import FOLDER, ImageKind, Nvcc

SOURCE, SEED = "/BATCHJIT_SOURCE.cu", "BATCHJIT_SEED"
# The options that go straight to the preprocessor, letter for letter.
PREPROCESSING = re.compile(r"-[DUI]|-isystem=")

# For each output: the phase, and what it runs after the preprocessor. Older releases lack -ltoir.
_PHASES = {
    "cubin": ("-cubin", ["cicc", "ptxas"]),
    "ptx": ("-ptx", ["cicc"]),
    "ltoir": ("-fatbin", ["cicc", "fatbinary"]),
}


class Refused(Exception):
    """The message says why nvcc cannot be used in this way."""


class Steps(NamedTuple):
    variables: dict[str, str]
    preprocess: list[str]
    # cicc, which turns the preprocessed text into PTX or LTO-IR.
    translate: list[str]
    # ptxas, for a cubin.
    assemble: list[str] | None
    warnings: list[str]


@functools.cache
def of(nvcc: Nvcc, options: tuple[str, ...], output: ImageKind) -> Steps:
    if output == "ltoir":
        options = tuple(re.sub("^-arch=compute", "-arch=lto", each) for each in options)
    phase, expected = _PHASES[output]
    command = [nvcc.program, "-dryrun", "-keep", f"-keep-dir={FOLDER}", f"-ccbin={nvcc.host}"]
    command += [phase, *options, *[f"--frandom-seed={SEED}"] * nvcc.takes_seed]
    ended = programs.run([*command, SOURCE, "-o", f"{FOLDER}/image"], os.environ["TMPDIR"])
    lines = ended.log.splitlines()
    said = [re.sub(r"^nvcc \w+ *: ", "", each) for each in lines if each and each[:2] != "#$"]
    if not ended.ok:
        raise Refused(f"nvcc says: {'; '.join(said)}; correct this module's `options` or `archs`")

    variables, commands = {}, []
    for line in (each.removeprefix("#$ ") for each in lines if each.startswith("#$ ")):
        if setting := re.fullmatch(r"(\w+)=(.*)", line):
            variables[setting[1]] = setting[2]
        else:
            program, *arguments = shlex.split(line)
            commands.append([re.sub(r"^\$(\w+)", lambda m: variables[m[1]], program), *arguments])
    if output == "ptx" and commands[-1][0] == "ptxas":
        del commands[-1]  # For newer archs nvcc has it look over the PTX, and keeps nothing.
    names = [os.path.basename(each[0]) for each in commands]
    if names[1:] != expected:
        raise Refused(f"`options` make nvcc run {', '.join(names)}, which gives no plain {output}")
    preprocess = [nvcc.host, *commands[0][1:]]
    translate = stubs.asked_of(commands[1], FOLDER)
    return Steps(variables, preprocess, translate, commands[2] if output == "cubin" else None, said)


def output_of(command: Sequence[str]) -> str:
    return next(command[at + 1] for at in reversed(range(len(command))) if command[at] == "-o")
