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
    _choose("#if 0\n#elif defined USE_FAST"),
    "#ifndef USE_FAST\n#define USE_FAST 5\n#endif\n#define V@ USE_FAST\n",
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
    '#pragma ide diagnostic ignored "x"\n',
    "#pragma region \\\n pack(1)\n",
    '_Pragma("omp parallel")\n',
    '#undef NEVER\n#define NEVER \\\n _Pragma("pack(1)")\n',
    '#undef PACK\n#define PACK _Pragma("pack(2)")\nPACK\n',
    '/*\n#define */ _Pragma("pack(4)")\n',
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


def library(seed, *, merging=False, heavy=HEAVY):
    """The files of one case, by name, and its part of a manifest.

    For `merging`, the source has declarations and pragmas of its own too.
    """
    draw, folder = random.Random(seed), f"c{seed}"
    files, head, count = {}, [], 0

    def piece(choices):
        nonlocal count
        text = draw.choice(choices)
        count += "@" in text
        return text.replace("@", str(count))

    for number in range(draw.randint(1, 2 if merging else 3)):
        parts = draw.choices([CONDITIONS, DECLARATIONS, PRAGMAS], k=draw.randint(1, 2))
        files[f"{folder}/inc/h{number}.h"] = "".join(map(piece, parts))
        head += [piece(CONDITIONS)] if draw.random() < 0.4 else []
        head.append(f'#include "h{number}.h"\n')
    own = []
    if merging:
        own = [
            piece(each)
            for each in draw.choices([CONDITIONS, DECLARATIONS, PRAGMAS], [3, 6, 1], k=2)
        ]
    pairs = draw.choices([LOOKUPS.values(), HARMLESS.values(), ()], [3, 4, 3])[0] if merging else ()
    if pairs:
        shared, _, text = piece(["{}\0{}".format(*each) for each in pairs]).partition("\0")
        files[f"{folder}/inc/lookup.h"] = shared
        head.insert(draw.randint(0, len(head)), '#include "lookup.h"\n')
        own.append(draw.choice([text, f"#if N == 1\n{text}#else\n#define V{count} 0\n#endif\n"]))
    if merging and draw.random() < 0.2:
        twice, _, text = piece(list(map("\0".join, REREADS))).partition("\0")
        files[f"{folder}/inc/twice.h"] = twice
        own.append(text)
    # Its macro that expands to `defined` would keep most groups from being merged.
    plainer = merging and draw.random() < 0.8
    tools = TOOLS.replace("defined(USE_##x)", "0") if plainer else TOOLS
    files[f"{folder}/inc/tools.h"] = tools
    files[f"{folder}/a/beside.h"] = ""
    options = draw.choice(OPTIONS)
    if draw.random() < 0.1:
        files[f"{folder}/first.h"] = tools + piece(draw.choice([CONDITIONS, PRAGMAS]))
        options = f"'--pre-include={folder}/first.h', {options}"
    stores = " ".join(f"out[{3 + each}] = V{each};" for each in range(1, count + 1))
    body = BODY.format(late="#pragma pack(pop)\n" if draw.random() < 0.05 else "", stores=stores)
    for name in draw.choice([["a/k", "b/longer"], ["a/k", "a/longer"]]):
        lines = [heavy, '#include "tools.h"\n', *head, *own]
        files[f"{folder}/{name}.cu"] = "".join(draw.choice(BLANKS) + each for each in lines) + body
    # The last two values cannot be put in a #define, which rules merging out.
    texts, fast = draw.sample(TEXTS[:-2] if merging else TEXTS, 2), draw.choice(["true", "false"])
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


_CALL = "template <class T> __device__ int call@(T t) { return hook@(t, 0); }\n"
_FALLBACK = "template <class T> __device__ int hook@(T, long) { return 1; }\n"
# What a namespace would change in silence: a header, the source's part, and the reason to decline.
LOOKUPS = {
    "hidden": ("inline __device__ int f@(int) { return 1; }\n", "__device__ int f@(double) { return N; }\n#define V@ f@(1)\n", "k.cu:2: the headers or the compiler have a `f` too"),
    "hidden_by_a_macro": ("inline __device__ int fx@(int) { return 1; }\n#define MAKE@(s) __device__ int f##s(double) { return 5; }\n", "MAKE@(x@)\n#define V@ (fx@(1) + N)\n", "`fx` too"),
    "hidden_in_a_block": ("inline __device__ int f@(int) { return 1; }\n", "namespace { inline namespace in { __device__ int f@(double) { return N; } } }\n#define V@ f@(1)\n", "`f` too"),
    "second_declarator": ("inline __device__ int f@(int) { return 1; }\n", "__device__ int g@(), f@(double);\n__device__ int h@() { return f@(1) + N; }\n#define V@ h@()\n", "`f` too"),
    "late_hook": ("struct Tag@ {};\n" + _FALLBACK + _CALL, "__device__ int hook@(Tag@, int) { return 2; }\n#define V@ (call@(Tag@()) + N)\n", "`hook` too"),
    "library_hook": ("struct Tag@ {};\nnamespace lib@ {\n" + _FALLBACK + _CALL + "}\n", "__device__ int hook@(Tag@, int) { return 2; }\n#define V@ (lib@::call@(Tag@()) + N)\n", "could call `hook`"),
    "one_variants_hook": ("struct Tag@ {};\nnamespace lib@ {\n" + _FALLBACK + _CALL + "}\n", "#if N > 1\n__device__ int hook@(Tag@, int) { return 2; }\n#endif\n#define V@ lib@::call@(Tag@())\n", "could call `hook`"),
    "reopened": ("namespace lib@ { inline __device__ int f(int) { return 1; } }\n", "namespace lib@ { __device__ int f(double) { return N; } }\n#define V@ lib@::f(1)\n", "`f` too"),
    "directive": ("namespace lib@ { inline __device__ int f@(int) { return 1; } }\n", "using namespace lib@;\n__device__ int f@(double) { return N; }\n#define V@ f@(1)\n", "k.cu:3: the headers or the compiler have a `f` too"),
    "local_directive": ("namespace lib@ { inline __device__ int f@(int) { return 1; } }\n", "__device__ int f@(double) { return N; }\n__device__ int g@() { namespace l = lib@; using namespace l; return f@(1); }\n#define V@ g@()\n", "`f` too"),
    "own_directive": ("inline __device__ int f@(int) { return 1; }\n", "namespace own@ { __device__ int f@(double) { return N; } }\nusing namespace own@;\n#define V@ f@(1)\n", "`f` too"),
    "using": ("inline __device__ int f@(int) { return 1; }\nnamespace lib@ { inline __device__ int f@(double) { return 2; } }\n", "using lib@::f@;\n#define V@ (f@(1) + N)\n", "`f` too"),
    "own_type": (_FALLBACK + _CALL + "template <class T> __device__ int hook@(T, int) { return 2; }\n", "struct Own@ {};\n#define V@ (call@(Own@()) + N)\n", "a call reaches `hook` only through a type"),
    "own_type_after_a_sign": (_FALLBACK + _CALL.replace("return ", "return 1>0?2>hook@(t, 0):") + "template <class T> __device__ int hook@(T, int) { return 2; }\n", "struct Own@ {};\n#define V@ (call@(Own@()) + N)\n", "a call reaches `hook` only through a type"),
    "own_lambda": (_FALLBACK + _CALL + "template <class T> __device__ int hook@(T, int) { return 2; }\n", "#define V@ (call@([] {}) + N)\n", "a call reaches `hook` only through a type"),
    "own_template": ("struct H@ { __device__ operator float() const { return 1; } };\n", "__device__ int act@(float) { return 1; }\ntemplate <class T> __device__ int apply@(T t) { return act@(t); }\n__device__ int act@(H@) { return 2; }\n#define V@ (apply@(H@()) + N)\n", "could call `act`"),
    "after_a_comparison": ("inline __device__ int f@(int) { return 1; }\ntemplate <bool, class T> using If@ = T;\n", "template <int W = N> __device__ If@<W < 99, int> f@(double) { return 2; }\n#define V@ f@(1)\n", "`f` too"),
    "in_brackets": ("inline __device__ int f@(int) { return 1; }\n", "template <class T> __device__ inline T (f@)(T) { return N + 1; }\n#define V@ f@(1)\n", "cannot tell what this declares"),
    "own_namespace": ("template <class T> __device__ int f@(T, int) { return 1; }\n", "struct O@ {};\nnamespace own@ { __device__ int f@(O@, long) { return 2; } __device__ int g() { return f@(O@(), 0); } }\n#define V@ (own@::g() + N)\n", "`f` too"),
    "template_arguments": ("struct Tag@ {};\nnamespace lib@ { template <int, class, class T> __device__ int hook@(T, long) { return 1; }\ntemplate <class T> __device__ int call(T t) { return hook@<4, float>(t, 0); } }\n", "template <int, class> __device__ int hook@(Tag@, int) { return 2; }\n#define V@ (lib@::call(Tag@()) + N)\n", "could call `hook`"),
    "completed": ("struct S@;\ntemplate <class T> __device__ auto size@(T*, int) -> decltype(sizeof(T)) { return 1; }\n__device__ inline int size@(void*, long) { return 2; }\n#define V@ (size@((::S@*)0, 0) + NN@)\n", "struct S@ { int i; };\n#define NN@ N\n", "`S` too"),
    "global_first": ("template <class T> __device__ int hook@(T, int) { return 2; }\nnamespace lib@ {\n" + _FALLBACK + _CALL + "}\n", "struct Own@ {};\n#define V@ (lib@::call@(Own@()) + N)\n", "a call reaches `hook`"),
    "late_constraint": ("#include <vector_types.h>\ntemplate <bool> struct If@ {}; template <> struct If@<true> { typedef int t; };\n", "template <class T> __device__ int w@(T, ...) { return 1; }\ntemplate <class T> __device__ int g@(T t) { return w@(t, 0); }\ntemplate <class T, typename If@<sizeof(T) == 16>::t = 0> __device__ int w@(T, int) { return 2; }\n#define V@ (g@(float4()) + N)\n", "could call `w`"),
    "late_using": ("struct Tag@ {};\nnamespace lib@ { inline __device__ int w@(Tag@, int) { return 2; } }\n", "template <class T> __device__ int w@(T, long) { return 1; }\ntemplate <class T> __device__ int g@(T t) { return w@(t, 0); }\nusing lib@::w@;\n#define V@ (g@(Tag@()) + N)\n", "could call `w`"),
    "inner_namespace": ("struct Tag@ {};\n", "__device__ int w@(Tag@) { return 2; }\nnamespace in@ { template <class T> __device__ int w@(T) { return 1; } __device__ int g() { return w@(Tag@()); } }\n#define V@ (in@::g() + N)\n", "hides the source's outer one"),
    "inner_anonymous": ("struct Tag@ {};\n", "__device__ int w@(Tag@) { return 2; }\nnamespace { template <class T> __device__ int w@(T) { return 1; } __device__ int g@() { return w@(Tag@()); } }\n#define V@ (g@() + N)\n", "hides the source's outer one"),
    "using_list": ("inline __device__ int f@(int) { return 1; }\nnamespace lib@ { inline __device__ int f@(double) { return 2; } struct G@; }\n", "using lib@::G@, lib@::f@;\n#define V@ (f@(1) + N)\n", "`f` too"),
    "friend": ("struct Peek@ { template <class T> static __device__ auto at(int) -> decltype(T::secret + 0) { return 1; } template <class T> static __device__ int at(long) { return 2; } };\n", "class Own@ { friend struct Peek@; static constexpr int secret = 0; };\n#define V@ (Peek@::at<Own@>(0) + N)\n", "`Peek` too"),
    "home_hook": ("namespace lib@ { struct Tag {}; }\nnamespace user@ {\n" + _FALLBACK + _CALL + "}\n", "namespace lib@ { __device__ int hook@(Tag, int) { return 2; } }\n#define V@ (user@::call@(lib@::Tag()) + N)\n", "could call `hook`"),
    "home_type": ("namespace lib@ { template <class T> __device__ int hook@(T, int) { return 2; } }\nnamespace user@ {\n" + _FALLBACK + _CALL + "}\n", "namespace lib@ { struct Own {}; }\n#define V@ (user@::call@(lib@::Own()) + N)\n", "a call reaches `hook`"),
    "home_directive": ("namespace lib@ { namespace in { inline __device__ int f@(int) { return 1; } } }\n", "namespace lib@ { using namespace in; __device__ int f@(double) { return 2; } __device__ int g@() { return f@(1); } }\n#define V@ (lib@::g@() + N)\n", "`f` too"),
    "home_by_a_macro": ("namespace lib@ { inline __device__ int f() { return 1; } }\n#define END@ }\n", "namespace lib@ { __device__ int g@() { return f(); } END@\n__device__ int h@() { return N; }\n#define V@ h@()\n", "has no partner"),
    "function_name": ("", "__device__ int f@() { return sizeof(__func__); }\n#define V@ (f@() + N)\n", "__func__ would show"),
    "printed_name": ("template <class T> __device__ int show@() { return printf(\"%s\", __PRETTY_FUNCTION__); }\n", "struct Own@ {};\n#define V@ (show@<Own@>() + N)\n", "shows the variant's namespace"),
    "name_as_number": ("template <int (*F)()> __device__ int id@() { return sizeof(__PRETTY_FUNCTION__); }\n", "__device__ int f@() { return N; }\n#define V@ id@<f@>()\n", "__PRETTY_FUNCTION__ could show"),
    "mutable_member": ("struct M@ { mutable int n; };\n__device__ const M@ m@{};\n", "#define V@ (m@.n += N)\n", "share the variable `m`"),
    "const_nearby": ("#define FIXED@ const\ntemplate <const int W> __device__ int n@;\n", "#define V@ (n@<1> += N)\n", "share the variable `n<1>`"),
    "byte_in_cuda": ("namespace app@ { namespace cuda { __device__ char n[1]; } }\n", "#define V@ (app@::cuda::n[0] += N)\n", "share the variable `app::cuda::n`"),
    "local_using": ("struct Tag@ {};\n", "namespace in@ { template <class T> __device__ int w@(T) { return 1; } }\n__device__ int w@(Tag@) { return 2; }\n__device__ int g@() { using in@::w@; return w@(Tag@()); }\n#define V@ (g@() + N)\n", "hides the source's outer one"),
    "late_for_a_variable": ("struct Tag@ {};\n", "template <class T> __device__ constexpr int w@(T) { return 1; }\ntemplate <class T> constexpr int v@ = w@(T());\n__device__ constexpr int w@(Tag@) { return 2; }\n#define V@ (v@<Tag@> + N)\n", "could call `w`"),
    "toolkits_max": ("namespace lib@ { inline __device__ float max(float a, float b) { return a; }\ntemplate <class A> __device__ int even(A a) { return max(a, 3) / 2 * 2; } }\n", "enum { T@ = 5 };\n#define V@ (lib@::even(T@) + N)\n", "a call reaches `max`"),
    "namespace_by_a_macro": ("#define IN@ namespace lib@ {\n#define OUT@ }\ntemplate <class T> __device__ int hook@(T, int) { return 2; }\nIN@\n" + _FALLBACK + _CALL + "OUT@\n", "struct Own@ {};\n#define V@ (lib@::call@(Own@()) + N)\n", "a call reaches `hook`"),
    "hook_by_a_macro": ("#define MAKE@(f) template <class T> __device__ int f(T, int) { return 2; }\n" + _FALLBACK + _CALL + "MAKE@(hook@)\n", "struct Own@ {};\n#define V@ (call@(Own@()) + N)\n", "a call reaches `hook`"),
    "namesake_inside": ("namespace math@ { inline __device__ int f@(int) { return 1; } }\n", "namespace app@ { namespace math@ {} }\nusing namespace math@;\n__device__ int f@(double) { return 2; }\n#define V@ (f@(1) + N)\n", "`f` too"),
    "quoted_home": ("#define SIZE@(x) (sizeof(#x) + (x))\nnamespace lib@ {}\n", "namespace lib@ { constexpr int W@ = N; }\n__device__ int f@() { return SIZE@(lib@::W@); }\n#define V@ f@()\n", "how merging rewrites"),
    "static_past_assembly": ('inline __device__ int next@(int i) { static int n[8]; int v = n[i]; asm volatile("{\\n.reg .pred p;\\n}\\n" ::: "memory"); n[i] = v + 1; return v; }\n', "#define V@ (next@(*out) + N)\n", "share the variable"),
    "set_by_the_host": ("__constant__ const volatile int n@ = 0;\n", "#define V@ (n@ + N)\n", "share the variable `n`"),
    "late_with_arguments": ("struct Tag@ {};\n", "template <int W, class T> __device__ int w@(T) { return 1; }\ntemplate <class T> __device__ int g@(T t) { return w@ < 4 > (t); }\ntemplate <int W> __device__ int w@(Tag@) { return 2; }\n#define V@ (g@(Tag@()) + N)\n", "could call `w`"),
    "marked_lambda": (_FALLBACK + _CALL + "template <class T> __device__ int hook@(T, int) { return 2; }\n", "__device__ int f@() { return call@([] __attribute__((unused)) () {}); }\n#define V@ (f@() + N)\n", "a call reaches `hook`"),
    "both_anonymous": ("inline __device__ int f@(int) { return 1; }\nnamespace { __device__ inline int f@(double) { return 2; } }\n", "namespace { __device__ int g@() { return f@(1); } }\n#define V@ (g@() + N)\n", "both have an anonymous namespace"),
    "strong_typedef": ("namespace lib@ { inline __device__ int hook@(long) { return 1; }\ntemplate <class T> __device__ int call(T t) { return hook@(t); }\ntemplate <class T> struct X { __device__ operator int() const { return 0; } }; }\ninline __device__ int hook@(int) { return 2; }\n", "struct Own@ {};\n#define V@ (lib@::call(lib@::X<Own@>()) + N)\n", "a call reaches `hook`"),
    "name_beside_an_assert": ("template <class T> __device__ int id@() { constexpr int n = sizeof(__PRETTY_FUNCTION__); static_assert(n > 0, \"\"); return n; }\n", "struct Own@ {};\n#define V@ (id@<Own@>() + N)\n", "__PRETTY_FUNCTION__ could show"),
    "temporary": ("__device__ int&& q@ = 3;\n", "#define V@ (q@ += N)\n", "share the variable"),
    "reopened_inside": ("struct Tag@ {};\n", "__device__ int w@(Tag@) { return 2; }\nnamespace in@ { template <class T> __device__ int w@(T) { return 1; } __device__ int g(); }\n__device__ int in@::g() { return w@(Tag@()); }\n#define V@ (in@::g() + N)\n", "hides the source's outer one"),
    "max_in_a_home": ("namespace lib@ { inline __device__ float max(float a, float b) { return a; } }\n", "enum { T@ = 5 };\nnamespace lib@ { __device__ int g@() { return max(T@, 3) / 2 * 2; } }\n#define V@ (lib@::g@() + N)\n", "a call reaches `max`"),
    "marked_namespace": ("inline __device__ int f@(int) { return 1; }\n", "namespace [[maybe]] a@ { __device__ int f@(double) { return 2; } }\nusing namespace a@;\n#define V@ (f@(1) + N)\n", "cannot tell what this declares"),
    "braced_argument": ("struct Tag@ {}; struct P@ { int a, b; };\nnamespace lib@ { template <class T> __device__ int hook@(T, P@) { return 1; }\ntemplate <class T> __device__ int call(T t) { return hook@(t, {1, 2}); } }\n", "__device__ int hook@(Tag@, P@) { return 2; }\n#define V@ (lib@::call(Tag@()) + N)\n", "could call `hook`"),
    "pasted_call": ("#define GLUE@(a, b) a##b\nstruct Tag@ {};\nnamespace lib@ { template <class T> __device__ int GLUE@(ho, ok@)(T, long) { return 1; }\ntemplate <class T> __device__ int call(T t) { return GLUE@(ho, ok@)(t, 0); } }\n", "__device__ int hook@(Tag@, int) { return 2; }\n#define V@ (lib@::call(Tag@()) + N)\n", "could call `hook`"),
    "also_a_class": ("namespace other@ { struct hook@; }\n" + _FALLBACK + _CALL + "template <class T> __device__ int hook@(T, int) { return 2; }\n", "struct Own@ {};\n#define V@ (call@(Own@()) + N)\n", "a call reaches `hook`"),
    "also_a_macro": ("#ifdef NO_HOOKS\n#define hook@(t, n) 0\n#endif\n" + _FALLBACK + _CALL + "template <class T> __device__ int hook@(T, int) { return 2; }\n", "struct Own@ {};\n#define V@ (call@(Own@()) + N)\n", "a call reaches `hook`"),
    "hook_in_a_macro": ("#define HOOKS@ template <class T> __device__ int hook@(T, int) { return 2; }\n" + _FALLBACK + _CALL + "HOOKS@\n", "struct Own@ {};\n#define V@ (call@(Own@()) + N)\n", "a call reaches `hook`"),
    "operator_in_a_macro": ("#define OPERATORS@ template <class T> __device__ auto operator%(T, int) -> decltype(T::own@ + 0) { return 2; }\nnamespace lib@ { template <class T> __device__ int operator%(T, long) { return 1; }\ntemplate <class T> __device__ int call(T t) { return t % 0; } }\nOPERATORS@\n", "struct Own@ { int own@; };\n#define V@ (lib@::call(Own@()) + N)\n", "a call reaches `operator%`"),
    "global_call": ("namespace a@ { inline __device__ int f@(long) { return 1; } }\nnamespace b@ { inline __device__ int f@(int) { return 2; } }\nusing namespace a@;\n", "using namespace b@;\n__device__ int g@() { return ::f@(0); }\n#define V@ (g@() + N)\n", "`::f` would not follow"),
    "home_call": ("namespace a@ { inline __device__ int f@(long) { return 1; } }\nnamespace b@ { inline __device__ int f@(int) { return 2; } }\nnamespace lib@ { using namespace a@; }\n", "namespace lib@ { using namespace b@; }\n__device__ int g@() { return lib@::f@(0); }\n#define V@ (g@() + N)\n", "`lib::f` would not follow"),
    "headers_shared_array": ("__shared__ int s@[64];\n", "__device__ int f@(int i) { extern __shared__ int s@[]; s@[i] = N; return s@[1]; }\n#define V@ f@(*out)\n", "`s` too"),
    "aligned_by_its_type": ("template <class T> __device__ int at@(int i) { extern __shared__ __align__(sizeof(T)) char s@[]; return s@[i]; }\n", "#define V@ at@<char[16 * (N == 1 ? 8 : 2)]>(*out)\n", "the alignment of `s` may depend"),
    "operator": ("struct A@ { __device__ operator int() const { return 1; } };\ninline __device__ int operator+(A@, A@) { return 7; }\nnamespace lib@ { struct B { __device__ operator int() const { return 1; } }; }\ninline __device__ int operator+(lib@::B, lib@::B) { return 7; }\n", "struct C@ {};\n__device__ int operator+(C@, C@) { return 0; }\n#define V@ (lib@::B() + lib@::B() + N)\n", "k.cu:3: a free operator"),
}  # fmt: skip
# The same, for what looks like those and may be merged.
HARMLESS = {
    "home": ("namespace lib@ { inline __device__ int min(int, int) { return 7; } struct T { int x; }; }\n", "constexpr int outer@ = 3;\nnamespace lib@ { __device__ int f@(T t) { return min(t.x, N) + outer@; } }\n#define V@ lib@::f@({1})\n"),
    "nested_home": ("namespace a@ { constexpr int X = 1; namespace b { constexpr int X = 2, Y = 3; } }\n", "namespace a@ { constexpr int Z@ = N;\nnamespace b { __device__ int f@() { return X + Y + Z@; } }\nnamespace mine { constexpr int W = X; } }\nnamespace a@::b { constexpr int U@ = a@::mine::W + ::a@::Z@; }\n#define V@ (a@::b::f@() + a@::b::U@)\n"),
    "used_home": ("namespace lib@ { constexpr int X@ = 1; }\nnamespace other@ { constexpr int Y@ = 2; }\n", "namespace lib@ { using namespace other@; struct Own@ { int x = X@ + Y@ + N; }; }\n__device__ int f@() { using namespace lib@; return Own@().x + X@; }\n#define V@ f@()\n"),
    "overloads": ("#include <vector_types.h>\ninline __device__ int d@(int2 a) { return 1; }\ninline __device__ int l@(int2 a) { return d@(a); }\ninline __device__ int d@(int3 a) { return 2; }\n#if 0\nint l@(Gone); int gone@(Gone); void f() { gone@(0); } int gone@(Gone, int);\n#endif\n", "enum { T@ = N };\n#define V@ (l@(int2()) + T@)\n"),
    "header_operator": ("template <class T> struct Vec@ { T x; };\ntemplate <class T> __device__ int operator+(Vec@<T>, Vec@<T>) { return 4; }\n", "struct Own@ {};\n#define V@ (Vec@<Own@>() + Vec@<Own@>() + N)\n"),
    "own_friend": ("", "struct Own@ { friend __device__ int get@(Own@) { return N; } };\n#define V@ get@(Own@())\n"),
    "wrapper": ("", "namespace in@ { __device__ int f@() { return N; } }\n__device__ int f@() { return in@::f@(); }\n#define V@ f@()\n"),
    "aligned_table": ("__device__ const __align__(16) int t@[4] = {1, 5, 7, 9};\n", "#define V@ (t@[*out] + N)\n"),
    "static_table": ("inline __device__ int at@(int i) { static constexpr int t[4] = {1, 5, 7, 9}; return t[i]; }\n", "#define V@ (at@(*out) + N)\n"),
    "block_reduction": ("inline __device__ int sum@(int v) { __shared__ int s[32]; s[threadIdx.x & 31] = v; __syncthreads(); return s[0] + s[5]; }\n", "__device__ int f@(int* p) { __shared__ int t[N * 64]; t[threadIdx.x] = p[1]; return sum@(*p) + t[threadIdx.y]; }\n#define V@ f@(out)\n"),
    "asserted_home": ("namespace lib@ {}\n", "namespace lib@ { constexpr int W@ = N; }\n__device__ int f@(int x) { assert(x < lib@::W@); return 1; }\n#define V@ f@(*out)\n"),
    "inner_directive": ("", "namespace app@ { namespace in@ { constexpr int X = N; } using namespace in@; constexpr int Y = X; }\n#define V@ app@::Y\n"),
    "macro_called_t": ("__device__ const int t@[4] = {1, 5, 7, 9};\n", "__device__ int f@(int i) { return t@[i]; }\n#define T float\n#define empty 1\n#define V@ (f@(*out) + N)\n"),
    "static_in_c": ("", 'extern "C" __device__ int f@() { static int n; return n += N; }\n#define V@ f@()\n'),
    "loop": ("inline __device__ float ramp@(float x, int n) { for (int i = 0; i < n; ++i) x += 0.1f * i; return x; }\n", "#define V@ __float_as_int(ramp@(*out, N + 5))\n"),
    "loop_beside_an_operator": ("struct P@ {};\ninline __device__ int operator+(P@, P@) { return 1; }\ninline __device__ int sum@(int* p, int n) { int s = 0; while (n--) s += p[n]; return s; }\n", "#define V@ (sum@(out, *out) + N)\n"),
    "power": ("", "#define V@ (int(pow(double(*out), double(out[1]))) + N)\n"),
}  # fmt: skip
# Headers that are read twice, around a change of what they test.
_TWICE = '#include "twice.h"\n#undef V@\n#define V@ 2\n{}#include "twice.h"\n'
_SETS = "#undef V@\n#define V@ (N + 4)\n"
REREADS = [
    ("#define W@\n#pragma once\n" + _SETS, _TWICE.format("")),
    ("#if N > 1\n#pragma once\n#endif\n" + _SETS, _TWICE.format("")),
    ('_Pragma("once")\n' + _SETS, _TWICE.format("")),
    ("#ifndef G@\n#define G@\n" + _SETS + "#endif\n", _TWICE.format("#undef G@\n")),
    ("#ifndef G@\n#define G@\n" + _SETS + "#endif\n", _TWICE.format("#if N == 1\n#undef G@\n#endif\n")),
    ("#pragma once\n#ifndef G@\n#define G@\n" + _SETS + "#endif\n", _TWICE.format("#undef G@\n")),
    ("#ifndef N\n#define N 4\n#endif\n", "#include \"twice.h\"\n#define V@ N\n"),
]  # fmt: skip
