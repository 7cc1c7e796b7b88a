"""The package itself: who may import whom, and installing it."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support import CONFIGS, ROOT, needs


def imported_by(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_loader_imports_nothing_of_batchjit():
    for path in (ROOT / "batchjit/loader").glob("*.py"):
        text = path.read_text()
        assert "import batchjit" not in text
        assert "from batchjit" not in text
        ast.parse(text, feature_version=(3, 9))


def test_the_parent_takes_little_from_the_workers():
    shared = {
        name.split(".")[1]
        for name in imported_by("batchjit")
        if name.startswith("batchjit_workers.")
    }
    loose_files = {
        "protocol",
        "framing",
        "merged_names",
        "arch",
        "files",
        "libc",
        "trap",
        "variables",
    }
    assert shared == loose_files | {"images", "cpp"}


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=needs("git"))])
def test_an_installed_copy_builds_the_example(new_project, tmp_path, origin):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for name in ("batchjit", "workers"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)

    def run(*command, cwd=source):
        return subprocess.run(
            command, cwd=cwd, env=os.environ | demo.env, check=True, capture_output=True, text=True
        )

    demo = new_project("demo", CONFIGS / "demo")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if origin == "git":
        run("git", "init")
        run("git", "add", ".")
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "commit",
            "-m",
            "All",
        )
    run(*pip, "wheel", *offline, "-w", tmp_path, f"git+file://{source}" if origin == "git" else ".")
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(*pip, "--python", environment / "bin/python", "install", *offline, *tmp_path.glob("*.whl"))
    # The dependencies are borrowed. A plain path does not bring the checkout's own .pth file along.
    (site,) = environment.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    where = run(
        environment / "bin/python",
        "-c",
        "import batchjit_workers as w; print(w.__file__)",
        cwd=tmp_path,
    )
    assert where.stdout.startswith(str(site))
    assert (site / "batchjit/std_headers/cstdint").exists()
    run(environment / "bin/batchjit", "build", "--arch", "80", "--module", "matmul", cwd=demo.root)
    assert demo.entry("matmul")["kernels"] == {"matmul": "matmul"}
