"""Finding nvcc and its host compiler, and what of them the cache follows."""

import os
import re
import shutil
from pathlib import Path

import pytest

from batchjit.toolchain import nvcc
from servers import HttpStore, free_port
from support import CONFIGS, NVCC, relocated_toolchain, storing

pytestmark = pytest.mark.slow

K = "[modules.k]\nsources = 'k.cu'\n"
DEFAULTED = "#ifndef V\n#define V 1\n#endif\n" + storing("V")


@pytest.fixture
def wheel():
    program = Path(nvcc.locate("13")[0])
    if program.parents[2].name != "nvidia":
        pytest.skip("needs the extra `nvcc`; `make setup` installs it")
    return program


def own_copy(folder, *names):
    """The wheels at another path. nvcc finds its parts from its own, so it cannot be a link."""
    env = relocated_toolchain(folder)
    for path in (folder / "nvidia/cu13" / name for name in ("bin/nvcc", *names)):
        original = path.resolve()
        path.unlink()
        shutil.copy(original, path)
    return env


def only_on_the_path(folder, *programs):
    folder.mkdir()
    for name in programs:
        (folder / name).symlink_to(shutil.which(name))
    return {"PATH": str(folder), "CUDA_HOME": "", "CUDA_PATH": "", "CONDA_PREFIX": ""}


def test_the_wheels_and_gcc_alone_build_host_code(new_project, tmp_path, wheel):
    example = new_project("example", CONFIGS / "host_code")
    env = only_on_the_path(tmp_path / "bin", "g++", "as", "ld")
    example.build("--arch", "80", "--depfile", tmp_path / "deps", env=env)
    assert "sum_of_squares<float, 256>" in example.entry("norms")["kernels"]
    inputs = (tmp_path / "deps").read_text()
    assert all(str(each) in inputs for each in (wheel, wheel.parent.parent / "include", "cc1plus"))
    assert "/usr/local/cuda" not in inputs
    said = example.run("doctor", env=env).stderr
    assert re.search(rf"nvcc +13\.\d+ +{re.escape(str(wheel))}\nhost compiler +\d.*/g\+\+", said)


def test_a_gap_is_an_error_with_its_fix_but_only_for_an_nvcc_module(with_nvcc, tmp_path):
    env = only_on_the_path(tmp_path / "bin")
    with_nvcc.write("k.cu", storing(1))
    with_nvcc.manifest(K + "[modules.j]\nsources = 'k.cu'\ncompiler = 'nvrtc'")
    for command in ("build", "doctor"):
        assert "apt install g++" in with_nvcc.run(command, env=env, status=2).stderr
    with_nvcc.build("--module", "j", env=env)
    said = with_nvcc.build(env={"NVCC_CCBIN": shutil.which("true")}, status=2).stderr
    assert "cannot compile C++" in said
    with pytest.raises(nvcc.ConfigError, match=r"is 13\.\d.*'nvidia-cuda-nvcc==13\.99\.\*'"):
        nvcc.locate("13.99")


def test_a_build_with_no_nvcc_module_does_not_look_for_it(project, monkeypatch):
    project.write("k.cu", storing(1))
    project.manifest(K)
    looked = []
    monkeypatch.setattr(nvcc, "candidates", lambda name: looked.append(name) or [])
    assert (project.build().compiled, looked) == (1, [])


def test_another_checkout_gives_the_same_bytes_and_hits(with_nvcc, new_project, tmp_path, wheel):
    with_nvcc.write(
        "k.cu",
        "#include <cassert>\n#include <cuda/std/array>\nnamespace { __global__ void k(int* p) {"
        " assert(p); *p = cuda::std::array<int, 2>{1, 2}[*p]; } }\nstatic auto kept = k;\n",
    )
    archs = "archs = ['sm_80', 'lto_80']\nkernels = 'k'\n"
    with_nvcc.manifest("defines = 'CCCL_ENABLE_ASSERTIONS'\n" + K + archs)
    with_nvcc.build()
    elsewhere, copy = own_copy(tmp_path / "site"), new_project("copy", with_nvcc.root)
    assert str(tmp_path / "site") in copy.run("doctor", env=elsewhere).stderr.split("\nnvcc")[1]
    assert copy.build("--cache-dir", with_nvcc.cache, env=elsewhere).compiled == 0
    assert copy.outputs() == copy.clean_build(env=elsewhere)[0]


def test_another_ptxas_or_host_compiler_rebuilds(with_nvcc, tmp_path, wheel):
    with_nvcc.write("k.cu", DEFAULTED)
    with_nvcc.manifest(K + "options = ['-ccbin', './host']")
    script = f'#!/bin/sh\nexec {shutil.which("g++")} "$@" -DV=%d\n'
    with_nvcc.write("host", script % 2).chmod(0o755)
    assert (with_nvcc.build().compiled, with_nvcc.value("k")) == (1, 2)
    with_nvcc.write("host", script % 3).chmod(0o755)
    assert (with_nvcc.build().compiled, with_nvcc.value("k")) == (1, 3)

    env = own_copy(tmp_path / "site", "bin/ptxas")
    with open(tmp_path / "site/nvidia/cu13/bin/ptxas", "ab") as file:
        file.write(b"\0")
    assert "the compiler changed" in with_nvcc.build("--explain", env=env).stderr


def test_the_gcc_beside_nvcc_comes_before_that_on_the_path(with_nvcc, tmp_path, wheel):
    env = own_copy(tmp_path / "site")
    beside = tmp_path / "site/nvidia/cu13/bin/gcc"
    beside.write_text(f'#!/bin/sh\nexec {shutil.which("gcc")} "$@" -DV=5\n')
    beside.chmod(0o755)
    with_nvcc.write("k.cu", DEFAULTED)
    with_nvcc.manifest(K)
    with_nvcc.build(env=env)
    assert with_nvcc.value("k") == 5
    assert nvcc.host_compiler("g++", str(beside.with_name("nvcc"))) == shutil.which("g++")


def test_the_variables_of_nvcc_and_gcc_count_or_are_hidden(with_nvcc):
    with_nvcc.write("k.cu", "#if __has_include(<v.h>)\n#include <v.h>\n#endif\n" + DEFAULTED)
    folder = str(with_nvcc.write("far/v.h", "#define V 4\n").parent)
    with_nvcc.manifest(K)
    for env, value in [
        ({"INCLUDES": "-DV=9", "DEPENDENCIES_OUTPUT": "written.d"}, 1),
        ({"NVCC_APPEND_FLAGS": "-D V=2"}, 2),
        ({"NVCC_PREPEND_FLAGS": "-Xcompiler -fPIC,-DV=3"}, 3),
        ({"CPATH": folder}, 4),
        ({"CPLUS_INCLUDE_PATH": folder}, 4),
    ]:
        assert (with_nvcc.build(env=env).compiled, with_nvcc.value("k")) == (1, value)
    assert (with_nvcc.build().compiled, with_nvcc.value("k")) == (0, 1)
    assert "written.d" not in os.listdir(with_nvcc.root)


def test_a_macro_in_nvccs_variable_keeps_its_quotes(with_nvcc):
    with_nvcc.write("my folder/v.h", "")
    with_nvcc.write("k.cu", "#include <v.h>\n" + storing("A + sizeof B + sizeof C"))
    with_nvcc.manifest(K)
    flags = """-DA='1' -I"my folder" -D B="1 + 2" -Xcompiler -DC='"7"'"""
    with_nvcc.build(env={"NVCC_APPEND_FLAGS": flags})
    assert with_nvcc.value("k") == ord("1") + 6 + 2


def test_an_include_folder_that_was_a_link_to_another(with_nvcc):
    with_nvcc.write("first/other.h", "")
    with_nvcc.write("last/v.h", "#define V 1\n")
    (with_nvcc.root / "second").symlink_to("first")
    with_nvcc.write("k.cu", "#include <v.h>\n" + storing("V"))
    with_nvcc.manifest("include_dirs = ['first', 'second', 'last']\n" + K)
    assert [with_nvcc.build().compiled for _ in range(2)] == [1, 0]
    (with_nvcc.root / "second").unlink()
    with_nvcc.write("second/v.h", "#define V 2\n")
    assert (with_nvcc.build().compiled, with_nvcc.value("k")) == (1, 2)


@pytest.mark.parametrize("option", ["-Ideps", "-Xcompiler=-iquote,deps"])
def test_an_include_folder_that_was_a_link_to_one_of_gccs_own(with_nvcc, option):
    (link := with_nvcc.root / "deps").symlink_to("/usr/include")
    with_nvcc.write("k.cu", '#include "sysexits.h"\n' + storing("EX_USAGE"))
    with_nvcc.manifest(f"options = ['{option}']\n" + K)
    assert [with_nvcc.build().compiled for _ in range(2)] == [1, 0]
    link.unlink()
    with_nvcc.write("deps/sysexits.h", "#define EX_USAGE 2\n")
    assert (with_nvcc.build().compiled, with_nvcc.value("k")) == (1, 2)


def test_shards_fill_a_remote_cache_and_dask_leaves_the_compiles_here(with_nvcc, new_project):
    with_nvcc.write("k.cu", storing("V"))
    with_nvcc.manifest(K + "matrix.V = [1, 2]")
    nobody = f"tcp://127.0.0.1:{free_port()}"
    with HttpStore() as store:
        remote = ("--remote-cache", store.url)
        assert with_nvcc.build(*remote, "--shard", "1/2").compiled == 1
        run = with_nvcc.build(*remote, "--shard", "2/2", "--dask", nobody)
        assert (run.compiled, "stay on this machine" in run.stderr) == (1, True)
        copy = new_project("copy", with_nvcc.root)
        assert (copy.build(*remote).compiled, copy.value("k", V=2)) == (0, 2)


def test_an_option_or_arch_that_nvcc_lacks_stops_the_build(project):
    project.write("k.cu", storing(1))
    for line, said in (("options = '-default-device'", "-default-device"), ("archs = 70", "70")):
        project.manifest(K + line, NVCC)
        assert re.search(f"batchjit.toml.*nvcc says: .*{said}", project.build(status=2).stderr)


@pytest.mark.parametrize("merge", ["false", "true"])
def test_a_ptxas_that_is_killed_fails_the_build_and_is_not_remembered(
    with_nvcc, tmp_path, wheel, merge
):
    env = own_copy(tmp_path / "site", "bin/ptxas")
    ptxas, doom = tmp_path / "site/nvidia/cu13/bin/ptxas", with_nvcc.write("doom", "")
    real = ptxas.rename(tmp_path / "ptxas")
    ptxas.write_text(f'#!/bin/sh\n[ -e {doom} ] && kill -9 $$\nexec {real} "$@"\n')
    ptxas.chmod(0o755)
    with_nvcc.write("k.cu", storing("N"))
    with_nvcc.manifest(K + f"archs = 80\noptional = true\nmerge = {merge}\nmatrix.N = [1, 2]")
    remote = ("--remote-cache", tmp_path / "remote")
    assert "ptxas was ended by signal 9" in with_nvcc.build(*remote, env=env, status=1).stderr
    doom.unlink()
    run = with_nvcc.build(*remote, env=env)
    assert (run.compiled, run.events("left_out"), run.events("notice")) == (2, [], [])
