"""Run the benchmarks: `make bench`, or `make bench ARGS="mixed --runs 5"`."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from builders import CORES, installation
from cases import CASES
from workloads import ROOT

# The servers are the ones that the tests use.
sys.path.append(str(ROOT / "tests"))


class Bench:
    def __init__(self, folder, runs, version):
        self.folder, self.runs = folder, runs
        self._made = 0
        said = shutil.which("nvcc") and subprocess.check_output(["nvcc", "--version"], text=True)
        self.nvcc = re.search(r"release (\d+\.\d+)", said)[1] if said else None
        # The default NVRTC, the one asked for, and the one that CUTLASS needs.
        self.toolchains = {installation({})["libraries"]["builtins"].rpartition(".so.")[2]: {}}
        self.version = version or next(iter(self.toolchains))
        for version in {self.version, "13.0"}:
            if version and (ROOT / ".toolchains" / version).is_dir():
                self.toolchains.setdefault(
                    version, {"PYTHONPATH": str(ROOT / ".toolchains" / version)}
                )

    def make(self, kind, workload, env=None):
        self._made += 1
        return kind(workload, self.folder / f"{self._made}-", env or {})


def main():
    by_name = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(by_name)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--nvrtc", metavar="VERSION", help="for the builds against peers")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="add the figures to a file")
    arguments = parser.parse_args()
    for name in set(arguments.cases) - by_name.keys():
        parser.error(f"no case {name}")

    saved = arguments.save
    results = json.loads(saved.read_text()) if saved and saved.exists() else {}
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    results["machine"] = {"cores": CORES, "cpu": cpu and cpu[1], "python": sys.version.split()[0]}
    print(results["machine"])
    for name in arguments.cases or by_name:
        needs, is_met = CASES[by_name[name]] or ("", lambda: True)
        if not is_met():
            print(f"{name}: skipped; it needs {needs}")
            continue
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            bench = Bench(Path(folder), arguments.runs, arguments.nvrtc)
            print(f"{name} (NVRTC {next(iter(bench.toolchains))} unless a row says otherwise)")
            results[name] = {}
            for label, figures in by_name[name](bench):
                results[name][label] = figures
                print(
                    f"  {label:<28}",
                    *(f"{key}={value:g}" for key, value in figures.items()),
                    flush=True,
                )
        if saved:
            saved.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
