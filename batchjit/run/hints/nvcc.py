"""One-line hints for the errors of nvcc and its host compiler."""

import os
import re

import msgspec

from batchjit.manifest.load import Module
from batchjit.plan.jobs.base import Recipe
from batchjit.run.hints import nvrtc
from batchjit.toolchain import nvcc
from batchjit.toolchain.nvcc import IdentifiedNvcc
from batchjit_workers.files import read_file
from batchjit_workers.protocol import NVCC_ALIAS, Diagnostic, View

_LIBRARY = re.compile(r"(cublas|cufft|curand|cusolver|cusparse)\w*\.h")


def for_compile(
    module: Module, recipe: Recipe, diagnostic: Diagnostic, used: IdentifiedNvcc
) -> str | None:
    message = diagnostic.message
    if diagnostic.severity != "error":
        return None
    if missing := re.fullmatch(r"(.+): No such file or directory", message):
        return _missing_header(missing[1], module, used)
    if "unsupported GNU version" in message:
        return (
            f"GCC {used.host_version} is too new for this nvcc; install an older one, and name it"
            ' like options = ["-ccbin", "g++-13"]'
        )
    if "Unsupported .version" in message:
        fix = nvcc.install_advice("{}.{}".format(*used.version))
        return f"nvcc's parts come from different releases; {fix}"
    if "requires separate compilation mode" in message:
        return 'for a launch from a kernel, set libraries = ["cudadevrt"]'
    if flag := re.search(r"--(?:extended-lambda|expt-relaxed-constexpr)", message):
        return f'add options = ["{flag[0]}"]'
    return clashing_macro(recipe, diagnostic, used) or nvrtc.for_either_compiler(diagnostic)


def clashing_macro(recipe: Recipe, diagnostic: Diagnostic, used: IdentifiedNvcc) -> str | None:
    """nvcc quotes a line with its macros expanded, so the header's own line is looked at."""
    if not recipe.macros or not diagnostic.file.startswith((NVCC_ALIAS, "/")):
        return None
    view = View("", {NVCC_ALIAS: nvcc.root_of(used.programs.program)})
    lines = (read_file(view.locate(diagnostic.file)) or b"").split(b"\n")
    line = b"".join(lines[diagnostic.line - 1 : diagnostic.line]).decode(errors="replace")
    return nvrtc.clashing_macro(recipe, msgspec.structs.replace(diagnostic, detail=line))


def _missing_header(header: str, module: Module, used: IdentifiedNvcc) -> str:
    library = _LIBRARY.fullmatch(header)
    if not library:
        return nvrtc.missing_folder(module) or nvrtc.YOUR_HEADER
    root = nvcc.root_of(used.programs.program)
    if os.path.basename(os.path.dirname(root)) == "nvidia":
        return f"this header comes with a wheel: pip install nvidia-{library[1]}"
    return f"the toolkit in {root} lacks {library[1]}; install that, or add it to `include_dirs`"
