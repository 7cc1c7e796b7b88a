"""Generate small libraries from a grammar of constructs that could tell a shortcut from a plain compile."""

import random

# A toolkit header makes a prefix worth sharing, and this one parses in a moment.
HEAVY = "#include <vector_types.h>\n"
TOOLS = """#define S_(x) #x
#define S(x) S_(x)
#define CAT_(a, b) a##b
#define CAT(a, b) CAT_(a, b)
#define ID(x) x
#define DROP(x)
#define DO(x) _Pragma(#x)
#define HERE __LINE__
#define HAS(x) defined(USE_##x)
#define FINDS(x) __has_include(x)
"""


def _choose(condition):
    return f"{condition}\n#define V@ 1\n#else\n#define V@ 2\n#endif\n"


# Each defines V@, where @ becomes a number. The kernel stores all of them.
CONDITIONS = [
    _choose("#if N > 5"),
    _choose("#if 1 || N"),
    _choose("#if defined(N) && !defined USE_FAST"),
    _choose("#ifdef USE_FAST"),
    _choose("#if HAS(FAST)"),
    _choose("#if defined(US\\\nE_FAST)"),
    _choose("#if 0 /* a\n b */ || defined(USE_FAST)"),
    _choose("#if __has_include(<no//such.h>) || defined(USE_FAST)"),
    _choose("#if __has_include(<no/*such.h>) || N == 1 /* */"),
    _choose("#if HERE % 2"),
    _choose("#if CAT(__LI, NE__) > 4"),
    _choose('#if FINDS("beside.h")'),
    _choose('#if __has_include("beside.h")'),
    _choose("#if FINDS(__BASE_FILE__)"),
    _choose("#if 'a' == 97"),
    _choose("%:if N > 5"),
    _choose("#if\\\ndef USE_FAST"),
    "#if 0\nit's for src/*.cu, isn't it\n#endif\n" + _choose("#ifdef USE_FAST") + "/* end */\n",
    "#ifndef N\n#define N 3\n#endif\n#define V@ N\n",
    "#define V@ (2 * N + HERE)\n",
    "#define V@ sizeof(S(TEXT))\n",
    "#define V@ sizeof(__FILE__)\n",
    "#define V@ \\\n  4 \\\n\n",
    "#define V@ 5 // \\\n + 1\n",
    "#define V@ 6 /* *\\\n/ + 1 /* */\n",
    "#define V@ 7 // what??/\n#undef V@\n#define V@ 3\n",
    "#define V@ 8 // \\ \n#undef V@\n#define V@ 3\n",
    '#define V@ sizeof("/* //")\n',
    '#define V@ sizeof(R"(" /*)") /* */\n',
    "#define V@ ('\"' + 1) /* \" \n */ + 1\n",
    "#define V@ 1'0 /* ' \n */ + 1\n",
    "#define V@ 9 // \r + 1\n",
    "#undef N\n#define N 7\n#define V@ N\n",
    "#define N 22\n#define V@ N\n",
    "#undef USE_FAST\n#define V@ 0\n",
]
DECLARATIONS = [
    "constexpr int V@ = N;\n",
    "constexpr int V@ = sizeof(S(N));\n",
    "constexpr int V@ = sizeof(S(CAT(TE, XT)));\n",
    "constexpr int V@ = sizeof(S_(N));\n",
    "constexpr int V@ = CAT(1, N);\n",
    "constexpr int V@ = 3 DROP(N);\n",
    "constexpr int V@ = sizeof(__BASE_FILE__);\n",
    "constexpr int V@ = sizeof(S(CAT(__BASE_, FILE__)));\n",
    "constexpr int V@ = sizeof(__FILE__) + HERE;\n",
    "template <class T> __device__ int f@(T) { return N; }\n#define V@ f@(0)\n",
    "__device__ int f@(int* p) { int s = 0;\n#pragma unroll N\nfor (int i = 0; i < *p; ++i) s += p[i]; return s; }\n#define V@ f@(out)\n",
    "namespace { __device__ int v@ = 4; }\n#define V@ v@\n",
    "static __device__ __noinline__ int f@() { static int n; return ++n; }\n#define V@ f@()\n",
    "inline __device__ int f@() { return [] { return 5; }(); }\n#define V@ f@()\n",
    "__device__ void f@() { int unused; }\n#define V@ 0\n",
    "#pragma pack(push, 1)\ntemplate <class T> struct P@ { char c; T t; };\n#pragma pack(pop)\n#define V@ sizeof(P@<int>)\n",
    "struct T@; template <class T> __device__ int g@(T*, long) { return 1; }\ntemplate <class T> __device__ int f@(T* t) { return g@(t, 0); }\n#define V@ f@((T@*)0)\n",
]
PRAGMAS = [
    "#pragma pack(push, 16)\n",
    "#pragma pack(2)\n",
    "#pragma pack(push, 4)\n#pragma pack(push, 1)\n#pragma pack()\n",
    '_Pragma("pack(1)")\n',
    '_Pragma\n(\n"pack(8)")\n',
    'ID(CAT(_Pra, gma))("pack(4)")\n',
    "DO(pack(2))\n",
    "%:pragma pack(1)\n",
    "/* */ # /*\n*/ pragma /* once */ pack(1)\n",
    "#pra\\\ngma pack(4)\n",
    "// #pragma pack(1)\n",
    "#pragma nv_diag_suppress 55\n",
    "#pragma nv_diag_suppress 177, 47\n",
    "#pragma nv_diag_error 177\n",
    "#pragma nv_diagnostic push\n#pragma nv_diag_suppress 177\n",
    '#pragma GCC diagnostic ignored "-Wunused-variable"\n',
    "#pragma GCC system_header\n",
    "#pragma nv_exec_check_disable\n",
    "#pragma once\n",
    '#line 100 "other.h"\n',
]
BLANKS = [
    "",
    "",
    "\n",
    "\n\n\n",
    "// a comment\n",
    "/* a\n comment */\n",
    "  /**/ ",
    "// caf\xe9\n",
]
TEXTS = ["abc", "a  b", "1 + 2", '\\"q r\\"', "f(x, y)", "a/b", "N", "__LINE__", "'c'", "x // y"]
OPTIONS = ["", "", "", "'-w'", "'--diag-suppress=55'", "'-lineinfo'", "'-G'", "'-std=c++14'"]
BODY = """struct alignas(32) Wide {{ char c; }};
{late}struct Probe {{ char c; Wide w; }};
extern "C" __global__ void k(int* out) {{
  int unused;
  out[0] = sizeof(Probe); out[1] = N; out[2] = __LINE__; out[3] = sizeof(S(TEXT));
  {stores}
}}
"""


def library(seed):
    """The files of one case, by name, and its part of a manifest."""
    draw, folder = random.Random(seed), f"c{seed}"
    files, head, count = {}, [], 0

    def piece(choices):
        nonlocal count
        text = draw.choice(choices)
        count += "@" in text
        return text.replace("@", str(count))

    for number in range(draw.randint(1, 3)):
        parts = draw.choices([CONDITIONS, DECLARATIONS, PRAGMAS], k=draw.randint(1, 2))
        files[f"{folder}/inc/h{number}.h"] = "".join(map(piece, parts))
        head += [piece(CONDITIONS)] if draw.random() < 0.4 else []
        head.append(f'#include "h{number}.h"\n')
    files[f"{folder}/inc/tools.h"] = TOOLS
    files[f"{folder}/a/beside.h"] = ""
    options = draw.choice(OPTIONS)
    if draw.random() < 0.1:
        files[f"{folder}/first.h"] = TOOLS + piece(draw.choice([CONDITIONS, PRAGMAS]))
        options = f"'--pre-include={folder}/first.h', {options}"
    stores = " ".join(f"out[{3 + each}] = V{each};" for each in range(1, count + 1))
    body = BODY.format(late=draw.choice(["", "", "#pragma pack(pop)\n"]), stores=stores)
    for name in draw.choice([["a/k", "b/longer"], ["a/k", "a/longer"]]):
        lines = [HEAVY, '#include "tools.h"\n', *head]
        files[f"{folder}/{name}.cu"] = "".join(draw.choice(BLANKS) + each for each in lines) + body
    texts, fast = draw.sample(TEXTS, 2), draw.choice(["true", "false"])
    module = f"""[modules.{folder}]
        sources = '{folder}/*/*.cu'
        each_source = true
        include_dirs = '{folder}/inc'
        options = [{options}]
        matrix.row = [
          {{ N = 1, TEXT = "{texts[0]}", USE_FAST = true }},
          {{ N = 22, TEXT = "{texts[1]}", USE_FAST = {fast} }},
        ]
    """
    return files, module
