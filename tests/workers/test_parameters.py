"""The index's parameters, from the real compilers."""

import json
import re
import shutil

import pytest

import batchjit
from batchjit_workers.images import parameters
from support import HALF, ROOT, cuobjdump, toolchain_env

SOURCE = r"""
typedef unsigned long long u64;
struct alignas(16) Wide { char c[20]; };
template <class A, class B> struct Pair { A a; B b; };
enum Mode : short { FAST };
extern "C" __global__ void __launch_bounds__(64)
plain(const float* __restrict__ in, bool b, u64 n, Wide w, Mode m) { *(float*)in = n + w.c[0]; }
extern "C" {
__global__ void none() {}
// __global__ void commented(int) {}
}
namespace a { namespace b { extern "C" __global__ void inner(unsigned char c, double d) {} } }
#define MAKE(T, SUFFIX) extern "C" __global__ void add_##SUFFIX(T* p, T v) { *p += v; }
MAKE(int, i32)
#if 0
extern "C" __global__ void skipped(int) {}
#endif
template <class T, class... More> __global__ void generic(T* p, Pair<T, char> q, More... more) {}
__global__ void mangled(int (*f)(int, int), short s) {}
"""
EXPECTED = {
    "plain": [
        ("float const*", 8, 0),
        ("bool", 1, 8),
        ("unsigned long long", 8, 16),
        ("Wide", 32, 32),
        ("Mode", 2, 64),
    ],
    "none": [],
    "inner": [("unsigned char", 1, 0), ("double", 8, 8)],
    "add_i32": [("int*", 8, 0), ("int", 4, 8)],
    "generic<float>": [("float*", 8, 0), ("Pair<float, char>", 8, 8)],
    "mangled": [("int (*)(int, int)", 8, 0), ("short", 2, 8)],
}
WAYS = {
    "cubin": 'archs = ["sm_80"]',
    "ptx": 'archs = ["compute_80"]',
    "debug": 'archs = ["sm_80"]\ndebug = "full"',
    "linked": 'archs = ["sm_80"]\nsources = ["k.cu", "other.cu"]',
    "lto": 'archs = ["sm_80"]\nlto = true\nsources = ["k.cu", "other.cu"]',
    "ltoir": 'archs = ["lto_80"]',
}
# No scan of the text can tell this kernel's name.
HIDDEN = '#define JOIN(a, b) a##b\nextern "C" __global__ void JOIN(hid, den)(unsigned* p) {}\n'


def found(project, name="k", **variant):
    module = batchjit.load(project.out).module(name, **variant)
    return {
        kernel: list(module.parameters(kernel)) for kernel in module.kernels if kernel[0] != "&"
    }


def types(project, kernel, **variant):
    return [each.type for each in found(project, **variant)[kernel]]


def every_way(project):
    project.write("k.cu", SOURCE)
    project.write("other.cu", "__device__ int other() { return 1; }")
    head = 'name = "test"\n[defaults]\ncompress = "none"\n'
    modules = {
        name: text if "sources" in text else f'{text}\nsources = ["k.cu"]'
        for name, text in WAYS.items()
    }
    project.manifest(
        "".join(f'[modules.{n}]\n{t}\nkernels = ["generic<float>"]\n' for n, t in modules.items()),
        head,
    )


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", [None, "12.6", "13.0"])
def test_every_kind_of_image_gives_the_same_parameters(project, toolchain):
    every_way(project)
    env = toolchain_env(toolchain) if toolchain else {}
    if toolchain == "12.6":
        manifest = project.root / "batchjit.toml"
        manifest.write_text("cuda = 12\n" + manifest.read_text())
    assert project.build(env=env).events("diagnostic") == []
    for name in WAYS:
        assert found(project, name) == EXPECTED, name
        assert b"batchjit_signature" not in project.fatbin(name).read_bytes()


@pytest.mark.slow
def test_nvcc_gives_them_too_and_in_a_merged_module(project, with_nvcc):
    project.write("k.cu", SOURCE + HIDDEN)
    module = 'sources = ["k.cu"]\nkernels = ["generic<float>"]'
    project.manifest(f"""
[modules.k]
{module}
[modules.lto]
{module}
archs = ["sm_80"]
lto = true
[modules.merged]
code = 'typedef ELEM T; extern "C" __global__ void k(T* p) {{}}'
matrix.ELEM = ["int", "float"]
merge = true
""")
    project.build()
    for name in ("k", "lto"):
        assert found(project, name) == EXPECTED | {"hidden": [("unsigned int*", 8, 0)]}
    assert project.fatbin("merged", ELEM="int") == project.fatbin("merged", ELEM="float")
    for kind in ("int", "float"):
        assert found(project, "merged", ELEM=kind) == {"k": [(f"{kind}*", 8, 0)]}


@pytest.mark.slow
def test_the_probe_leaves_the_bytes_as_they_are(project, tmp_path):
    every_way(project)
    project.build()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "from batchjit_workers.nvrtc import signatures\n"
        "signatures._Probe.text = lambda self: b''\n"
        "signatures._Probe.expressions = lambda self: []\n"
        "signatures._Probe.answers = lambda self, lowered: {}\n"
    )
    bare, _ = project.clean_build(env={"PYTHONPATH": str(tmp_path / "site")})
    probed = project.outputs()
    assert b"float const*" in probed.pop("index.json")
    assert b"float const*" not in bare.pop("index.json")
    assert probed == bare


def test_sizes_and_offsets_are_cuobjdumps_even_past_4_kb(project):
    code = 'struct Big { int a[2000]; }; extern "C" __global__ void big(char c, Big b, int* p) {}'
    project.write("k.cu", SOURCE + code)
    project.manifest('[modules.k]\narchs = ["sm_90"]\nsources = ["k.cu"]')
    project.build()
    listed = re.findall(
        r"Offset\s*: (0x\w+)\s+Size\s*: (0x\w+)", cuobjdump("-elf", project.fatbin("k"))
    )
    ours = [(each.offset, each.size) for kernel in found(project).values() for each in kernel]
    assert sorted(ours) == sorted((int(offset, 16), int(size, 16)) for offset, size in listed)
    assert found(project)["big"] == [("char", 1, 0), ("Big", 8000, 4), ("int*", 8, 8008)]


def test_an_image_lists_the_parameters_that_are_its_own(project):
    project.manifest("""
        [modules.k]
        archs = ["sm_80", "sm_90", "compute_80"]
        kernels = ["&table"]
        code = '''
        __device__ int table;
        #if __CUDA_ARCH__ >= 900
        extern "C" __global__ void k(double x) {}
        #else
        extern "C" __global__ void k(float x) {}
        #endif
        '''
    """)
    project.build()
    entry = project.entry("k")
    assert entry["parameters"] == {"k": [{"type": "float", "size": 4, "offset": 0}]}
    own = [image.get("parameters") for image in entry["images"]]
    assert own == [None, {"k": [{"type": "double", "size": 8, "offset": 0}]}, None]
    with pytest.raises(LookupError, match="no parameters for `table`"):
        batchjit.load(project.out).module("k").parameters("table")


@pytest.mark.slow
def test_kernels_from_headers_and_macros_are_typed_with_a_pch_and_without(project):
    project.write("deep.h", 'extern "C" __global__ void deep(__half h) {}\n')
    project.write("near.h", '#include "deep.h"\nextern "C" __global__ void near(char c) {}\n')
    own = 'extern "C" __global__ void NAME(ELEM x) {}\n'
    project.write("k.cu", f'{HALF}#include "near.h"\n{HIDDEN}{own}')
    project.manifest("""
        [modules.k]
        sources = ["k.cu"]
        matrix = { ELEM = ["int", "float", "short", "long"], NAME = ["one", "two"] }
    """)
    assert project.build("-j1").pch["used"]
    kernels = found(project, ELEM="short", NAME="two")
    named = {name: each[0].type for name, each in kernels.items()}
    assert named == {"deep": "__half", "near": "char", "hidden": "unsigned int*", "two": "short"}
    assert project.clean_build()[0] == project.outputs()


def test_under_lto_a_kernel_that_cannot_be_guessed_alone_lacks_its_types(project):
    project.write("k.cu", HIDDEN + 'extern "C" __global__ void k(char c) {}')
    project.manifest('[modules.k]\narchs = ["sm_80"]\nlto = true\nsources = ["k.cu"]')
    project.build()
    assert found(project) == {"hidden": [(None, 8, 0)], "k": [("char", 1, 0)]}


@pytest.mark.slow
def test_a_type_that_changes_no_code_still_reaches_a_linked_modules_index(project):
    project.write("other.cu", "__device__ int other() { return 1; }")
    project.manifest('[modules.k]\narchs = ["sm_80"]\nsources = ["k.cu", "other.cu"]')
    for kind, linked in (("int*", 1), ("float*", 0)):
        project.write("k.cu", f'extern "C" __global__ void k({kind} p) {{}}')
        assert project.build().summary["linked"] == linked
        assert types(project, "k") == [kind]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        # The probe is an error here, and a warning in the next.
        ('struct k; namespace n { extern "C" __global__ void k(int x) {} }', [None]),
        ('extern "C" [[deprecated]] __global__ void k(int x) {}', ["int"]),
        ('extern "C" __global__ void k(int x) {} // no line end \\', ["int"]),
    ],
)
def test_a_source_that_upsets_the_probe_builds_without_a_word_of_it(project, code, expected):
    project.write("k.cu", code)
    project.manifest('[modules.k]\nsources = ["k.cu"]')
    run = project.build()
    assert "batchjit_signature" not in run.stdout + run.stderr
    assert types(project, "k") == expected


def test_an_error_at_the_end_of_the_source_says_nothing_of_the_probe(project):
    project.write("k.cu", 'extern "C" __global__ void k(int x) {\n')
    project.manifest('[modules.k]\nsources = ["k.cu"]')
    run = project.build(status=1)
    assert 'expected a "}"' in run.events("diagnostic")[0]["message"]
    assert "batchjit_signature" not in run.stdout + run.stderr


def test_a_cpp_kernel_of_the_same_name_does_not_lend_its_types(project):
    project.write("deep.h", 'namespace far { extern "C" __global__ void k(int x) {} }')
    project.write("k.cu", "#include <deep.h>\n__global__ void k(float x) {}")
    project.manifest('[modules.k]\nsources = ["k.cu"]\ninclude_dirs = ["."]')
    project.build()
    assert sorted(map(str, found(project).values())) == [
        "[Parameter(type='float', size=4, offset=0)]",
        "[Parameter(type=None, size=4, offset=0)]",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["{}", "namespace near {{ {} }}"])
def test_nor_does_a_device_function(project, scope):
    project.write("deep.h", 'namespace far { extern "C" __global__ void k(int x) {} }')
    own = scope.format("__device__ void k(float x) {}")
    project.write("k.cu", f'#include <deep.h>\nextern "C" {{}}\n{own}')
    project.manifest('[modules.k]\nsources = ["k.cu"]\ninclude_dirs = ["."]')
    project.build()
    assert types(project, "k") == [None]


def test_prebuilt_ptx_has_sizes_and_no_types(project):
    project.write(
        "k.ptx",
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u8 a, // one\n"
        ".param .u64 .ptr .global .align 16 b, .param .align 4 .b8 c[6], .param .f32 d)\n{ret;}\n",
    )
    project.manifest('[modules.k]\narchs = ["sm_80", "compute_80"]\nsources = ["k.ptx"]')
    project.build()
    assert found(project) == {"k": [(None, 1, 0), (None, 8, 8), (None, 6, 16), (None, 4, 24)]}
    assert not any("parameters" in image for image in project.entry("k")["images"])


def test_the_first_releases_cache_gives_parameters_without_a_compile(new_project):
    release = ROOT / "tests/released/70e9859"
    with pytest.raises(LookupError, match="build it again"):
        batchjit.load(release / "out").module("plain", VALUE=1).parameters("fill<int>")
    project = new_project("upgraded", release / "project")
    shutil.copytree(release / "cache", project.cache, dirs_exist_ok=True)
    project.env |= toolchain_env("13.0")
    assert project.build("--module", "plain").compiled == 0
    assert found(project, "plain", VALUE=1)["fill<int>"] == [("int*", 8, 0)]
    # They are kept, so the images are not read again.
    before = json.dumps(project.index())
    for blob in project.cache.glob("*/*/*.blob"):
        blob.unlink()
    assert project.build("--module", "plain").compiled == 0
    assert json.dumps(project.index()) == before


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("k", ()),
        ("k()", ()),
        (
            "void (anonymous namespace)::k<(E)1>(A<B<int>, 2>, int (*) [3])",
            ("A<B<int>, 2>", "int (*) [3]"),
        ),
        ("void k<>(int, )", ("int",)),
        ("void k<void (int)>(int)", ("int",)),
        (
            "void k<3>(If<((3)>(2)), int>::type*, A<(3)<<(1)>, float)",
            ("If<((3)>(2)), int>::type*", "A<(3)<<(1)>", "float"),
        ),
    ],
)
def test_types_are_split_at_the_outer_commas(signature, expected):
    assert parameters.types_in(signature) == expected
