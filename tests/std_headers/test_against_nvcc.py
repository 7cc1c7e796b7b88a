"""The stand-ins mean what nvcc's own headers mean, over a table of expressions, types and sizes."""

# ruff: noqa: SIM905 - a list of words would take a line for each.
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from batchjit.output.unlike_nvcc import sizes
from support import toolchain_env

pytestmark = pytest.mark.slow

HEADERS = (
    "algorithm cassert cfloat cinttypes climits cmath cstddef cstdint cstdio cstdlib cstring"
    " initializer_list limits type_traits math.h sys/types.h cuda.h"
)
ARGUMENTS = "float f, double d, int i, unsigned u, long l, short s, int* p"
WIDTHS = [f"{kind}{bits}" for kind in ("", "_least", "_fast") for bits in (8, 16, 32, 64)]
INTEGERS = [f"{sign}int{width}_t" for sign in ("", "u") for width in [*WIDTHS, "ptr", "max"]]
TYPES = [
    *INTEGERS,
    *"size_t ptrdiff_t ssize_t uint ushort ulong wchar_t std::size_t std::int32_t".split(),
    *"std::max_align_t FILE* std::FILE* CUdeviceptr CUresult CUhostFn".split(),
    "long double",
]
UNARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor ilogb"
    " lgamma llrint llround log log10 log1p log2 logb lrint lround nearbyint rint round sin sinh"
    " sqrt tan tanh tgamma trunc isfinite isinf isnan signbit"
)
BINARY = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"
CALLS = [
    f"{space}{call}"
    for space in ("", "std::")
    for call in [
        *(f"{name}({x})" for name in UNARY.split() for x in "fdi"),
        *(
            f"{name}({x}, {y})"
            for name in BINARY.split()
            for x, y in itertools.product("fdi", "fdi")
        ),
        *(f"{name}({x}, i)" for name in ("ldexp", "scalbn", "scalbln") for x in "fdi"),
        *"abs(f);abs(d);abs(i);abs(l);abs(s);sqrt(u);sqrt(l);pow(f, l);pow(f, 2.0)".split(";"),
        *"fma(f, f, f);fma(f, f, d);fma(f, i, f);frexp(f, p);frexp(i, p)".split(";"),
        *"remquo(f, f, p);fmax(f, u)".split(";"),
    ]
]
CONSTANTS = [
    *(f"{what}({name})" for name in TYPES for what in ("sizeof", "alignof")),
    *(f"__{name}__" for name in "BYTE_ORDER FLOAT_WORD_ORDER CHAR_BIT".split()),
    *(f"__ORDER_{name}_ENDIAN__" for name in ("LITTLE", "BIG", "PDP")),
    *(
        f"__SIZEOF_{name}__"
        for name in "SHORT INT LONG LONG_LONG FLOAT DOUBLE POINTER SIZE_T PTRDIFF_T".split()
    ),
    *(f"{name}_MAX" for name in "UCHAR USHRT UINT ULONG ULLONG SIZE UINTPTR UINTMAX".split()),
    *(
        f"{name}_{end}"
        for name in "CHAR SCHAR SHRT INT LONG LLONG PTRDIFF INTPTR INTMAX".split()
        for end in ("MIN", "MAX")
    ),
    *(f"{name}{width.upper()}_MAX" for name in ("INT", "UINT") for width in WIDTHS),
    *(f"{name}{bits}_C(7)" for name in ("INT", "UINT") for bits in (8, 16, 32, 64)),
    *(
        f"{name}_{what}"
        for name in ("FLT", "DBL")
        for what in "MIN MAX EPSILON DIG MANT_DIG MIN_EXP MAX_EXP MIN_10_EXP MAX_10_EXP".split()
    ),
    *(
        f"M_{name}"
        for name in "E LOG2E LOG10E LN2 LN10 PI PI_2 PI_4 1_PI 2_PI 2_SQRTPI SQRT2 SQRT1_2".split()
    ),
    *(
        f"std::numeric_limits<{name}>::{what}"
        for name in ("float", "double", "int", "unsigned long")
        for what in "min() max() lowest() epsilon() denorm_min() digits".split()
    ),
    *"INFINITY -INFINITY NAN HUGE_VAL HUGE_VALF FLT_RADIX CHAR_BIT EOF NULL".split(),
    "offsetof(int4, z)",
    "std::max({4, 6, 5})",
    "std::min({4.5, 2.5, 3.5})",
    "std::max(1, 2, Greater())",
    "std::min(1, 2, Greater())",
    "std::clamp(9, 1, 5)",
    "std::is_signed<char>::value",
]


def forced(row):
    """Whether docs/nvrtc.md lists this row's difference."""
    return re.search(
        r"^type (u?int(_least|_fast)?64|u?int(ptr|max))_t$|U?INT(_LEAST|_FAST)?64_|U?INT(PTR|MAX)_"
        r"|int_fast(16|32)_t|INT_FAST(16|32)_MAX|^(type |constant sizeof.)std::max_align_t|^constant NULL$"
        r"|^call (pow\(f, i\)|(isfinite|isinf|isnan|signbit)\([fd]\))$",
        row,
    )


ROWS = [
    *(f"type {each}" for each in TYPES),
    *(f"call {each}" for each in CALLS),
    *(f"constant {each}" for each in CONSTANTS),
]


def table():
    """A source whose PTX has each row's type in the name of one variable, and its value in another."""
    lines = [f"#include <{name}>" for name in HEADERS.split()]
    lines += [
        "struct Greater { __host__ __device__ constexpr bool operator()(int a, int b) const { return a > b; } };",
        "template <int N, class T> __device__ char type;",
        "#if UINT64_C(1) << 40 != 1099511627776 || SIZE_MAX < UINT32_MAX\n#error\n#endif",
    ]
    body = []
    for number, row in enumerate(ROWS):
        kind, text = row.split(" ", 1)
        body.append(f"*out++ = &type<{number}, {text if kind == 'type' else f'decltype({text})'}>;")
        if kind == "constant":
            lines.append(f"__device__ auto value{number}_ = {text};")
        elif kind == "call":
            body.append(f"if (false) sink[0] = {text};")
    kernel = f"__global__ void k(char** out, double* sink, {ARGUMENTS}) {{"
    return "\n".join([*lines, kernel, *body, "}"])


def meanings(ptx):
    types = dict(re.findall(r"\b_Z\w*?4typeILi(\d+)E(\w+)E\b", ptx))
    values = dict(re.findall(r" value(\d+)_(.*);", ptx))
    assert (len(types), len(values)) == (len(ROWS), len(CONSTANTS))
    return {row: (types[str(n)], values.get(str(n))) for n, row in enumerate(ROWS)}


@pytest.fixture(scope="module")
def by_nvcc(tmp_path_factory):
    wheels = [str(Path(each, "nvidia/cu13/bin")) for each in sys.path]
    nvcc = shutil.which("nvcc", path=os.pathsep.join([*wheels, os.environ["PATH"]]))
    if not nvcc:
        pytest.skip("needs nvcc")
    folder = tmp_path_factory.mktemp("nvcc")
    (folder / "k.cu").write_text(table())
    command = [nvcc, "-ptx", "-arch=compute_80", "-std=c++17", "--expt-relaxed-constexpr", "k.cu"]
    subprocess.run(command, cwd=folder, check=True)
    return meanings((folder / "k.ptx").read_text())


@pytest.mark.parametrize("toolchain", [None, "13.0", "12.9", "12.6"])
def test_they_differ_only_where_the_manual_says(project, by_nvcc, toolchain):
    project.write("k.cu", table())
    project.manifest("[modules.k]\nsources = 'k.cu'")
    project.build("--cuda", toolchain or "13", env=toolchain and toolchain_env(toolchain))
    ours = meanings(project.fatbin("k").read_bytes().decode("latin-1"))
    differing = {row: (ours[row], by_nvcc[row]) for row in ROWS if ours[row] != by_nvcc[row]}
    assert {row: both for row, both in differing.items() if not forced(row)} == {}
    assert {"type int64_t", "constant sizeof(int_fast32_t)", "call pow(f, i)"} <= set(differing)
    resized = {name for name in TYPES if f"constant sizeof({name})" in differing}
    assert resized == {name for name in TYPES if any(sizes.differing(name, sizes.HEADERS))}
