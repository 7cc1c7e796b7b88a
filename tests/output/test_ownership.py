"""No build replaces or deletes an input, or a file that it cannot show to be its own."""

import os
import shutil

import pytest

import batchjit
from batchjit import options
from batchjit.output import index, ownership
from support import READABLE, ROOT, storing

K = "[modules.k]\nsources = 'k.cu'\n"
FLAGS = list(ownership.NAMED)


def build(project, **given):
    """In this process, which is quicker. Returns the events."""
    events = []
    batchjit.build(project.root, cache_dir=project.cache, on_event=events.append, **given)
    return events


def files(project):
    paths = (path for path in project.root.rglob("*") if path.is_file() or path.is_symlink())
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in paths}


def refused(project, said, **given):
    before = files(project)
    with pytest.raises(batchjit.ConfigError, match=said):
        build(project, **given)
    assert files(project) == before


@pytest.fixture
def small(project):
    project.write("v.h", "#define V 1\n")
    project.write("k.cu", '#include "v.h"\n' + storing("V"))
    project.manifest(K)
    return project


def named_for(project, flag, stem):
    """A path that ends as the flag's files usually do, in a folder that exists."""
    path = project.root / f"{stem}{ownership.NAMED[flag].suffixes[0]}"
    path.parent.mkdir(exist_ok=True)
    return path


def test_every_flag_that_names_a_file_is_under_the_rule():
    named = {name for name, flag in options.FLAGS.items() if "FILE" in (flag.value or "")}
    assert named == ownership.NAMED.keys()


@pytest.mark.slow
@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_replaces_no_input_under_any_name(small, flag):
    table, soft, hard = (named_for(small, flag, stem) for stem in ("table", "soft", "hard"))
    table.touch()
    small.write("v.h", f'#include "{table.relative_to(small.root)}"\n#define V 1\n')
    soft.symlink_to(small.root / "batchjit.toml")
    os.link(small.root / "k.cu", hard)
    (small.root / "here").symlink_to(".")
    # The first is known to be an input only after the compile.
    said = f"{options.spelled(flag)}: .* would replace the input"
    for name in (table, "batchjit.toml", "here/k.cu", soft, hard):
        refused(small, said, **{flag: small.root / name})


@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_spares_the_inputs_that_a_build_did_not_get_to(small, flag):
    soft, hard = (named_for(small, flag, stem) for stem in ("soft", "hard"))
    small.write("pyproject.toml", "[project]\n")
    small.write("empty.h", "")
    soft.symlink_to(small.root / "v.h")
    os.link(small.root / "v.h", hard)
    for name in ("v.h", "empty.h", "pyproject.toml", soft, hard):
        small.manifest(K)
        refused(small, "did not write", dry_run=True, **{flag: small.root / name})
        small.manifest(K + "oops = 1")
        refused(small, "oops", **{flag: small.root / name})


@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_replaces_no_output_and_nothing_foreign_in_out(small, flag):
    small.manifest(K, 'emit = ["python", "c"]\n' + READABLE)
    for name in ("index.json", "k.fatbin", "__init__.py", "test.h", ".", ".."):
        refused(small, "the output folder needs", **{flag: small.out / name})
    name = os.path.basename(f"mine{ownership.NAMED[flag].suffixes[0]}")
    mine = small.write(f"build/kernels/{name}", "mine")
    refused(small, "did not write", **{flag: mine})


def test_two_flags_cannot_share_a_file(small):
    (small.root / "link").symlink_to("both")
    both, link = small.root / "both", small.root / "link"
    refused(small, "--report: .* the file of --junit", report=both, junit=both)
    refused(small, "--junit: .* the file of --depfile", depfile=both, junit=link)
    run = small.build("--report", "k.cu", status=2)
    assert (len(run.events("diagnostic")), run.compiled) == (1, 0)


@pytest.mark.own_process
def test_flags_replace_their_own_files_and_those_that_are_named_for_them(small):
    own = {flag: small.out / flag for flag in FLAGS}
    usual = {f: small.write(f"old{ownership.NAMED[f].suffixes[0]}", "old") for f in FLAGS}
    empty = {flag: small.write(flag, "") for flag in FLAGS}
    for paths in (own, own, usual, empty):
        build(small, **paths)
        assert all(len(path.read_bytes()) > 100 for path in paths.values())
    run = small.run("build", "--junit=/dev/stdout", "--report=/dev/null", "--depfile=/dev/null")
    assert run.stdout.startswith("<?xml")


@pytest.mark.slow
def test_an_output_that_became_an_input_is_neither_replaced_nor_deleted(project):
    project.manifest("[modules.f]\ncode = '__device__ int f() { return 7; }'\narchs = 'lto_80'")
    build(project)
    project.write("k.cu", "__device__ int f();\n" + storing("f()"))
    (project.root / "link.fatbin").symlink_to("build/kernels/f.fatbin")
    (project.root / "alias").symlink_to("build/kernels")
    for path in ("build/kernels/f.fatbin", "link.fatbin", "alias/f.fatbin"):
        project.manifest(f"[modules.f]\nsources = ['k.cu', '{path}']\nlto = true\narchs = 80")
        refused(project, "f.fatbin is an input")
        refused(project, "f.fatbin is an input", out=project.root / "alias")
    project.manifest("[modules.k]\nsources = ['k.cu', 'link.fatbin']\nlto = true\narchs = 80")
    build(project)
    assert project.outputs().keys() == {"f.fatbin", "k.fatbin", "index.json"}


def test_an_emitted_header_that_a_kernel_includes_is_kept(small):
    small.manifest(K, 'emit = "c"\n' + READABLE)
    build(small)
    small.write("v.h", '#include "build/kernels/test.h"\n#define V 2\n')
    small.write("build/kernels/test.h", "/* From batchjit. And then edited. */\n")
    refused(small, "test.h is an input")
    small.manifest(K)
    build(small)
    assert small.outputs().keys() == {"test.h", "k.fatbin", "index.json"}


def test_a_hard_link_to_an_output_keeps_its_bytes(small):
    build(small)
    before = small.outputs()["k.fatbin"]
    for name in (small.root / "kept", small.out / ".batchjit-staged-0"):
        os.link(small.out / "k.fatbin", name)
    small.write("v.h", "#define V 2\n")
    build(small)
    assert ((small.root / "kept").read_bytes(), small.value("k")) == (before, 2)


@pytest.mark.parametrize("name", ["k.fatbin", "k.inline.cu", "_loader.py", "test.c", "index.json"])
def test_a_file_or_a_link_that_no_index_lists_is_in_the_way(project, name):
    module = f"debug = 'lines'\n[modules.k]\ncode = '''{storing(1)}'''"
    project.manifest(module, 'emit = ["python", "c"]\n' + READABLE)
    path = project.write(f"build/kernels/{name}", "mine")
    refused(project, name)
    path.unlink()
    path.symlink_to("nowhere")
    refused(project, name)


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["lines", "full"])
@pytest.mark.parametrize("out", [".", "o"])
def test_the_copy_of_inline_code_is_no_input(project, out, debug):
    for value in (1, 2, 3):
        code = storing(value) + "__device__ void warns() { int unused; }"
        module = f"debug = '{debug}'\narchs = 80\n[modules.k]\ncode = '''{code}'''"
        project.manifest(module, f"name = 't'\nout = '{out}'\n[defaults]\n")
        build(project)
        assert (project.root / out / "k.inline.cu").read_text() == code


@pytest.mark.slow
def test_a_folder_whose_index_was_cleaned_away_is_still_built_into(small):
    build(small)
    (small.out / "index.json").unlink()
    small.write("v.h", "#define V 2\n")
    build(small)
    assert small.value("k") == 2

    # With no cache to remember them, only the right bytes show whose they are.
    (small.out / "index.json").unlink()
    shutil.rmtree(small.cache)
    small.write("v.h", "#define V 3\n")
    refused(small, "k.fatbin was not written by batchjit")
    small.write("v.h", "#define V 2\n")
    build(small)
    assert small.value("k") == 2


@pytest.mark.parametrize(
    "text",
    [
        b'\xef\xbb\xbf{"pages": [1]}',
        b'{"format": "png"}',
        b'{"format": 1, "name": "site"}',
        b'{"toolchain": {"gcc": "12"}}',
        b'{"a": 1}\n{"a": 2}',
        b"// mine\n{}",
        b"{}",
        b"[]",
        '{"a": 1}'.encode("utf-16"),
    ],
)
def test_another_programs_index_is_kept(small, text):
    small.write("build/kernels/index.json", text)
    refused(small, "index.json is not batchjit's")


def test_an_empty_index_is_replaced_but_vouches_for_nothing(small):
    small.write("build/kernels/index.json", "")
    mine = small.write("build/kernels/k.fatbin", "mine")
    refused(small, "k.fatbin was not written by batchjit")
    mine.unlink()
    build(small)
    assert small.value("k") == 1


def test_an_index_that_is_cut_short_anywhere_is_recognised():
    whole = (ROOT / "tests/released/70e9859/out/index.json").read_bytes()
    assert all(index.is_damaged(whole[:end] + b"\0" * (end % 2)) for end in range(len(whole)))


def test_replacing_another_library_gives_a_notice(small):
    def notices():
        return [event["message"] for event in build(small) if event["event"] == "notice"]

    assert notices() == []
    small.manifest(K.replace("modules.k", "modules.j"), READABLE.replace("test", "other"))
    (notice,) = notices()
    assert all(word in notice for word in ("`test`", "`other`", "`out`"))
    assert (small.outputs().keys(), notices()) == ({"j.fatbin", "index.json"}, [])
