"""An unlisted instantiation is refused just where it would not share the module's variables."""

import contextlib

import pytest

from demand.helpers import Watched

CHANGEABLE = {
    "plain": "__device__ int v[4];",
    "constant": "__constant__ int v[4] = {1, 2, 3, 4};",
    "managed": "__managed__ int v[4];",
    "internal": "namespace { static __device__ int v[4]; }",
    "pointer": "__device__ const int* v;",
    "argument": "template <class T> struct Box { int x; __device__ int operator[](int) { return x++; } };\n__device__ Box<const int> v;",
    "macro": "#define MAKE(n) __device__ int n[4];\nMAKE(v)",
    "namesake": "namespace a { constexpr int v = 1; }\n#define DEVICE __device__\nDEVICE int v[4];",
    "byte": "namespace a { __device__ bool v[1]; } using a::v;",
    "template": "namespace a { struct Tag; template <class T> __device__ int w[4]; }\n#define v a::w<a::Tag>",
    "second": "__device__ int first = 1, v[4];",
    "local": "__device__ int* at() { static int v[4]; return v; }\n#define v ++at()",
    "not_taken": "#if 0\nconst\n#endif\n__device__ int v[4];",
    "mutable": "struct M { mutable int n[4]; };\n__device__ const M m{};\n#define v m.n",
    "shadowed": "#define MAKE(n) __device__ int n[4];\nMAKE(v)\nstruct S { const int v; };\ntemplate <class T> __device__ int f() { static const int v = 2; return v; }",
    "cuda": "namespace cuda { __device__ int v[4]; } using cuda::v;",
    "comment": "/* const */ __device__ int v[4]; // const int v[4];",
}
FIXED = {
    "none": "#define v p",
    "const": "__device__ const int v[4] = {1, 5, 3, 9};",
    "constant": "namespace a { __constant__ __align__(16) const int v[4] = {1, 5, 3, 9}; } using a::v;",
    "local": "__device__ const int* at() { static const int v[4] = {1, 5, 3, 9}; return v; }\n#define v at()",
    "member": "template <int N> struct C { static constexpr int value = N; };\nstruct D { int value; };\nconstexpr int n = 2; __device__ void f() { for (int i = 0; i < n; ++i) {} }\n__device__ __noinline__ const int* at(const int& x) { return &x; }\n#define v at(C<8>::value)",
    "template": "namespace a { template <int> struct C; template <class... T> __device__ constexpr int w[4] = {1, 5, 3, 9}; }\n#define v a::w<a::C<4>, a::C<a::w<>[0] + 3>>",
    "shadowed": 'extern "C" { __device__ const int v[4] = {1, 5, 3, 9}; }\n__device__ int f() { int v = 2; return v; }',
    "field": "struct C { static constexpr int n = 8; };\n__device__ __noinline__ const int* at(const int& x) { return &x; }\n#define v at(C::n)",
    "shared": "__shared__ int v[4];",
    "compilers": '__device__ int* at(int* p) { printf("%f", sinf(*p) + sin(1.0 * *p)); return p; }\n#define v at(p)',
    "toolkits": "#include <cuda/std/utility>\n#include <cuda/std/tuple>\n#define v p",
}


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "compute_80"])
def test_only_variables_that_a_program_can_change_are_in_the_way(project, arch):
    kernel = "\ntemplate <int N> __global__ void t(int* p) { *p = v[*p] + N; }"
    for prefix, cases in (("no", CHANGEABLE), ("yes", FIXED)):
        for name, code in cases.items():
            project.write(f"{prefix}_{name}.cu", code + kernel)
    project.manifest('[modules.k]\nsources = ["*.cu"]\neach_source = true')
    watched, outcomes = Watched(project, arch=arch, no_pch=True), {}
    for variant in watched.library.variants("k"):
        try:
            outcomes[variant["source"]] = watched.module("k", **variant).symbol("t<2>")
        except LookupError as error:
            outcomes[variant["source"]] = "its own copy of the variable `" in str(error) or error
    expected = {f"no_{name}": True for name in CHANGEABLE}
    assert outcomes == expected | {f"yes_{name}": "_Z1tILi2EEvPi" for name in FIXED}


def test_a_static_variable_that_only_a_listed_kernel_writes_is_in_the_way(project):
    project.write(
        "k.cu",
        "__device__ int& n() { static int it; return it; }\n"
        "template <bool SET> __global__ void t(int* p) { if (SET) n() = *p; else *p = n(); }",
    )
    project.manifest("[modules.k]\nsources = 'k.cu'\nkernels = 't<true>'")
    with pytest.raises(LookupError, match=r"its own copy of the variable `n\(\)::it`"):
        Watched(project).module("k").symbol("t<false>")


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["", "lto = true", "debug = 'full'"])
@pytest.mark.parametrize("const", ["", "const"])
def test_a_variable_of_another_source_counts_too(project, setting, const):
    table = f"extern __device__ {const} int v[2]"
    project.write("a.cu", f"{table};\ntemplate <int N> __global__ void t(int* p) {{ *p = v[*p]; }}")
    project.write("b.cu", f"{table} = {{1, 5}};")
    project.manifest(f"[modules.k]\nsources = ['a.cu', 'b.cu']\n{setting}")
    module = Watched(project, arch="sm_80").module("k")
    with contextlib.nullcontext() if const else pytest.raises(LookupError, match="variable `v`"):
        module.symbol("t<1>")
