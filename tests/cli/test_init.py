"""`batchjit init`."""

from support import storing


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
