import json
import re
import struct

import pytest
from cuda.bindings.utils import get_minimal_required_cuda_ver_from_ptx_ver
from hypothesis import given
from hypothesis import strategies as st

from batchjit.toolchain import archs, compatibility
from batchjit.toolchain.compatibility import GPUS, Fatbin
from support import storing, toolchain_env

HEAD = 'name = "test"\n[defaults]\n'

# Archs, a GPU, and the image that it loads.
IMAGES = [
    # A cubin runs on the same major version, from its own minor version up.
    ("sm_80", 80, "sm_80"),
    ("sm_80", 86, "sm_80"),
    ("sm_80", 89, "sm_80"),
    ("sm_86", 80, None),
    ("sm_80", 90, None),
    ("sm_89", 90, None),
    ("sm_90", 100, None),
    ("sm_100", 103, "sm_100"),
    ("sm_100", 110, None),
    ("sm_100", 120, None),
    ("sm_120", 121, "sm_120"),
    # But not to or from a Tegra.
    ("sm_80", 87, None),
    ("sm_87", 87, "sm_87"),
    ("sm_87", 89, None),
    # Plain PTX runs on everything from its own version up.
    ("compute_80", 75, None),
    ("compute_80", 87, "compute_80"),
    ("compute_75", 121, "compute_75"),
    # `a` is for one GPU, even as PTX.
    ("sm_90a", 90, "sm_90a"),
    ("compute_90a", 90, "compute_90a"),
    ("compute_90a", 100, None),
    ("sm_100a", 103, None),
    ("compute_120a", 121, None),
    # `f` is for the family, from its own minor version up.
    ("sm_100f", 103, "sm_100f"),
    ("compute_100f", 107, "compute_100f"),
    ("compute_100f", 110, None),
    ("compute_100f", 120, None),
    ("sm_103f", 100, None),
    ("sm_120f", 121, "sm_120f"),
    ("lto_80", 80, None),
    # The choice among several.
    ("sm_80 sm_86", 89, "sm_86"),
    ("sm_80 compute_89", 89, "sm_80"),
    ("sm_90a sm_90", 90, "sm_90a"),
    ("sm_80 compute_75 compute_80", 90, "compute_80"),
]
# The CUDA version that builds, archs, compression, a GPU, and the oldest driver that loads it.
DRIVERS = [
    (None, "sm_80", "none", 80, "13.0"),
    (None, "sm_80 compute_80", "size", 86, "13.0"),
    ("12.9", "sm_80", "speed", 89, "12.0"),
    ("12.9", "sm_80", "none", 80, "12.0"),
    ("12.9", "sm_80", "balance", 80, "12.4"),
    ("12.9", "sm_90a", "size", 90, "12.4"),
    ("12.9", "sm_120", "speed", 120, "12.8"),
    ("12.9", "sm_120", "speed", 121, "12.9"),
    ("12.9", "sm_80 compute_80", "speed", 90, "12.9"),
    ("12.6", "compute_80", "speed", 90, "12.5"),
    ("12.6", "compute_80", "speed", 100, "12.8"),
]


def ptx(version, target="sm_75"):
    return (
        f".version {version}\n.target {target}\n.address_size 64\n"
        ".visible .entry k(.param .u64 out) {\n.reg .b64 %p;\n.reg .b32 %r;\n"
        "ld.param.u64 %p, [out];\nmov.b32 %r, 750;\nst.u32 [%p], %r;\nret;\n}\n"
    )


def module(name, archs, gpus=None, driver=None, sources="k.cu", **others):
    keys = {"sources": sources, "archs": archs, **others}
    keys |= {"supports.gpus": gpus, "supports.cuda_driver": driver}
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
    return f"[modules.{name}]\n{''.join(lines)}"


def check(project, *modules, cuda=None, status=1):
    """What each module is told, as {name: ["severity: message"]}."""
    project.write("k.cu", storing(1))
    project.manifest("".join(modules), HEAD)
    flags = ["--dry-run", *["--cuda", cuda] * bool(cuda)]
    run = project.build(*flags, status=status, env=cuda and toolchain_env(cuda))
    told = {}
    for each in run.events("diagnostic"):
        told.setdefault(each["module"], []).append(f"{each['severity']}: {each['message']}")
    return told


def refused(told):
    return {name for name, lines in told.items() if lines[0].startswith("error")}


def fatbin_of(names):
    images = [(arch, (8, 0) if arch.kind == "compute" else None) for arch in archs.parse(names)]
    return Fatbin(tuple(images), 12, "speed")


@pytest.mark.parametrize(("names", "gpu", "image"), IMAGES)
def test_the_image_that_a_gpu_loads(names, gpu, image):
    assert str(fatbin_of(names).image_for(gpu)) == str(image)


@pytest.mark.slow
def test_a_build_fails_for_just_the_gpus_without_an_image(project):
    told = check(project, *(module(f"m{n}", row[0], row[1]) for n, row in enumerate(IMAGES)))
    assert refused(told) == {f"m{n}" for n, row in enumerate(IMAGES) if row[2] is None}


@pytest.mark.slow
@pytest.mark.parametrize("cuda", [None, "12.9", "12.6"])
def test_the_oldest_driver_passes_and_the_one_before_it_fails(project, cuda):
    rows, modules = [row[1:] for row in DRIVERS if row[0] == cuda], []
    for n, (names, compress, gpu, driver) in enumerate(rows):
        for name, version in ((f"new{n}", driver), (f"old{n}", f"{float(driver) - 0.1:.1f}")):
            modules.append(module(name, names, gpu, version, compress=compress))
    told = check(project, *modules, cuda=cuda)
    assert refused(told) == {f"old{n}" for n in range(len(rows))}
    for n, row in enumerate(rows):
        assert f"needs a driver for CUDA {row[-1]} or newer" in told[f"old{n}"][0]


@pytest.mark.slow
@pytest.mark.parametrize("cuda", [None, "12.9", "12.6"])
def test_the_rules_match_what_the_compilers_write(project, cuda):
    project.write("k.cu", storing(1))
    flags = {"none": 0, "speed": 0x2000, "balance": 0x8000, "size": 0x8000}
    modules = [module(mode, "compute_80", compress=mode) for mode in flags]
    project.manifest("".join(modules) + module("linked", "compute_80", lto=True), HEAD)
    project.build(*["--cuda", cuda] * bool(cuda), env=cuda and toolchain_env(cuda))
    for mode, flag in flags.items():
        # The first image's flags mark LZ4 and Zstandard.
        assert struct.unpack_from("<Q", project.fatbin(mode).read_bytes(), 56)[0] & 0xF000 == flag
    for name, tool in (("none", "nvrtc"), ("linked", "nvjitlink")):
        version = tuple(map(int, project.index()["toolchain"][tool].split(".")))
        expected = compatibility.show(compatibility.ptx_written_by(version))
        assert project.entry(name)["images"][0]["ptx_version"] == expected


@pytest.mark.parametrize("version", [(major, minor) for major in (7, 8) for minor in range(9)])
def test_ptx_versions_agree_with_nvidias_table(version):
    major, minor = compatibility.driver_for_ptx(version)
    assert 1000 * major + 10 * minor == get_minimal_required_cuda_ver_from_ptx_ver(
        compatibility.show(version)
    )


def test_a_lone_ptx_file_keeps_its_version_but_a_cubin_from_it_does_not(project):
    project.write("old.ptx", ptx("7.0"))
    project.write("new.ptx", ptx("8.7"))
    told = check(
        project,
        module("old", "compute_80", 90, "12.0", "old.ptx", compress="speed"),
        module("each", "compute_80", 90, "12.4", "*.ptx", each_source=True),
        module("cubin", "sm_90", 90, "12.4", "old.ptx"),
    )
    assert told.keys() == {"each", "cubin"}
    (each,), (cubin,) = told["each"], told["cubin"]
    assert "compute_80 is PTX 8.7, which needs a driver for CUDA 12.8" in each
    assert "sm_90 is a cubin from CUDA 13" in cubin
    assert "set `cuda = 12`" in cubin


@pytest.mark.slow
def test_it_fails_once_for_a_module_before_compiling_and_when_up_to_date(project):
    project.write("k.cu", storing("N"))
    text = '[modules.m]\nsources = "k.cu"\narchs = "sm_80"\nmatrix.N = [1, 2]\n'
    for built in (False, True):
        manifest = project.manifest(text + 'supports.gpus = ["8.6", "9.0", "12.0"]', HEAD)
        run = project.build(status=1)
        (error,) = run.events("diagnostic")
        assert error["message"].startswith(
            "module `m` would not load on sm_90, sm_120: it has only"
        )
        assert (error["file"], error["line"], error["variant"]) == (str(manifest), 7, {})
        assert (run.compiled, project.out.exists()) == (0, built)
        project.manifest(text + 'supports.gpus = "8.6"', HEAD)
        project.build()


def test_an_image_that_no_listed_gpu_would_load_is_a_warning(project):
    project.write("next.ptx", ptx("9.1"))
    told = check(
        project,
        module("spare", "sm_80 sm_90", 86),
        module("hidden", "sm_90 sm_90a", 90),
        module("nearer", "sm_80 sm_86", 89),
        module("useless_ptx", "sm_80 compute_80", 80, "13.0", "next.ptx"),
        module("for_later_gpus", "sm_90 compute_90", 90),
        module("for_the_linker", "sm_90 lto_90", 90),
        status=0,
    )
    named = {
        name: re.match(r"warning.* has a (\w+) image", line)[1] for name, (line,) in told.items()
    }
    assert named == {
        "spare": "sm_90",
        "hidden": "sm_90",
        "nearer": "sm_80",
        "useless_ptx": "compute_80",
    }


def test_a_driver_alone_must_load_the_module_on_some_gpu(project):
    told = check(
        project,
        module("fine", "sm_80 sm_120", driver="12.0"),
        module("partly", "sm_80 compute_80", driver="12.4"),
        module("nowhere", "sm_120", driver="12.4"),
        module("dropped", "sm_70", 70, "13.1"),
        cuda="12.9",
    )
    assert (told.keys(), refused(told)) == (
        {"partly", "nowhere", "dropped"},
        {"nowhere", "dropped"},
    )
    assert "PTX 8.8" in told["partly"][0]
    assert "no driver after CUDA 13.0" in told["dropped"][0]


def test_a_gpu_that_does_not_exist_is_a_manifest_error_unless_it_may_yet(project):
    (error,) = check(project, module("m", "sm_80", "sm_85"), status=2)[None]
    assert "batchjit.toml:6: modules.m.supports: no supported GPU is an sm_85" in error
    assert not check(project, module("m", "compute_80", "sm_130"), status=0)


_names = st.builds(
    "{}_{}{}".format,
    st.sampled_from(["sm", "compute", "lto"]),
    st.sampled_from(sorted(GPUS)),
    st.sampled_from(["", "a", "f"]),
)


@given(st.lists(_names, min_size=1, max_size=6, unique=True), _names)
def test_the_order_of_images_is_no_matter_and_one_more_loses_no_gpu(names, extra):
    fatbin, larger = fatbin_of(" ".join(names)), fatbin_of(" ".join([*names, extra]))
    assert list(fatbin.gpus()) == list(fatbin_of(" ".join(reversed(names))).gpus())
    for gpu, arch, driver in fatbin.gpus():
        assert larger.image_for(gpu) in (arch, *archs.parse(extra))
        assert driver >= GPUS[gpu]
