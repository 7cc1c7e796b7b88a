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
from batchjit.plan import dialect
from batchjit.toolchain import installation, nvcc
from support import needs, storing, toolchain_env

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
        modules, run.toolkit = database.read(str(path), str(project.root), run.said.append)
        return modules

    return run


def named(read, kind):
    """What the one line of this kind names."""
    (line,) = (each for each in read.said if kind in each)
    return line.rpartition(": ")[2]


SPELLINGS = {
    "CMake": "/opt/cuda/bin/nvcc -forward-unknown-to-host-compiler -DA=1 -DB -I{root}/inc"
    " -isystem={root}/sys -O3 -fPIC -Wall -std=c++20 --generate-code=arch=compute_80,code=[sm_80]"
    ' "--generate-code=arch=compute_90,code=[compute_90]" --use_fast_math -MD -MT k.o -MF k.o.d'
    ' -Xcompiler "-Wall -Wextra" -x cu -c {root}/src/k.cu -o CMakeFiles/t.dir/src/k.cu.o',
    "Meson": "ccache nvcc -isystem ../sys -I../inc -Xcompiler=-Wall,-DA=1,-Winvalid-pch -DB -O2 -g"
    " --std c++20 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=compute_90"
    " --use_fast_math ../src/k.cu -Xcompiler=-fPIC -o libt.so.p/k.cu.o -c",
    "PyTorch": "nvcc --generate-dependencies-with-compile --dependency-output k.o.d -ccbin no-gcc"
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
    assert module.settings._replace(options=()) == Settings(
        compiler="nvcc",
        archs=("sm_80", "compute_90"),
        std="c++20",
        include_dirs=(Folder("inc"),),
        defines=("A=1", "B"),
    )
    assert dialect.sort(module.settings.options)[0] == ["-isystem=sys", "--use_fast_math"]
    assert not [each for each in read.said if "neither a flag" in each]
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
        ("-mavx -mno-avx -mavx", {"options": ("-mavx", "-mno-avx", "-mavx")}),
        ("-O3 -m 64 -Xcompiler -fPIC", {"options": ("-O3", "-m=64", "-Xcompiler=-fPIC")}),
        ("--sysroot=../q -unheard-of", {"options": ("-Xcompiler=--sysroot=q", "-unheard-of")}),
        ("-Xcompiler -iquote -Xcompiler ../q", {"options": ("-Xcompiler=-iquote=q",)}),
        ("-ccbin gcc -ccbin g++", {"options": ("-ccbin=g++",)}),
        ("-std=c++17", {"std": "c++17"}),
        ("-Xcompiler -std=gnu++20 -std=c++20", {"std": "gnu++20"}),
        ("-Xcompiler -std=c++17", {"std": "c++17"}),
        ("-Xcompiler -std=gnu++20", {"options": ("-Xcompiler=-std=gnu++20",)}),
        ("-compress-mode size", {"compress": "size"}),
        ("--no-compress", {"compress": "none"}),
        ("-arch=compute_100f -code=sm_100", {"archs": ("sm_100f",)}),
        ("-DA=';' -DT=p<a> 2> log -DB; echo -DC", {"defines": ("A=;", "T=p<a>", "B")}),
        ("-iquote../q", {"options": ("-Xcompiler=-iquoteq",)}),
        ("-Ia -Xcompiler -I../b", {"include_dirs": (Folder("b"), Folder("build/a"))}),
        ("-Ia -Ib -isystem a", {"include_dirs": (Folder("build/b"),), "options": ("-isystem=build/a",)}),
        ("-I../../beside -I/no/such", {"include_dirs": (Folder("../beside"), Folder("/no/such"))}),
        ("-include ../src/k.cu.h -include x.h", {"options": ("--pre-include=src/k.cu.h", "--pre-include=x.h")}),
        ("-I../src -include both.h", {"include_dirs": (Folder("src"),), "options": ("--pre-include=src/both.h",)}),
        ("-Xptxas -v,-O2 -maxrregcount 32 --keep", {"options": ("-Xptxas=-O2", "-maxrregcount=32")}),
        ("-Werror all-warnings", {"options": ("-Werror=all-warnings",)}),
        ("-Werror all-warnings -isystem s", {"options": ("-isystem=build/s", "-Werror=all-warnings")}),
    ],
)  # fmt: skip
def test_flags_keep_nvccs_meaning(project, read, flags, expected):
    for name in ("src/k.cu.h", "src/both.h", "both.h"):
        project.write(name, "")
    (module,) = read(f"nvcc {flags} -c ../src/k.cu")
    assert module.settings == Settings(compiler="nvcc", **{"std": "gnu++17", **expected})


@pytest.mark.parametrize(
    ("command", "kind", "words"),
    [
        ("nvcc -MF k.d $MORE -DA=1 junk -O3 `flags -x`", "neither a flag", "$MORE; junk; `flags -x`"),
        ('nvcc -I$TOP/inc "-DA=${A}" -o $out', "only a shell", "-I$TOP/inc -DA=${A}"),
        ("nvcc -Xcompiler '-DA=1 $MORE'", "only a shell", "-Xcompiler=-DA=1 $MORE"),
        ("NVCC_APPEND_FLAGS=-DA=$A nvcc", "only a shell", "-DA=$A"),
        ("CPATH=../inc nvcc", "the variables", "CPATH"),
        ("nvcc -t 4 -lm -Xptxas -v --keep -MD", "no bearing", "-t=4 -lm -Xptxas=-v --keep"),
        ("nvcc -ldir x -Xcompiler -specs=s --optix-ir", "cannot take", "-ldir=x -specs=s --optix-ir"),
        ("nvcc -isystem /usr/include", "searches anyway", "/usr/include"),
        ("nvcc -ccbin no-gcc", "-ccbin", "no-gcc is not installed"),
        ("nvcc -gencode arch=compute_80,code=[sm_80,sm_86]", "__CUDA_ARCH__", "arch=compute_80,code=sm_86"),
        ("nvcc", "names no arch", "sm_80 sm_90 compute_90"),
        ("nvcc -arch=all-major", "__CUDA_ARCH_LIST__", "src/k.cu"),
        ("nvcc ../src/other.cu", "no entry of their own", "src/other.cu"),
        ("/gone/bin/nvcc", "old one is unknown", "/gone/bin/nvcc"),
    ],
)  # fmt: skip
def test_what_is_not_carried_over_is_named(project, read, command, kind, words):
    project.write("src/k.cu", "int archs[] = {__CUDA_ARCH_LIST__};")
    (module,) = read(f"{command} -c ../src/k.cu")
    assert named(read, kind) == words
    assert "$" not in str(module) and set(module.settings.options) <= {"-O3"}


def test_one_configuration_is_taken_and_a_debug_build_never_has_the_plain_name(read):
    debug, release = "nvcc -G -c ../src/k.cu", "nvcc -DNDEBUG -c ../src/k.cu"
    (module,) = read(rf"{debug} -DCMAKE_INTDIR=\"Debug\"", rf"{release} -DCMAKE_INTDIR=\"Fast\"")
    assert (module.settings.debug, named(read, "configuration Fast")) == ("off", "Debug")
    modules = read(debug, "nvcc -c ../src/k.cu", release)
    assert [(each.settings.debug, each.settings.defines) for each in modules] == [
        ("off", ("NDEBUG",)),
        ("off", ()),
        ("full", ()),
    ]
    assert named(read, "more than once") == "src/k.cu"


def test_another_version_of_nvcc_is_kept_or_named(project, read, monkeypatch):
    program, version = nvcc.locate("13")
    read(f"{program} -arch=sm_80 -c ../src/k.cu")
    assert (read.said, read.toolkit.cuda) == ([], None)

    # As conda lays it out. It is not on PATH, so it must not be run.
    old = project.write("old/bin/nvcc", f"#!/bin/sh\ntouch {project.root}/ran\n")
    old.chmod(0o755)
    project.write("old/targets/any/include/cuda_runtime_api.h", "#define CUDART_VERSION  12090\n")
    read("../old/bin/nvcc -arch=sm_80 -c ../src/k.cu")
    assert "changes from nvcc 12.9 to" in read.said[0] and 'cuda = "12.9"' in read.said[0]
    assert not (project.root / "ran").exists()

    monkeypatch.syspath_prepend(toolchain_env("12.9")["PYTHONPATH"])
    monkeypatch.setenv("PATH", f"{old.parent}:{os.environ['PATH']}")
    project.write("old/bin/nvcc", "#!/bin/sh\necho release 12.9, V12.9.1\n").chmod(0o755)
    project.write("old/bin/nvcc.profile", "")
    read("nvcc -arch=sm_80 -c ../src/k.cu")
    assert (read.said, read.toolkit.cuda) == ([], "12")

    project.write("old/bin/nvcc", "#!/bin/sh\necho release 13.0, V13.0.1\n").chmod(0o755)
    monkeypatch.setattr(sys, "path", [*sys.path, toolchain_env("13.0")["PYTHONPATH"]])
    read("nvcc -arch=sm_80 -c ../src/k.cu")
    assert (read.said, read.toolkit.cuda) == ([], None if version == (13, 0) else "13.0")


@pytest.mark.parametrize(
    ("flags", "first", "last"),
    [
        ("-isystem ../hides", [], ["hides"]),
        ("-I../hides -I{toolkit}", ["hides"], []),
        ("-I{toolkit} -I../plain -I../hides", ["plain"], ["hides"]),
        ("-isystem ../hides -isystem {toolkit} -isystem ../plain", ["hides"], ["plain"]),
        ("-isystem ../plain -isystem {package}", ["plain", "."], []),
        ("-isystem ../hides -isystem {package}", [], ["hides", "pytest"]),
        ("-isystem {package} -Werror all-warnings", [], ["pytest"]),
    ],
)
def test_each_header_is_found_where_it_was(project, read, flags, first, last):
    project.write("hides/crt/host_defines.h", "")
    project.write("plain/crt/other.h", "")
    toolkit = nvcc.root_of(nvcc.locate("13")[0]) + "/include"
    flags = flags.format(toolkit=toolkit, package=os.path.dirname(pytest.__file__))
    settings = read(f"nvcc {flags} -c ../src/k.cu")[0].settings
    system = [each[9:] for each in settings.options if each.startswith("-isystem=")]
    assert [each.path for each in settings.include_dirs] == first
    assert list(map(os.path.basename, system)) == last


def test_the_flags_in_a_commands_variables_count(read):
    variables = "NVCC_APPEND_FLAGS='-DA=3 -DB' NVCC_PREPEND_FLAGS=-DC=1"
    (module,) = read(f"{variables} nvcc -DA=2 -DC=2 -c ../src/k.cu")
    assert module.settings.defines == ("C=2", "A=3", "B")


def test_a_macro_in_a_commands_variable_keeps_its_quotes(read):
    (module,) = read("""NVCC_APPEND_FLAGS='-DA="x y"' nvcc -c ../src/k.cu""")
    assert module.settings.defines == ('A="x y"',)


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
        "nvcc -O3 -c ../src/k.cu -o again.o",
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
    assert (named(read, "generated"), named(read, "does not compile")) == ("build/made.cu", "c.cu")


def test_relocatable_sources_are_linked_only_within_one_target(project, read):
    project.write("src/far.cu", "")
    near = "nvcc -rdc=true -c ../src/k.cu -o CMakeFiles/a.dir/k.o"
    far = {"file": "../src/far.cu", "command": "nvcc -dc ../src/far.cu"}
    (linked,) = read(near, far | {"output": "CMakeFiles/a.dir/far.o"})
    assert (linked.sources, linked.settings.options) == (("src/k.cu", "src/far.cu"), ())
    apart = read(near, far | {"output": "CMakeFiles/b.dir/far.o"})
    assert [each.settings.options for each in apart] == [("-rdc=true",)] * 2
    assert "stay unlinked" in read.said[-1]
    assert not read(near)[0].settings.options and "without __CUDACC_RDC__" in read.said[-1]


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
            compress=st.sampled_from([None, "size", "none"]),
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
        assert (got.options, got.compress) == (own.options, own.compress)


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
    flags = ["-forward-unknown-to-host-compiler", "-Xcompiler=-fPIC", "--extended-lambda"]
    assert tomllib.loads(text) == {
        "name": "project",
        "defaults": {"compiler": "nvcc", **shared},
        "modules": {
            "ops": {"sources": ["src/a.cu", "src/b.cu"], "each_source": True, "options": [*flags, "-Xcompiler=-Wall"]},
            "plain": {"sources": ["src/plain.cu"], "compiler": "nvrtc"},
        },
    }  # fmt: skip
    project.write("batchjit.toml", text.replace("[defaults]", '[defaults]\ncompress = "none"'))
    project.root = project.root.rename(project.root.with_name("moved"))
    project.out = project.root / "build/kernels"
    project.build()
    assert (project.value("ops", source="a"), project.value("plain")) == (47, 3)
