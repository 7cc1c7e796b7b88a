"""One-line hints for the errors that people meet when they come from nvcc."""

import os
import re

from batchjit.manifest.load import Module
from batchjit.plan.aliases import STAND_INS_FOLDER
from batchjit.plan.jobs.base import Recipe
from batchjit.plan.variants import relative
from batchjit.snapshot import PACKAGE_ALIAS, is_toolkits
from batchjit_workers.protocol import Diagnostic

# The start of a toolkit header's name, and the wheel that has it.
_WHEELS = {
    "curand": "nvidia-curand",
    "cuda_": "nvidia-cuda-runtime",
    "cooperative_groups": "nvidia-cuda-runtime",
    "mma.h": "nvidia-cuda-runtime",
    "cub/": "nvidia-cuda-cccl",
    "thrust/": "nvidia-cuda-cccl",
    "cuda/": "nvidia-cuda-cccl",
    "nv/": "nvidia-cuda-cccl",
}
_HOST_HEADERS = re.compile(
    r"(vector|string|[a-z]*stream|iomanip|(unordered_)?(map|set)|memory|thread|mutex|chrono|random"
    r"|stdexcept|unistd\.h|c?time(\.h)?|sys/time\.h|(cublas|cudnn|cufft|cusparse|cusolver)\w*\.h"
    r"|(torch|ATen|c10|pybind11)/.*)"
)
_HOST_CODE = "NVRTC compiles device code only; put host code under `#ifndef __CUDACC_RTC__`"


def for_compile(
    module: Module, recipe: Recipe, diagnostic: Diagnostic, cuda_major: int
) -> str | None:
    message = diagnostic.message
    if diagnostic.severity != "error":
        return None
    if missing := re.search(r'(?:cannot|could not) open source file "([^"]+)"', message):
        return _missing_header(missing[1], module, cuda_major)
    if "is considered a host" in message:
        return 'mark it __device__, or add options = ["-default-device"]; ' + _HOST_CODE
    if "calling a __host__" in message or "requires separate compilation" in message:
        return 'a kernel that launches one needs libraries = ["cudadevrt"]; ' + _HOST_CODE
    if re.search(r'identifier "u(int|short|long)" is undefined', message):
        return "include <sys/types.h>, which nvcc does unasked"
    if "Unresolved extern" in message:
        return "add the source that defines it to this module's `sources`"
    if diagnostic.file == "__nv_name_map":
        return (
            "in `kernels`, write a template with its arguments, like f<int>, and a variable as &v"
        )
    return clashing_macro(recipe, diagnostic)


def clashing_macro(recipe: Recipe, diagnostic: Diagnostic) -> str | None:
    if diagnostic.severity != "error":
        return None
    # NVRTC's built-in header has no folder, and with debug info the toolkit's have real ones.
    from_toolkit = is_toolkits(diagnostic.file) or diagnostic.file.startswith(("__nv_", "/"))
    from_toolkit = from_toolkit or diagnostic.file.startswith(PACKAGE_ALIAS)
    for name, _ in recipe.macros if from_toolkit else ():
        if re.search(rf"\b{name}\b", diagnostic.detail):
            return (
                f"the matrix key `{name}` is passed as a macro, and this header uses that name;"
                " rename the key, or leave it out of the module's `macros`"
            )
    return None


def _missing_header(header: str, module: Module, cuda_major: int) -> str | None:
    if os.path.exists(f"{STAND_INS_FOLDER}/{header}"):
        return None if module.settings.std_headers else "`std_headers = true` provides this header"
    if _HOST_HEADERS.fullmatch(header):
        return _HOST_CODE
    for start, wheel in _WHEELS.items():
        if header.startswith(start):
            suffix = "-cu12" if cuda_major == 12 else ""
            return f"this header comes with the toolkit's wheel: pip install {wheel}{suffix}"
    root = os.path.dirname(module.node.file)
    for folder in module.settings.include_dirs:
        if not folder.package and not os.path.isdir(
            os.path.join(root, relative(folder.path, root))
        ):
            return f"`{folder.path}` in `include_dirs` does not exist; is it misspelled?"
    return "if this header is yours, add its folder to `include_dirs`"
