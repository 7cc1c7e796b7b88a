"""A compilation database for clangd: one real variant of each source, in clang's own flags."""

import os
import re
from collections.abc import Iterator

import msgspec

from batchjit.output.folder import write_file
from batchjit.plan.aliases import STAND_INS_FOLDER
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.base import Known
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.variants import inline_name
from batchjit.toolchain.installation import Installation
from batchjit_workers.cpp import options
from batchjit_workers.files import read_file
from batchjit_workers.protocol import View

_CUDA = (
    "-xcuda",
    "--cuda-device-only",
    # Every clang knows this one. The source gets its own arch through the macros.
    "--cuda-gpu-arch=sm_75",
    # NVIDIA's wheels are no toolkit that clang would recognise, so its search is done for it.
    "-nocudainc",
    "-nocudalib",
    "-include",
    "__clang_cuda_runtime_wrapper.h",
    f"-idirafter{STAND_INS_FOLDER}/batchjit/clang",
    # Without a version, <<<>>> would call a function that CUDA has dropped.
    "-Xclang",
    "-target-sdk-version=10.1",
    # libcu++ declares such functions.
    "-Xclang",
    "-fcuda-allow-variadic-functions",
)


def write(
    path: str, fatbins: list[PackJob], known: Known, view: View, installation: Installation
) -> None:
    chosen: dict[str, CompileJob] = {}
    for fatbin in sorted(
        fatbins, key=lambda job: (bool(imageless.rejected(job, known)), job.places)
    ):
        for job in (each for image in fatbin.needs for each in (image, *image.needs)):
            if isinstance(job, CompileJob) and job.recipe.source != inline_name(job.module):
                chosen.setdefault(os.path.normpath(view.locate(job.recipe.source)), job)
    toolkit = [os.path.normpath(folder) for folder in installation.headers.values()]
    entries = [
        {
            "directory": view.root,
            "arguments": ["clang++", *_CUDA, *_flags(job, view, toolkit), "-c", file],
            "file": file,
        }
        for file, job in sorted(chosen.items())
    ]
    text = msgspec.json.format(msgspec.json.encode(entries), indent=1) + b"\n"
    # clangd parses everything again when the file is touched.
    if read_file(path) != text:
        write_file(path, text)


def _flags(job: CompileJob, view: View, toolkit: list[str]) -> Iterator[str]:
    recipe = job.recipe
    assert job.arch
    number = job.arch.number
    yield from ("-U__CUDA_ARCH__", f"-D__CUDA_ARCH__={number}0")
    if str(job.arch).endswith("a"):
        yield from (f"-D__CUDA_ARCH_FEAT_SM{number}_ALL", f"-D__CUDA_ARCH_SPECIFIC__={number}0")
    if str(job.arch).endswith(("a", "f")):
        yield f"-D__CUDA_ARCH_FAMILY_SPECIFIC__={number}0"
    # No other option changes how a source parses.
    for option in recipe.options:
        kind, value = options.parse(option) or ("", "")
        if standard := re.fullmatch(r"--?std[= ] *(.*)", option):
            yield f"-std={standard[1]}"
        elif kind == "-include":
            yield from (kind, value)
        elif kind in ("-D", "-U"):
            yield kind + value
        elif kind and (folder := os.path.normpath(view.locate(value))) not in toolkit:
            yield kind + folder
    macros = recipe.members[0].macros if recipe.members else recipe.macros
    yield from (f"-D{name}={value}" for name, value in macros)
    yield from (f"-isystem{folder}" for folder in toolkit)
