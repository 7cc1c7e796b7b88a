"""A merged variant means what it means alone, or else it is not merged and the build says why."""

import re

import pytest

from awkward import HARMLESS, LOOKUPS, REREADS
from support import HALF, needs, storing

HEAD = 'name = "test"\n[defaults]\narchs = "80 compute_80"\ncompress = "none"\nmerge = true\n'
MATRIX = "matrix.N = [1, 2, 3]"


def verified(project, cases, head=HEAD, command="verify"):
    """Build a module for each case. Returns why each was not merged, or None if it was."""
    modules = []
    for name, (header, source, *settings) in cases.items():
        project.write(f"{name}/h.h", header)
        project.write(f"{name}/k.cu", '#include "h.h"\n' + source)
        modules.append(
            f"[modules.{name}]\nsources = '{name}/k.cu'\n{''.join(settings) or MATRIX}\n"
        )
    project.manifest("".join(modules), head)
    notices = [each["message"] for each in project.run(command, "--json").events("notice")]
    reasons = dict(each.split(" is not merged: ") for each in notices if "not merged" in each)
    for name in cases:
        files = [each["file"] for each in project.index()["modules"] if each["name"] == name]
        assert len(set(files)) == (len(files) if name in reasons else 1), name
    return {name: reasons.get(name) for name in cases}


def stores(text):
    return text.replace("@", "") + storing("V")


# A header, the rest of the source, and what the reason must say.
SILENT_CHANGES = {
    **{name: (header.replace("@", ""), stores(own), why) for name, (header, own, why) in LOOKUPS.items()},
    "swap": (
        "#include <vector_types.h>\n#include <cuda/std/utility>\n",
        "__device__ void swap(float2& a, float2& b) { a.x = N; }\n"
        "__device__ int swapped(int* p) { cuda::std::pair<float2, int> a{}, b{}; a.swap(b); return a.first.x; }\n"
        + storing("swapped(out)"),
        "k.cu:2: a template could call `swap`",
    ),
    "built_in": ("", "__device__ int min(char a, short b) { return N; }\n" + storing("min(1, 2)"), "`min` too"),
    "pointers": (
        "",
        "__device__ int a() { return N; }\n__device__ int b() { return 2; }\n"
        + storing("(*out ? a : b)() + ((int (**)())out)[1]()"),
        "function pointer",
    ),
    "pack": ("", "struct S { char c; int i; };\n" + storing("sizeof(S) + N") + "#pragma pack(1)\n", "k.cu:4: this pragma"),
    "variable": ("__device__ int calls;\n", storing("calls += N"), "h.h:1: the variants would share the variable `calls`"),
    "array": ("__device__ int calls[12];\n", storing("calls[*out] += N"), "share the variable `calls`"),
    "local_static": ("inline __device__ int next() { static int n; return ++n; }\n", storing("next() + N"), "share the variable"),
    "constant": ("", "__constant__ int c[N];\n" + storing("c[*out]"), "`c` is __constant__"),
    "alignment": ("", "extern __shared__ __align__(8 << N) int s[];\n" + storing("s[*out]"), "differ in alignment"),
    "noinline": ("__device__ __noinline__ inline int f(int x, int y) { return x / y; }\n", storing("f(*out, N)"), "not inlined"),
    "pretty": ("", storing("sizeof(__PRETTY_FUNCTION__) + N"), "__PRETTY_FUNCTION__ would show"),
    "specialized": ("template <class> struct T {};\n", "template <> struct T<int> { enum { v = N }; };\n" + storing("T<int>::v"), "k.cu:2: "),
    "changed_macro": ("#define A 1\n", "constexpr int a = A;\n#undef A\n#define A 2\n" + storing("a + N"), "k.cu:3: a shared header or an option defines A too"),
    "matrix_macro": ("", "#define WIDTH 1\n" + storing("N * WIDTH"), "k.cu:2: the matrix defines WIDTH too", MATRIX + "\nmatrix.WIDTH = [1]"),
    "pasted": ("#define CAT(a, b) a##b\nconstexpr int v = CAT(N, T);\n", storing("v"), "h.h:2: this shared header expands", "matrix.NT = [1, 2]"),
    "pasted_test": (
        "#define HAS(x) defined(USE_##x)\n#if HAS(A)\n#define V 1\n#else\n#define V 2\n#endif\n",
        storing("V"), "expands to `defined`", "matrix.USE_A = [true, false]",
    ),
    "ndebug": ("", storing("(assert(*out), 1)"), "test NDEBUG", "matrix.NDEBUG = [true, false]"),
    "late_include": ("", "#if N > 1\n" + HALF + "#endif\n" + storing("N"), "k.cu:3: this header cannot be shared"),
    "block_extern": ("__device__ int v = 5;\n", "__device__ int f() { extern __device__ int v; return v; }\n" + storing("f() + N"), "extern inside"),
    "some_dynamic": ("", "#if N > 1\nextern __shared__ __align__(128) int d[];\n#else\n#define d out\n#endif\n" + storing("0; __shared__ volatile char s[3]; s[d[1]] = 1"), "only some use one"),
    "launched": ("template <int I> __global__ void t(int* p) { *p = I; }\n", storing("0; *(void**)out = (void*)&t<N>"), "which variants instantiate"),
    "telltale": ("namespace cutlass { struct P { int* p; }; }\n", 'extern "C" { __global__ void k(cutlass::P a) { *a.p = N; } }\n', "with `cutlass` in its symbol"),
    "taken": ("", "template <int I> __global__ void t(void** p) { if constexpr (I == 1) *p = (void*)&t<2>; }\n", "which variants instantiate", MATRIX + "\nmacros = []\nkernels = 't<{N}>'"),
    "c_from_an_option": ("", "EXPORT __global__ void NAME() {}\n", "from a macro in the options", "defines.EXPORT = 'extern \"C\"'\nmatrix.NAME = ['a', 'b']"),
    "other_constants": ("", storing("pow(N + 1.5, double(*out))"), "other constants"),
    "left_behind": (
        "template <int I> struct Flag { friend __device__ constexpr auto seen(Flag); };\n"
        "template <int I> struct Set { friend __device__ constexpr auto seen(Flag<I>) { return 1; } };\n"
        "template <class T, class = void> struct Once { enum { v = 0 * sizeof(Set<0 * sizeof(T)>) }; };\n"
        "template <class T> struct Once<T, decltype(void(seen(Flag<0 * sizeof(T)>{})))> { enum { v = 1 }; };\n",
        "struct A {};\n" + storing("Once<A>::v"), "left_behind[N=3] is not what a plain compile gives", MATRIX + "\noptions = '-w'",
    ),
    "defined_by_an_option": ("", "#ifdef FAST\n#define V 1\n#else\n#define V 2\n#endif\n" + storing("V"), "an option names FAST", "matrix.FAST = [false, true]\noptions = '-DFAST=1'"),
    "long_instance": (f"struct {'Long' * 300} {{}};\n", f"template <class T> __global__ void t(T*) {{}}\n#if N == 1\ntemplate __global__ void t({'Long' * 300}*);\n#endif\n" + storing("N"), "too long"),
    "deep": ("", storing("(" * 1200 + "N" + ")" * 1200), "nested too deep"),
    "tested_above": ("#define MOST INT_MAX\n", "#if MOST > N\n#define V 1\n#else\n#define V 2\n#endif\n#include <limits.h>\n" + storing("V"), "this header defines INT_MAX"),
    "overloaded_c": ("", "#if N == 1\n__global__ void k(float*) {}\n#endif\n" + storing("N"), 'overloaded, and also `extern "C"`'),
    "c_in_an_inline_namespace": ("", "inline namespace v1 {\n" + storing("N") + "}\n", "stands in a namespace"),
    "hook_from_an_option": (
        "struct Tag {};\nnamespace lib { template <class T> __device__ int HOOK(T, long) { return 1; }\ntemplate <class T> __device__ int call(T t) { return HOOK(t, 0); } }\n",
        "__device__ int hook(Tag, int) { return 2; }\n" + storing("lib::call(Tag()) + N"), "could call `hook`", MATRIX + "\ndefines.HOOK = 'hook'",
    ),
    "two_alignments": (
        "".join(f"template <class T> __device__ int at{n}(T i) {{ extern __shared__ __align__({n}) char s[]; return s[i]; }}\n" for n in (32, 128)),
        storing("0; if constexpr (N == 1) *out = at32(*out); else *out = at128(*out)"), "h.h:1: the alignment of `s`",
    ),
    "chosen_by_the_linker": ("", storing("N"), "-kernels-used=k chooses by name", MATRIX + "\nlto = true\nlink_options = '-kernels-used=k'"),
    "quoted_to_print": ('#define SHOW(x) printf("%s", #x)\nnamespace lib {}\n', "namespace lib { constexpr int W = N; }\n" + storing("SHOW(lib::W)"), "how merging rewrites"),
    "bracketed_after_a_scope": ("namespace lib { using T = long; }\n", "__device__ lib::T (max)(lib::T a, int b) { return N; }\n" + storing("max(1.5f, 0.f)"), "cannot tell what this declares"),
    "after_a_greater_than": (
        "#include <vector_types.h>\ntemplate <class T> __device__ auto below(T t, int) -> decltype(0>limit(t)) { return 1; }\ntemplate <class T> __device__ int below(T, long) { return 0; }\n",
        "__device__ int limit(float2) { return N; }\n" + storing("below(float2(), 0)"), "could call `limit`",
    ),
    "anonymous_and_directive": (
        "namespace { __device__ int f(int) { return 1; } }\nnamespace lib { inline __device__ int f(float) { return 2; } }\n",
        "using namespace lib;\n" + storing("::f(1.f) + N"), "`::f` would not follow",
    ),
    "math_below": ("", storing("fmod(1.f * *out, N)") + "#include <cmath>\n", "k.cu:3: this header cannot be shared"),
    "math_below_a_macro": ("#define OP fmod\n", storing("OP(1.f * *out, N)") + "#include <cmath>\n", "k.cu:3: this header cannot be shared"),
    "declared_by_a_macro": (
        "#define DYNAMIC(name, n) extern __shared__ __align__(n) char name[]\n", "template <int A> __global__ void t(int* p) { DYNAMIC(s, 16 << A); *p = s[*p]; }\n",
        "the alignment of `s`", MATRIX + "\nmacros = []\nkernels = 't<{N}>'\noptions = '-w'",
    ),
    "aligned_by_a_macro": (
        "#define ALIGNED __align__(128)\n" + "".join(f"template <class T> __device__ int at{n}(T i) {{ extern __shared__ {how} char s[]; return s[i]; }}\n" for n, how in enumerate(["", "ALIGNED"])),
        storing("0; if constexpr (N == 1) *out = at0(*out); else *out = at1(*out)"), "the alignment of `s`",
    ),
    "two_sources": ("", storing("N"), "several inputs", MATRIX + "\ncode = '__device__ void f() {}'"),
    "relocatable": ("", storing("N"), "by name", MATRIX + "\noptions = '-rdc=true'"),
    "listed_variable": ("", "__device__ int n;\ntemplate <int I> __global__ void t() { n += I; }\n", "share the variable `n`", MATRIX + "\nmacros = []\nkernels = 't<{N}>'"),
}  # fmt: skip

ORDINARY = {
    **{name: (header.replace("@", ""), stores(own)) for name, (header, own) in HARMLESS.items()},
    "name_as_a_reason": ("#define NEVER() assert(0 && __PRETTY_FUNCTION__)\n", storing("N")),
    "kernels_in_a_home": (
        "namespace lib { inline __device__ int f() { return 1; } }\n",
        "namespace lib {\ntemplate <int I> __global__ void t(int* p) { *p = f() + I * N; }\n" + storing("f() + N") + "__global__ void plain() {}\n}\n",
        MATRIX + "\nkernels = 'lib::t<2>'",
    ),
    "own_variables": ("", "__device__ int total = N;\n" + storing("0; static int calls; *out = total + ++calls") + "template <class T> __global__ void read(T* out) { *out = total; }\n", MATRIX + "\nkernels = ['&total', 'read<int>']"),
    "padded": ("inline __device__ int sum(int v) { static __shared__ int s[32]; s[threadIdx.x] = v; __syncthreads(); return s[5]; }\n", storing("0; __shared__ volatile char t[N * 3]; t[*out] = 1; *out = sum(*out)")),
    "c_for_some": ("namespace lib {}\n", 'namespace lib {\n#if N == 1\nextern "C" __global__ void k(int*);\n#endif\n__global__ void k(int* p) { *p = N; }\n}\n'),
    "listed_and_instantiated": ("", "template <int I> __global__ void t(int* p) { *p = I; }\ntemplate __global__ void t<1>(int*);\n", MATRIX + "\nmacros = []\nkernels = 't<{N}>'"),
    "helpers": (
        HALF + "inline __device__ int index() { return threadIdx.x; }\n",
        "static __device__ __forceinline__ float square(__half x) { return float(x) * float(x); }\n"
        "namespace { constexpr int A = N, B = A < 2 ? 1 : 2; enum { C = B, D }; }\n"
        "namespace own { struct P { int x; }; __device__ P operator+(P a, P b) { return {a.x + b.x}; } }\n"
        "template <class T, int M = (N > 1)> struct alignas(8) Box { T t[M + 1]; __device__ T get() const; };\n"
        "template <class T, int M> __device__ T Box<T, M>::get() const { return t[0]; }\n"
        "typedef struct { int i; } Plain; using Alias = Box<Plain>;\n"
        + storing("square(*out) + D + (own::P{A} + own::P{index()}).x + Alias{}.get().i + [&] { return *out; }()"),
    ),
    "macros": ("", "#ifndef TILE\n#define TILE (4 * N)\n#endif\n#define SQ(x) \\\n ((x) * (x))\n" + storing("SQ(TILE) + __LINE__") + "#undef SQ\n"),
    "optional": (HALF, "#ifndef FAST\n#define FAST 0\n#endif\n" + storing("FAST * N"), MATRIX + "\nmatrix.FAST = [true, false]"),
    "guarded": (
        "#ifndef H_H\n#define H_H\n" + HALF + "constexpr int W = N * 2;\ninline __device__ int w() { return W + __LINE__ + sizeof(__FILE__); }\n#endif\n",
        '#include "h.h"\n#include <stdint.h>\n' + storing("w() + sizeof(int64_t) + sizeof(__FILE__)"),
    ),
    "once": ("#pragma once\n#ifndef __CUDACC_RTC__\n#include <vector>\n#endif\nconstexpr int W = N;\n", '#include "h.h"\n' + storing("W")),
    "variables": ("", "__device__ int table[2] = {N, 7};\n" + storing('table[*out] + printf("%d", N) + (assert(*out), 0)'), MATRIX + "\nkernels = '&table'"),
    "directive": ("namespace lib { inline __device__ int f() { return 1; } }\n", "namespace l = lib;\nusing namespace l;\n" + storing("f() + N")),
    "named_as_a_member": (
        "template <class T> struct Cell { __device__ T load(int) { return 1; } };\n#include <vector_types.h>\n",
        "__device__ int load(const int2* p) { return p->x + N; }\n" + storing("load((int2*)out)"),
    ),
    "made_by_a_macro": ("#define KERNEL(name) __global__ void name(int* out)\n", "KERNEL(first) { *out = N; }\nextern \"C\" { KERNEL(second) { *out = -N; } }\n"),
    "templates": ("template <int I> __global__ void shared(int* p) { *p = I; }\n", "struct S {};\ntemplate <class T> __global__ void own(T* p) { p[N] = T(); }\n", MATRIX + "\nkernels = ['shared<N>', 'own<S>', 'own<int>']"),
    "only_listed": ("", "template <int I> __global__ void t(int* p) { *p = I; }\n" + storing(0), MATRIX + "\nmacros = []\nkernels = 't<{N}>'"),
    "c_in_a_macro": ('#define KERNEL extern "C" __global__\n', 'KERNEL void k(int* p) { printf("%d%:??!", N); }\n'),
    "repeated_aliases": ("namespace a {}\nnamespace b = a;\ntypedef unsigned word;\n", "namespace b = a;\ntypedef unsigned word;\n" + storing("word(N)")),
    "table": ("__device__ const int table[4] = {1, 2, 3, 5};\n", storing("table[*out] * N")),
    "instantiated": ("", "template <class T> __global__ void t(T* p) { *p = N; }\ntemplate __global__ void t<double>(double*);\n"),
    "dynamic": ("", "extern __shared__ int d[];\n" + storing("d[N]; __shared__ volatile char s[3]; s[d[0]] = 1")),
    "printing": ("", "__device__ int a, b;\n" + storing('a = b = N; printf("x"); assert(out[1])') + "__global__ void empty() {}\n"),
    "cutlass": ("namespace cutlass { struct P { int* p; }; }\n", 'extern "C" __global__ void __launch_bounds__(32 * N) k(cutlass::P a) { *a.p = N; }\n', MATRIX + "\nkernels = 'k'"),
    "long_symbol": (f"struct {'Long' * 300} {{ int* p; }};\n", f'extern "C" __global__ void k({"Long" * 300} a) {{ *a.p = N; }}\n'),
    "half_typed": ("", storing("N") + "#if 0\nnamespace\n#endif\n"),
    "math_above_its_use": ("", "struct S {};\n#include <cmath>\n" + storing("fmod(1.f * *out, N)")),
    "typed_by_a_macro": ("#define REAL float\ntemplate <class T> __device__ int at(T i) { extern __shared__ __align__(32) REAL s[]; return s[i]; }\n", storing("at(*out + N)")),
    "base_arch": ("", storing("N"), MATRIX + "\nbase_arch = 75"),
    "debug": ("", storing("N"), MATRIX + "\ndebug = 'full'"),
}  # fmt: skip


@pytest.mark.slow
def test_what_could_change_its_meaning_is_not_merged(project):
    cases = {
        name: (header, source, *rest) for name, (header, source, _, *rest) in SILENT_CHANGES.items()
    }
    # What is declined is built plainly, so there is nothing to verify.
    reasons = verified(project, cases, HEAD.replace(" compute_80", ""), "build")
    assert {n: why for n, why in reasons.items() if SILENT_CHANGES[n][2] not in (why or "")} == {}


@pytest.mark.slow
def test_ordinary_sources_are_merged(project):
    assert verified(project, ORDINARY) == dict.fromkeys(ORDINARY)
    merged = project.index()["modules"]
    assert project.entry("cutlass", N=2)["kernels"] == {"k": "batchjit_v1_k"}
    project.build("--no-merge")
    for ours, theirs in zip(merged, project.index()["modules"], strict=True):
        assert ours["variant"] == theirs["variant"]
        assert ours["kernels"].keys() == theirs["kernels"].keys()
        assert ours["parameters"] == theirs["parameters"]


@pytest.mark.slow
@needs("g++")
def test_nvcc_follows_the_same_rule(project):
    cases = {name: ORDINARY[name] for name in ("guarded", "templates")}
    cases["launch"] = (
        "",
        "template <int I> __global__ void t(int* p) { *p = I; }\nvoid run() { t<N><<<1, 1>>>(0); }\n",
    )
    cases |= {name: ORDINARY[name] for name in ("home", "aligned_table")}
    cases |= {name: SILENT_CHANGES[name][:2] for name in ("hidden", "late_hook")}
    cases["counter"] = "#define NEXT __COUNTER__\n", storing("NEXT + N")
    reasons = verified(project, cases, HEAD.replace("80 compute_80", "80") + "compiler = 'nvcc'\n")
    assert [name for name in cases if reasons[name]] == ["hidden", "late_hook", "counter"], reasons
    assert project.entry("launch", N=2)["kernels"].keys() == {"t<2>"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("above", "header"),
    [
        (
            "#define WIDTH (N * 16)\n",
            "#if CAT(WID, TH) > 16\n#define V 1\n#else\n#define V 2\n#endif\n",
        ),
        (
            "#if MODE == N\n#define V 1\n#else\n#define V 2\n#endif\n",
            "#undef MODE\n#define MODE 2\n",
        ),
    ],
)
def test_a_header_is_not_moved_above_a_macro_that_it_could_meet(project, above, header):
    project.write("k/late.h", header)
    source = above + '#include "late.h"\n' + storing("V")
    assert verified(project, {"k": ("#define CAT(a, b) a##b\n#define MODE 1\n", source)})["k"]


@pytest.mark.slow
def test_a_header_is_read_again_just_where_the_preprocessor_would(project):
    cases = {}
    for number, (twice, own) in enumerate(REREADS):
        project.write(f"r{number}/twice.h", twice.replace("@", ""))
        cases[f"r{number}"] = "", stores(own)
    reasons = verified(project, cases, HEAD.replace("80 compute_80", "compute_80"))
    assert [name for name, reason in reasons.items() if reason] == ["r2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("early", "value", "reason"),
    [
        ("#define OUTER_H\n", "1", "a guard keeps this header"),
        ("#if N == 1\n#define OUTER_H\n#endif\n", "N", "None"),
    ],
)
def test_a_guard_that_another_file_defines_is_a_condition(project, early, value, reason):
    project.write("k/outer.h", '#ifndef OUTER_H\n#define OUTER_H\n#include "inner.h"\n#endif\n')
    project.write("k/inner.h", f"#pragma once\n#define V {value}\n")
    source = '#include "outer.h"\nconstexpr int n = N;\n#include "inner.h"\n'
    source += "#ifndef V\n#define V 7\n#endif\n" + storing("V + n")
    assert reason in str(verified(project, {"k": ("", early + source)})["k"])


def test_a_copied_header_asks_for_no_file_beside_it_through_any_macro(project):
    header = '#define HAS(x) __has_include(x)\n#define TUNED HAS("tuned.h")\n'
    asking = {"a": '__has_include("tuned.h")', "b": 'HAS("tuned.h")', "c": "TUNED"}
    asking["fine"] = "defined(__has_include) && __has_include(<no_such.h>)"
    for name, test in asking.items():
        project.write(f"{name}/inc/tuned.h", "")
        choice = f"#if N == 1 && {test}\n#define V 64\n#else\n#define V 1\n#endif\n"
        project.write(f"{name}/inc/config.h", choice)
    source = '#include "inc/config.h"\n' + storing("V")
    reasons = verified(project, dict.fromkeys(asking, (header, source)))
    assert [name for name in asking if "looks beside" in str(reasons[name])] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("first", "last"), [("#pragma once\n", ""), ("#if !defined(H@)\n#define H@\n", "#endif\n")]
)
def test_headers_under_an_if_are_copied_once_for_each_branch(project, first, last):
    # Copied once for each path to them, these would pass the limit on own text.
    for number in range(30):
        includes = "".join(f'#include "{n}.h"\n' for n in range(max(number - 3, 0), number))
        text = f"{first}{includes}constexpr int v@ = N + @;\n{last}"
        project.write(f"k/{number}.h", text.replace("@", str(number)))
    source = '#if N == 1\n#include "29.h"\n#elif N == 2\n#include "9.h"\n#endif\n#include "5.h"\n'
    assert verified(project, {"k": ("", source + storing("v0 + v5"))}) == {"k": None}


def test_a_header_has_the_namespace_in_which_it_is_included(project):
    header, own, _ = (each.replace("@", "") for each in LOOKUPS["home_type"])
    hook = "template <class T> __device__ int hook(T, int) { return 2; }"
    project.write("k/hook.h", hook)
    header = header.replace(hook, '\n#include "hook.h"\n')
    assert "a call reaches `hook`" in verified(project, {"k": (header, stores(own))})["k"]


def test_two_dots_after_a_link_lead_to_another_header(project):
    project.write("far/away/x", "")
    project.write("far/h.h", "#pragma once\n#undef V\n#define V 2\n")
    project.write("k/x", "").with_name("link").symlink_to("../far/away")
    source = 'constexpr int early = N;\n#include "link/../h.h"\n' + storing("V")
    assert "symbolic link" in verified(project, {"k": ("#pragma once\n#define V 1\n", source)})["k"]


@pytest.mark.parametrize("scope", ["{}", "namespace lib {{ {} }}"])
def test_each_variants_alias_is_held_against_the_headers(project, scope):
    source = "using namespace lib;\ntypedef ELEM real;\n" + storing("sizeof(real)")
    settings = "matrix.ELEM = ['float', 'double']\noptional = true"
    verified(
        project,
        {"k": ("namespace lib {}\n" + scope.format("typedef float real;"), source, settings)},
        command="build",
    )
    assert [each["variant"] for each in project.index()["modules"]] == [{"ELEM": "float"}]


def said(run):
    fields = ("severity", "file", "line", "message", "detail")
    return sorted((e["variant"]["N"], *map(e.get, fields)) for e in run.events("diagnostic"))


@pytest.mark.slow
def test_warnings_are_each_variants_own(project):
    project.write("h.h", "inline __device__ void shared() { int in_header; }\n")
    project.write(
        "k.cu",
        '#include "h.h"\nstatic __device__ void never() {}\n#if N > 1\n__device__ void f() { int some; }\n#endif\n'
        + storing("N; int all"),
    )
    project.manifest(f"[modules.k]\nsources = 'k.cu'\narchs = 80\n{MATRIX}", HEAD)
    merged = project.build()
    assert project.index()["format"] == 2
    assert said(merged) == said(project.build()) == said(project.build("--no-merge"))
    assert [each[0] for each in said(merged) if '"some"' in each[4]] == ["2", "3"]


def test_redefining_a_macro_warns_only_the_variants_that_it_changes(project):
    project.write("first.h", "#define N 2\n")
    project.write("k.cu", storing("N"))
    options = "options = ['--pre-include=first.h']"
    project.manifest(f"[modules.k]\nsources = 'k.cu'\narchs = 80\n{options}\n{MATRIX}", HEAD)
    assert [each[0] for each in said(project.build())] == ["1", "3"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    ['static_assert(N == 2, "no");', "__shared__ volatile int s[N == 2 ? 1 : 99999]; s[*out] = 1;"],
)
def test_errors_are_those_of_the_plain_build(project, fault):
    project.write("k.cu", storing(f"N; {fault}"))
    project.manifest(f"[modules.k]\nsources = 'k.cu'\narchs = 80\n{MATRIX}", HEAD)
    merged = project.build("--keep-going", status=1)
    assert said(merged) == said(project.build("--keep-going", "--no-merge", status=1))
    assert [each[0] for each in said(merged)] == ["1", "3"]
    assert merged.events("notice") == []
    assert not re.search("batchjit_", merged.stderr)


def test_what_the_text_shows_is_declined_before_code_generation(compiler, project):
    # ptxas would refuse the three tables together, and name no line.
    project.write("k.cu", "\n__constant__ int table[8000];\n" + storing("table[*out] * N"))
    project.manifest(f"[modules.k]\nsources = 'k.cu'\narchs = 80\nmerge = true\n{MATRIX}")
    (notice,) = project.build().events("notice")
    assert notice["message"].startswith("k is not merged: k.cu:2: `table` is __constant__")


def test_an_ordinary_source_takes_one_compile(project):
    counting = """from batchjit_workers import attempts
def compile(*arguments, real=attempts.Attempts.compile, **keywords):
    print(bool(arguments[0]._request.members), file=open(LOG, "a"), flush=True)
    return real(*arguments, **keywords)
attempts.Attempts.compile = compile
"""
    log = project.root / "log"
    site = project.write("site/sitecustomize.py", f"LOG = {str(log)!r}\n{counting}").parent
    header, source, settings = ORDINARY["kernels_in_a_home"]
    project.write("h.h", header)
    project.write("k.cu", f'#include "h.h"\n{source}struct Own {{}};\n{storing("N", "outer")}')
    project.manifest(f"[modules.k]\nsources = 'k.cu'\narchs = 80\n{settings}", HEAD)
    assert project.build(env={"PYTHONPATH": str(site)}).events("notice") == []
    assert sorted(log.read_text().split()) == ["False", "True"]


def test_variants_that_share_their_source_are_not_told_to_define_it_there(project):
    listing = MATRIX + "\nmacros = []\nkernels = 't<{N}>'"
    kernel = "template <int I> __global__ void t(int* p) { *p = f(I); }\n"
    cases = {
        "variable": "__device__ int n;\n__device__ int f(int i) { return n += i; }\n",
        "function": "__device__ __noinline__ int f(int i) { return clock() / i; }\n",
    }
    cases = {name: ("", text + kernel, listing) for name, text in cases.items()}
    reasons = verified(project, cases, command="build")
    advice = {name: why.rpartition("; ")[2] for name, why in reasons.items()}
    assert advice == {"variable": "make it const", "function": "make it __forceinline__"}
