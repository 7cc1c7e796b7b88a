"""The stand-ins for the standard headers."""

import re

import pytest

from support import HALF, storing, toolchain_env

K = "[modules.k]\nsources = 'k.cu'\n"


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", HALF], ids=["plain", "through a PCH"])
def test_a_stand_in_never_changes_a_source_that_compiles_without(project, head):
    project.write(
        "ask.h",
        "#if __has_include(<cstdint>)\n#include <cstdint>\n#define V 2\n#else\n#define V 1\n#endif\n",
    )
    project.write("k.cu", head + '#include "ask.h"\n' + storing("V"))
    project.manifest(K + "matrix.NT = [1, 2, 3]")
    project.build("-j", "1")
    assert [project.value("k", NT=n) for n in (1, 2, 3)] == [1, 1, 1]
    assert project.outputs() == project.clean_build()[0]


def test_a_users_own_standard_header_wins(project):
    project.write("include/stdint.h", "#define V 3\n")
    project.write("k.cu", "#include <stdint.h>\n" + storing("V"))
    project.manifest("include_dirs = 'include'\n" + K)
    project.build()
    assert project.value("k") == 3


ORDER = "#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__\n#define V 2\n#else\n#define V 1\n#endif\n"


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", HALF], ids=["plain", "through a PCH"])
def test_the_byte_order_needs_no_header(project, head):
    project.write("order.h", ORDER)
    project.write("k.cu", head + '#include "order.h"\n' + storing("V"))
    project.manifest(K + "matrix.NT = [1, 2]")
    assert project.build("-j", "1").pch["created"] == bool(head)
    assert [project.value("k", NT=n) for n in (1, 2)] == [1, 1]


def test_assert_follows_ndebug_as_it_stands_at_each_include(project):
    counting = "__device__ int {}() {{ int n = 0; assert(++n); return n; }}\n".format
    text = "#undef NDEBUG\n#include <cassert>\n" + counting("on")
    text += "#define NDEBUG\n#include <assert.h>\n" + counting("off")
    project.write("k.cu", text + storing("10 * on() + off()"))
    project.manifest("defines = ['NDEBUG']\n" + K)
    project.build()
    assert project.value("k") == 10


def test_a_users_own_cuda_h_wins(project):
    project.write("include/cuda.h", "#ifndef _WIN32\n#define V 3\n#endif\n")
    project.write("k.cu", "#include <cuda.h>\n" + storing("V"))
    project.manifest("include_dirs = 'include'\n" + K)
    project.build()
    assert project.value("k") == 3


ORDINARY = """#include <math.h>
#include <cuda/std/complex>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_device_runtime_api.h>
#include <limits>
#ifdef _WIN32
#error
#endif
struct Half {};
template <> struct std::numeric_limits<Half> { static constexpr int digits = 11; };
using std::pow;
using std::isnan;
inline __device__ void uses(const CUtensorMap& map, float* p, int n) {
  p[0] = pow(p[0], 2.0) + pow(p[1], p[2]) + pow(2, n) + isnan(p[3]) + INFINITY + NAN;
}
"""
SPECIALIZING = """#include <limits>
#include <type_traits>
struct Half {};
template <class T> struct Box {};
namespace std {
template <> struct numeric_limits<Half> { static constexpr int digits = 11; };
template <class T> struct numeric_limits<Box<T>> : numeric_limits<T> {};
template <> struct is_floating_point<Half> : true_type {};
}
static_assert(std::is_arithmetic_v<Half> && std::is_unsigned_v<unsigned> && !std::is_signed_v<int*>);
"""
OPEN_NAMESPACE = """#include <cmath>
#include <limits>
using namespace std;
template <class T> __device__ T sqrt(T x) { return 2; }
inline __device__ void uses(float* p) { *p = pow(*p, 2.0) + pow(*p, *p) + pow(*p, 2) + isnan(*p); }
"""


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", [None, "13.0", "12.9", "12.6"])
def test_ordinary_sources_build_without_a_warning(project, toolchain):
    project.write("a.cu", ORDINARY + storing("std::numeric_limits<Half>::digits"))
    project.write("b.cu", SPECIALIZING + storing("std::numeric_limits<const Box<Half>>::digits"))
    project.write("c.cu", OPEN_NAMESPACE + storing("sqrt(9) + numeric_limits<int>::digits"))
    project.manifest("".join(f"[modules.{name}]\nsources = '{name}.cu'\n" for name in "abc"))
    run = project.build("--cuda", toolchain or "13", env=toolchain and toolchain_env(toolchain))
    assert run.events("diagnostic") == []
    assert [project.value(name) for name in "abc"] == [11, 11, 33]


@pytest.mark.slow
def test_mixed_arguments_are_worked_out_in_double(project):
    kernel = "#include <cmath>\n__global__ void k(double* p, float f, int i) {{ *p = {}; }}".format
    calls = "fmax({0}, {1}) + std::pow({0}, {1}) + sqrt({1}) + fma({0}, {0}, {1}) + ldexp({1}, i)"
    project.manifest(K)
    bodies = []
    for arguments in (("f", "i"), ("(double)f", "(double)i")):
        project.write("k.cu", kernel(calls.format(*arguments)))
        project.build()
        ptx = project.fatbin("k").read_bytes().decode("latin-1")
        bodies.append(sorted(re.findall(r"\b[a-z][\w.]*\.f(?:32|64)\b", ptx)))
    assert "max.f64" in bodies[0]
    assert bodies[0] == bodies[1]
