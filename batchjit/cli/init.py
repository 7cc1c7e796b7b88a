"""`batchjit init`: a manifest for the .cu files in a folder, or a starter project."""

import argparse
import json
import os
import re
import shlex
import sys
from pathlib import Path

from batchjit import headers
from batchjit.errors import ConfigError
from batchjit.manifest import load
from batchjit.text import counted, shown

_SKIPPED = {"build", "dist", "node_modules", "site-packages", "__pycache__"}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TEMPLATE_KERNEL = re.compile(r"template\s*<[^;{]+?>[^;{(]*__global__[^;{]*?(\w+)\s*\([^;{]*\{")
_DEVICE_FUNCTION = re.compile(
    r"^(?:extern\b[^;{(]*)?__device__\b[^;{(=]*?(\w+)\s*\([^;{]*([;{])", re.M
)

_STARTER_SOURCE = """\
template <typename T>
__global__ void scale(T* values, T factor, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}
"""
_STARTER_MODULE = """
[modules.scale]
sources = ["src/scale.cu"]
kernels = [{ name = "scale<{T}>", matrix = { T = ["float", "double"] } }]
"""


def _toml(value: str | list[str]) -> str:
    # A JSON string or list of strings is TOML too, but for this one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _files(root: Path) -> list[str]:
    def skip(folder: str) -> bool:
        return os.path.basename(folder) in _SKIPPED or os.path.islink(folder)

    paths = filter(headers.is_source, headers.files_under(str(root), skip))
    return sorted(os.path.relpath(path, root) for path in paths)


def _includes(text: str) -> list[headers.Include]:
    return [each for each in headers.includes(text.encode()) if each.name]


def _include_dirs(texts: dict[str, str]) -> list[str]:
    """The folders that make each include resolve, where its own folder does not."""
    folders: set[str] = set()
    for name, text in texts.items():
        for header, quoted in _includes(text):
            beside = os.path.normpath(os.path.join(os.path.dirname(name), header))
            if beside not in texts or not quoted:
                matches = [each for each in texts if f"/{each}".endswith(f"/{header}")]
                folders.update(each.removesuffix(header).rstrip("/") or "." for each in matches[:1])
    return sorted(folders)


def _modules(texts: dict[str, str]) -> str:
    included = {os.path.basename(each.name) for text in texts.values() for each in _includes(text)}
    sources = [n for n in texts if n.endswith(".cu") and os.path.basename(n) not in included]
    # Sources of device functions alone are linked into the modules that mention those functions.
    defined = {
        name: {function for function, end in _DEVICE_FUNCTION.findall(texts[name]) if end == "{"}
        for name in sources
    }
    with_kernels = [name for name in sources if "__global__" in texts[name]] or sources
    stems = [Path(name).stem for name in with_kernels]
    text = ""
    for name, stem in zip(with_kernels, stems, strict=True):
        linked = [name]
        for each in linked:
            called = set(re.findall(r"(\w+)\s*\(", texts[each])) - defined[each]
            linked += [n for n in sources if n not in linked and called & defined[n]]
        module = stem if stems.count(stem) == 1 else name.removesuffix(".cu").replace("/", "-")
        key = module if re.fullmatch(r"[A-Za-z0-9_-]+", module) else _toml(module)
        text += f"\n[modules.{key}]\nsources = {_toml(linked)}\n"
        if templates := _TEMPLATE_KERNEL.findall(texts[name]):
            wanted = _toml([f"{kernel}<...>" for kernel in dict.fromkeys(templates)])
            text += (
                f"# A template is built for the arguments that you list:\n# kernels = {wanted}\n"
            )
    return text


def run(arguments: argparse.Namespace) -> int:
    root = Path(os.path.abspath(arguments.folder))
    try:
        existing = load.find(str(root))
    except ConfigError:
        existing = None
    if existing:
        raise ConfigError(f"{shown(existing)} exists already; edit it, or remove it first")

    texts = {
        name: _COMMENT.sub(" ", (root / name).read_text("utf-8-sig", "replace"))
        for name in _files(root)
        if (root / name).is_file()
    }
    name = re.sub(r"\W+", "_", root.name, flags=re.ASCII).strip("_")[:100] or "kernels"
    text = f'name = "{name}"\n\n[defaults]\narchs = ["sm_80", "sm_90", "compute_90"]\n'
    if modules := _modules(texts):
        if folders := _include_dirs(texts):
            text += f"include_dirs = {_toml(folders)}\n"
        text += modules
        made = "with " + counted(modules.count("\n[modules."), "module")
    else:
        (root / "src").mkdir(parents=True, exist_ok=True)
        with open(root / "src/scale.cu", "x") as source:
            source.write(_STARTER_SOURCE)
        text, made = text + _STARTER_MODULE, "and src/scale.cu"
    (root / "batchjit.toml").write_text(text, "utf-8")
    place = "" if root == Path.cwd() else " " + shlex.quote(shown(str(root)))
    print(f"wrote batchjit.toml {made} in {root}; next: batchjit build{place}", file=sys.stderr)
    return 0
