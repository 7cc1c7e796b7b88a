"""A PCH must change nothing but the time. Each test compares with a build that has none."""

import os
import resource

import pytest

from support import HALF, READABLE, storing

MATRIX = "[modules.k]\nsources = 'k.cu'\nmatrix.NT = [32, 64, 96, 128]\n"
CUB = """#include <cub/block/block_reduce.cuh>
extern "C" __global__ void sum(const int* in, int* out) {
  using Reduce = cub::BlockReduce<int, NT>;
  __shared__ Reduce::TempStorage storage;
  *out = Reduce(storage).Sum(in[threadIdx.x]);
}
"""


def said(run):
    fields = ("variant", "severity", "file", "line", "message", "detail")
    by_job = sorted(run.events("diagnostic"), key=lambda event: event["job"])
    return [[event[field] for field in fields] for event in by_job]


def build_both_ways(project, *flags, **options):
    run = project.build("-j", "1", *flags, **options)
    outputs, plain = project.clean_build(*flags, **options)
    assert project.outputs() == outputs
    assert said(run) == said(plain)
    assert plain.pch["used"] == 0
    assert not project.leftovers()
    return run


def values(project):
    return [project.value("k", NT=threads) for threads in (32, 64, 96, 128)]


@pytest.mark.slow
def test_sixteen_cub_variants_share_one_pch(project):
    project.write("k.cu", CUB)
    project.manifest(MATRIX.replace("[32, 64, 96, 128]", str([*range(32, 513, 32)])))
    run = project.build("-j", "2", "--arch", "sm_80")
    assert (run.compiled, run.pch["created"], run.pch["resized"]) == (16, 1, 0)
    assert run.pch["used"] >= 12
    built = project.outputs()
    project.manifest(MATRIX.replace("[32, 64, 96, 128]", "[32, 288, 512]"))
    plain = project.clean_build("--arch", "sm_80", "-j", "2")[0]
    del plain["index.json"]
    assert len(plain) == 3 and plain.items() <= built.items()


@pytest.mark.slow
def test_a_small_heap_grows_once_and_the_size_is_remembered(project):
    project.write("k.cu", CUB)
    project.manifest(MATRIX)
    pch = project.build("-j", "1", "--pch-heap", "32MiB").pch
    assert (pch["resized"], pch["created"], pch["used"]) == (1, 1, 3)
    project.write("k.cu", CUB + "// edited\n")
    pch = project.build("-j", "1", "--pch-heap", "32MiB", env={"BATCHJIT_PCH_SIZE": "0"}).pch
    assert (pch["resized"], pch["created"], pch["used"]) == (0, 1, 4)
    assert 32 << 20 < pch["heap_bytes"] < 1 << 30
    # Another library has no such history, and learns the size from the PCH in the cache.
    project.write("k.cu", CUB + "// edited again\n")
    project.manifest(MATRIX, READABLE.replace('"test"', '"other"'))
    pch = project.build("-j", "1", "--pch-heap", "32MiB").pch
    assert (pch["resized"], pch["created"], pch["used"]) == (0, 0, 4)


DEPENDENT = {
    "if": "#if NT > 64\n#define ANSWER 2\n#else\n#define ANSWER 1\n#endif\n",
    "code": "constexpr int ANSWER = 1 + (NT > 64);\n",
    "pasting": "#define CAT(a, b) a##b\n#if CAT(N, T) > 64\n#define ANSWER 2\n#else\n#define ANSWER 1\n#endif\n",
    "stringizing": "#define S(x) #x\n#define TEXT(x) S(x)\nconstexpr char first = TEXT(NT)[0];\nconstexpr int ANSWER = first == '9' || first == '1' ? 2 : 1;\n",
    "silenced": "#pragma nv_diag_suppress 55\n#define S(x) #x\n#define TEXT(x) S(x)\nconstexpr int ANSWER = 1 + (TEXT(NT)[0] == '9' || TEXT(NT)[0] == '1');\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("how", DEPENDENT)
def test_only_the_includes_above_a_dependent_header_are_shared(project, how):
    project.write("cfg.h", DEPENDENT[how])
    project.write("k.cu", HALF + '#include "cfg.h"\n' + storing("ANSWER"))
    project.manifest(MATRIX)
    run = build_both_ways(project)
    assert values(project) == [1, 1, 2, 2]
    assert (run.pch["created"], run.pch["used"]) == (1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("options", ['"--pre-include=cfg.h"', '"-include", "cfg.h", "-w"'])
def test_a_dependent_pre_include_is_not_shared(project, options):
    project.write("cfg.h", DEPENDENT["if"])
    project.write("k.cu", HALF + storing("ANSWER"))
    project.manifest(f"options = [{options}]\n" + MATRIX)
    assert build_both_ways(project).pch["used"] == 0
    assert values(project) == [1, 1, 2, 2]


@pytest.mark.slow
def test_a_header_that_only_mentions_the_macro_is_shared(project):
    project.write("cfg.h", "#ifndef NT\n#define NT 1\n#endif\n#define TWICE (2 * NT)\n" + HALF)
    head = '// A comment.\n#define EARLY 1 /* with\n a comment */\n#if EARLY\n#include "cfg.h"\n#endif\n'
    project.write("k.cu", head + 'extern "C" {\n' + storing("TWICE * 100 + __LINE__") + "}\n")
    project.manifest(MATRIX)
    assert build_both_ways(project).pch["used"] == 4
    assert values(project) == [6408, 12808, 19208, 25608]


@pytest.mark.slow
def test_an_undefined_macro_is_not_taken_for_a_defined_one(project):
    project.write(
        "cfg.h", HALF + "#ifdef FAST\n#define ANSWER 2\n#else\n#define ANSWER 1\n#endif\n"
    )
    project.write("k.cu", '#include "cfg.h"\n' + storing("ANSWER * 1000 + NT"))
    project.manifest(MATRIX + "matrix.FAST = [true, false]")
    assert build_both_ways(project).pch["created"] == 2
    assert [project.value("k", NT=32, FAST=fast) for fast in ("true", "false")] == [2032, 1032]


TWO_MODULES = """
    [modules.a]
    sources = 'a.cu'
    matrix = { ELEM = ['int', 'long'], NT = [1, 2] }
    [modules.b]
    sources = 'b.cu'
    matrix = { PER_THREAD = [3, 4], NT = [1, 2] }
"""


@pytest.mark.slow
@pytest.mark.parametrize(("merge", "used"), [("false", 8), ("2", 4 + 2)])
def test_modules_with_other_matrix_keys_share_a_pch(project, merge, used):
    lacks = "#ifdef {}\n#error it is the other module's\n#endif\n"
    project.write("a.cu", HALF + storing("sizeof(ELEM) * 10 + NT") + lacks.format("PER_THREAD"))
    project.write("b.cu", HALF + storing("PER_THREAD * 10 + NT") + lacks.format("ELEM"))
    project.manifest(f"merge = {merge}\n" + TWO_MODULES)
    pch = build_both_ways(project).pch
    assert (pch["created"], pch["used"]) == (1, used)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "options", "for_a", "for_b"),
    [
        ("#define HAS(x) defined(PER_##x)\n#if HAS(THREAD)\n#define V 1\n#else\n#define V 2\n#endif\n", "", 2, 1),
        ("#ifndef PER_THREAD\n#define PER_THREAD 9\n#endif\n#define V PER_THREAD\n", "", 9, 3),
        ("#undef PER_THREAD\n#define PER_THREAD 9\n#define V PER_THREAD\n", "", 9, 9),
        ("#ifdef PER_THREAD\nconstexpr int V = PER_THREAD;\n#else\nconstexpr int V = 9;\n#endif\n", "", 9, 3),
        ("#define V PER_THREAD\n", "'-w', '-DPER_THREAD=9'", 9, 3),
    ],
    ids=["pasted", "default", "replaced", "expanded", "in the options"],
)  # fmt: skip
def test_a_key_of_one_module_that_a_header_can_notice(project, header, options, for_a, for_b):
    project.write("cfg.h", HALF + header)
    for name in "ab":
        project.write(f"{name}.cu", '#include "cfg.h"\n' + storing("V"))
    project.manifest(f"options = [{options}]\n" + TWO_MODULES)
    assert build_both_ways(project).pch["used"] >= 3
    assert project.value("a", ELEM="long", NT=2) == for_a
    assert project.value("b", PER_THREAD=3, NT=2) == for_b


@pytest.mark.slow
def test_sources_share_a_pch_only_if_their_includes_are_the_same_files(project):
    project.write("include/cfg.h", HALF + "#define ANSWER 1\n")
    project.write("z/cfg.h", HALF + "#define ANSWER 2\n")
    for folder in "xyz":
        project.write(f"{folder}/{folder}.cu", '#include "cfg.h"\n' + storing("ANSWER"))
    project.manifest(
        "include_dirs = 'include'\n[modules.k]\nsources = '*/*.cu'\neach_source = true\nmatrix.NT = [1, 2]"
    )
    pch = build_both_ways(project).pch
    assert (pch["created"], pch["used"]) == (2, 6)
    # y used the PCH that x made, and must still notice a header that appears beside it.
    project.write("y/cfg.h", "#define ANSWER 3\n")
    assert project.build().compiled == 2
    assert [project.value("k", source=name, NT=1) for name in "xyz"] == [1, 3, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "size"),
    [
        ("#pragma pack(push, 1)\n", 65),
        ("#pragma pack(16)\n", 80),
        ("#define DO(x) _Pragma(#x)\nDO(pack(8))\n", 72),
        ("# /* a\n b */ pra\\\ngma pack(2)\n", 66),
        ('#define PACK \\\n _Pragma("pack(4)")\nPACK\n', 68),
        ('/*\n#define */ _Pragma("pack(2)")\n', 66),
        ('static_assert(1, R"(\n#define )"); _Pragma("pack(2)")\n', 66),
        ("#pragma ide x\n#pragma \\\n pack(8)\n", 72),
    ],
)
def test_an_open_pragma_pack_is_kept(project, header, size):
    project.write("pack.h", header)
    body = "struct alignas(64) A {}; struct S { char a; A b; };\n" + storing("sizeof(S)")
    project.write("k.cu", HALF + '#include "pack.h"\n' + body)
    project.manifest(MATRIX)
    build_both_ways(project)
    assert values(project) == [size] * 4


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "'--diag-suppress=161'", "'-w'"])
def test_unexpanded_macros_and_pragmas_that_the_compiler_ignores_keep_the_pch(project, options):
    header = r"""
        #define NEVER _Pragma("pack(1)")
        #define NOR_THIS(x) \
            _Pragma("nv_mma_throughput") _Pragma("pack(2)") x
        #pragma ide diagnostic ignored "Simplify"
        #pragma region \
            loops
        _Pragma("clang loop unroll(full)")
    """
    project.write("lib.h", header + HALF)
    project.write("k.cu", '#include "lib.h"\n' + storing("NT"))
    project.manifest(f"options = [{options}]\n" + MATRIX)
    assert build_both_ways(project).pch["used"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "__device__ void external() {}\n"])
@pytest.mark.parametrize("scope", ["static {}", "namespace {{ {} }}"])
def test_static_symbols_are_named_after_their_own_source(project, first, scope):
    function = scope.format("__device__ __noinline__ int f() { static int n; return ++n; }")
    project.write("h.h", f"{HALF}{first}{function}\n")
    for name in ("a", "bb"):
        project.write(f"{name}.cu", '#include "h.h"\n' + storing("f() + NT"))
    project.manifest(MATRIX.replace("'k.cu'", "'*.cu'\neach_source = true"))
    assert build_both_ways(project).pch["used"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    "above", ["", '#include "twin.h"\n', '#if __has_include("twin.h")\n#endif\n' + HALF]
)
def test_a_pragma_once_header_is_read_once_under_another_name_too(project, link, above):
    once = "#pragma once\n#ifdef V\n#undef V\n#define V 2\n#else\n#define V 1\n#endif\n"
    link(project.write("once.h", once + HALF), project.root / "twin.h")
    project.write("k.cu", f'#include "once.h"\n{above}struct S;\n#include "twin.h"\n{storing("V")}')
    project.manifest(MATRIX)
    build_both_ways(project)
    assert values(project) == [1] * 4


@pytest.mark.slow
def test_two_names_of_a_header_keep_the_pch_if_both_are_in_it(project):
    (project.root / "twin.h").symlink_to(project.write("once.h", "#pragma once\n" + HALF))
    project.write("k.cu", f'#include "once.h"\n#include "twin.h"\n{storing(1)}')
    project.manifest(MATRIX)
    assert build_both_ways(project).pch["used"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("text", ["", "#pragma once\n"])
def test_two_headers_with_the_same_text_keep_the_pch(project, text):
    project.write("above.h", text)
    project.write("below.h", text)
    project.write("k.cu", f'{HALF}#include "above.h"\nstruct S;\n#include "below.h"\n{storing(1)}')
    project.manifest(MATRIX)
    assert build_both_ways(project).pch["used"] == 4


@pytest.mark.slow
def test_base_file_names_each_source(project):
    project.write("base.h", HALF + "constexpr int LENGTH = sizeof(__BASE_FILE__);\n")
    for name in ("a", "bb", "ccc"):
        project.write(f"{name}.cu", '#include "base.h"\n' + storing("LENGTH"))
    project.manifest("[modules.k]\nsources = '*.cu'\neach_source = true")
    build_both_ways(project)
    assert [project.value("k", source=name) for name in ("a", "bb", "ccc")] == [5, 6, 7]


@pytest.mark.slow
def test_a_specialization_below_the_includes_is_seen(project):
    header = """struct Tag {};
        template <class T> __device__ int pick(T, long) { return 1; }
        template <class T> __device__ int call(T tag) { return pick(tag, 0); }
        inline __device__ int answer() { return call(Tag()); }
    """
    project.write("late.h", HALF + header)
    project.write(
        "k.cu",
        '#include "late.h"\n__device__ int pick(Tag, int) { return 2; }\n' + storing("answer()"),
    )
    project.manifest(MATRIX)
    assert build_both_ways(project).pch["used"] == 4


@pytest.mark.slow
def test_warnings_are_the_same_for_every_variant(project):
    project.write("noisy.h", HALF + "__device__ void f() { int in_header; }\n")
    project.write("k.cu", '\n#include "noisy.h"\n\n' + storing("NT; int in_source"))
    project.manifest(MATRIX)
    run = build_both_ways(project)
    assert run.pch["used"] == 4
    assert [(each[2].rpartition("/")[2], each[3]) for each in said(run)] == [
        ("noisy.h", 2),
        ("k.cu", 4),
    ] * 4


@pytest.mark.slow
@pytest.mark.parametrize("place", ["header", "source"])
def test_a_redefined_macro_warns_only_where_it_would(project, place):
    project.write("cfg.h", HALF + "#define NT 64\n" * (place == "header"))
    project.write(
        "k.cu", '#include "cfg.h"\n' + "#define NT 64\n" * (place == "source") + storing("NT")
    )
    project.manifest(MATRIX)
    assert [each[0]["NT"] for each in said(build_both_ways(project))] == ["32", "96", "128"]


@pytest.mark.slow
def test_errors_are_the_same_and_show_nothing_injected(project):
    project.write("k.cu", HALF + '\nstatic_assert(NT % 64 == 0, "odd");\n' + storing("NT"))
    project.manifest(MATRIX)
    run = project.build("-j", "1", "--keep-going", status=1)
    assert said(run) == said(project.build("--no-cache", "--no-pch", "--keep-going", status=1))
    assert [each[3] for each in said(run)] == [3, 3]
    assert run.pch["used"] == 2
    assert "__batchjit" not in run.stdout + run.stderr


@pytest.mark.slow
def test_debug_builds_are_the_same(project):
    project.write("k.cu", HALF + storing("NT + __half2int_rn(__float2half(*out))"))
    project.manifest("debug = 'full'\n" + MATRIX, READABLE.replace("compute_80", "sm_80"))
    assert build_both_ways(project).pch["used"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "setting"),
    [
        (storing("NT"), ""),
        ('#include "small.h"\n' + storing("NT"), ""),
        (HALF + storing("NT"), "pch = false\n"),
    ],
)
def test_no_pch_where_it_does_not_pay_or_is_off(project, source, setting):
    project.write("small.h", "#define SMALL 1\n")
    project.write("k.cu", source)
    project.manifest(setting + MATRIX)
    assert project.build().pch["created"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["", "std_headers = false\n", "debug = 'lines'\n"])
def test_many_light_compiles_share_the_compilers_own_header(project, setting):
    project.write("small.h", "constexpr int V = NT;\n")
    project.write("k.cu", '#include "small.h"\n' + storing("V + __LINE__"))
    project.manifest(setting + MATRIX.replace("[32, 64, 96, 128]", str([*range(16)])))
    pch = build_both_ways(project).pch
    assert (pch["created"], pch["used"], project.value("k", NT=15)) == (1, 16, 17)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "size", "flags"),
    [(resource.RLIMIT_FSIZE, 3 << 20, []), (resource.RLIMIT_AS, 1500 << 20, ["--pch-heap", "64G"])],
    ids=["full disk", "address space"],
)
def test_no_pch_trouble_fails_a_build(project, limit, size, flags):
    project.write("k.cu", HALF + storing("NT"))
    project.manifest(MATRIX)
    project.build(*flags, preexec_fn=lambda: resource.setrlimit(limit, (size, size)))
    assert values(project) == [32, 64, 96, 128]


@pytest.mark.slow
def test_a_pch_is_deleted_when_its_jobs_are_done(project):
    project.write("k.cu", HALF + storing("NT"))
    project.manifest(MATRIX)
    most = 0
    with project.start("build", "--json", "-j", "1", "--arch", "75 80 86 89") as process:
        for line in process.stdout:
            most = max(most, len(list(project.scratch.glob("*/*.pch"))))
            if '"fatbin"' in line:
                assert not list(project.scratch.glob("*/*.pch"))
    assert (process.returncode, most > 0) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "setting", "expression"),
    [
        ("", "", "(assert(*out), 1)"),
        (
            "#if 0 /* a\n b */ || defined(FL\\\nAG)\n#define V 2\n#else\n#define V 1\n#endif\n",
            "",
            "V",
        ),
        ("", "options = '-DFLAG=7'\n", "FLAG"),
    ],
    ids=["in NVRTC's own header", "split over lines", "in the options"],
)
def test_a_macro_that_some_variants_lack_is_noticed_wherever_it_is_tested(
    project, header, setting, expression
):
    key = "FLAG" if header or setting else "NDEBUG"
    project.write("cfg.h", HALF + header)
    project.write("k.cu", '#include "cfg.h"\n' + storing(expression))
    project.manifest(
        f"{setting}[modules.k]\nsources = 'k.cu'\nmatrix = {{ {key} = [7, false], NT = [1, 2] }}"
    )
    assert build_both_ways(project).pch["used"] > 0


@pytest.mark.slow
def test_a_macro_that_ends_in_a_backslash_and_a_blank_line(project):
    head = "#ifndef SYNC\n#define SYNC \\\n  __syncthreads(); \\\n\n#define ANSWER 1\n#endif\n"
    project.write(
        "k.cu", head + HALF + "#ifndef ANSWER\n#define ANSWER 2\n#endif\n" + storing("ANSWER")
    )
    project.manifest(MATRIX)
    assert build_both_ways(project).pch["used"] == 4
    assert values(project) == [1] * 4


@pytest.mark.slow
def test_has_include_behind_a_macro_looks_beside_each_source(project):
    project.write("include/has.h", HALF + "#define HAS(x) __has_include(x)\n")
    head = '#include <has.h>\n#if HAS("cfg.h")\n#define V 1\n#else\n#define V 2\n#endif\n' + HALF
    project.write("x/cfg.h", "")
    for folder in "xy":
        project.write(f"{folder}/{folder}.cu", head + storing("V"))
    project.manifest(
        "include_dirs = 'include'\n[modules.k]\nsources = '*/*.cu'\neach_source = true"
    )
    build_both_ways(project)
    assert [project.value("k", source=name) for name in "xy"] == [1, 2]


@pytest.mark.own_process
def test_a_debug_build_with_its_scratch_folder_inside_the_project(project):
    project.write("k.cu", HALF + storing("NT"))
    project.manifest("debug = 'lines'\n" + MATRIX)
    run = project.build("-j", "1", env={"TMPDIR": str(project.root)})
    assert (run.compiled, run.pch["used"]) == (4, 4)


def test_no_pch_when_every_job_can_start_at_once(project):
    project.write("k.cu", HALF + storing("NT"))
    project.manifest(MATRIX)
    assert project.build("-j", "4").pch["created"] == 0
