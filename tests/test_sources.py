"""Sources that were written for nvcc, `init`, and debug builds."""

import re
import shutil

import pytest

from support import HALF, READABLE, storing

K = "[modules.k]\nsources = 'k.cu'\n"


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", HALF], ids=["plain", "through a PCH"])
def test_a_stand_in_never_changes_a_source_that_compiles_without(project, head):
    project.write(
        "ask.h",
        "#if __has_include(<cstdint>)\n#include <cstdint>\n#define V 2\n#else\n#define V 1\n#endif\n",
    )
    project.write("k.cu", head + '#include "ask.h"\n' + storing("V"))
    project.manifest(K + "matrix.NT = [1, 2, 3]")
    project.build("-j", "1")
    assert [project.value("k", NT=n) for n in (1, 2, 3)] == [1, 1, 1]
    assert project.outputs() == project.clean_build()[0]


def test_a_users_own_standard_header_wins(project):
    project.write("include/stdint.h", "#define V 3\n")
    project.write("k.cu", "#include <stdint.h>\n" + storing("V"))
    project.manifest("include_dirs = 'include'\n" + K)
    project.build()
    assert project.value("k") == 3


def test_common_stumbles_get_a_hint(project):
    cases = {
        "#include <vector>": "#ifndef __CUDACC_RTC__",
        "int twice(int x) { return 2 * x; }": "mark it __device__",
        "#include <curand_globals_too.h>": "pip install nvidia-curand",
        "#include <cstdint>": "`std_headers = true`",
        '#include "mine.h"': "`inclde` in `include_dirs` does not exist",
        "__global__ void k(uint n) {}": "<sys/types.h>",
    }
    modules = [f"[modules.m{n}]\ncode = '{code}'\n" for n, code in enumerate(cases)]
    project.manifest("std_headers = false\ninclude_dirs = 'inclde'\n" + "".join(modules))
    run = project.build("--keep-going", status=1)
    hints = {event["module"]: event["hint"] for event in reversed(run.events("diagnostic"))}
    assert all(hint in hints[f"m{n}"] for n, hint in enumerate(cases.values())), hints


def test_a_template_that_is_not_listed_draws_a_warning(project):
    project.manifest("[modules.k]\ncode = 'template <class T> __global__ void t(T*) {}'")
    assert "k holds no kernel" in project.build().stderr


def test_init_makes_a_starter_project_once(project):
    assert project.run("init", "new").stderr.endswith("next: batchjit build new\n")
    assert project.build("new").compiled == 3
    assert "exists already" in project.run("init", "new", status=2).stderr


def test_init_turns_a_folder_into_a_working_manifest(project):
    project.write(
        "inc/lib/v.cuh", "#include <cstdint>\nconstexpr uint32_t V = 4;\n__device__ int far(int);\n"
    )
    project.write("a/main.cu", "\ufeff#include <lib/v.cuh>\n" + storing("far(V)"))
    project.write("a/far.cu", "__device__ int far(int x) { return x + 1; }\n")
    project.write(
        'b "x"/main.cu', '#include "part.cu"\ntemplate <class T>\n__global__ void generic(T*) {}\n'
    )
    project.write('b "x"/part.cu', storing(2, "part"))
    project.write("build/junk.cu", "junk")
    project.run("init")
    project.build()
    kernels = {entry["name"]: list(entry["kernels"]) for entry in project.index()["modules"]}
    assert kernels == {"a-main": ["k"], 'b "x"-main': ["part"]}
    assert '# kernels = ["generic<...>"]' in (project.root / "batchjit.toml").read_text()


def debug_files(project, module):
    return set(re.findall(r'\.file\s+\d+ "([^"]+)"', project.fatbin(module).read_text("latin-1")))


@pytest.mark.slow
@pytest.mark.parametrize("level", ["lines", "full"])
def test_debug_info_names_real_files_with_the_compiled_text(project, new_project, level):
    code = '#include "v.h"\n' + storing("f(*out)")
    project.write("v.h", "__device__ __noinline__ int f(int x) { return x + 1; }\n")
    project.write("k.cu", code)
    project.manifest(f"debug = '{level}'\n{K}[modules.inline]\ncode = '''{code}'''")
    published = project.out / "inline.inline.cu"
    for compiles in (2, 0):
        shutil.rmtree(project.out, ignore_errors=True)
        assert project.build().compiled == compiles
        assert debug_files(project, "k") == {f"{project.root}/k.cu", f"{project.root}/v.h"}
        assert debug_files(project, "inline") >= {str(published), f"{project.root}/v.h"}
        assert published.read_text() == code

    copy = new_project("copy", project.root)
    assert copy.build("--cache-dir", project.cache).compiled == 2
    assert f"{copy.root}/k.cu" in debug_files(copy, "k")
    project.manifest(f"{K}[modules.inline]\ncode = '''{code}'''")
    project.build()
    assert not published.exists()


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["debug = 'full'", "options = '--Ofast-compile=max'"])
def test_a_debug_job_never_changes_a_release_jobs_bytes(project, setting):
    source = 'struct Big { int v[40]; };\nextern "C" __global__ void k(Big big, int* out) { *out = big.v[*out] + NT; }'
    project.write("k.cu", source)
    release = K + "matrix.NT = [1, 2]\n"
    head = READABLE.replace("compute_80", "sm_90")
    project.manifest(release, head)
    alone = project.clean_build()[0]
    # The include makes it look longer, so that it runs first.
    project.write("first.cu", "#include <stdbool.h>\n" + source)
    project.manifest(
        f"[modules.first]\nsources = 'first.cu'\nmatrix.NT = 1\n{setting}\n" + release, head
    )
    assert project.build("-j", "1").events("job")[0]["module"] == "first"
    assert all(project.outputs()[name] == alone[name] for name in alone if name != "index.json")
