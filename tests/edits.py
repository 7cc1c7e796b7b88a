"""A source with many places to edit, each of which could change its code in a way of its own."""

import random
import re

HEADER = """\
#pragma once
<above>
enum Kind { FIRST, <enumerator> LAST };
<pack>
struct <aligned> Pair { char tag; <member> value; };
#pragma pack()
typedef <element> Element;
constexpr int COUNT = <count>;
<unused>
<inlining> __device__ inline int scaled(int x) { return x * <factor>; }
__device__ inline int chosen(long) { return 1; }
<overload>
template <class F> __device__ <calling> int call(F f, int x) { return f(x); }
template <class T> struct Trait { static constexpr int value = 3; };
<specialization>
"""
SOURCE = """\
#include "h.h"
<lines>
<variables>
<space> <constness> int table[4] = {<initializer>};
<suppress>
<helper>
template <int N> __global__ void listed(int* out) { *out = N; }
extern "C" __global__ void <bounds> k(<parameter> Pair pair, Element* <restrict> out, int n) {
  <warning>
  __shared__ <shared> int tile[<tile>];
  tile[n] = table[n] + Trait<Kind>::value + chosen(n);
  __syncthreads();
  <gap>
  auto twice = [<capture>](int x) { return x * 2 + n; };
  int sum = pair.value + LAST + sizeof(Pair) + <position>;
<unroll>
  for (int i = 0; i < COUNT; i++) sum += call(twice, scaled(tile[i * n]));
  if (<condition>) <likely> { sum += helper(sum); }
  <statement>
#if <branch>
  sum += <taken>;
#else
  sum += <other>;
#endif
  out[1] = <number>;
  out[2] = <text>[n];
  *out = sum;
}
<below>
"""
HELPER = "__device__ __noinline__ int helper(int x) { return x * x; }"
OTHER = "__global__ void other(int* out) { *out = 4; }"
PLACES = {
    "above": ["", "\n\n", "// A comment.", "struct Unused;", "\n" * 12],
    "enumerator": ["", "SECOND,", "SECOND = 0,"],
    "pack": ["", "#pragma pack(1)", "#pragma pack(2)"],
    "aligned": ["", "__align__(16)", "alignas(32)"],
    "member": ["int", "unsigned", "short", "volatile int"],
    "element": ["int", "unsigned", "volatile int", "float"],
    "count": ["4", "5", "2 + 2"],
    "unused": [
        "",
        "__device__ inline int idle() { return 1; }",
        "__device__ int idle() { return 1; }",
        "static __device__ __attribute__((used)) int idle() { return 2; }",
        "enum Idle { ONE, TWO };",
    ],
    "inlining": ["", "__noinline__", "__attribute__((always_inline))", "__attribute__((const))"],
    "calling": ["", "__noinline__"],
    "factor": ["3", "4", "(1 + 2)", "__LINE__"],
    "overload": ["", "__device__ inline int chosen(int) { return 2; }"],
    "specialization": ["", "template <> struct Trait<Kind> { static constexpr int value = 4; };"],
    "lines": ["", "\n", "#line 700", '#line 2 "elsewhere.cu"', "/* Two\nlines. */"],
    "variables": [
        "",
        "__device__ int a, b;",
        "__device__ int b, a;",
        "extern __device__ int a;",
        "static __device__ int a = 1;",
        "__constant__ int a = 1;",
        "__constant__ int a = 2;",
        "__device__ __managed__ int a;",
        "namespace { __device__ int a; __global__ void hidden() { a = 1; } }",
        "extern __shared__ __align__(64) char pool[];",
    ],
    "space": ["__device__", "__constant__", "static __device__", "__device__ __align__(64)"],
    "constness": ["", "const", "volatile"],
    "initializer": ["1, 2, 3, 4", "1, 2, 3, 5", "", "1, 2"],
    "suppress": ["", "#pragma nv_diag_suppress 177", "#pragma nv_diag_error 177"],
    "helper": [
        HELPER,
        f"{HELPER}\n{OTHER}",
        f"{OTHER}\n{HELPER}",
        f"static {HELPER}",
        f"#pragma nv_abi preserve_n_data(16)\n{HELPER}",
        f"__attribute__((weak)) {HELPER}",
    ],
    "bounds": [
        "",
        "__launch_bounds__(128)",
        "__launch_bounds__(128, 8)",
        "__launch_bounds__(128, 8, 2)",
        "__maxnreg__(24)",
        "__maxnreg__(32)",
        "__cluster_dims__(2, 1, 1)",
        "__cluster_dims__(1, 2, 1)",
    ],
    "parameter": ["", "const", "const __grid_constant__"],
    "restrict": ["", "__restrict__", "const"],
    "warning": ["", "int unused;", "\n  int unused;", "\n#warning noted\n", "n == 1;", "absent;"],
    "shared": ["", "volatile", "__align__(128)"],
    "tile": ["32", "33"],
    "gap": ["", "\n\n", "{}", "// Why."],
    "capture": ["&", "=", "n"],
    "position": [
        "0",
        "__LINE__",
        "__builtin_LINE()",
        "\n__builtin_LINE()",
        "__builtin_COLUMN()",
        "  __builtin_COLUMN()",
        "__builtin_FILE()[n]",
        "__PRETTY_FUNCTION__[n]",
    ],
    "unroll": ["", "#pragma unroll", "#pragma unroll 1", "#pragma unroll 2", '_Pragma("unroll 3")'],
    "condition": ["n > 3", "__builtin_expect(n > 3, 0)", "__builtin_expect(n > 3, 1)"],
    "likely": ["", "[[likely]]", "[[unlikely]]"],
    "statement": [
        "",
        "__builtin_assume(n > 5);",
        'asm volatile("// One.");',
        'asm volatile("// Two.");',
        'asm volatile("" ::: "memory");',
        'asm volatile(".pragma \\"nounroll\\";");',
        "out = (Element*)__builtin_assume_aligned((const void*)out, 16);",
        "int spill[40]; spill[n] = 1; sum += spill[sum];",
    ],
    "branch": [
        "1",
        "defined(__CUDACC_RDC__)",
        "!defined(__CUDACC_RDC__)",
        "__CUDA_ARCH__ >= 900",
        "defined(__CUDACC_DEBUG__) || defined(__CUDACC_EWP__) || defined(__OPTIX__)",
        "defined(__OPTIMIZE__)",
        "__has_include(<absent.h>)",
    ],
    "taken": ["1", "2"],
    "other": ["3", "4"],
    "number": [
        "__float_as_int(1.f)",
        "__float_as_int(-0.f)",
        '__float_as_int(__builtin_nanf("1"))',
        '__float_as_int(__builtin_nanf("2"))',
    ],
    "text": [
        '"a b"',
        '"a  b"',
        'R"(a\nb)"',
        'R"(a\n\nb)"',
        'R"(a\n  \nb)"',
        'R"(a\n b)"',
        'R"x(a)"\n\nb)x"',
        'R"x(a)"\nb)x"',
        'R"(\n# 5 "k.cu"\n)"',
        'R"(\n# 6 "k.cu"\n)"',
    ],
    "below": ["", "void on_the_host(int);", "static_assert(COUNT < 5);", "template <class> int t;"],
}
# A state starts with none of these, since no edit of it would get as far as any code.
_ERRORS = ("absent;", "#pragma nv_diag_error 177", "static_assert(COUNT < 5);")
# These mostly move the code, and leave it as it is.
_MOVING = ("above", "lines", "gap")


def states(seed, edits):
    """The choice for each place, at first and after each edit. The seeds go round all places."""
    chance, names = random.Random(seed), list(PLACES)
    state = {
        name: chance.choice([each for each in texts if each not in _ERRORS])
        if chance.random() < 0.3
        else texts[0]
        for name, texts in PLACES.items()
    }
    yield dict(state)
    for number in range(edits):
        in_turn = names[(seed * edits + number) % len(names)]
        for name in [in_turn, chance.choice(_MOVING)][: chance.choice([1, 1, 2])]:
            state[name] = chance.choice([each for each in PLACES[name] if each != state[name]])
        yield dict(state)
        state |= {name: PLACES[name][0] for name in state if state[name] in _ERRORS}
    # Whatever the others were, one edit changes no code.
    yield state | {"below": state["below"] + " struct Last;"}


def files(state):
    def filled(text):
        return re.sub(f"<({'|'.join(PLACES)})>", lambda found: state[found[1]], text)

    return {"h.h": filled(HEADER), "k.cu": filled(SOURCE)}
