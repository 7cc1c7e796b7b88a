import hashlib
import random
import subprocess
import sys

import pytest

from batchjit.output import emit
from batchjit.output.index import Entry, Image, Index
from support import ROOT, needs, storing

HEAD = 'name = "my-lib"\nemit = ["python", "c"]\n[defaults]\narchs = ["sm_80"]\n'
MODULES = f"""
[modules.a]
code = '''{storing("N")}'''
matrix.N = [1, 2]
[modules.b]
code = '''{storing(3)}'''
"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs"]
COMPILERS = [["gcc", "-std=c89"], ["gcc", "-std=c17", "-O2"], ["g++", "-std=c++11", "-xc++"]]
# Given a module, a variant and a kernel, prints the symbol and then the fatbin.
MAIN = """
#include <stdio.h>
#include "%(name)s.h"
int main(int count, char **words) {
  const %(prefix)s_module *found = %(prefix)s_find(words[1], *words[2] ? words[2] : NULL);
  const char *symbol = %(prefix)s_symbol(found, words[3]);
  if (!symbol || count != 4) return 1;
  if ((size_t)found->data %% 8) return 2;
  puts(symbol);
  fwrite(found->data, 1, found->size, stdout);
  return 0;
}
"""


def compile_lookup(folder, compiler, name, prefix):
    """Compile the library with `compiler`, and call it from C."""
    (folder / "main.c").write_text(MAIN % {"name": name, "prefix": prefix})
    subprocess.run([*compiler, *STRICT, "-c", f"{name}.c", "-o", "lib.o"], cwd=folder, check=True)
    subprocess.run(["gcc", *STRICT, "main.c", "lib.o", "-o", "main"], cwd=folder, check=True)

    def lookup(*words):
        done = subprocess.run([folder / "main", *words], capture_output=True)
        assert done.returncode in (0, 1)
        return None if done.returncode else tuple(done.stdout.split(b"\n", 1))

    return lookup


@pytest.mark.slow
@needs("gcc")
def test_the_outputs_stand_alone_and_do_not_depend_on_the_folder(project):
    project.manifest(MODULES, HEAD)
    project.build()
    files = project.outputs()
    project.build("--out", project.root / "elsewhere")
    assert project.outputs(project.root / "elsewhere") == files
    assert not any(str(project.root.parent).encode() in data for data in files.values())
    assert files["_loader.py"] == (ROOT / "batchjit/loader/__init__.py").read_bytes()

    code = "import kernels as k; print(k.variants('a'), k.module('a', N=2).path.name)"
    alone = [sys.executable, "-S", "-E", "-c", code]
    printed = subprocess.check_output(alone, cwd=project.out.parent, text=True)
    assert printed == "[{'N': '1'}, {'N': '2'}] a.N-2.fatbin\n"
    lookup = compile_lookup(project.out, COMPILERS[0], "my-lib", "my_lib")
    assert lookup("a", "N=2", "k") == (b"k", files["a.N-2.fatbin"])


@pytest.mark.slow
def test_files_are_rewritten_only_when_they_differ_and_go_with_their_setting(project):
    def rewritten(*flags):
        before = {path.name: path.stat().st_ino for path in project.out.iterdir()}
        project.build(*flags)
        return {p.name for p in project.out.iterdir() if p.stat().st_ino != before.get(p.name)}

    project.manifest(MODULES, HEAD)
    project.build()
    assert rewritten() == set()
    source = (project.out / "my-lib.c").read_bytes()
    (project.out / "my-lib.c").write_bytes(source.replace(b"\\000", b"\\001", 1))
    assert rewritten() == {"my-lib.c"}
    assert (project.out / "my-lib.c").read_bytes() == source

    project.manifest(MODULES.replace("= 3", "= 4"), HEAD)
    (project.out / "a.N-1.fatbin").rename(project.root / "kept")
    assert "build the module `a` too" in project.build("--module", "b", status=1).stderr
    (project.root / "kept").rename(project.out / "a.N-1.fatbin")
    assert rewritten("--module", "b") == {"b.fatbin", "my-lib.c", "index.json"}

    project.manifest(MODULES, HEAD.replace('"python", "c"', ""))
    project.build()
    assert {path.suffix for path in project.out.iterdir()} == {".fatbin", ".json"}


@pytest.mark.parametrize(("name", "text"), [("__init__.py", ""), ("my-lib.h", "int mine;\n")])
def test_a_users_own_file_is_not_replaced(project, name, text):
    project.manifest(f"[modules.b]\ncode = '''{storing(3)}'''", HEAD)
    project.write(f"build/kernels/{name}", text)
    assert f"build/kernels/{name} was not written by batchjit" in project.build(status=2).stderr
    assert project.outputs() == {name: text.encode()}


@pytest.mark.parametrize("compiler", COMPILERS, ids=" ".join)
@needs("gcc", "g++")
def test_any_bytes_and_any_text_survive_in_c_and_cpp(tmp_path, compiler):
    odd = '*/ "é1" \\ ??/ %s ${prefix}\n#error'
    rows = [
        (odd, {"K": odd}, b"??/\\\0001\n" + bytes(range(256))),
        ("m", {"T": "pair<int,int>", "N": "1"}, random.Random(0).randbytes(300_001)),
        ("m", {"T": "pair<int,int>", "N": "12"}, b"second"),
        ("m", {"T": "int", "N": "1"}, b"third"),
        ("m", {"T": "int"}, b"fourth"),
        ("mm", {}, b"fourth"),
    ]
    kernels = {"f<int, 4>": "_Zf", "&table": "table", odd: "odd"}
    images = [Image("sm_80"), Image("sm_90", kernels={"f<int, 4>": "_Zother"})]
    data = {str(number): row[2] for number, row in enumerate(rows)}
    entries = [
        Entry(name, variant, file, hashlib.sha256(held).hexdigest(), len(held), kernels, images)
        for file, (name, variant, held) in zip(data, rows, strict=True)
    ]
    index = Index(1, "3d.kit", {}, entries)
    for name, text in emit.files(("c",), index, str(tmp_path), lambda e: data[e.file]).items():
        assert text.isascii()
        (tmp_path / name).write_bytes(text)
    lookup = compile_lookup(tmp_path, compiler, "3d.kit", "kernels_3d_kit")

    assert lookup(odd, f"K={odd}", odd) == (b"odd", data["0"])
    assert lookup("m", "N=1, T=pair<int,int>", "f<int,4>") == (b"_Zf", data["1"])
    assert lookup("m", "N=12", "table") == (b"table", b"second")
    assert lookup("m", "T=int,N=1", "table") == (b"table", b"third")
    assert lookup("m", "T=int", "&table") == lookup("mm", "", "table") == (b"table", b"fourth")
    for module, variant in [("m", "N=1"), ("m", ""), ("m", "N=2"), ("mm", "N=1"), ("mmm", "")]:
        assert lookup(module, variant, "table") is None
    assert lookup("mm", "", "f<int") is None
