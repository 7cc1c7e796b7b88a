"""`make lowest` runs this with the installed package, to use each dependency once."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from cuda.bindings import driver

import batchjit

CONFIGS = Path(__file__).parent.parent / "configs"


def drain(screen):
    while os.read(screen, 1 << 16):
        pass


def main(folder):
    assert batchjit.__file__.startswith(sys.prefix), "this is the checkout, not the package"
    assert driver.cuLibraryLoadData

    shared = {"remote_cache": (folder / "remote").as_uri(), "jobs": 2}
    linked = batchjit.build(CONFIGS / "linked", out=folder / "a", cache_dir=folder / "1", **shared)
    assert linked.compiled and linked.linked
    again = batchjit.build(CONFIGS / "linked", out=folder / "b", cache_dir=folder / "2", **shared)
    assert (again.compiled, again.cached) == (0, linked.compiled)

    # On a terminal, for the progress bar.
    project = shutil.copytree(CONFIGS / "demo", folder / "demo")
    screen, terminal = os.openpty()
    threading.Thread(target=drain, args=[screen], daemon=True).start()
    command = [sys.executable, "-P", "-m", "batchjit", "watch", project, "--json", "--arch=80"]
    command += ["--module=scan", "--cache-dir", folder / "1"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as watch:
        try:
            events = map(json.loads, watch.stdout)
            summaries = (event for event in events if event["event"] == "summary")
            for _ in range(2):
                summary = next(summaries)
                assert summary["ok"] and summary["compiled"] and summary["pch"]["used"], summary
                with open(project / "src/scan.cu", "a") as source:
                    source.write("// edited\n")
        finally:
            watch.terminate()

    installed = (f"{each.name} {each.version}" for each in importlib.metadata.distributions())
    print("built with", ", ".join(sorted(installed)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
