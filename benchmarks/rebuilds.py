"""ggml-cuda's heavy files, rebuilt after edits like those that its maintainers make.

Builds that are compared run at the same time, on one core each, since a machine's speed drifts.
"""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import libraries
import measure
from builders import Batchjit
from libraries import ENV, LLAMA, SOURCES, WORK

FILES = """
    mmq-instance-q4_0 mmq-instance-q8_0 fattn-mma-f16-instance-ncols1_8-ncols2_2
    fattn-tile-instance-dkq64-dv64 fattn-vec-instance-f16-f16 fattn-vec-instance-q8_0-q8_0
"""
COMMON = "src/ggml-cuda/common.cuh"
# Every file includes these two headers. Each edit has a file, a text in it, and the new text.
EDITS = {
    "enum value": ("include/ggml.h", "GGML_OP_COUNT,", "GGML_OP_NEW,\n\nGGML_OP_COUNT,"),
    "prototype": (
        COMMON,
        "int ggml_cuda_get_device();",
        "int f(int);\nint ggml_cuda_get_device();",
    ),
    "host code": (
        COMMON,
        "mma_available(const int cc) {",
        "mma_available(int const cc) { assert(cc);",
    ),
    "device function": (COMMON, "return __dp4a(a, b, c);", "return __dp4a(b, a, c);"),
}
EVERY_KERNEL = (
    COMMON,
    "return (hi + n) >> fastdiv_values.y;",
    "return (n + hi) >> fastdiv_values.y;",
)


def entries():
    every = json.loads((WORK / "cmake/compile_commands.json").read_text())
    found = [e for e in every if e["file"].endswith(tuple(f"/{n}.cu" for n in FILES.split()))]
    assert len(found) == len(FILES.split())
    return found


class Checkout:
    def __init__(self, files):
        self._files = files

    def write(self, folder):
        shutil.copytree(SOURCES / LLAMA / "ggml", folder / LLAMA / "ggml")
        for name, text in self._files.items():
            (folder / name).write_text(text)
        return folder


def edit(change, *builders):
    name, old, new = change
    for builder in builders:
        path = builder.folder / LLAMA / "ggml" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))


def side_by_side(*actions):
    with ThreadPoolExecutor(len(actions)) as threads:
        return [each.result() for each in [threads.submit(action) for action in actions]]


class Ninja(libraries.Ninja):
    def build(self):
        # Each edit reaches every file.
        shutil.rmtree(self.folder / "build", ignore_errors=True)
        return measure.run(["ninja", "-j", 1], self.folder, self.env)[0]


def row(ours, theirs):
    share = {"cpu_seconds_of_peer": theirs["cpu_seconds"]}
    return measure.median([ours | share | {"ratio": ours["cpu_seconds"] / theirs["cpu_seconds"]}])


def rebuilds(bench):
    libraries.install()
    listed, manifest = bench.folder / "compile_commands.json", SOURCES / "batchjit.toml"
    listed.write_text(json.dumps(entries()))
    manifest.unlink(missing_ok=True)
    command = [sys.executable, "-m", "batchjit", "init", "--from", listed]
    measure.run(command, SOURCES, ENV | {"BATCHJIT_CACHE_DIR": str(bench.folder / "trials")})

    def ninja(launcher, mode, env=None):
        text = libraries.ninja_file(entries(), launcher, mode)
        return bench.make(Ninja, Checkout({"build.ninja": text}), env)

    ours, other = (
        bench.make(Batchjit, Checkout({manifest.name: manifest.read_text()}), ENV) for _ in range(2)
    )
    plain, cached = (
        ninja("", "-cubin"),
        ninja("ccache", "-c", {"CCACHE_DIR": str(bench.folder / "ccache")}),
    )

    def checked_rebuild():
        figures, outputs = ours.build("-j", 1), ours.outputs()
        ours.build("-j", 1, "--no-cache")
        assert ours.outputs() == outputs
        return figures

    yield "cold, against ninja", row(*side_by_side(lambda: ours.build("-j", 1), plain.build))

    # The worst case, since the cold build has left no fingerprints.
    shutil.copytree(ours.cache, other.cache)
    edit(EVERY_KERNEL, other, plain)
    pair = side_by_side(lambda: other.build("-j", 1), plain.build)
    assert not pair[0]["reused"]
    yield "every kernel, against ninja", row(*pair)

    # The first of these also fills ccache. It would miss in any case, as the later ones show.
    for name, change in EDITS.items():
        edit(change, ours, cached)
        yield f"{name}, against ccache", row(*side_by_side(checked_rebuild, cached.build))
