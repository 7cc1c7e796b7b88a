"""Make each arch's steps a job, and run those as a build does."""

import contextlib
import os
import re
import subprocess
from collections import Counter

import msgspec

from batchjit.cache.store import Store
from batchjit.errors import BuildError
from batchjit.events import Summary
from batchjit.launcher.listing import Device, Listing, Step
from batchjit.launcher.request import PassOn
from batchjit.manifest import load
from batchjit.options import Options
from batchjit.plan.jobs.base import Finished, Recipe, key_of
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.planner import Plan
from batchjit.run.batch import Batch
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control, Outdated
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.toolchain import installation
from batchjit.toolchain.nvcc import IdentifiedNvcc, NvccFinder, version_of
from batchjit_workers.cpp.includes import Entered
from batchjit_workers.files import clean_text, digest
from batchjit_workers.protocol import FOLDER, READS_CLOCK, Listed, ListedCompile, Products, View

# The variables that the preprocessor reads by itself. They are part of the key.
_VARIABLES = re.compile(r"CPATH|CPLUS_INCLUDE_PATH|LANG|LANGUAGE|LC_\w+")
# With these a step reads or writes files that the cache could not follow.
_UNSEEN_BY_GCC = re.compile(
    r"@|-B|--?specs|-wrapper|-fplugin|-fpch|-fpreprocessed|-fdirectives|-save-temps|-fdump|-Wp,-M"
    r"|-M|-d[A-Z]|-[CP]+$|-Xpreprocessor|-v$|-fmodule|-fdiagnostics-format"
)
_UNSEEN_BY_NVIDIA = re.compile(
    r"--?(?:[\w-]*(?:time-trace|timing|profile|controls)|keep$|output-file|optf|options-file)"
)
# With these, what a step writes may name the working folder.
_NAMES_THE_FOLDER = re.compile(
    r"-g(?:[1-3]|gdb.*|dwarf.*)?|-(?!fno-)[a-z-]*(?:line-?info|debug|lto)[\w=-]*"
)
_FOLDER_FLAG = re.compile(r"^-(?:I|isystem|iquote|idirafter)")
_FORWARDING = re.compile(rb'(?:#.*\n|\n)+(?:exec )?"?(/[\w./+-]+)"? "\$@"\s*')
_PRODUCTS = msgspec.msgpack.Decoder(Products)


class DeviceJob(CompileJob, eq=False, kw_only=True):
    listed: Listed
    variables: dict[str, str]

    def request(self, finished: Finished, view: View) -> ListedCompile:
        common = msgspec.structs.asdict(super().request(finished, view))
        common["real_paths"] = True
        return ListedCompile(**common, listed=self.listed, variables=self.variables)


def identify(called: str, listing: Listing, store: Store) -> IdentifiedNvcc:
    """The compilers that the steps name. Raises ConfigError unless the host's is GCC."""
    program = os.path.realpath(f"{listing.variables['_HERE_']}/nvcc")
    if _behind(called) != program:
        raise PassOn("its nvcc is a wrapper, which may add options or variables")
    version, host = version_of(program), listing.locate(listing.preprocess)
    if not version:
        raise PassOn("nvcc does not tell its version")
    nvcc = NvccFinder("", store).identified(program, version, host)
    steps = [step for device in listing.devices for step in device.steps()]
    library = listing.variables.get("NVVMIR_LIBRARY_DIR", "")
    used = [*map(listing.locate, steps), f"{library}/libdevice.10.bc"]
    if not {*map(os.path.realpath, used)} <= {*map(os.path.realpath, nvcc.files)}:
        raise PassOn("it uses parts of another toolkit")
    for device in listing.devices:
        _check_is_followed(device)
    return nvcc


def _behind(called: str) -> str:
    """The real path of a program, or of the one that a script does nothing but run."""
    with open(called, "rb") as file:
        forwards = _FORWARDING.fullmatch(file.read(4096))
    return os.path.realpath(os.fsdecode(forwards[1]) if forwards else called)


def _check_is_followed(device: Device) -> None:
    odd = [word for word in device.preprocess.words if _UNSEEN_BY_GCC.match(word)]
    for step in device.steps()[1:]:
        odd += filter(_UNSEEN_BY_NVIDIA.match, step.words)
        odd += ["-o"] * (step.words.count("-o") > 1)
    if odd:
        raise PassOn(f"the cache cannot follow {odd[0].partition('=')[0]}")
    # A worker's programs cannot reach make's pipe. Only threads of a split compile would ask it.
    lines = [step.line for step in device.steps()[1:] if "-jobserver" in step.words]
    if any("-split-compile" in line for line in lines):
        raise PassOn("it has --split-compile with --jobserver")


class DeviceBuild:
    def __init__(
        self, listing: Listing, nvcc: IdentifiedNvcc, folder: str, on_host: Entered
    ) -> None:
        """Once the host's preprocessor has run, and cudafe++ has written the module id."""
        self._listing, self._nvcc, self._folder = listing, nvcc, folder
        self._source = listing.split.after("--orig_src_file_name")
        self._snapshot = Snapshot(View(os.getcwd(), {}))
        self._variables = {n: v for n, v in sorted(os.environ.items()) if _VARIABLES.fullmatch(n)}
        self._twins = self._with_equal_texts([os.fsdecode(name) for name, _ in on_host])

    def run(
        self, options: Options, store: Store, progress: Progress
    ) -> tuple[list[Products], Summary]:
        text = self._snapshot.content(self._source)
        if text is None:
            raise PassOn("an input changed meanwhile")
        # Jobs get the cleaned text. To GCC, CR CR LF was two line ends, and is now one.
        if text != clean_text(text):
            raise PassOn("its source has doubled line ends or byte-order marks")
        # A job belongs to a module, whose settings say which shortcuts it can take.
        table = {"name": "launcher", "modules": {"nvcc": {"compiler": "nvcc", "code": " "}}}
        (module,) = load.origin(table, None).load(None).modules
        jobs = [self._job(n, d, module, text) for n, d in enumerate(self._listing.devices)]
        remote = None
        if options.remote_cache:
            from batchjit.cache.remote import Remote

            remote = Remote(options.remote_cache, options.remote_cache_read_only)
        library = f"launcher {self._listing.split.after('--orig_src_path_name')}"
        with contextlib.ExitStack() as stack:
            compilers = Compilers(installation.find(options.cuda), store, options)
            stack.callback(compilers.close)
            given = self._snapshot, compilers, store, remote, options, progress, Control()
            batch = stack.enter_context(contextlib.closing(Batch(library, *given)))
            try:
                batch.run(Plan([*jobs], [*jobs], [], [module], read=[*jobs]), lambda job: None)
            except BuildError as error:
                why = READS_CLOCK if READS_CLOCK in str(error) else "a device step failed"
                raise PassOn(why) from None
            except Outdated:
                raise PassOn("an input changed meanwhile") from None
            products = [_PRODUCTS.decode(batch.results.data(job)) for job in jobs]
        return products, progress.summary(ok=True)

    def _job(self, number: int, device: Device, module: load.Module, text: bytes) -> DeviceJob:
        listing, stub = self._listing, os.path.basename(device.translate.after("--stub_file_name"))
        with open(listing.split.after("--module_id_file_name"), "rb") as file:
            module_id = file.read()
        listed = Listed(
            self._command(device.preprocess),
            self._command(device.translate),
            tuple(map(self._command, device.assemble)),
            module_id,
            gives_stub=stub == listing.split.after("--stub_file_name"),
        )
        words = (word for step in device.steps() for word in step.words)
        names_folder = any(map(_NAMES_THE_FOLDER.fullmatch, words))
        place = {"PWD": _logical_folder()}
        arch = device.translate.after("-arch")
        recipe = Recipe(
            compiler="",
            source=self._source,
            source_digest=digest(text),
            output="ptx",
            # Only the check of the compiler gets these. The call has nvcc's own warnings already.
            options=(f"-arch={arch}", "-Wno-deprecated-gpu-targets"),
            macros=(),
            expressions=(),
            stand_ins=None,
            list_ltoir_kernels=False,
            folder=None,
            listed=key_of(
                listed,
                self._as_gcc_runs(device.preprocess),
                self._variables,
                self._twins,
                self._linked_folders(device.preprocess),
                names_folder and (os.getcwd(), place),
            ),
        )
        return DeviceJob(
            id=number,
            identity=lambda: self._nvcc.identity,
            module=module,
            variant={"arch": arch},
            recipe=recipe,
            text=text,
            nvcc=self._nvcc,
            listed=listed,
            variables={"LC_ALL": ""} | self._variables | place | listing.variables,
        )

    def _as_gcc_runs(self, step: Step) -> list[bytes]:
        """The preprocessor's own command, with what a wrapper or -march=native makes of it."""
        said = subprocess.run(
            [self._listing.locate(step), *step.words[1:], "-###"],
            env=os.environ | self._listing.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        ).stderr.replace(self._folder.encode(), b"")
        commands = [line for line in said.splitlines() if line.startswith(b" ")]
        if not commands:
            raise PassOn("the host compiler does not show its commands")
        return commands

    def _with_equal_texts(self, names: list[str]) -> list[bytes]:
        """`#pragma once` skips one of these by its time, and the host's step shows if it did."""
        states = {name: state for name in names if (state := self._snapshot.state(name))}
        copies = Counter(states.values())
        return [os.fsencode(name) for name, state in states.items() if copies[state] > 1]

    def _linked_folders(self, step: Step) -> list[str]:
        """Where the links among the include folders lead. GCC may name a header by that path."""
        named = [_FOLDER_FLAG.sub("", word) for word in step.words]
        named += [each for value in self._variables.values() for each in value.split(":")]
        places = {os.path.abspath(e): os.path.realpath(e) for e in named if os.path.isdir(e)}
        return [real for given, real in places.items() if real != given]

    def _command(self, step: Step) -> tuple[str, ...]:
        words = (word.replace(self._folder, FOLDER) for word in step.words[1:])
        return self._listing.locate(step), *words


def _logical_folder() -> str:
    """The working folder as a shell tells it to its programs, with the links that led there."""
    with contextlib.suppress(OSError, KeyError):
        if os.path.samefile(os.environ["PWD"], "."):
            return os.environ["PWD"]
    return os.getcwd()
