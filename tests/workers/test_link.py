"""Modules of several inputs."""

import re
import shutil
import struct
import subprocess

import pytest

from batchjit.cache.history import History
from batchjit.cache.store import Store
from support import CONFIGS, READABLE, cuobjdump, needs, storing, toolchain_env

SM80 = READABLE.replace("compute_80", "sm_80")
CALLER = "__device__ int helper(int);\n" + storing("helper(*out)")
HELPER = "__device__ __noinline__ int helper(int x) { return x * 3; }\n"


def image_of(fatbin):
    """The one image of an uncompressed fatbin."""
    data = fatbin.read_bytes()
    header, size = struct.unpack_from("<IQ", data, 20)
    return data[16 + header :][:size]


def prebuild(project, name, arch, options="'-rdc=true'", source=HELPER, flags=(), env=None):
    project.write("helper.cu", source)
    project.manifest(f"[modules.h]\nsources = 'helper.cu'\narchs = '{arch}'\noptions = [{options}]")
    project.build(*flags, env=env)
    fatbin = project.fatbin("h")
    data = fatbin.read_bytes() if name.endswith("fatbin") else image_of(fatbin)
    return project.write(name, data.rstrip(b"\0") if name.endswith("ptx") else data)


def link_with(project, name, extra="", **options):
    project.write("k.cu", CALLER)
    project.manifest(f"[modules.k]\nsources = ['k.cu', '{name}']\n{extra}", SM80)
    return project.build(**options)


def functions(path):
    return set(re.findall(r"Function (\S+):", cuobjdump("-res-usage", path)))


@pytest.mark.slow
def test_the_linked_example(new_project):
    linked = new_project("linked", CONFIGS / "linked")
    summary = linked.build().summary
    # The sm_80 LTO-IR serves both the `lto` module and the `base_arch` one.
    assert (summary["compiled"], summary["linked"]) == (10, 12)
    assert any("newton_step" in name for name in functions(linked.fatbin("roots")))
    assert functions(linked.fatbin("roots_lto")) == {"roots"}
    listing = cuobjdump("-lelf", "-lptx", linked.fatbin("roots_everywhere"))
    assert re.findall(r"sm_(\d+\.\w+)", listing) == [
        "80.cubin",
        "86.cubin",
        "89.cubin",
        "90.cubin",
        "90.ptx",
    ]
    assert linked.entry("assembly")["kernels"] == {"triple_first": "triple_first"}
    assert linked.entry("nested")["kernels"].keys() == {"fill_row", "fill_rows"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("h.ptx", "compute_80"),
        ("h.cubin", "sm_80"),
        ("h.ltoir", "lto_80"),
        ("h.fatbin", "sm_80"),
        ("lto.fatbin", "lto_80"),
    ],
)
def test_each_kind_of_image_links(project, name, arch):
    path = prebuild(project, name, arch)
    run = link_with(project, name)
    assert (run.summary["linked"], run.events("notice")) == (1, [])
    assert project.entry("k")["kernels"] == {"k": "k"}
    before = project.outputs()
    prebuild(project, name, arch, source=HELPER.replace("3", "5"))
    summary = link_with(project, path.name).summary
    assert (summary["compiled"], summary["linked"]) == (0, 1)
    assert project.outputs() != before


@pytest.mark.slow
@needs("as", "ar")
@pytest.mark.parametrize("name", ["h.o", "libh.a"])
def test_host_objects_and_archives_link(project, name):
    prebuild(project, "h.fatbin", "sm_80")
    # What `nvcc -dc` makes, for a machine that has no nvcc.
    project.write(
        "h.s",
        '.section __nv_relfatbin,"a"\n.balign 8\n.incbin "h.fatbin"\n.section __nv_module_id,"a"\n.asciz "h"\n',
    )
    made = ["nvcc", "-arch=sm_80", "-dc", "helper.cu"] if shutil.which("nvcc") else ["as", "h.s"]
    subprocess.run([*made, "-o", "h.o"], cwd=project.root, check=True)
    subprocess.run(["ar", "rc", "libh.a", "h.o"], cwd=project.root, check=True)
    link_with(project, name)
    assert "_Z6helperi" in functions(project.fatbin("k"))


@pytest.mark.slow
def test_a_fatbin_of_final_code_does_not_vanish_unnoticed(project):
    prebuild(project, "final.fatbin", "sm_80", "", storing(7, "lost"))
    project.write("k.cu", storing(1))
    project.manifest("[modules.k]\nsources = ['k.cu', 'final.fatbin']", SM80)
    assert "final.fatbin seems to hold only final code" in project.build().stderr
    project.manifest("[modules.k]\nsources = 'final.fatbin'\narchs = '80 86'")
    assert "list just its own images in `archs`" in project.build(status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("compress", ["none", "speed", "size"])
def test_a_finished_fatbin_alone_is_taken_as_it_is(project, compress):
    head = f"name = 'test'\n[defaults]\narchs = '80 90a compute_90'\ncompress = '{compress}'\n"
    project.manifest(f"[modules.k]\ncode = '''{storing(7)}'''", head)
    project.build()
    made, entry = project.fatbin("k").read_bytes(), project.entry("k")
    project.write("final.fatbin", made)
    project.manifest("[modules.k]\nsources = 'final.fatbin'", head)
    project.build()
    assert (project.fatbin("k").read_bytes(), project.entry("k")["kernels"]) == (made, {"k": "k"})
    resources = [
        [each.get("resources") for each in e["images"]] for e in (entry, project.entry("k"))
    ]
    assert resources[0] == resources[1]


def test_a_finished_cubin_is_refused_for_another_arch_before_anything_runs(project):
    prebuild(project, "k.cubin", "sm_80", "", storing(7))
    project.manifest("[modules.k]\nsources = 'k.cubin'\narchs = [80, 86]")
    assert "k.cubin is a finished sm_80 image" in project.build(status=2).stderr


@pytest.mark.slow
def test_a_fatbin_links_through_whichever_of_its_images_fits(project):
    prebuild(project, "h.fatbin", "sm_90 lto_80")
    link_with(project, "h.fatbin", "archs = [80, 90]")
    assert [each["arch"] for each in project.entry("k")["images"]] == ["sm_80", "sm_90"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "",
        "lto = true",
        "lto = true\noptions = '-Xptxas -w'",
        "base_arch = 75",
        "archs = 'compute_80'",
    ],
)
@pytest.mark.parametrize(
    ("declaration", "use"),
    [
        ("extern __device__ int v;", "v"),
        ("extern __constant__ int v[];", "v[*out]"),
        ('extern "C" __device__ int v();', "v()"),
    ],
)
def test_no_undefined_symbol_is_published(project, declaration, use, setting):
    project.write("k.cu", declaration + storing(use))
    project.manifest(
        f"[modules.k]\nsources = 'k.cu'\ncode = '__device__ void other() {{}}'\n{setting}", SM80
    )
    assert "undefined symbol `v`, needed by k.cu;" in project.build(status=1).stderr
    assert not (project.out / "index.json").exists()


@pytest.mark.slow
def test_unlinked_ptx_may_use_only_what_the_driver_has(project):
    project.write("k.cu", CALLER)
    project.manifest("[modules.k]\nsources = 'k.cu'")
    assert (
        "undefined symbol `helper(int)` in the compute_80 image" in project.build(status=1).stderr
    )
    body = 'printf("%p", malloc(4)) + (assert(*out), s[0]) + (cudaGraphSetConditional(1, 2), 0)'
    declared = 'extern __shared__ int s[];\nextern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);\n'
    project.write("k.cu", declared + storing(body))
    assert project.build().events("notice") == []


def test_relocatable_code_is_published_as_such(project):
    project.write("k.cu", CALLER)
    project.manifest(
        "[modules.k]\nsources = 'k.cu'\narchs = '80 compute_80'\noptions = '-rdc=true'"
    )
    assert "needs linking" in project.build().stderr
    assert [each["relocatable"] for each in project.entry("k")["images"]] == [True, True]
    said = project.run("inspect").stderr
    assert "sm_80 is relocatable" in said
    assert "loads on" not in said
    assert project.run("inspect", "--json").events()[0]["gpus"] == []


@pytest.mark.slow
def test_lto_ir_is_the_same_from_any_folder(new_project):
    made = []
    for name in ("one", "another"):
        project = new_project(name)
        project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''\narchs = 'lto_80'")
        project.build()
        made.append(project.outputs())
    assert made[0] == made[1]


def test_the_linker_spares_what_kernels_lists(project):
    project.write("k.cu", "__device__ int status;\n" + storing("status = 1") + storing(2, "other"))
    project.manifest(
        "[modules.k]\nsources = 'k.cu'\nlto = true\nkernels = ['&status', 'k']\n"
        "link_options = ['-optimize-unused-variables', '-kernels-used=other']",
        SM80,
    )
    project.build()
    assert project.entry("k")["kernels"].keys() == {"&status", "k", "other"}


@pytest.mark.slow
def test_links_are_admitted_by_their_measured_memory(project):
    project.write("k.cu", storing("NT"))
    project.manifest(f"[modules.k]\nsources = 'k.cu'\nlto = true\nmatrix.NT = {[*range(8)]}", SM80)
    project.build()
    history = History(Store(str(project.cache), 1 << 30, pytest.fail), "test")
    assert 20 << 20 < history.record.peak_bytes["link k sm"] < 500 << 20


@pytest.mark.slow
def test_a_lone_input_that_is_already_an_image_is_kept(project):
    prebuild(project, "k.ptx", "compute_80", "", storing(7))
    prebuild(project, "k.cubin", "sm_80", "", storing(7))
    project.manifest(
        "[modules.p]\nsources = 'k.ptx'\nkernels = 'k'\n[modules.c]\nsources = 'k.cubin'\narchs = 80"
    )
    project.build()
    assert (project.value("p"), functions(project.fatbin("c"))) == (7, {"k"})


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["", "lto = true", "archs = 'compute_80'"])
def test_undefined_and_duplicate_symbols_are_named_with_their_inputs(project, setting):
    project.write("other.cu", "__device__ int other() { return 0; }")
    said = link_with(project, "other.cu", setting, status=1).stderr
    assert "undefined symbol `helper(int)`, needed by k.cu;" in said
    project.write("a.cu", HELPER)
    project.write("b.cu", HELPER)
    said = link_with(project, "a.cu', 'b.cu", setting, status=1).stderr
    assert "duplicate symbol `helper(int)` in a.cu, b.cu" in said


@pytest.mark.slow
def test_a_listed_name_that_the_image_lacks_is_an_error(project):
    prebuild(project, "k.ptx", "compute_80", "", storing(7))
    project.manifest("[modules.k]\nsources = 'k.ptx'\nkernels = ['k', 'absent']", SM80)
    assert "`absent` is listed in `kernels`" in project.build(status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arch", "options", "extra", "said"),
    [
        ("h.cubin", "sm_90a", "'-rdc=true'", "archs = 90", "holds cubin for sm_90a, which cannot be linked for sm_90"),
        ("h.ptx", "compute_90a", "'-rdc=true'", "archs = 100", "holds ptx for sm_90a"),
        ("h.fatbin", "sm_90", "'-rdc=true'", "", "holds cubin for sm_90"),
        ("h.cubin", "sm_80", "", "", "is not relocatable"),
        ("h.ptx", "compute_80", "'-rdc=true'", "archs = 'compute_80'", "cannot give PTX for compute_80"),
        ("h.ltoir", "lto_80", "", "archs = 'lto_80'", "needs exactly one"),
        ("h.cubin", "sm_80", "'-rdc=true'", "link_options = '-bogus'", "does not take -bogus"),
    ],
)  # fmt: skip
def test_what_cannot_link_is_refused_before_compiling(project, name, arch, options, extra, said):
    prebuild(project, name, arch, options)
    run = link_with(project, name, extra, status=2)
    assert said in run.stderr
    assert run.compiled == 0


@pytest.mark.slow
def test_inputs_from_the_wrong_compiler_are_refused(project):
    ptx = prebuild(project, "h.ptx", "compute_80")
    ptx.write_text(re.sub(r"\.version \S+", ".version 99.0", ptx.read_text()))
    assert (
        "is PTX 99.0, which is newer than nvJitLink" in link_with(project, "h.ptx", status=2).stderr
    )
    project.write("junk.cubin", "junk")
    assert "not a valid cubin" in link_with(project, "junk.cubin", status=2).stderr
    prebuild(project, "h.ltoir", "lto_80", flags=["--cuda", "12"], env=toolchain_env("12.9"))
    assert "is LTO-IR from CUDA 12" in link_with(project, "h.ltoir", status=2).stderr


def test_nvrtc_newer_than_nvjitlink_is_refused(project, tmp_path):
    old = toolchain_env("13.0")["PYTHONPATH"]
    (tmp_path / "site/nvidia/cu13/lib").mkdir(parents=True)
    name = "nvidia/cu13/lib/libnvJitLink.so.13"
    (tmp_path / "site" / name).symlink_to(f"{old}/{name}")
    project.write("h.cu", HELPER)
    run = link_with(project, "h.cu", status=2, env={"PYTHONPATH": str(tmp_path / "site")})
    assert re.search(r"newer than nvJitLink 13.0.*pip install 'nvidia-nvjitlink==13", run.stderr)


def test_an_lto_image_is_left_unlinked(project):
    project.write("k.cu", CALLER)
    project.manifest("[modules.k]\nsources = 'k.cu'\narchs = 'lto_80'")
    assert project.build().summary["linked"] == 0
    assert project.entry("k")["images"] == [{"arch": "lto_80"}]


def test_base_arch_fixes_cuda_arch(project):
    project.write("k.cu", storing("__CUDA_ARCH__"))
    project.manifest("[modules.k]\nsources = 'k.cu'\narchs = '86 89 compute_90'\nbase_arch = 80")
    assert (project.build().compiled, project.value("k")) == (1, 800)


@pytest.mark.slow
@pytest.mark.parametrize("lto", ["true", "false"])
def test_sources_of_one_name_keep_their_anonymous_kernels_apart(project, lto):
    for folder in "xy":
        text = "namespace { struct Own {}; }\ntemplate <class T> __global__ void run(int* p) { *p = %d; }"
        project.write(f"{folder}/k.cu", text % ord(folder) + f"\nusing {folder} = Own;")
    kernels = "[{ name = 'run<{D}>', source = '{D}/k.cu', matrix.D = ['x', 'y'] }]"
    project.manifest(f"[modules.k]\nsources = '*/k.cu'\nlto = {lto}\nkernels = {kernels}", SM80)
    project.build()
    symbols = set(project.entry("k")["kernels"].values())
    assert len(symbols) == 2
    assert functions(project.fatbin("k")) == symbols


@pytest.mark.slow
def test_plain_family_and_arch_specific_targets_stay_apart(project):
    test = "#if defined(__CUDA_ARCH_SPECIFIC__)\n#define V 3\n#elif defined(__CUDA_ARCH_FAMILY_SPECIFIC__)\n#define V 2\n#else\n#define V 1\n#endif\n"
    project.write(
        "k.cu",
        test
        + "extern __device__ int other;\n"
        + 'extern "C" __global__ void k(int* p) { __shared__ volatile int s[V]; s[*p] = other; *p = s[0]; }',
    )
    project.manifest(
        "[modules.k]\nsources = 'k.cu'\ncode = '__device__ int other;'\narchs = '100 100f 100a'"
    )
    for linked in (3, 0):
        shutil.rmtree(project.out, ignore_errors=True)
        assert project.build().summary["linked"] == linked
        images = project.entry("k")["images"]
        shared = {image["arch"]: image["resources"]["k"]["static_shared_bytes"] for image in images}
        assert shared == {"sm_100": 4, "sm_100f": 8, "sm_100a": 12}
        assert re.findall(r"SHARED:(\d+)", cuobjdump("-res-usage", project.fatbin("k"))) == [
            "1028",
            "1032",
            "1036",
        ]


@pytest.mark.slow
@pytest.mark.parametrize("lto", ["true", "false"])
def test_a_listed_variable_is_found_in_the_linked_image(project, lto):
    project.write("h.cu", HELPER + "namespace ns { __device__ int table[4] = {1}; }")
    setting = f"lto = {lto}\nkernels = [{{ name = '&ns::table', source = 'h.cu' }}]"
    link_with(project, "h.cu", setting)
    assert project.entry("k")["kernels"] == {"k": "k", "&ns::table": "_ZN2ns5tableE"}
