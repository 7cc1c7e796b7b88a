"""`batchjit-nvcc` gives the files, the messages and the status of nvcc."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from batchjit.launcher import listing, request
from launcher.helpers import LAUNCHER, NVCC, calls, counted, like_nvcc, run, skip_without
from support import needs, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.own_process]

NAMES = """\
#include "a b.h"
#include <system.h>
#ifdef __CUDA_ARCH__
#include "device.h"
#endif
static __device__ int counter;
namespace { __constant__ int step; __global__ void hidden() { counter += step + STEP; } }
static __global__ void local(int* out) { int idle; *out = counter; }
template <class F> __global__ void apply(F f) { f(); }
void run(int* out) {
  int idle_too;
  hidden<<<1, 1>>>();
  local<<<1, 1>>>(out);
  apply<<<1, 1>>>([=] __device__ { *out = 1; });
}
"""
# Its back end takes several times as long as its front end.
HEAVY = """\
static __global__ void heavy(float* out) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 170; i++) sum = sinf(sum + out[i]);
  *out = sum;
}
"""
TEMPLATE = f"template <int> {HEAVY}void run(float* out) {{ heavy<1><<<1, 1>>>(out); }}\n"
USUAL = "k.cu", "-isystem", "system", "--extended-lambda", "-Xcompiler", "-Wall"
PLAIN = "__global__ void k(int* out) { *out = 1; }\n"


@pytest.fixture
def project(with_nvcc):
    with_nvcc.write("k.cu", NAMES)
    with_nvcc.write("a b.h", "")
    with_nvcc.write("system/system.h", "#define STEP 1\n")
    with_nvcc.write("device.h", "#warning only on the device\n")
    with_nvcc.write("plain.cu", PLAIN)
    return with_nvcc


def test_a_compile_and_a_hit_for_several_archs(project):
    archs = (
        "-gencode=arch=compute_80,code=[sm_80,sm_86]",
        "-gencode=arch=compute_90,code=compute_90",
    )
    arguments = *USUAL, *archs, "-c", "-Xptxas", "-v"
    assert like_nvcc(project, *arguments, "-MD") == "compiled"
    assert like_nvcc(project, *arguments, "-o", "b.o", "-MMD", "-MF", "b c.d", "-MP") == "hit"


@pytest.mark.parametrize(
    "flags",
    [
        "-dc -dlto -arch=sm_80",
        "-c -G -no-compress -arch=sm_90 --options-file flags.rsp",
        *(
            ["-dc -arch=sm_90a", "-c -lineinfo", "-c -arch=all-major -t0 -w", "-c -O3 -x cu -MD"]
            * ("LAUNCHER_ALL" in os.environ)
        ),
    ],
)
def test_other_kinds_of_object(project, flags):
    project.write("flags.rsp", "-MMD -MT target --threads 2")
    assert like_nvcc(project, *USUAL, *flags.split()) == "compiled"


@pytest.mark.parametrize("source", [NAMES + PLAIN + HEAVY, TEMPLATE], ids=["lines", "no lines"])
def test_unchanged_kernels_keep_their_code_under_todays_stub(project, source):
    # GCC warns of the stub's functions, at the lines that the stub gives them.
    arguments = *USUAL, "-c", "-arch=sm_80", "-MD", "-Xcompiler", "-Wmissing-declarations"
    project.write("k.cu", source)
    run(project, LAUNCHER, NVCC, *arguments, "-o", os.devnull, "-MF", os.devnull)
    project.write("new.h", "void on_the_host();\n")
    project.write("k.cu", '#include "new.h"\n\n' + source)
    assert like_nvcc(project, *arguments) == "reused"


def test_the_depfile_has_the_files_that_line_directives_name(project):
    named = ['1 "a.y"', '7 "not.y"', '1 "<not>"', '1 "not/"', '7 "b.y"', "1"]
    lines = "".join(f"#line {each}\nint v{n};\n" for n, each in enumerate(named))
    project.write("system/system.h", '#line 1 "system.y"\nint w;\n')
    on_device = '#ifdef __CUDA_ARCH__\n#line 1 "device.y"\nint x;\n#endif\n'
    project.write("plain.cu", f"#include <system.h>\n{lines}{on_device}{PLAIN}")
    arguments = "-c", "plain.cu", "-isystem", "system"
    assert like_nvcc(project, *arguments, "-MD") == "compiled"
    assert like_nvcc(project, *arguments, "-MMD", "-MP", "-MT", "") == "hit"
    assert like_nvcc(project, *arguments, env={"NVCC_APPEND_FLAGS": r'-MD -MT a\b"c d"'}) == "hit"


@pytest.mark.parametrize(("end", "outcome"), [("\r\n", "compiled"), ("\r\r\n", "passed_on")])
def test_lines_are_counted_as_nvcc_counts_them(project, end, outcome):
    text = "\ufeff\n\n" + PLAIN.replace("1", "__LINE__")
    project.write("plain.cu", text.replace("\n", end).encode())
    assert like_nvcc(project, "-c", "plain.cu") == outcome


def test_a_link_to_a_system_header_is_followed_again(project):
    project.write("plain.cu", "#include <value.h>\n" + PLAIN.replace("1", "VALUE"))
    link, objects = project.root / "system/a-long-way-to-the-headers", []
    for value in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(project.write(f"{value}/value.h", f"#define VALUE {value}\n").parent)
        run(project, LAUNCHER, NVCC, "-c", "plain.cu", "-isystem", link)
        objects.append((project.root / "plain.o").read_bytes())
    assert objects[0] != objects[1]


def test_a_folder_of_equal_headers_behind_a_link_is_named_as_it_is_now(project):
    project.write("plain.cu", f"#ifdef __CUDA_ARCH__\n#include <value.h>\n#endif\n{PLAIN}")
    link = project.root / "the-current-release"
    arguments = "-c", "plain.cu", "-MD", "-isystem", link
    link.symlink_to(project.write("1/value.h", "").parent)
    run(project, LAUNCHER, NVCC, *arguments, "-o", os.devnull, "-MF", os.devnull)
    link.unlink()
    link.symlink_to(project.write("2/value.h", "").parent)
    assert like_nvcc(project, *arguments) == "compiled"


def test_host_and_device_agree_on_pragma_once_headers_with_one_text(project):
    for folder in "12":
        os.utime(project.write(f"{folder}/a.h", '#pragma once\n#include "v.h"\n'), (9, 9))
        project.write(f"{folder}/v.h", f"#undef V\n#define V {folder}\n")
    project.write("plain.cu", '#include "1/a.h"\n#include "2/a.h"\n' + PLAIN.replace("1", "V"))
    # GCC takes the two for one until their times differ.
    assert like_nvcc(project, "-c", "plain.cu", "-MD") == "compiled"
    (project.root / "2/a.h").touch()
    assert like_nvcc(project, "-c", "plain.cu", "-MD") == "compiled"


def test_a_wrapper_for_gcc_gets_its_variables_and_they_are_in_the_key(project):
    project.write("plain.cu", PLAIN.replace("1", "VALUE"))
    project.write("g++", '#!/bin/sh\nexec g++ $SITE_FLAGS "$@"\n').chmod(0o755)
    arguments = "-c", "plain.cu", "-ccbin", "./g++"
    run(project, LAUNCHER, NVCC, *arguments, "-o", "a.o", env={"SITE_FLAGS": "-DVALUE=1"})
    assert like_nvcc(project, *arguments, env={"SITE_FLAGS": "-DVALUE=2"}) == "compiled"


def test_a_wrapper_for_nvcc_is_looked_behind_only_if_it_adds_nothing(project):
    for first, reason in [("# Only this.", "a host step failed"), ("export CPATH=.", "wrapper")]:
        wrapper = project.write("nvcc", f'#!/bin/sh\n{first}\nexec {NVCC} "$@"\n')
        wrapper.chmod(0o755)
        run(project, LAUNCHER, wrapper, "-c", "k.cu")
        assert reason in list(calls(project)["reasons"])[-1]


def test_it_works_where_pip_hides_the_installed_packages(project):
    hide = "import sys; sys.meta_path[:] = [m for m in sys.meta_path if 'Path' not in str(m)]"
    project.write("site/sitecustomize.py", f"import contextlib, os; {hide}")
    run(project, LAUNCHER, NVCC, "--version", env={"PYTHONPATH": str(project.root / "site")})
    assert calls(project)["passed_on"] == 1


@pytest.mark.parametrize(("name", "text"), [("types.py", ""), ("signal.py", "not Python")])
def test_a_projects_file_that_hides_one_of_pythons_breaks_no_build(project, name, text):
    hiding = project.write(name, text)
    ended = run(project, LAUNCHER, NVCC, "--version", env={"PYTHONPATH": ":/nowhere"})
    hiding.unlink()
    assert (ended.returncode, b"release" in ended.stdout) == (0, True)
    assert calls(project)["passed_on"] == 1


def test_a_source_with_no_external_name_hits_and_shares_its_id_with_no_other(project):
    skip_without(project, "--frandom-seed")
    source = project.write("plain.cu", f"namespace {{ {PLAIN} }}")
    (project.root / "other").mkdir()

    def module_id(output, *flags, folder="."):
        command = "env", "-C", folder, LAUNCHER, NVCC, "-c", source, "-o", output, *flags
        _, outcome = counted(project, lambda: run(project, *command))
        symbols = run(project, "nm", f"{folder}/{output}").stdout
        return outcome, re.search(rb"_GLOBAL__N__\w+", symbols)[0]

    first = module_id("a.o")[1]
    assert module_id("a.o") == ("hit", first)
    others = module_id("b.o"), module_id("a.o", folder="other"), module_id("a.o", "-Xptxas=-O1")
    assert len({first, *(name for _, name in others)}) == 4


def test_what_it_does_not_understand_goes_to_nvcc(project):
    project.write("bad.cu", "__global__ void k() { absent(); }\n")
    project.write("dated.cu", "#ifdef __CUDA_ARCH__\nint x = __TIMESTAMP__;\n#endif\n")
    project.write("host.cpp", "int x;\n")
    for arguments, env in [
        (["--version"], {}),
        (["--no-such-flag"], {}),
        (["-c", "host.cpp"], {}),
        (["-c", "dated.cu"], {}),
        (["-c", "bad.cu"], {}),
        (["-c", "bad.cu", "k.cu"], {}),
        (["-c", "bad.cu", "-Xcompiler", "-B."], {}),
        (["-c", "bad.cu"], {"PTXAS_FLAGS": "-O1"}),
    ]:
        ours, theirs = (run(project, *by, NVCC, *arguments, env=env) for by in ([LAUNCHER], []))
        assert (ours.returncode, ours.stdout, ours.stderr) == (
            theirs.returncode,
            theirs.stdout,
            theirs.stderr,
        )
    assert set(calls(project)["reasons"]) == {
        "it makes no object",
        "nvcc refuses it",
        "it makes no object from CUDA",
        "a host step failed",
        "it has several sources",
        "the cache cannot follow -B.",
        "PTXAS_FLAGS is set",
        "it mentions __DATE__, __TIME__ or __TIMESTAMP__",
    }
    assert "8 passed on to nvcc\n  1 passed on: " in project.run("cache", "stats").stderr


def test_it_finds_nvcc_on_the_path_and_does_without_a_cache(project):
    (project.root / "nvcc").symlink_to(LAUNCHER)
    path = f"{project.root}:{os.path.dirname(NVCC)}:{os.environ['PATH']}"
    env = {"PATH": path, "BATCHJIT_CACHE_SIZE": "much"}
    ended = run(project, "./nvcc", "--version", env=env)
    assert (ended.returncode, b"release" in ended.stdout) == (0, True)
    assert b"warning: BATCHJIT_CACHE_SIZE" in ended.stderr
    assert b"Free Software" in run(project, LAUNCHER, "g++", "--version").stdout
    assert b"no nvcc on PATH" in run(project, LAUNCHER, "-c", "k.cu", env={"PATH": "/"}).stderr


@needs("ccache")
@pytest.mark.parametrize("order", [1, -1])
def test_its_link_and_ccaches_do_not_hand_a_call_back_and_forth(project, order):
    folders = [project.root / name for name in ("ours", "ccaches")]
    for folder, program in zip(folders, (LAUNCHER, shutil.which("ccache")), strict=True):
        folder.mkdir()
        (folder / "nvcc").symlink_to(program)
    path = ":".join([*map(str, folders[::order]), os.path.dirname(NVCC), os.environ["PATH"]])
    env = {"PATH": path, "CCACHE_DIR": str(project.root / "ccache")}
    ended = run(project, "timeout", "60", "nvcc", "--version", env=env)
    assert (ended.returncode, b"release" in ended.stdout) == (0, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_stops_every_program_and_leaves_no_object(project, number):
    assembler = project.write("bin/as", "#!/bin/sh\necho half > plain.o\nsleep 600\n")
    assembler.chmod(0o755)
    run(project, LAUNCHER, NVCC, "-c", "plain.cu", "-o", "warm.o")
    env = os.environ | project.env | {"PATH": f"{assembler.parent}:{os.environ['PATH']}"}
    with subprocess.Popen([LAUNCHER, NVCC, "-c", "plain.cu"], cwd=project.root, env=env) as process:
        wait_for((project.root / "plain.o").exists)
        assert project.processes()
        process.send_signal(number)
    assert process.returncode == -number
    wait_for(lambda: not project.processes() and not project.leftovers())
    assert not (project.root / "plain.o").exists()


def test_flags_that_belong_to_other_programs_are_not_taken_for_nvccs():
    asked = request.read(["-Xptxas", "-v", "-Xcompiler", "-MMD", "-t4", "-MT=a", "-MT", "b"])
    assert asked == request.Request("b", True, False, 4)
    with pytest.raises(request.PassOn, match="it has -v"):
        request.read(["-c", "-v"])


def test_an_nvcc_that_cannot_list_its_threads_steps_is_asked_for_one_thread(project):
    script = f'#!/bin/sh\n[ -n "$NVCC_APPEND_FLAGS" ] && exec {NVCC} "$@"\n'
    (old := project.write("nvcc", script)).chmod(0o755)
    steps = listing.of(str(old), ["-c", "k.cu", "-arch=sm_90a", "-t2"], str(project.root))
    assert (len(steps.devices), steps.said) == (2, b"")


@needs("make")
@pytest.mark.parametrize(
    ("flag", "outcome"), [("-t2", "compiled"), ("--split-compile=2", "passed_on")]
)
def test_nvccs_own_use_of_the_jobserver(project, flag, outcome):
    skip_without(project, "--jobserver")
    project.write("Makefile", f"all: ; +{LAUNCHER} {NVCC} -c plain.cu --jobserver {flag}\n")
    ended, how = counted(project, lambda: run(project, "make", "-s", "-j2"))
    assert (ended.returncode, ended.stderr, how) == (0, b"", outcome)


@pytest.mark.parametrize("feed", ["{} < host.cu", "cat host.cu | {}"])
def test_a_source_on_standard_input_keeps_its_host_code(project, feed):
    project.write("host.cu", "int answer() { return 42; }\n")
    found = []
    for by in (NVCC, f"{LAUNCHER} {NVCC}"):
        ended = run(project, "sh", "-c", feed.format(f"{by} -x cu -c /dev/stdin -o a.o"))
        found.append((ended.returncode, b"answer" in run(project, "nm", "a.o").stdout))
        (project.root / "a.o").unlink(missing_ok=True)
    assert found[0] == found[1]
    assert "|" in feed or found[0] == (0, True)


def test_a_new_build_folder_hits_if_debug_info_and_lto_are_turned_off(project):
    (project.root / "other").mkdir()
    command = LAUNCHER, NVCC, "-c", project.root / "plain.cu", "-Xcompiler=-g0,-fno-lto"
    run(project, *command)
    assert counted(project, lambda: run(project, "env", "-C", "other", *command))[1] == "hit"
