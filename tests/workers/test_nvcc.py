"""What an nvcc module gives, held against nvcc itself."""

import contextlib
import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from batchjit.toolchain import nvcc
from batchjit_workers.images import elf
from batchjit_workers.images.entries import entries
from support import CONFIGS, NVCC, storing, wait_for

pytestmark = pytest.mark.slow

K = "[modules.k]\nsources = 'k.cu'\n"
NAMED = """
template <class T> __global__ void scale(T* p) { *p *= 3; }
template <class T> static __global__ void hidden(T* p) { *p = 4; }
namespace { __global__ void anonymous(int* p) { *p = 5; } }
static __device__ int counter;
__managed__ int shared;
__constant__ int table[3];
namespace ns { constexpr auto listed_0 = &scale<short>; }
__global__ void reader(int* p) { *p = counter + shared + table[1]; }
static __device__ int twice(int x) { return 2 * x; }
template <int (*F)(int)> static __global__ void apply(int* p) { *p = F(*p); }
void host(float* p) { apply<twice><<<1, 1>>>(nullptr); scale<<<1, 1>>>(p); anonymous<<<1, 1>>>(nullptr); }
"""
# These elements cost cicc time and memory.
MILLION = f"#define T(...) {'__VA_ARGS__ ' * 10}\nint host[] = {{T(T(T(T(T(T(1,))))))}};\n"
LISTED = ["scale<double>", "hidden<int>", "ns::listed_0", "&counter", "&shared", "&table"]


def machine_code(cubin):
    image = elf.Elf(cubin)
    return {name: image.read(name) for name in image.sections if name.startswith(".text.")}


def images(project, module):
    return {str(e.arch): e.image() for e in entries(project.fatbin(module).read_bytes())}


def test_the_example_has_the_machine_code_of_nvcc(new_project, tmp_path):
    example = new_project("example", CONFIGS / "host_code")
    example.build("--arch", "sm_90")
    assert list(example.entry("norms")["kernels"]) == [
        "divide",
        "sum_of_squares<double, 256>",
        "sum_of_squares<float, 256>",
        "sum_of_squares<int, 64>",
    ]
    program, version = nvcc.locate("13")
    assert example.index()["toolchain"]["nvcc"] == "{}.{}".format(*version)
    with open(example.root / "src/norms.cu", "a") as source:
        source.write("template __global__ void sum_of_squares<int, 64>(const int*, int, int*);")
    command = [program, "-cubin", "-arch=sm_90", "-O3", "src/norms.cu", "-o", tmp_path / "own"]
    subprocess.run(command, cwd=example.root, check=True)
    own = machine_code((tmp_path / "own").read_bytes())
    assert machine_code(images(example, "norms")["sm_90"]) == own != {}


def assert_as_nvcc_has_it(project, options, text):
    project.write("k.cu", text)
    project.manifest(f"{K}archs = 'sm_80'\noptions = {json.dumps(options)}")
    project.build()
    command = [nvcc.locate("13")[0], "-cubin", "-arch=sm_80", *options, "k.cu", "-o", "own"]
    subprocess.run(command, cwd=project.root, check=True)
    own = machine_code((project.root / "own").read_bytes())
    assert machine_code(images(project, "k")["sm_80"]) == own


def test_headers_come_in_nvccs_order(with_nvcc, monkeypatch):
    for variable, header in (("CPATH", "library_types.h"), ("CPLUS_INCLUDE_PATH", "cuda/version")):
        with_nvcc.write(f"{variable}/{header}", "#error another CUDA's\n")
        monkeypatch.setenv(variable, str(with_nvcc.root / variable))
    with_nvcc.write("first.h", "#ifdef CUDART_VERSION\n#error too late\n#endif\n#define V 1\n")
    text = "#include <library_types.h>\n#include <cuda/version>\n" + storing("V")
    assert_as_nvcc_has_it(with_nvcc, ["-Xcompiler", "-include,first.h"], text)


def test_macros_are_those_that_nvcc_defines(with_nvcc):
    options = ["-DGONE", "-UGONE", "-UBACK", "-DBACK=1"]
    options += [r"-DA=\"a\"", r'-DB="b\\n"', "-Xcompiler", """-DC='"c c"',-iquote'a b',-DD="1\""""]
    with_nvcc.write("a b/x.h", "#ifdef GONE\n#error\n#endif\n")
    options += ["--options-file", "more"]
    with_nvcc.write("more", "-DE='1'")
    value = "E + BACK + sizeof(A) * 10 + sizeof(B) * 100 + sizeof(C) * 1000 + D * 10000"
    assert_as_nvcc_has_it(with_nvcc, options, '#include "x.h"\n' + storing(value))


@pytest.mark.parametrize(
    "setting",
    [
        "archs = ['sm_80', 'compute_80']",
        "archs = 'sm_80'\ndebug = 'full'",
        "archs = 'sm_80'\ndebug = 'lines'\nlto = true",
        "archs = 'sm_80'\ncode = '__device__ int other;'",
        "archs = 'lto_80'",
    ],
)
def test_kernels_and_variables_are_named_and_nothing_is_added(with_nvcc, setting):
    with_nvcc.write("k.cu", NAMED)
    with_nvcc.manifest(f"{K}kernels = {LISTED}\n{setting}")
    assert with_nvcc.build().events("diagnostic") == []
    kernels = with_nvcc.entry("k")["kernels"]
    assert {*LISTED, "scale<float>", "anonymous", "reader", "apply<&twice>"} <= kernels.keys()
    assert kernels["ns::listed_0"] == "_Z5scaleIsEvPT_"
    assert (kernels["&shared"], kernels["&table"]) == ("shared", "table")
    assert kernels["hidden<int>"].endswith("_Z6hiddenIiEvPT_")
    assert not any("batchjit" in name for name in kernels)
    assert not any(b"__batchjit_name" in image for image in images(with_nvcc, "k").values())


@pytest.mark.parametrize("name", ["scale", "counter", "absent<int>"])
def test_a_name_that_is_no_address_is_an_error_at_the_key(with_nvcc, name):
    with_nvcc.write("k.cu", NAMED)
    manifest = with_nvcc.manifest(f"{K}kernels = ['{name}']")
    said = with_nvcc.build(status=1).events("diagnostic")
    error = next(each for each in said if each["severity"] == "error")
    assert (error["file"], error["line"]) == (str(manifest), 8)
    assert "a variable as &v" in error["hint"]


def test_names_and_values_stay_text(with_nvcc):
    odd = "@a $(b) `c`,'d'"
    with_nvcc.write(f"{odd}/in c,d/v.h", b"\xef\xbb\xbf#define V 100\r\n")
    with_nvcc.write(f"{odd}/beside.h", "#pragma once\nconstexpr int W = 20;\n")
    (with_nvcc.root / odd / "link.h").symlink_to("beside.h")
    includes = '#include <v.h>\n#include "beside.h"\n#include "link.h"\n'
    with_nvcc.write(f"{odd}/k.cpp", includes + storing("V + W + sizeof(TEXT) + max(PAIR) + A + B"))
    with_nvcc.manifest(f"""
        [modules.k]
        sources = "{odd}/k.cpp"
        include_dirs = "{odd}/in c,d"
        defines.TEXT = '"$HOME, `x`"'
        matrix.PAIR = ["1000, 2000"]
        options = ["-DA=10000,B=20000"]
    """)
    with_nvcc.build()
    assert with_nvcc.value("k") == 32131
    assert {path.name for path in with_nvcc.root.iterdir()} == {odd, "batchjit.toml", "build"}


def test_it_links_with_what_nvrtc_made_and_with_the_device_runtime(with_nvcc):
    with_nvcc.manifest("""
        [modules.part]
        compiler = "nvrtc"
        archs = "lto_80"
        code = "__device__ int f() { return 42; }"
    """)
    with_nvcc.build()
    with_nvcc.write("part.ltoir", images(with_nvcc, "part")["lto_80"])
    with_nvcc.write("k.cu", "__device__ int f();\n" + storing("f()"))
    with_nvcc.manifest("""
        [modules.k]
        sources = ["k.cu", "part.ltoir"]
        [modules.nested]
        archs = "sm_80"
        libraries = ["cudadevrt"]
        code = "__global__ void child() {} __global__ void parent() { child<<<1, 1>>>(); }"
    """)
    with_nvcc.build()
    assert with_nvcc.value("k") == 42
    assert list(with_nvcc.entry("nested")["kernels"]) == ["child", "parent"]


def test_debug_info_names_the_real_file_and_the_hosts_flag_gives_none(with_nvcc):
    source = with_nvcc.write("k.cu", storing(1))
    with_nvcc.manifest(f"{K}debug = 'full'\n[modules.j]\nsources = 'k.cu'\noptions = '-g'")
    with_nvcc.build()
    assert f'"{source}"'.encode() in images(with_nvcc, "k")["compute_80"]
    assert not re.search(rb"\.file|debug", images(with_nvcc, "j")["compute_80"])


def test_limits_see_the_spills_and_memory_counts_the_children(with_nvcc):
    with_nvcc.write(
        "k.cu",
        "__global__ void k(float* p) { float v[64];\n#pragma unroll\n"
        "for (int i = 0; i < 64; i++) v[i] = p[i * 7]; __syncthreads();\n#pragma unroll\n"
        "for (int i = 0; i < 64; i++) p[i] = v[63 - i]; }\n" + MILLION,
    )
    with_nvcc.manifest(
        f"{K}archs = 'sm_80'\noptions = ['-maxrregcount', '24']\nlimits.spill_bytes = 0\n"
        "[modules.small]\ncode = '__global__ void k() {}'"
    )
    run = with_nvcc.build("-j1", status=1)
    (error,) = run.events("diagnostic")
    assert "spill" in error["message"]
    peaks = {j["module"]: j["peak_bytes"] for j in run.events("job") if j["kind"] == "compile"}
    assert peaks["k"] > peaks["small"] + (64 << 20)


def test_ctrl_c_ends_cicc_too(with_nvcc):
    with_nvcc.write("k.cu", MILLION)
    with_nvcc.manifest(K)

    def cicc_runs():
        with contextlib.suppress(OSError):
            return any(
                Path(f"/proc/{n}/comm").read_text() == "cicc\n" for n in with_nvcc.processes()
            )

    with with_nvcc.start("build") as process:
        wait_for(cicc_runs)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=30)
    assert (process.returncode, with_nvcc.processes()) == (130, {})
    assert not list(with_nvcc.scratch.iterdir())


def test_messages_of_each_program_have_their_place(with_nvcc):
    with_nvcc.write("v.h", '\n#warning "from GCC"\n')
    with_nvcc.write("k.cu", '#include "v.h"\n\n__global__ void k() { int unused; }\n')
    with_nvcc.manifest(K + "archs = 'sm_80'")
    said = [(d["severity"], d["file"], d["line"]) for d in with_nvcc.build().events("diagnostic")]
    root = with_nvcc.root
    assert said == [("warning", f"{root}/v.h", 2), ("warning", f"{root}/k.cu", 3)]


@pytest.mark.parametrize(
    ("code", "hint", "fix"),
    [
        ("#include <mine.h>", "add its folder to `include_dirs`", "include_dirs = 'inner'"),
        (
            "void f() { auto g = [] __device__ () {}; }",
            'options = ["--extended-lambda"]',
            "options = ['--extended-lambda']",
        ),
        (
            "__global__ void c() {} __global__ void p() { c<<<1, 1>>>(); }",
            'libraries = ["cudadevrt"]',
            "libraries = ['cudadevrt']",
        ),
    ],
)
def test_a_hint_mends_its_error(with_nvcc, code, hint, fix):
    with_nvcc.write("inner/mine.h", "")
    with_nvcc.write("k.cu", code)
    with_nvcc.manifest(K + "archs = 'sm_80'")
    error = with_nvcc.build(status=1).events("diagnostic")[0]
    assert (hint in error["hint"], error["line"]) == (True, 1)
    with_nvcc.manifest(f"{K}archs = 'sm_80'\n{fix}")
    with_nvcc.build()


def test_a_matrix_key_that_a_header_uses_is_named(project):
    project.write("k.cu", storing(1))
    project.manifest(K + "matrix.T = ['float']", NVCC)
    assert "the matrix key `T`" in project.build(status=1).events("diagnostic")[-1]["hint"]


@pytest.mark.parametrize("setting", ["lto = true", "debug = 'full'\ncode = '// Linked.'"])
def test_a_source_with_only_private_kernels_keeps_their_symbols_in_both_runs(with_nvcc, setting):
    with_nvcc.write("k.cu", "namespace { template <int N> __global__ void k(int* p) { *p = N; } }")
    with_nvcc.manifest(f"{K}archs = 'sm_80'\nkernels = 'k<1>'\n{setting}")
    with_nvcc.build()
    (symbol,) = with_nvcc.entry("k")["kernels"].values()
    assert list(machine_code(images(with_nvcc, "k")["sm_80"])) == [f".text.{symbol}"]


def test_ptx_builds_for_an_arch_whose_ptx_nvcc_also_checks(project):
    project.write("k.cu", storing(7))
    project.manifest(K + "compiler = 'nvcc'\narchs = ['compute_90']")
    project.build()
    assert project.value("k") == 7
