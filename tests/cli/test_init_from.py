"""`batchjit init --from`."""

import json
import os
import shlex
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchjit.cli.init import database, draft, layout
from batchjit.cli.init.draft import Folder, Module, Settings
from batchjit.errors import ConfigError
from batchjit.manifest import load
from batchjit.toolchain import installation, nvcc
from support import needs, storing

HOST_CODE = "#include <string>\nstd::string name;\n"


@pytest.fixture
def read(project):
    """Reads entries, given as commands for src/k.cu, or as an entry's fields."""
    project.write("src/k.cu", storing(1))
    (project.root / "build").mkdir()

    def run(*entries):
        usual = {"directory": str(project.root / "build"), "file": "../src/k.cu"}
        listed = [usual | ({"command": e} if isinstance(e, str) else e) for e in entries]
        path = project.write("build/compile_commands.json", "\ufeff" + json.dumps(listed))
        run.said = []
        return database.read(str(path), str(project.root), run.said.append)[0]

    return run


SPELLINGS = {
    "CMake": "/opt/cuda/bin/nvcc -forward-unknown-to-host-compiler -DA=1 -DB -I{root}/inc"
    " -isystem={root}/sys -O3 -fPIC -Wall -std=c++20 --generate-code=arch=compute_80,code=[sm_80]"
    ' "--generate-code=arch=compute_90,code=[compute_90]" --use_fast_math -MD -MT k.o -MF k.o.d'
    ' -Xcompiler "-Wall -Wextra" -x cu -c {root}/src/k.cu -o CMakeFiles/t.dir/src/k.cu.o',
    "Meson": "ccache nvcc -isystem ../sys -I../inc -Xcompiler=-Wall,-DA=1,-Winvalid-pch -DB -O2 -g"
    " --std c++20 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=compute_90"
    " --use_fast_math ../src/k.cu -Xcompiler=-fPIC -o libt.so.p/k.cu.o -c",
    "PyTorch": "nvcc --generate-dependencies-with-compile --dependency-output k.o.d -ccbin gcc-12"
    " -I {root}/inc -isystem {root}/sys -isystem /usr/include -c -c {root}/src/k.cu -o k.o -DA=1,B"
    " --compiler-options ''\"'\"'-fPIC'\"'\"'' --use_fast_math --threads 4 -std=c++17 -std=c++20"
    " -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=compute_90",
    "response files": "cd .. && X=1 nvcc --options-file a.rsp,b.rsp -c src/k.cu && touch ran",
}


@pytest.mark.parametrize("form", ["command", "arguments"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_build_systems_spelling_gives_the_same_settings(project, read, spelling, form):
    project.write("a.rsp", '\ufeff-I"inc"\r\n@c.rsp\r\n-D A=1')
    project.write("b.rsp", "--define-macro B --use_fast_math -arch compute_80 -code sm_80")
    project.write("c.rsp", "--system-include sys -std=c++20")
    command = SPELLINGS[spelling].format(root=project.root)
    if spelling == "response files":
        command = command.replace(" -c", " -gencode arch=compute_90,code=compute_90 -c")
    (module,) = read(
        {form: command if form == "command" else shlex.split(command.split(" && t")[0])}
    )
    assert module.sources == ("src/k.cu",)
    assert module.settings == Settings(
        compiler="nvcc",
        archs=("sm_80", "compute_90"),
        std="c++20",
        include_dirs=(Folder("inc"), Folder("sys")),
        defines=("A=1", "B"),
        options=("--use_fast_math",),
    )
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-arch=sm_75 -arch sm_86", {"archs": ("sm_86", "compute_86")}),
        ("-arch=sm_90a", {"archs": ("sm_90a", "compute_90a", "compute_90")}),
        ("-gencode arch=compute_100f,code=sm_100", {"archs": ("sm_100f",)}),
        ("-arch=all-major", {"archs": ("all-major",)}),
        ("-gencode arch=compute_80,code=lto_80", {"archs": ("sm_80",), "lto": True}),
        ("-lineinfo", {"debug": "lines"}),
        ("-G -lineinfo", {"debug": "full"}),
        ("-DA -UA -UB -DB=1 -DB=2", {"defines": ("B=2",), "options": ("-UA",)}),
        ("-Xcompiler -DA,-DB,-UB -UC", {"defines": ("A",), "options": ("-UB", "-UC")}),
        (r"""'-DQ="a,b"' '-DT=p<a\,b>' -DE=""", {"defines": ('Q="a,b"', "T=p<a,b>", "E=")}),
        (r"""'-DQ=\"a\"' -Xcompiler '-DB="1"'""", {"defines": ("B=1", 'Q="a"')}),
        ("-Xcompiler -iquote,../q", {"options": ("-Xcompiler=-iquote=q",)}),
        ("-Xcompiler -include,../src/k.cu.h", {"options": ("-Xcompiler=-include=src/k.cu.h",)}),
        ("-DA other.cu -lineinfo lib.a", {"defines": ("A",), "debug": "lines"}),
        ("-mavx -mno-avx -mavx", {"options": tuple(f"-Xcompiler=-m{n}avx" for n in ("", "no-", ""))}),
        ("-iquote../q", {"options": ("-Xcompiler=-iquoteq",)}),
        ("-Ia -Xcompiler -I../b", {"include_dirs": (Folder("b"), Folder("build/a"))}),
        ("-Ia -Ib -isystem a", {"include_dirs": (Folder("build/b"), Folder("build/a"))}),
        ("-I../../beside -I/no/such", {"include_dirs": (Folder("../beside"), Folder("/no/such"))}),
        ("-include ../src/k.cu.h -include x.h", {"options": ("--pre-include=src/k.cu.h", "--pre-include=x.h")}),
        ("-fopenmp -ftz=true -mavx2", {"options": ("-Xcompiler=-fopenmp", "-ftz=true", "-Xcompiler=-mavx2")}),
        ("-Xptxas -v,-O2 -maxrregcount 32 --keep", {"options": ("-Xptxas=-O2", "-maxrregcount=32")}),
        ("-Werror all-warnings", {"options": ("-Werror=all-warnings",)}),
        ("-Werror all-warnings -isystem s", {"include_dirs": (Folder("build/s"),)}),
    ],
)  # fmt: skip
def test_flags_keep_nvccs_meaning(project, read, flags, expected):
    project.write("src/k.cu.h", "")
    (module,) = read(f"nvcc {flags} -c ../src/k.cu")
    assert module.settings == Settings(compiler="nvcc", **expected)


def test_the_flags_in_a_commands_variables_count(read):
    variables = "NVCC_APPEND_FLAGS='-DA=3 -DB' NVCC_PREPEND_FLAGS=-DC=1"
    (module,) = read(f"{variables} nvcc -DA=2 -DC=2 -c ../src/k.cu")
    assert module.settings.defines == ("C=2", "A=3", "B")


def test_a_single_quote_in_nvccs_file_is_a_letter(project, read):
    project.write("build/a.rsp", "-DA='1'")
    assert read("nvcc -optf a.rsp -c ../src/k.cu")[0].settings.defines == ("A='1'",)


def test_a_package_is_named_and_the_toolkit_is_left_to_the_build(read):
    toolkit = installation.find(None).headers["<cuda>"]
    inside = os.path.dirname(pytest.__file__)
    (module,) = read(f"nvcc -I{inside}/include -I{toolkit} -isystem {toolkit}/cccl -c ../src/k.cu")
    assert module.settings.include_dirs == (Folder("include", "pytest"),)


def test_only_nvccs_cuda_entries_count_and_the_rest_are_named(project, read):
    project.write("src/as.cpp", "")
    modules = read(
        "nvcc -O3 -c ../src/k.cu",
        "nvcc -O2 -c ../src/k.cu",
        {"file": "../src/as.cpp", "command": "nvcc -x cu -c ../src/as.cpp"},
        {"file": "made.cu", "command": "nvcc -c made.cu"},
        {"file": "a.cpp", "command": "nvcc -c a.cpp"},
        {"file": "k.o", "command": "nvcc -dlink k.o"},
        {"file": "all", "command": ""},
        {"file": "c.cu", "command": "clang++ -I /opt/nvcc -x cuda -c c.cu"},
    )
    assert [each.sources for each in modules] == [
        ("src/k.cu",),
        ("src/as.cpp",),
        ("build/made.cu",),
    ]
    assert [line.rpartition(": ")[2] for line in read.said] == ["build/made.cu", "c.cu", "-O3 -O2"]


def test_relocatable_sources_are_linked_only_within_one_target(project, read):
    project.write("src/far.cu", "")
    near = "nvcc -rdc=true -c ../src/k.cu -o CMakeFiles/a.dir/k.o"
    far = {"file": "../src/far.cu", "command": "nvcc -dc ../src/far.cu"}
    (linked,) = read(near, far | {"output": "CMakeFiles/a.dir/far.o"})
    assert (linked.sources, linked.settings.options) == (("src/k.cu", "src/far.cu"), ())
    apart = read(near, far | {"output": "CMakeFiles/b.dir/far.o"})
    assert [each.settings.options for each in apart] == [("-rdc=true",)] * 2
    assert "stay unlinked" in read.said[0]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("g++ -c a.cpp", "no entry compiles CUDA with nvcc"),
        ("nvcc -c '../src/k.cu", "the entry for ../src/k.cu: its command cannot be read"),
        ("nvcc @gone.rsp -c ../src/k.cu", "gone.rsp cannot be read; configure"),
        ("nvcc @loop.rsp -c ../src/k.cu", "loop.rsp names itself"),
        ({}, "neither `command` nor `arguments`"),
        ({"arguments": "nvcc"}, r"not a compilation database .*\$\[0\].arguments"),
        ({"file": "/gone/k.cu", "command": "nvcc -c /gone/k.cu"}, "none of its sources exists"),
    ],
)
def test_a_bad_database_is_explained(project, read, entry, problem):
    project.write("build/loop.rsp", "@loop.rsp @loop.rsp")
    with pytest.raises(ConfigError, match=f"compile_commands.json: .*{problem}"):
        read(entry)


def test_a_refusal_writes_nothing(project, read):
    assert "cannot be read; CMake" in project.run("init", "--from", "no.json", status=2).stderr
    read("nvcc -D1st -c ../src/k.cu")
    assert "`1st` is not a macro name" in project.run("init", "--from", "build", status=2).stderr
    assert sorted(path.name for path in project.root.iterdir()) == ["build", "src"]


def test_sources_are_gathered_under_names_of_their_own(project):
    names = ["all/a.cu", "all/b.cu", "all/c.cu", "some/a.cu", "some/d.cu"]
    names += [f"some/x_[y]-{n}.cu" for n in range(3)]
    for name in [*names, "some/x_unused.cu"]:
        project.write(name, "")
    modules = [Module("t", (name,), Settings()) for name in names]
    modules += [Module("t", (name,), Settings("nvcc")) for name in names[:2]]
    found = {m.name: m.sources for m in layout.named(layout.gathered(modules, project.root))}
    assert found == {
        "t-nvrtc": ("all/*.cu", "some/d.cu", "some/x_[[]y]-*.cu"),
        "a": ("some/a.cu",),
        "t-nvcc": ("all/a.cu", "all/b.cu"),
    }


def _some(*choices):
    return st.lists(st.sampled_from(choices), unique=True).map(tuple)


@given(
    st.lists(
        st.builds(
            Settings,
            compiler=st.sampled_from(["nvrtc", "nvcc"]),
            archs=st.sampled_from([("sm_80",), ("sm_80", "sm_90")]),
            debug=st.sampled_from(["off", "lines"]),
            std=st.sampled_from(["c++17", "c++20"]),
            lto=st.booleans(),
            include_dirs=_some(Folder("a"), Folder('b "\x7f'), Folder("c" * 120, "p")),
            defines=_some("A=1", 'S="\\\\"', "F(x)=x"),
            options=st.lists(st.sampled_from(["-w", "-DA", "-UA"]), max_size=4).map(tuple),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_sharing_settings_changes_no_module(tmp_path_factory, every):
    path = tmp_path_factory.getbasetemp() / "shared.toml"
    modules = [Module(f"m {n}", ("k.cu",), each, reason="a\nb") for n, each in enumerate(every)]
    path.write_text(draft.manifest('name = "t"\n', modules))
    for own, module in zip(every, load.load(str(path)).modules, strict=True):
        got = module.settings
        assert (got.compiler, tuple(map(str, got.archs)), got.std, got.debug, got.lto) == own[:5]
        assert tuple((each.path, each.package) for each in got.include_dirs) == own.include_dirs
        assert {f"{k}{args}={v}" for k, (args, v) in got.defines.items()} == set(own.defines)
        assert got.options == own.options


@pytest.mark.slow
@needs("cmake", "make")
def test_a_cmake_build_becomes_a_manifest_that_moves_with_the_project(project):
    project.write("inc/v.h", "#define V 40\n")
    project.write("src/a.cu", "#include <v.h>\n" + HOST_CODE + storing("V + ADD + sizeof(TEXT)"))
    project.write("src/b.cu", HOST_CODE + storing("ADD"))
    project.write("src/plain.cu", storing("ADD + 1"))
    project.write("main.cpp", "")
    project.write(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.18)
        set(CMAKE_CUDA_COMPILER_FORCED ON)
        project(p CXX CUDA)
        add_library(ops STATIC src/a.cu src/b.cu src/plain.cu main.cpp)
        set_target_properties(ops PROPERTIES CUDA_ARCHITECTURES 80-virtual POSITION_INDEPENDENT_CODE ON)
        target_include_directories(ops PRIVATE inc)
        target_compile_definitions(ops PRIVATE "TEXT=\\"a, b\\"")
        target_compile_options(ops PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda -Xcompiler=-Wall,-DADD=2>)
        """,
    )
    program = nvcc.locate("13")[0]
    flags = [f"-DCMAKE_CUDA_COMPILER={program}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    # CMake links a test program, and the wheels keep the runtime where nvcc does not look.
    env = os.environ | {"LIBRARY_PATH": f"{nvcc.root_of(program)}/lib"}
    subprocess.run(
        ["cmake", "-B", "build", *flags], cwd=project.root, env=env, check=True, stdout=sys.stderr
    )

    project.run("init", "--from", "build/compile_commands.json")
    text = (project.root / "batchjit.toml").read_text()
    shared = {"archs": ["compute_80"], "include_dirs": ["inc"], "defines": ["ADD=2", 'TEXT="a, b"']}
    assert tomllib.loads(text) == {
        "name": "project",
        "defaults": {"compiler": "nvcc", **shared},
        "modules": {
            "ops": {"sources": ["src/a.cu", "src/b.cu"], "each_source": True, "options": ["--extended-lambda"]},
            "plain": {"sources": ["src/plain.cu"], "compiler": "nvrtc"},
        },
    }  # fmt: skip
    project.write("batchjit.toml", text.replace("[defaults]", '[defaults]\ncompress = "none"'))
    project.root = project.root.rename(project.root.with_name("moved"))
    project.out = project.root / "build/kernels"
    project.build()
    assert (project.value("ops", source="a"), project.value("plain")) == (47, 3)
