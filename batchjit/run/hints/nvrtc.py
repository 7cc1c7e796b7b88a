"""One-line hints for the errors that people meet when they come from nvcc."""

import os
import re

from batchjit.manifest.load import Module
from batchjit.plan.aliases import STAND_INS_FOLDER
from batchjit.plan.jobs.base import Recipe
from batchjit.plan.variants import relative
from batchjit.snapshot import PACKAGE_ALIAS, belongs_to_toolkit
from batchjit.toolchain.installation import Installation
from batchjit_workers.protocol import Diagnostic

YOUR_HEADER = "if this header is yours, add its folder to `include_dirs`"
_NVCC = 'compiler = "nvcc"'
_HOST_CODE = f"NVRTC compiles device code only; for a source with host code, set {_NVCC}"

# How a toolkit header's name starts, a header that shows its wheel is there, and the wheel.
_WHEELS = [
    (r"curand", "curand_kernel.h", "nvidia-curand"),
    (r"cuda_|cooperative_groups|mma\.h", "cuda_fp16.h", "nvidia-cuda-runtime"),
    (r"(cub|thrust|cuda|nv)/", "cuda/std/version", "nvidia-cuda-cccl"),
]
_HOST_HEADERS = (
    r"any|atomic|barrier|bitset|cctype|cerrno|cfenv|charconv|chrono|clocale|compare"
    r"|condition_variable|csetjmp|csignal|cstdarg|ctime|cwchar|deque|exception|execution|expected"
    r"|filesystem|format|(forward_)?list|future|iomanip|ios|iosfwd|latch|locale|mdspan|memory"
    r"|(shared_)?mutex|new|numbers|queue|random|ranges|regex|semaphore|source_location|stack"
    r"|stdexcept|[a-z]*stream|string(_view)?|system_error|thread|typeindex|typeinfo|valarray"
    r"|(unordered_)?(map|set)|variant|vector|version"
    r"|(ctype|dlfcn|endian|errno|fcntl|fenv|malloc|memory|omp|pthread|signal|stdarg|time|unistd)\.h"
    r"|sys/\w+\.h|(cublas|cudnn|cufft|cusparse|cusolver|nccl|nvToolsExt)\w*\.h|cuda_profiler_api\.h"
    r"|(torch|ATen|c10|pybind11|nvtx3)/.*"
)
# What nvcc declares unasked, or through another header, and the header that has it here.
_DECLARED_BY = {
    r"u(int|short|long)|ssize_t": "sys/types.h",
    r"u?int((_least|_fast)?(8|16|32|64)|ptr|max)_t|U?INT(8|16|32|64)_(MAX|C)|SIZE_MAX"
    r"|INT(8|16|32|64)_MIN": "cstdint",
    r"INFINITY|NAN|HUGE_VALF?": "cmath",
    r"M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2)": "cmath",
    r"(S?CHAR|SHRT|INT|L?LONG)_(MIN|MAX)|U(CHAR|SHRT|INT|L?LONG)_MAX|CHAR_BIT": "climits",
    r"(FLT|DBL)_(MIN|MAX|EPSILON)": "cfloat",
    r"offsetof|ptrdiff_t": "cstddef",
    r"FILE": "cstdio",
}
_IN_STD = {
    r"u?int((_least|_fast)?(8|16|32|64)|ptr|max)_t": "cstdint",
    r"size_t|ptrdiff_t": "cstddef",
    r"min|max|clamp": "algorithm",
    r"numeric_limits": "limits",
    r"(is_(same|integral|floating_point|arithmetic|signed|unsigned|pointer)(_v)?)|(true|false)_type"
    r"|(enable_if|conditional|decay|remove_(cv|const|reference|pointer))(_t)?": "type_traits",
    r"pair|swap|declval": "utility",
    r"abs|is(nan|inf|finite)|signbit": "cmath",
}
_MATH = (
    r"a?(cos|sin|tan)h?|atan2|cbrt|ceil|copysign|erfc?|exp(2|m1)?|fabs|fdim|floor|fma|fmax|fmin|fmod"
    r"|hypot|ldexp|[lt]gamma|log(10|1p|2|b)?|l{0,2}(rint|round)|nearbyint|pow|remainder|sqrt|trunc"
)
_DEVICE_RUNTIME = "cuda_device_runtime_api.h"


def for_compile(
    module: Module, recipe: Recipe, diagnostic: Diagnostic, installation: Installation
) -> str | None:
    if diagnostic.severity != "error":
        return None
    if missing := re.search(r'(?:cannot|could not) open source file "([^"]+)"', diagnostic.message):
        return _missing_header(missing[1], module, installation)
    return (
        clashing_macro(recipe, diagnostic)
        or _undeclared(diagnostic, module)
        or _host_code(diagnostic)
        or for_either_compiler(diagnostic)
        or _other(diagnostic)
    )


def clashing_macro(recipe: Recipe, diagnostic: Diagnostic) -> str | None:
    if diagnostic.severity != "error" or diagnostic.file == "__nv_name_map":
        return None
    # NVRTC's built-in header has no folder, and with debug info the toolkit's have real ones.
    from_toolkit = belongs_to_toolkit(diagnostic.file) or diagnostic.file.startswith(("__nv_", "/"))
    from_toolkit = from_toolkit or diagnostic.file.startswith(PACKAGE_ALIAS)
    for name, _ in recipe.macros if from_toolkit else ():
        if re.search(rf"\b{name}\b", diagnostic.detail):
            return (
                f"the matrix key `{name}` is passed as a macro, and this header uses that name;"
                " rename the key, or leave it out of the module's `macros`"
            )
    return None


def _undeclared(diagnostic: Diagnostic, module: Module) -> str | None:
    message, table, name = diagnostic.message, {}, ""
    if found := re.match(r'identifier "(\w+)" is undefined', message):
        table, name = _DECLARED_BY, found[1]
    elif found := re.match(r'namespace "std" has no member "(\w+)"', message):
        table, name = _IN_STD | {f"({_MATH})f?": "cmath"}, found[1]
    elif found := re.match(r'more than one instance of overloaded function "(\w+)"', message):
        if re.fullmatch(f"({_MATH}|is(nan|inf|finite))f?", found[1]) and _in_both(diagnostic):
            return "`using namespace std` brings libcu++'s too; write std:: before this name"
        # <cmath> adds overloads for integers and mixed types, and for nothing else.
        number = r"(?:const )?(?:float|double|(?:unsigned |signed |long )*(?:int|long|short|char))"
        if re.search(rf"argument types are: \({number}(?:, {number})*\)", diagnostic.detail):
            table, name = {_MATH: "cmath"}, found[1]
    for pattern, header in table.items():
        if re.fullmatch(pattern, name):
            setting = "" if module.settings.std_headers else "set `std_headers = true`, and "
            return f"{setting}include <{header}>"
    if name in ("cudaGridDependencySynchronize", "cudaTriggerProgrammaticLaunchCompletion"):
        return f"include <{_DEVICE_RUNTIME}>, which nvcc does unasked"
    if table is _DECLARED_BY and re.fullmatch(r"cuda(Malloc|Free|Mem)\w*|std(err|out)|exit", name):
        return _HOST_CODE
    return None


def _in_both(diagnostic: Diagnostic) -> bool:
    detail = diagnostic.detail
    return "(declared implicitly)" in detail and "cuda::std::" in detail


def _host_code(diagnostic: Diagnostic) -> str | None:
    message = diagnostic.message
    if "is considered a host" in message and not belongs_to_toolkit(diagnostic.file):
        return f"if the GPU uses it, mark it __device__; if the host does, set {_NVCC}"
    if "<cub/cub.cuh>" in message:
        return f"include only what you use, like <cub/block/block_scan.cuh>, or set {_NVCC}"
    if "device-side kernel launch" in message or "requires separate compilation" in message:
        return (
            f"for a launch from the host, set {_NVCC}; for one from a kernel, include"
            f' <{_DEVICE_RUNTIME}> and set libraries = ["cudadevrt"]'
        )
    said = r"is considered a host|calling a __host__|not allowed in JIT mode|supported .*with NVRTC"
    in_thrust = re.search(r"^<cccl>/thrust/", diagnostic.file) and 'namespace "std"' in message
    return _HOST_CODE if re.search(said, message) or in_thrust else None


def for_either_compiler(diagnostic: Diagnostic) -> str | None:
    message = diagnostic.message
    if "Unresolved extern" in message:
        return "define it here, or add the source that does to this module's `sources`"
    if diagnostic.file == "__nv_name_map":
        return (
            "in `kernels`, write a template with its namespace and arguments, like ops::f<int>, and"
            " a variable as &v"
        )
    if re.search(r"/cut(e|lass)/", f"/{diagnostic.file}") and "cuda/std/__tuple_dir/" in message:
        return (
            "this CUTLASS needs a CCCL before 3.2, which CUDA 13.0 and 13.1 have:"
            " pip install 'nvidia-cuda-cccl<13.2'"
        )
    return None


def _other(diagnostic: Diagnostic) -> str | None:
    message = diagnostic.message
    if "--device-int128" in message:
        return 'add options = ["--device-int128"]'
    if re.search(r'"cuda::std::.*" cannot be specialized in the current scope', message):
        return "specialize it outside the namespace, like `template <> struct std::trait<Mine>`"
    if re.fullmatch(r'"\w+" is ambiguous', message) and re.search(
        r"\b(numeric_limits|is_\w+|make_(un)?signed\w*)\b", message
    ):
        return "beside a specialization in `namespace std`, write this name with std:: before it"
    return None


def _missing_header(header: str, module: Module, installation: Installation) -> str | None:
    def installed(name: str) -> bool:
        return any(os.path.isfile(f"{each}/{name}") for each in installation.headers.values())

    if os.path.exists(f"{STAND_INS_FOLDER}/{header}"):
        return None if module.settings.std_headers else "`std_headers = true` provides this header"
    if re.fullmatch(_HOST_HEADERS, header):
        if header.isidentifier() and installed(f"cuda/std/{header}"):
            return f"device code has <cuda/std/{header}>, in cuda::std; for host code, set {_NVCC}"
        return _HOST_CODE
    for start, sign, wheel in _WHEELS:
        if re.match(start, header) and not installed(sign):
            suffix = "-cu12" if installation.major == 12 else ""
            return f"this header comes with the toolkit's wheel: pip install {wheel}{suffix}"
    if folder := missing_folder(module):
        return folder
    if any(re.match(start, header) for start, _, _ in _WHEELS):
        return (
            f"the installed toolkit has no such header, though another release may; {YOUR_HEADER}"
        )
    return YOUR_HEADER


def missing_folder(module: Module) -> str | None:
    root = os.path.dirname(module.node.file)
    for folder in module.settings.include_dirs:
        if not folder.package and not os.path.isdir(
            os.path.join(root, relative(folder.path, root))
        ):
            return f"`{folder.path}` in `include_dirs` does not exist; is it misspelled?"
    return None
