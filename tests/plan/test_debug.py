"""Debug builds."""

import re
import shutil

import pytest

from support import READABLE, storing

K = "[modules.k]\nsources = 'k.cu'\n"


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
