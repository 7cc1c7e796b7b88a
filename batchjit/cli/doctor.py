"""`batchjit doctor`: what would be loaded from where, and the command that fixes each gap."""

import argparse
import contextlib
import importlib.metadata
import os
import re
import sys

from batchjit import options
from batchjit.errors import ConfigError
from batchjit.manifest import load
from batchjit.plan import nvcc_options
from batchjit.run.hosts.server import ForkServer
from batchjit.toolchain import installation as toolchain
from batchjit.toolchain import nvcc
from batchjit_workers.files import read_file
from batchjit_workers.protocol import Abilities

# A name, a version and a place.
_Row = tuple[str, str, str]

_HEADER_VERSIONS = {
    "cuda": ("cuda_runtime_api.h", rb"CUDART_VERSION +(\d+)0(\d)\d\b"),
    "cccl": ("cuda/std/__cccl/version.h", rb"define CCCL_VERSION +(\d+)\d\d(\d)\d\d\d\b"),
}


def _manifest() -> load.Manifest | None:
    try:
        return load.load(load.find(None))
    except ConfigError:
        return None


def _nvcc(cuda: str, manifest: load.Manifest | None) -> tuple[list[_Row], list[str]]:
    """Its rows, and its gaps. Those are problems only for a manifest with an nvcc module."""
    modules = [m for m in manifest.modules if m.settings.compiler == "nvcc"] if manifest else []
    rows: list[_Row] = []
    try:
        program, version = nvcc.locate(cuda)
        rows.append(("nvcc", "{}.{}".format(*version), program))
        root = manifest.root if manifest else os.getcwd()
        lists = [module.settings.options for module in modules] or [()]
        named = (nvcc_options.host_of(nvcc_options.with_variables(each), root) for each in lists)
        for host in dict.fromkeys(nvcc.host_compiler(each, program) for each in named):
            rows.append(("host compiler", nvcc.identify(program, version, host).host_version, host))
    except ConfigError as error:
        gap = "missing" if modules else f'only for compiler = "nvcc": {error}'
        rows.append(("host compiler" if rows else "nvcc", "", gap))
        return rows, [str(error)] if modules else []
    return rows, []


def _probe(cuda: str | None) -> Abilities:
    server = ForkServer(toolchain.find(cuda).libraries)
    with contextlib.closing(server):
        return server.probe()


def run(arguments: argparse.Namespace) -> int:
    manifest = _manifest()
    cuda = options.resolve({"cuda": arguments.cuda}).cuda or (manifest.cuda if manifest else None)
    major, found, _, header_dirs = toolchain.survey(cuda)
    abilities, problems = None, []
    try:
        abilities = _probe(cuda)
    except ConfigError as error:
        problems.append(str(error))

    rows = [("python", sys.version.split()[0], sys.executable)]
    for package in ("batchjit", "cuda-bindings"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            distribution = importlib.metadata.distribution(package)
            rows.append((package, distribution.version, str(distribution.locate_file(""))))
    for part, (file, *_) in toolchain.PARTS.items():
        place, version = found.get(part, "missing"), ""
        if file.startswith("lib"):
            version = "{}.{}".format(*getattr(abilities, part)) if abilities else ""
        else:
            place = place.removesuffix(file.removeprefix("include"))
            name, pattern = _HEADER_VERSIONS.get(part, ("", b"$^."))
            if match := re.search(pattern, read_file(f"{place}/{name}") or b""):
                version = b".".join(match.groups()).decode()
            part += " headers"
        rows.append((part, version, place))
    if abilities:
        version = "{}.{}".format(*abilities.nvrtc)
        rows.append(("archs", "", " ".join(f"sm_{number}" for number in abilities.archs)))
        rows.append(("PCH", "", "yes" if abilities.pch else "no; it needs NVRTC 12.8 or newer"))
        rows.append(("header trace", "", "yes" if abilities.traced else "no; nothing is cached"))
        if not any(os.path.exists(f"{each}/curand_kernel.h") for each in header_dirs):
            wheel = "nvidia-curand-cu12" if major == 12 else "nvidia-curand"
            rows.append(("cuRAND headers", "", f"none; if you need them: pip install {wheel}"))
        if missing := [part for part in toolchain.PARTS if part not in found]:
            problems.append(
                f"headers are missing; run: {toolchain.install_command(missing, version)}"
            )
        if abilities.nvjitlink < abilities.nvrtc:
            fix = toolchain.install_command(["nvjitlink"], version)
            problems.append(f"nvJitLink is older than NVRTC, and cannot link; run: {fix}")
    own_rows, gaps = _nvcc(cuda or str(major), manifest)
    rows, problems = rows + own_rows, problems + gaps
    rows.append(("cache", "", options.resolve({}).cache_dir or ""))

    lines = [f"{name:<15} {version:<8} {text}" for name, version, text in rows]
    lines += [f"problem: {problem}" for problem in problems] or ["no problems found"]
    print("\n".join(lines), file=sys.stderr)
    return 2 if problems else 0
