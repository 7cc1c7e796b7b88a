"""Ask nvcc for a command's steps, and sort them into the host's and each arch's.

For `nvcc -c` they are these, though not in this order:

    host    gcc -E, and cudafe++, which writes the host's C++ and the module id
    device  for each arch gcc -E, cicc, and ptxas for each cubin
    host    fatbinary, and gcc -c, which includes the fatbin and one arch's stub
"""

import os
import re
import shlex
import shutil
import subprocess
from typing import NamedTuple

from batchjit.launcher.request import PassOn

# nvcc names its files by its process id, which must not reach a cache key.
_TEMPORARY = re.compile(r"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}-")
# Under --threads it keeps each step's messages in files.
_REDIRECTION = re.compile(r"\s+> \S+_stdout 2>\S+_stderr\s*$")
_THREADS_TWICE = re.compile(rb".*redefinition for option 'threads'.*\n")
_DEPFILE = "-- Filter Dependencies -- > "
# A line that a shell only splits into words, just as shlex does.
_PLAIN = re.compile(
    r"""(?:
      [^"'\\$`*?\[\]{}~<>|&;()\#\n]  # a letter with no meaning to the shell
    | \\.
    | "(?:[^"\\$`]|\\[^$`])*+"
    | '[^']*+'
    )*+""",
    re.VERBOSE,
)


class Step(NamedTuple):
    # Its place in nvcc's list, which is the order of the messages.
    place: int
    line: str
    words: list[str]

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0])

    def after(self, flag: str) -> str:
        values = [
            word for before, word in zip(self.words, self.words[1:], strict=False) if before == flag
        ]
        if len(values) != 1:
            raise PassOn(f"{self.program} does not get {flag} just once")
        return values[0]


class Device(NamedTuple):
    preprocess: Step
    translate: Step
    assemble: list[Step]

    def steps(self) -> list[Step]:
        return [self.preprocess, self.translate, *self.assemble]


class Listing(NamedTuple):
    # What nvcc sets for its steps.
    variables: dict[str, str]
    # Its own warnings.
    said: bytes
    preprocess: Step
    split: Step
    devices: list[Device]
    # The last one writes the object.
    finishing: list[Step]
    depfile: str | None
    # The files that the preprocessor writes, in the order in which the depfile is made from them.
    preprocessed: list[str]

    def locate(self, step: Step) -> str:
        found = shutil.which(step.words[0], path=self.variables.get("PATH"))
        if not found:
            raise PassOn(f"{step.program} was not found")
        return os.path.abspath(found)


def of(nvcc: str, arguments: list[str], folder: str) -> Listing:
    """With all temporary files in `folder`."""
    ended = _dry_run(nvcc, arguments, {"TMPDIR": folder})
    if ended.returncode:
        # Up to 12.8, nvcc cannot list its steps under --threads. The last value counts.
        last = f"{os.environ.get('NVCC_APPEND_FLAGS', '')} --threads=1"
        ended = _dry_run(nvcc, arguments, {"TMPDIR": folder, "NVCC_APPEND_FLAGS": last})
        ended.stderr = _THREADS_TWICE.sub(b"", ended.stderr)
    if ended.returncode:
        raise PassOn("nvcc refuses it")
    if ended.stdout:
        raise PassOn("it makes no object")
    variables, steps, said, depfile = dict[str, str](), list[Step](), b"", None
    for each in ended.stderr.splitlines(keepends=True):
        if not each.startswith(b"#$ "):
            said += each
            continue
        line = _REDIRECTION.sub("", os.fsdecode(each[3:]).rstrip("\n"))
        line = _TEMPORARY.sub("tmpxft_00000000_00000000-", line)
        if setting := re.fullmatch(r"(\w+)=(.*)", line):
            variables[setting[1]] = setting[2]
        elif line.startswith(_DEPFILE):
            depfile = line.removeprefix(_DEPFILE)
        elif not line.startswith(f"rm {folder}/"):
            steps.append(Step(len(steps), line, _words(line, variables)))
    return _sorted(steps, variables, said, depfile, folder)


def _dry_run(
    nvcc: str, arguments: list[str], variables: dict[str, str]
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        [nvcc, "-dryrun", *arguments],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        # For make's jobserver.
        close_fds=False,
        check=False,
    )


def _words(line: str, variables: dict[str, str]) -> list[str]:
    line = re.sub(r'^"\$(\w+)(/\w+)"', lambda m: shlex.quote(variables[m[1]] + m[2]), line)
    if not _PLAIN.fullmatch(line):
        raise PassOn("a step needs a shell")
    return shlex.split(line)


def _sorted(
    steps: list[Step], variables: dict[str, str], said: bytes, depfile: str | None, folder: str
) -> Listing:
    def named(program: str) -> list[Step]:
        return [step for step in steps if step.program == program]

    splits = named("cudafe++")
    if not splits or "-c" not in steps[-1].words:
        raise PassOn("it makes no object from CUDA")
    if len(splits) > 1:
        raise PassOn("it has several sources")
    preprocessing = {s.after("-o"): s for s in steps[:-1] if "-E" in s.words}
    if not all(path.startswith(f"{folder}/") for path in preprocessing):
        raise PassOn("it keeps its temporary files")

    def feeding(step: Step) -> Step:
        found = [preprocessing[word] for word in step.words if word in preprocessing]
        if len(found) != 1:
            raise PassOn(f"the input of {step.program} is not known")
        return found[0]

    devices = [
        Device(feeding(cicc), cicc, [s for s in named("ptxas") if cicc.after("-o") in s.words])
        for cicc in named("cicc")
    ]
    split, finishing = splits[0], [*named("fatbinary"), steps[-1]]
    known = [feeding(split), split, *finishing, *(s for each in devices for s in each.steps())]
    if others := [step for step in steps if step not in known]:
        raise PassOn(f"it has an unknown step, {others[0].program}")
    if len(known) != len(steps) or not devices or "--gen_module_id_file" not in split.words:
        raise PassOn("its steps depend on each other in an unknown way")
    given = feeding(split), split, devices, finishing, depfile, [*preprocessing]
    return Listing(variables, said, *given)
