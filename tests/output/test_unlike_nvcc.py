"""The warnings for what NVRTC silently builds otherwise than nvcc."""

from pathlib import Path

import pytest

from batchjit.output.unlike_nvcc import sizes, templates
from support import HALF, storing

FILL = "template <int N> __global__ void fill(int* p) { *p = N; }\n"
LAUNCH = "#ifndef __CUDACC_RTC__\nvoid run(int* p) { fill<1><<<1, 1>>>(p); }\n#endif\n"


def warnings(run):
    said = run.events("diagnostic")
    return [(Path(each["file"]).name, each["line"], each["message"].split("`")[1]) for each in said]


def dropped(source, header="", built=()):
    files = {
        "k.cu": templates.File(source, True, {"m"}),
        "k.h": templates.File(header, False, {"m"}),
    }
    return list(templates.never_instantiated(files, {"m": set(built)}, set()))


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (FILL, 1),
        ("/* a\n b; */ template <class T> // c; {\nstatic __global__ void\nfill(T (*p)[2]) {}", 3),
        ("template <int N> __global__ void __launch_bounds__(f(N), 2) fill() noexcept {}", 1),
        ("#define A \\\n 1\ntemplate <int N> __launch_bounds__(N) __global__ void fill() {}", 3),
        ("template <int N> __global__ void fill(int*);\n" + FILL, 2),
        (f"#ifndef __CUDACC_RTC__\n{FILL}#endif\n", 2),
        (f"#if 0\n#else\n{FILL}#endif\n", 3),
        (f"#if WIDE\n{FILL}#endif\n{LAUNCH}", 2),
    ],
)
def test_a_template_is_found_however_it_is_written(source, line):
    assert dropped(source, built=["_Z6refillILi1EEvv"]) == [("k.cu", line, "fill")]
    assert dropped(source, built=["_ZN2ns4fillILi1EEEvPi"]) == []


@pytest.mark.parametrize(
    "source",
    [
        f"// {FILL}",
        f"/*\n{FILL}*/",
        f'auto text = R"x(\n{FILL})x";',
        f"#if 0\n{FILL}#endif\n{LAUNCH}",
        f"#if WIDE\n{FILL}#endif\n// fill<1><<<1, 1>>>(p);",
        f"#define MAKE(fill) {FILL}",
        FILL.replace("__global__", "[[maybe_unused]] __global__"),
        "template <int N> struct S {};\n__global__ void fill() {}",
    ],
)
def test_what_is_no_forgotten_template_draws_no_warning(source):
    assert dropped(source) == []


def test_a_plain_kernel_of_the_same_name_does_not_stand_for_a_template():
    assert dropped("__global__ void fill() {}\n" + FILL, built=["_Z4fillv"]) == [
        ("k.cu", 2, "fill")
    ]


def test_a_headers_template_counts_only_if_it_is_launched():
    assert dropped("", FILL) == []
    assert dropped(LAUNCH, FILL) == dropped("", FILL + LAUNCH) == [("k.h", 1, "fill")]


def test_only_the_first_use_of_a_type_in_device_code_counts():
    text = "// int_fast16_t\n#ifndef __CUDACC_RTC__\nint_fast16_t a;\n#else\nstd::int_fast16_t b;\n"
    text += "#endif\nint_fast16_t c; int_fast8_t d; my_int_fast32_t e;\nuint_fast32_t f; alignas(std::max_align_t) char g;"
    assert [(line, said.split(";")[0]) for line, said in sizes.differing(text, sizes.HEADERS)] == [
        (5, "`int_fast16_t` has 2 bytes under NVRTC, and 8 under nvcc and on the host"),
        (8, "`uint_fast32_t` has 4 bytes under NVRTC, and 8 under nvcc and on the host"),
    ]


@pytest.mark.slow
def test_one_instantiation_anywhere_in_the_build_is_enough(project):
    project.write(
        "k.cu", storing(1) + FILL + "#if V == 2\ntemplate __global__ void fill<2>(int*);\n#endif"
    )
    one = "[modules.a]\nsources = 'k.cu'\nmatrix.V = [1]\n"
    project.manifest(one)
    assert warnings(project.build()) == [("k.cu", 2, "fill")]
    project.manifest(one.replace("[1]", "[1, 2]"))
    assert warnings(project.build()) == []
    project.manifest(one + "[modules.b]\nsources = 'k.cu'\nkernels = ['fill<7>']\n")
    assert warnings(project.build()) == warnings(project.build("--module", "a")) == []


@pytest.mark.slow
def test_among_many_headers_they_follow_each_edit(project):
    for number in range(20):
        project.write(f"{number}.h", "")
    project.write("7.h", FILL)
    project.write("k.cu", "".join(f'#include "{n}.h"\n' for n in range(20)) + storing(1))
    project.manifest("[modules.k]\nsources = 'k.cu'")
    assert warnings(project.build()) == []
    project.write("9.h", LAUNCH)
    assert warnings(project.build()) == warnings(project.build()) == [("7.h", 1, "fill")]
    project.write("2.h", "#define fill renamed\n")
    assert warnings(project.build()) == []


def test_inline_code_is_placed_in_the_manifest(project):
    path = project.manifest(f"[modules.k]\ncode = '''\n{storing(1)}{FILL}{LAUNCH}'''")
    line = path.read_text().splitlines().index(FILL.strip()) + 1
    assert warnings(project.build()) == [("batchjit.toml", line, "fill")]


@pytest.mark.slow
def test_they_are_the_same_through_a_pch_on_a_hit_and_plain(project):
    project.write("k.h", "#include <cstdint>\nstruct Cell { int_fast32_t n; };\n" + FILL)
    project.write("k.cu", HALF + '#include "k.h"\n' + storing("V") + LAUNCH)
    project.manifest(
        "options = ['-Werror=all-warnings']\n[modules.k]\nsources = 'k.cu'\nmatrix.V = [1, 2]"
    )
    first, again = project.build("-j", "1"), project.build()
    assert (first.pch["created"], again.compiled) == (1, 0)
    for run in (first, again, project.clean_build()[1]):
        assert warnings(run) == [("k.h", 2, "int_fast32_t"), ("k.h", 3, "fill")]
