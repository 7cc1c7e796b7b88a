"""An option means the same in the compiler, the linker and the driver."""

import re

import pytest

from batchjit_workers.images import elf
from batchjit_workers.images.entries import entries
from support import cuobjdump, storing

KERNEL = """extern "C" __global__ void k(float* p) {
  p[0] = p[1] * p[2] + p[3]; p[4] = p[5] / p[6]; p[7] = sqrtf(p[8]); p[9] = p[10] + p[11];
  float a[48];
  for (int i = 0; i < 48; ++i) a[i] = p[i * 7];
  __syncthreads();
  for (int i = 0; i < 48; ++i) p[i * 3] = a[47 - i];
}"""
WAYS = {
    "plain": "",
    "linked": "code = '__device__ void other() {}'",
    "lto": "lto = true",
    "base": "base_arch = 75",
}
IEEE = {"add.f32", "fma.rn.f32", "div.rn.f32", "sqrt.rn.f32"}
FLUSHED = {each.replace(".f32", ".ftz.f32") for each in IEEE}
FAST = {"add.ftz.f32", "fma.rn.ftz.f32", "div.approx.ftz.f32", "sqrt.approx.ftz.f32"}
UNFUSED = {"add.rn.f32", "mul.rn.f32", "div.rn.f32", "sqrt.rn.f32"}
# The defaults' options, the module's, the instructions, and the most registers.
CASES = [
    ("", "", IEEE, None),
    ("--use_fast_math", "", FAST, None),
    ("--use_fast_math", "-use_fast_math", FAST, None),
    ("--ftz=false", "--use_fast_math", {each.replace(".ftz", "") for each in FAST}, None),
    ("--use_fast_math", "--prec-div=true --prec-sqrt=true", FLUSHED, None),
    ("--ftz=true", "", FLUSHED, None),
    ("--ftz=true", "-ftz true", FLUSHED, None),
    ("--ftz=true", "--ftz=false", IEEE, None),
    ("--prec-div=false", "--prec-div=false", IEEE ^ {"div.rn.f32", "div.full.f32"}, None),
    ("--prec-div=false", "--prec-div=true", IEEE, None),
    ("--prec-sqrt=false", "--prec-sqrt=false", IEEE ^ {"sqrt.rn.f32", "sqrt.approx.f32"}, None),
    ("--prec-sqrt=false", "--prec-sqrt=true", IEEE, None),
    ("--fmad=false", "-fmad=false", UNFUSED, None),
    ("--fmad=false", "--fmad=true", IEEE, None),
    ("--maxrregcount=32", "", IEEE, 32),
    ("--maxrregcount=32", "--maxrregcount 40", IEEE, 40),
    ("-Xptxas -maxrregcount=40,-O3", "--maxrregcount=32", IEEE, 32),
]


@pytest.mark.slow
def test_plain_linked_lto_and_base_arch_builds_agree(project):
    project.write("k.cu", KERNEL)
    project.manifest(
        "".join(
            f"[modules.{way}{number}]\nsources = 'k.cu'\narchs = '80 compute_80'\n{setting}\n"
            f"options = {[*first.split(), *later.split()]}\n"
            for number, (first, later, _, _) in enumerate(CASES)
            for way, setting in WAYS.items()
        )
    )
    assert project.build().events("diagnostic") == []
    for number, (*options, instructions, limit) in enumerate(CASES):
        code = set()
        for way in WAYS:
            cubin, ptx = (e.image() for e in entries(project.fatbin(f"{way}{number}").read_bytes()))
            found = re.findall(r"\b(?:add|mul|fma|div|sqrt)\.[\w.]*f32", ptx.decode())
            assert set(found) == instructions, (way, options)
            registers = project.entry(f"{way}{number}")["images"][0]["resources"]["k"]["registers"]
            assert registers == limit if limit else registers > 40, (way, options)
            # Relocatable code calls its division, and so is laid out in another way.
            code |= {elf.Elf(cubin).read(".text.k")} if way != "linked" else set()
        assert len(code) == 1, options


def test_optimized_debugging_stays_optimized_at_the_link(project):
    project.write("k.cu", KERNEL)
    project.manifest(
        "archs = 80\noptions = ['-G', '-dopt', 'on']\n[modules.plain]\nsources = 'k.cu'\n"
        "[modules.lto]\nsources = 'k.cu'\nlto = true",
        "name = 'test'\n[defaults]\n",
    )
    project.build()
    plain, lto = (project.entry(name)["images"][0]["resources"] for name in ("plain", "lto"))
    assert plain == lto


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "carried"),
    [
        ([], ""),
        (["--maxrregcount=32", "-Xptxas", "-O1,-v", "--maxrregcount=40"], "-O1 -maxrregcount=40"),
        (["--fmad=false", "-lineinfo"], "--fmad false --generate-line-info"),
    ],
)
def test_a_ptx_image_carries_its_ptxas_options(project, options, carried):
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''\noptions = {options}")
    project.build()
    listing = cuobjdump("-ptx", project.fatbin("k"))
    assert "".join(re.findall(r"ptxasOptions = (.*)", listing)).strip() == carried


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--options-file=more.txt", "-Xptxas=--options-file=more.txt"])
def test_a_file_of_options_is_an_input(project, option):
    project.write("k.cu", KERNEL)
    project.manifest(f"[modules.k]\nsources = 'k.cu'\narchs = 80\nlto = true\noptions = '{option}'")
    assert "more.txt cannot be read" in project.build(status=2).stderr
    for limit in (32, 40):
        project.write("more.txt", f"\ufeff-maxrregcount {limit}\r\n")
        project.build()
        assert project.entry("k")["images"][0]["resources"]["k"]["registers"] == limit


@pytest.mark.parametrize(
    "option", ["-DA=1 -DB=2", "-Iinc -DB", "-DA -lineinfo", "-DA=1 --ftz=true", "-O3 -std=c++20"]
)
def test_several_options_in_one_string_are_refused(project, option):
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''\noptions = '{option}'")
    assert "write each option as a string of its own" in project.build(status=2).stderr


def test_a_dash_in_a_macros_value_is_no_option(project):
    project.manifest(
        f"[modules.k]\ncode = '''{storing('A + B')}'''\noptions = ['-DA=9 -2', '-DB=(A -Delta)', '-DDelta=1']"
    )
    project.build()
    assert project.value("k") == 13


def test_host_flags_are_left_out_but_their_macros_count(project):
    options = ["-O3", "-Xcompiler", "-fPIC,-DA=5,-Wall", "--compiler-options=-D B=2"]
    project.manifest(f"[modules.k]\ncode = '''{storing('A * B')}'''\noptions = {options}")
    (notice,) = project.build().events("notice")
    assert "-O3 -Xcompiler=-fPIC -Xcompiler=-Wall:" in notice["message"]
    assert project.value("k") == 10


def test_all_refused_options_are_reported_together(project):
    options = ["--extended-lambda", "-Xcompiler", "-mavx2", "--ftz=maybe"]
    project.manifest(f"[modules.k]\ncode = '''{storing(1)}'''\noptions = {options}")
    said = project.build(status=2).stderr
    assert all(each in said for each in ("--extended-lambda", "-mavx2", "--ftz=maybe"))
