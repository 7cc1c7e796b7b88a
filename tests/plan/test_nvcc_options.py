"""An nvcc module's options, as the planner reads them."""

import itertools
import shlex
import subprocess

import pytest

from batchjit.errors import ConfigError
from batchjit.toolchain import nvcc
from support import storing


@pytest.fixture
def options_of(with_nvcc, planned):
    def read(options):
        plan = planned(
            f"[modules.k]\ncompiler = 'nvcc'\narchs = 80\nsources = 'k.cu'\noptions = {options}"
        )
        assert planned.notices == []
        return plan.compiles[0].recipe

    return read


def test_the_preprocessors_options_get_the_order_and_the_meaning_that_nvcc_gives(
    options_of, project
):
    given = [
        "-DA=1,B",
        "-U",
        "A",
        "--include-path",
        f"{project.root}/x,y",
        '-DS="a,b"',
        "-isystem",
        "z",
    ]
    given += ["-Xcompiler", "-fPIC,-DH", "-O3", "-g", "-x", "cu", "--threads", "4"]
    recipe = options_of(given)
    assert recipe.options[3:] == (
        *("-DH", "-Ix", "-Iy", "-isystem=z", "-DA=1", "-DB", "-UA", '-DS="a,b"'),
        *("-Xcompiler=-fPIC", "-O3"),
    )
    assert recipe.folder is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [
        *("-c", "-E", "-dc", "-cubin", "--fatbin", "-x c++", "-code=sm_80", "-M", "-Xcompiler -P"),
        *("-o x", "-MD", "-MF x", "--keep", "-odir x", "-time=x", "--generate-dependencies"),
        *(
            "-Xcompiler -MD",
            "-Xcompiler -Wp,-MD,x",
            "-Xptxas -o,x",
            "-Xcompiler @x",
            "-ldir x",
            "-Wp,-MD,x",
            "-specs=x",
        ),
    ],
)
def test_an_option_that_changes_the_phase_or_touches_files_is_refused(options_of, option):
    with pytest.raises(ConfigError, match=r"batchjit.toml.*cannot be given to nvcc here"):
        options_of(option.split())


def test_a_refused_option_from_a_variable_names_it(options_of, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-arch sm_90")
    with pytest.raises(ConfigError, match="`-arch=sm_90` in NVCC_APPEND_FLAGS"):
        options_of([])


def test_options_that_only_start_like_refused_ones_pass(options_of):
    given = [
        "-cudart=shared",
        "-opt-info=inline",
        "-keep-device-functions",
        "-rdc=true",
        "-Xcompiler=-O2",
    ]
    assert options_of(given).options[3:] == tuple(given)


def test_an_arch_that_cannot_be_linked_is_not_put_down_to_nvrtc(with_nvcc):
    with_nvcc.write("k.cu", "")
    with_nvcc.manifest("[modules.k]\narchs = 'sm_99'\nsources = 'k.cu'\nlto = true")
    said = with_nvcc.run("build", status=2).stderr
    assert "cannot build for sm_99" in said
    assert "archs: nvJitLink" in said


def test_a_file_of_options_gives_the_macros_that_nvcc_finds_in_it(options_of, project):
    values = [r"\"int\"", r"\\\"text\\\"", '"a b"', "'c'", '"a,B"', r"a\\,b", r"a\ b", r'"a\"b\""']
    values += [r'\\"a b\\"', r"\"a,C\"", r'"a\\b"', r"a\\\\b", "#"]
    file = project.write("flags", "\r\n".join(f"-DV{n}={each}" for n, each in enumerate(values)))
    command = [nvcc.locate("13")[0], "-dryrun", "-ptx", "-optf", file, "k.cu"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    words = shlex.split(next(line for line in said.splitlines() if " -E " in line))
    expected = [flag + value for flag, value in itertools.pairwise(words) if flag == "-D"]
    assert list(options_of(["--options-file=flags"]).options[3:]) == expected


def test_nvrtc_says_where_nvcc_would_unquote_a_file_in_another_way(planned, project):
    project.write("flags", r'-DA="a b" -DS=\"text\"')
    plan = planned("[modules.k]\narchs = 80\nsources = 'k.cu'\noptions = '--options-file=flags'")
    assert '-DS="text"' in plan.compiles[0].recipe.options
    assert ['gives -DS="text", which nvcc' in each for each in planned.notices] == [True]


@pytest.mark.slow
def test_a_gnu_dialect_reaches_nvccs_preprocessor_and_its_standard_both_compilers(with_nvcc):
    strict = "#ifdef __STRICT_ANSI__\n#define V 1\n#else\n#define V 0\n#endif\n"
    with_nvcc.write("k.cu", strict + storing("V"))
    with_nvcc.write("new.cu", strict + "template <class> concept C = true;\n" + storing("V"))
    with_nvcc.manifest(
        """
        [modules]
        usual = { sources = "k.cu" }
        gnu = { sources = "new.cu", std = "gnu++20" }
        nvrtc = { sources = "new.cu", std = "gnu++20", compiler = "nvrtc" }
        """
    )
    with_nvcc.build()
    assert (with_nvcc.value("usual"), with_nvcc.value("gnu")) == (1, 0)


def test_nvrtc_leaves_out_what_nvcc_would_hand_to_the_host(planned):
    idle = ["-forward-unknown-to-host-compiler", "-Wall", "-fPIC", "-ccbin=g++", "-m=64"]
    plan = planned(f"[modules.k]\narchs = 80\nsources = 'k.cu'\noptions = {[*idle, '-w']}")
    assert planned.notices == [f"leaving out {' '.join(idle)}: no effect on device code"]
    assert "-w" in plan.compiles[0].recipe.options
