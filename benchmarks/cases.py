"""The cases. Each yields rows: a label, and its figures."""

import contextlib
import dataclasses
import functools
import json
import math
import operator
import shutil
import subprocess
import sys
import time

import launcher
import libraries
import measure
import public
import rebuilds
import workloads
from builders import CORES, Batchjit, Ccache, Merged, Nvcc, Pool, PoolWithPch
from workloads import Workload

# A run that takes longer than this is not repeated.
_LONG_SECONDS = 45


class WithoutPch(Batchjit):
    def build(self, *flags, **options):
        return super().build("--no-pch", *flags, **options)


def against_peers(bench, workload, version=None, stride=1, also=()):
    """Cold builds, taking turns. With a `stride`, the peers first race on a sample."""
    version = version or bench.version
    env = bench.toolchains[version]
    peers = {
        f"nvcc {bench.nvcc}": Nvcc,
        f"pool {version}": Pool,
        f"pool+pch {version}": PoolWithPch,
    }
    if stride > 1:
        sample, trial = dataclasses.replace(workload, stride=stride), {}
        for name, kind in peers.items():
            trial[name] = bench.make(kind, sample, env).cold()
            yield f"{name}, 1 in {stride}", measure.median([trial[name]])
        # A sample is too small to fill many cores, so its CPU time counts.
        fastest = min(trial, key=lambda name: trial[name]["cpu_seconds"])
        peers = {fastest: peers[fastest]}
    kinds = {f"merged {version}": Merged, f"batchjit {version}": Batchjit, **dict(also), **peers}
    entrants = {name: bench.make(kind, workload, env) for name, kind in kinds.items()}
    samples = {name: [builder.cold()] for name, builder in entrants.items()}
    best = min(samples[name][0]["seconds"] for name in peers)
    behind = [name for name in peers if samples[name][0]["seconds"] > 1.15 * best]
    for _ in range(bench.runs - 1):
        for name, runs in samples.items():
            if name not in behind and runs[0]["seconds"] < _LONG_SECONDS:
                runs.append(entrants[name].cold())
    for name, runs in samples.items():
        yield name, measure.median(runs)
    ours = [each.machine_code() for each in entrants.values() if isinstance(each, Batchjit)]
    same = functools.reduce(operator.and_, ours)
    yield "machine code, in our builds", {"kernels": ours[-1].total(), "same": same.total()}


def deepgemm(bench):
    yield from against_peers(bench, public.deepgemm(), also={"--no-pch": WithoutPch})


def deepgemm_fp8(bench):
    yield from against_peers(bench, public.deepgemm_fp8())


def flashinfer(bench):
    yield from against_peers(bench, public.flashinfer())


def convolution(bench):
    yield from against_peers(bench, public.convolution())


def mixed(bench):
    yield from against_peers(bench, workloads.mixed(), stride=7)


def large(bench):
    yield from against_peers(bench, workloads.large(), stride=29)


def header_free(bench):
    yield from against_peers(bench, workloads.header_free(500), stride=7)


def templates(bench):
    yield from against_peers(bench, workloads.templates())


def cutlass(bench):
    # CUTLASS 4.2 does not compile with the CCCL of later releases.
    yield from against_peers(bench, _one_group_a_core(workloads.gemms()), "13.0")


def cutlass_four_archs(bench):
    workload = workloads.gemms(("sm_80", "sm_86", "sm_89", "sm_90"))
    yield from against_peers(bench, _one_group_a_core(workload), "13.0")


def _one_group_a_core(workload):
    return dataclasses.replace(workload, merge=str(math.ceil(len(workload.compiles()) / CORES)))


def same_code(bench):
    """Not a timing: `verify` on every merged workload, with the count of distinct kernels."""
    cases = {name: (getattr(workloads, name)(), {}) for name in ("mixed", "large", "templates")}
    cases["header_free"] = workloads.header_free(500), {}
    cases |= {name: (getattr(public, name)(), {}) for name in ("deepgemm", "deepgemm_fp8")}
    cases["cutlass"] = workloads.gemms(), bench.toolchains["13.0"]
    for name, (workload, env) in cases.items():
        builder = bench.make(Merged, workload, env)
        figures, _ = measure.run(builder.command("verify"), builder.folder, env)
        code, files = builder.machine_code(), len(builder.fatbins())
        counts = {"files": files, "kernels": code.total(), "distinct": len(code)}
        yield name, measure.median([figures | counts])


def same_bytes(bench):
    """Not a timing: the fast paths against the simplest build."""
    builder = bench.make(Batchjit, workloads.mixed())
    builder.cold()
    fast = builder.outputs()
    builder.fresh_checkout()
    cached = builder.outputs()
    figures = builder.cold("--no-pch", "--no-cache", "-j", "1")
    if not fast == cached == builder.outputs():
        raise SystemExit("the outputs differ")
    yield "--no-pch --no-cache -j 1", measure.median([figures | {"equal_files": len(fast)}])


def scale(bench):
    imports = [sys.executable, "-c", "import anyio, asyncio, msgspec, tomllib"]
    for count in (1000, 10_000):
        builder = bench.make(Batchjit, workloads.header_free(count))
        runs = bench.runs if count == 1000 else 1
        yield f"cold, {count}", measure.median([builder.cold(events=False) for _ in range(runs)])
        pairs = [(builder.build(events=False), measure.run(imports)[0]) for _ in range(15)]
        yield f"nothing to do, {count}", measure.median([ours for ours, _ in pairs])
        yield f"imports, beside {count}", measure.median([theirs for _, theirs in pairs])


def warm(bench):
    for name, kind in (("batchjit", Batchjit), ("ninja with ccache", Ccache)):
        builder = bench.make(kind, workloads.mixed())
        builder.cold()
        yield name, measure.median([builder.fresh_checkout() for _ in range(9)])
        if CORES > 2:
            runs = [builder.fresh_checkout(cores=2) for _ in range(9)]
            yield f"{name}, 2 cores", measure.median(runs)


def memory(bench):
    builder = bench.make(Batchjit, workloads.mixed())
    figures = builder.cold("--max-memory", "1G", "-j", "16", sample_seconds=0.02)
    yield "mixed, --max-memory 1G -j 16", measure.median([figures])
    builder = bench.make(Merged, workloads.large())
    figures = builder.cold("--max-memory", "2G", "-j", "16", sample_seconds=0.02)
    yield "large, merged, --max-memory 2G -j 16", measure.median([figures])


def pch(bench):
    workload = Workload([workloads.reductions(range(64, 513, 64), ("float", "int"))], ("sm_80",))
    builder = bench.make(Batchjit, workload)
    yield "32 variants", measure.median([builder.cold() for _ in range(bench.runs)])
    yield "32 variants, --no-pch", measure.median([builder.cold("--no-pch")])


def base_arch(bench):
    (module,) = _one_cub_kernel().modules
    archs = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")
    for name, settings in (("six archs", ""), ("six archs, base_arch", "base_arch = 80")):
        builder = bench.make(Batchjit, Workload([module], archs, settings=settings))
        for flags in ([], ["-j", "1"]):
            runs = [builder.cold(*flags) for _ in range(bench.runs)]
            yield " ".join([name, *flags]), measure.median(runs)


def _one_cub_kernel():
    module = workloads.reductions([256], ["float"])
    module.matrix["METHOD"] = module.matrix["METHOD"][:1]
    return Workload([module], ("sm_80",))


def edit(bench):
    """The same edits under `watch`, and with a new `batchjit build` for each, taking turns."""
    builder = bench.make(Batchjit, _one_cub_kernel())
    yield "cold build", measure.median([builder.cold() for _ in range(bench.runs)])
    watched, built = [], []
    for number, sample in enumerate(_edits(bench.make(Batchjit, _one_cub_kernel()), 22), 1):
        _edit(builder, number)
        watched.append(sample)
        built.append(builder.build())
    yield "build, first edit", measure.median(built[:1])
    yield "build, later edits", measure.median(built[1:])
    yield "watch", measure.median(watched[1:])


def watch(bench):
    samples = list(_edits(bench.make(Batchjit, _one_cub_kernel()), 200))
    yield "edits 2 to 21", measure.median(samples[1:21])
    yield "edits 181 to 200", measure.median(samples[-20:])


def watch_merged(bench):
    workload = Workload([workloads.reductions(range(64, 513, 64), ("float", "int"))], ("sm_80",))
    for name, kind in (("merged", Merged), ("unmerged", Batchjit)):
        samples = list(_edits(bench.make(kind, workload), 4))
        yield f"an edit, 32 variants, {name}", measure.median(samples)


def _edit(builder, number):
    text = workloads.kernel("reduce").read_text().replace("own = 0", f"own = {number}")
    (builder.folder / "saved").write_text(text)
    (builder.folder / "saved").replace(builder.folder / "reduce.cu")


def _edits(builder, count):
    """For each edit under `watch`: the time until it is published, and what is held then."""
    scratch, compiles = builder.folder / "scratch", len(builder.workload.compiles())
    scratch.mkdir()
    command = ["env", f"TMPDIR={scratch}", *builder.command("watch", "--json")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, cwd=builder.folder, **pipes))
        stack.callback(process.terminate)
        summaries = (e for e in map(json.loads, process.stdout) if e["event"] == "summary")
        next(summaries)
        for number in range(1, count + 1):
            started = time.perf_counter()
            _edit(builder, number)
            summary = next(summaries)
            seconds = time.perf_counter() - started
            assert (summary["ok"], summary["compiled"]) == (True, compiles)
            held = measure.total_resident([process.pid, *measure.descendants(process.pid)])
            disk = sum(path.stat().st_size for path in scratch.glob("*/*.pch"))
            yield {
                "seconds": seconds,
                "held_mib": held / measure.MIB,
                "scratch_mib": disk / measure.MIB,
            }


def remote(bench):
    import servers

    builder = bench.make(Batchjit, workloads.header_free(1000))
    flags = ("--remote-cache", "s3://cache/bench")
    with servers.s3_server(bench.folder / "s3") as port:
        builder.env = builder.env | servers.s3_env(port)
        builder.cold(*flags)
        with servers.Proxy(port, delay=0.05) as proxy:
            builder.env |= servers.s3_env(proxy.port)
            runs = [builder.cold(*flags) for _ in range(bench.runs)]
        assert not any(each["compiled"] for each in runs)
    requests = proxy.requests / bench.runs
    yield "1,000 hits, 50 ms a request", measure.median(runs) | {"requests": requests}


def dask(bench):
    import servers

    builder = bench.make(Batchjit, workloads.mixed(scale=4))
    local = [builder.cold() for _ in range(bench.runs)]
    expected = builder.outputs()
    with servers.Cluster(bench.folder / "cluster") as cluster:
        cluster.add_workers("a", "b", "c", "d", threads=CORES // 4)
        spread = [builder.cold("--dask", cluster.address) for _ in range(bench.runs)]
    assert builder.outputs() == expected
    yield "local", measure.median(local)
    yield f"4 workers of {CORES // 4} cores", measure.median(spread)


def gpu(bench):
    import kernel_speed

    yield from kernel_speed.compare(bench.folder)


def launch(bench):
    import launch_speed

    yield from launch_speed.compare(bench.folder)


def jit(bench):
    import on_demand

    yield from on_demand.compare(bench.folder, bench.runs)


def strings(bench):
    import strings

    yield from strings.compare(bench.folder, bench.runs)


def deepgemm_launch(bench):
    import deepgemm_launch

    yield from deepgemm_launch.compare(bench.folder)


def has_nvcc():
    return bool(shutil.which("nvcc") and shutil.which("ninja"))


def has_gpu():
    return has_nvcc() and bool(shutil.which("nvidia-smi"))


def has_s3():
    import servers

    return bool(servers.WEED)


# For each case: what it needs, if anything, and the test for that.
CASES = {
    **dict.fromkeys(
        [deepgemm, deepgemm_fp8, flashinfer, convolution], ("nvcc and ninja", has_nvcc)
    ),
    **dict.fromkeys([mixed, large, header_free, templates, cutlass], ("nvcc and ninja", has_nvcc)),
    cutlass_four_archs: ("eight cores, nvcc and ninja", lambda: CORES >= 8 and has_nvcc()),
    warm: ("nvcc, ninja and ccache", lambda: has_nvcc() and shutil.which("ccache")),
    **dict.fromkeys(
        [scale, memory, pch, base_arch, edit, watch, watch_merged, same_bytes, same_code]
    ),
    libraries.libraries: ("g++, cmake, ninja and ccache", libraries.has_tools),
    rebuilds.rebuilds: ("g++, cmake, ninja and ccache", libraries.has_tools),
    launcher.launcher: ("g++, cmake, ninja, ccache and sccache", launcher.has_tools),
    jit: None,
    strings: None,
    remote: ("SeaweedFS", has_s3),
    dask: ("four cores", lambda: CORES >= 4),
    gpu: ("a GPU, nvcc and CuPy", has_gpu),
    deepgemm_launch: ("a Hopper GPU and PyTorch", lambda: shutil.which("nvidia-smi")),
    launch: ("a GPU, CuPy and PyTorch", lambda: shutil.which("nvidia-smi")),
}
