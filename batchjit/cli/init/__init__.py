"""`batchjit init`: a manifest for a folder's .cu files or another build's, or a starter project."""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path

from batchjit.cli.init import choice, database, draft, folder, layout
from batchjit.cli.init.toolkit import Toolkit
from batchjit.errors import ConfigError, printable
from batchjit.manifest import load
from batchjit.text import counted, shown

_STARTER_SOURCE = """\
template <typename T>
__global__ void scale(T* values, T factor, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}
"""
_STARTER_KERNELS = 'kernels = [{ name = "scale<{T}>", matrix = { T = ["float", "double"] } }]\n'


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _check_room(root: Path) -> None:
    if root.exists() and not root.is_dir():
        raise ConfigError(
            f"{shown(str(root))} is not a folder; name the project's folder,"
            " and put --from before a compile_commands.json"
        )
    try:
        existing = load.find(str(root))
    except ConfigError:
        return
    table = "[tool.batchjit] in " if os.path.basename(existing) == "pyproject.toml" else ""
    raise ConfigError(f"{table}{shown(existing)} exists already; edit it, or remove it first")


def run(arguments: argparse.Namespace) -> int:
    root = Path(os.path.abspath(arguments.folder))
    _check_room(root)

    name = re.sub(r"\W+", "_", root.name, flags=re.ASCII).strip("_")[:100] or "kernels"
    head = f'name = "{name}"\n'
    names = folder.files_in(root) if arguments.database is None else []
    if arguments.database is not None:
        modules, toolkit = database.read(arguments.database, str(root), _say)
        root.mkdir(parents=True, exist_ok=True)
        modules = choice.with_compilers(modules, root, toolkit, _say, written_for_nvcc=True)
        modules = layout.gathered(modules, root)
        if cuda := toolkit.cuda:
            head += f'cuda = "{cuda}"\n' if "." in cuda else f"cuda = {cuda}\n"
    elif any(each.endswith(".cu") for each in names):
        toolkit = Toolkit(None)
        modules = folder.modules(names, root, toolkit, _say)
        modules = choice.with_compilers(modules, root, toolkit, _say, written_for_nvcc=False)
    else:
        modules = []

    if modules:
        text = draft.manifest(head, list(layout.named(modules)), merge=arguments.database is None)
        made = "with " + counted(len(modules), "module")
    else:
        (root / "src").mkdir(parents=True, exist_ok=True)
        with open(root / "src/scale.cu", "x") as source:
            source.write(_STARTER_SOURCE)
        starter = draft.Module("scale", ("src/scale.cu",), draft.Settings())
        text = draft.manifest(head, [starter], merge=True) + _STARTER_KERNELS
        made = "and src/scale.cu"
    (root / "batchjit.toml").write_bytes(text.encode())
    place = "" if root == Path.cwd() else " " + shlex.quote(shown(str(root)))
    _say(f"wrote batchjit.toml {made} in {root}; next: batchjit build{place}")
    return 0
