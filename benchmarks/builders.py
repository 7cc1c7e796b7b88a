"""batchjit and its peers, each set up to build a workload in a folder of its own."""

import collections
import dataclasses
import json
import os
import shlex
import shutil
import subprocess
import sys

import measure
from batchjit.plan.aliases import STAND_INS_FOLDER
from batchjit_workers.images.elf import Elf
from batchjit_workers.images.entries import entries

CORES = len(os.sched_getaffinity(0))
HERE = os.path.dirname(os.path.abspath(__file__))
_FIND = """
import json, msgspec
from batchjit.toolchain import installation as toolchain
print(json.dumps(msgspec.to_builtins(toolchain.find(None))))
"""


def installation(env):
    found = subprocess.check_output([sys.executable, "-c", _FIND], env=os.environ | env)
    return json.loads(found)


class Builder:
    def __init__(self, workload, folder, env):
        self.workload, self.folder, self.env = workload, workload.write(folder), env
        self.cache = folder.with_name(folder.name + "-cache")

    def cold(self, *flags, **options):
        shutil.rmtree(self.cache, ignore_errors=True)
        return self.fresh_checkout(*flags, **options)

    def fresh_checkout(self, *flags, **options):
        """Build a copy at another path, with the cache as it is."""
        shutil.rmtree(self.folder / "build", ignore_errors=True)
        moved = self.folder.with_name(self.folder.name + "x")
        shutil.copytree(self.folder, moved, copy_function=shutil.copy)
        shutil.rmtree(self.folder)
        self.folder = moved
        return self.build(*flags, **options)


class Batchjit(Builder):
    def command(self, verb, *flags):
        return [sys.executable, "-m", "batchjit", verb, "--cache-dir", self.cache, *flags]

    def build(self, *flags, events=True, **options):
        command = self.command("build", *flags, *["--json"] * events)
        figures, stdout = measure.run(command, self.folder, self.env, **options)
        figures["fatbin_kib"] = sum(path.stat().st_size for path in self.fatbins()) / 1024
        if events:
            *log, summary = map(json.loads, stdout.splitlines())
            inside = sum(event.get("compiler_seconds", 0) for event in log)
            figures |= {"floor_seconds": inside / CORES, "compiled": summary["compiled"]}
            figures["reused"] = summary["reused"]
            figures |= {"pchs": summary["pch"]["created"], "pch_uses": summary["pch"]["used"]}
        return figures

    def fatbins(self):
        return list((self.folder / "build/kernels").glob("*.fatbin"))

    def machine_code(self):
        """Each kernel's instructions, and how many kernels have them."""
        images = [entry.image() for path in self.fatbins() for entry in entries(path.read_bytes())]
        return collections.Counter(
            cubin.read(section)
            for cubin in map(Elf, images)
            for section in cubin.sections
            if section.startswith(".text.") and "EmptyKernel" not in section
        )

    def outputs(self):
        return {path.name: path.read_bytes() for path in (self.folder / "build/kernels").iterdir()}


class Merged(Batchjit):
    def __init__(self, workload, folder, env):
        settings = f"{workload.settings}\nmerge = {workload.merge}"
        super().__init__(dataclasses.replace(workload, settings=settings), folder, env)


class Nvcc(Builder):
    """Device code only, straight to cubins, which is the least that nvcc can do."""

    launcher, mode = "", "-cubin"

    def __init__(self, workload, folder, env):
        super().__init__(workload, folder, env)
        includes = " ".join(f"-I{each}" for each in workload.include_dirs)
        options = " ".join(each for each in workload.options if each == "--use_fast_math")
        command = f"{self.launcher} nvcc -std={workload.std} -w --expt-relaxed-constexpr"
        command += f" {options} {includes}"
        lines = [
            "builddir = build",
            "rule cuda",
            f"  command = {command} $flags {self.mode} $in -o $out",
        ]
        for number, job in enumerate(workload.compiles()):
            macros = shlex.join(f"-D{name}={value}" for name, value in job["macros"].items())
            source = job["source"]
            if job["kernels"]:
                # Taking its address makes nvcc instantiate a template.
                kept = ", ".join(f"(void*)&{name}" for name in job["kernels"])
                text = f'#include "{source}"\nvoid* kept[] = {{{kept}}};\n'
                (folder / (source := f"{number}.cu")).write_text(text)
            lines += [
                f"build build/{number}.o: cuda {source}",
                f"  flags = -gencode arch=compute_{job['arch'][3:]},code={job['arch']} {macros}",
            ]
        (folder / "build.ninja").write_text("\n".join(lines) + "\n")

    def build(self, cores=CORES):
        env = {"CCACHE_DIR": str(self.cache), "CCACHE_BASEDIR": str(self.folder)}
        return measure.run(["ninja", "-j", cores], self.folder, env, cores=cores)[0]


class Ccache(Nvcc):
    """ccache caches only `-c`, so that is what it gets. Only its warm time is reported."""

    launcher, mode = "ccache", "-c"


class Pool(Builder):
    pch = False

    def __init__(self, workload, folder, env):
        super().__init__(workload, folder, env)
        found = installation(env)
        # Without batchjit's stand-ins for the standard headers, it could not build DeepGEMM.
        plan = {
            "libraries": [found["libraries"]["builtins"], found["libraries"]["nvrtc"]],
            "include_dirs": [*workload.include_dirs, *found["headers"].values(), STAND_INS_FOLDER],
            "options": workload.options,
            "std": workload.std,
            "compiles": workload.compiles(),
        }
        (folder / "jobs.json").write_text(json.dumps(plan))

    def build(self):
        command = [sys.executable, f"{HERE}/pool.py", "jobs.json", CORES, *[self.cache] * self.pch]
        figures = measure.run(command, self.folder, self.env)[0]
        shutil.rmtree(self.cache, ignore_errors=True)
        return figures


class PoolWithPch(Pool):
    pch = True
