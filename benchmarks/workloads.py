"""The libraries to build. batchjit's manifest and the peers' jobs come from one description."""

import itertools
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
CUTLASS = ROOT / ".toolchains/cutlass/cutlass_library/source/include"


@dataclass
class Module:
    # Each of a list is a variant of its own.
    source: Path | list
    matrix: dict = field(default_factory=dict)
    # Instantiations, in which {KEY} stands for a value of the matrix.
    kernels: list = field(default_factory=list)
    # Whether the matrix's keys are macros too.
    macros: bool = True

    @property
    def sources(self):
        return self.source if isinstance(self.source, list) else [self.source]

    def variants(self):
        for values in itertools.product(*self.matrix.values()):
            yield dict(zip(self.matrix, map(str, values), strict=True))


@dataclass
class Workload:
    modules: list
    archs: tuple = ("sm_80", "sm_90")
    include_dirs: tuple = ()
    # As NVRTC spells them. nvcc compiles host code too, and needs only some.
    options: tuple = ()
    std: str = "c++17"
    settings: str = ""
    # For the merged build.
    merge: str = "true"
    # The peers build only every so many of the compiles. For choosing among them.
    stride: int = 1

    def compiles(self):
        every = [
            {
                "source": source.name,
                "macros": variant if module.macros else {},
                "kernels": [name.format(**variant) for name in module.kernels],
                "arch": arch,
            }
            for module in self.modules
            for arch in self.archs
            for source in module.sources
            for variant in module.variants()
        ]
        return every[:: self.stride]

    def write(self, folder):
        folder.mkdir(parents=True)
        lines = ['name = "bench"', "[defaults]", self.settings]
        lines += [
            f"{key} = {json.dumps(getattr(self, key))}"
            for key in ("archs", "include_dirs", "options", "std")
        ]
        for module in self.modules:
            names = [Path(shutil.copy(source, folder)).name for source in module.sources]
            lines += [f"[modules.{module.sources[0].stem}]", f"sources = {json.dumps(names)}"]
            lines.append(f"each_source = {json.dumps(len(names) > 1)}")
            lines += [] if module.macros else ["macros = []"]
            lines += [
                f"matrix.{key} = {json.dumps(list(values))}"
                for key, values in module.matrix.items()
            ]
            lines.append(f"kernels = {json.dumps(module.kernels)}")
        (folder / "batchjit.toml").write_text("\n".join(lines) + "\n")
        return folder


def kernel(name):
    return ROOT / f"benchmarks/kernels/{name}.cu"


def reductions(threads=(64, 128, 256, 512), types=("float", "double", "int")):
    methods = ["BLOCK_REDUCE_WARP_REDUCTIONS", "BLOCK_REDUCE_RAKING"]
    return Module(kernel("reduce"), {"ELEM": types, "THREADS": threads, "METHOD": methods})


def mixed(archs=("sm_80", "sm_90"), scale=1):
    """64 variants, 48 of them CUB's. `scale` multiplies them, through a macro that is not used."""
    modules = [
        reductions(),
        Module(
            kernel("scan"),
            {"ELEM": ["float", "int"], "THREADS": [64, 128, 256, 512], "PER_THREAD": [4, 8]},
        ),
        Module(
            kernel("sort"),
            {"ELEM": ["float", "unsigned"], "THREADS": [128, 256], "PER_THREAD": [4, 8]},
        ),
        Module(kernel("groups"), {"LANES": [4, 8, 16, 32]}),
        Module(kernel("half"), {"PER_THREAD": [1, 2, 4, 8]}),
        Module(kernel("stencil"), {"RADIUS": [1, 2, 3, 4], "STRIDE": [1, 1024]}),
    ]
    for module in modules if scale > 1 else ():
        module.matrix["COPY_NUMBER"] = range(scale)
    return Workload(modules, archs)


def large():
    """260 variants of CUB and cooperative groups, no two with the same code, for two archs."""
    threads, types = range(64, 513, 64), ["float", "double", "int", "long long"]
    sorts = {"ELEM": ["float", "unsigned", "int"], "THREADS": [64, 128, 256]}
    tiles = {"ELEM": types, "LANES": [4, 8, 16, 32], "COMBINE": ["plus", "less", "greater"]}
    return Workload(
        [
            reductions(threads, [*types, "short"]),
            Module(kernel("scan"), {"ELEM": types, "THREADS": threads, "PER_THREAD": [2, 4, 8]}),
            Module(kernel("sort"), sorts | {"PER_THREAD": [2, 4, 6, 8]}),
            Module(kernel("tiles"), tiles),
        ]
    )


def header_free(count):
    matrix = {"RADIUS": range(1, 5), "STRIDE": range(1, count // 4 + 1)}
    return Workload([Module(kernel("stencil"), matrix)], ("sm_80",))


def templates():
    kernels = [
        f"block_sum<{value}, {threads}>"
        for value in ("float", "double", "int", "long long")
        for threads in range(64, 513, 64)
    ]
    return Workload([Module(kernel("templates"), kernels=kernels)])


def gemms(archs=("sm_80",)):
    tiles = {
        "TILE_ROWS": [64, 128],
        "TILE_COLUMNS": [64, 128],
        "WARP_SIDE": [32],
        "PIPELINE_DEPTH": [3, 4, 5],
    }
    module = Module(ROOT / "configs/cutlass/gemm.cu", tiles)
    return Workload([module], archs, (str(CUTLASS),), ("-default-device",))
