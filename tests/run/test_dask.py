"""Builds on a real Dask cluster, whose workers cannot see the project."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from servers import Cluster, Proxy, free_port
from support import HALF, ROOT, needs, relocated_toolchain, storing


@pytest.fixture
def project(project):
    project.write("include/v.h", HALF + "#include <stdint.h>\nconstexpr int32_t V = 100;\n")
    project.write(
        "src/beside.h", "#pragma once\n__device__ int f(int x) { assert(x); return x; }\n"
    )
    (project.root / "src/alias.h").symlink_to("beside.h")
    project.write(
        "src/k.cu", '#include <v.h>\n#include "beside.h"\n#include "alias.h"\n' + storing("V + NT")
    )
    project.manifest(f"""
        include_dirs = ["absent", "include"]
        [modules.k]
        sources = "src/k.cu"
        matrix.NT = {[*range(1, 17)]}
        [modules.linked]
        sources = "src/k.cu"
        code = "__global__ void other() {{}}"
        defines.NT = 0
        archs = 80
    """)
    return project


@pytest.fixture(scope="session")
def scheduler(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("scheduler")) as shared:
        yield shared


@pytest.fixture
def cluster(scheduler, tmp_path):
    """It has no worker yet. Leaving it as a context ends those that were added."""
    return Cluster(tmp_path / "cluster", port=scheduler.port)


def workers_of(run):
    jobs = [job for job in run.events("job") if job["kind"] != "fatbin" and job["worker"]]
    return {job["worker"].partition(":")[0] for job in jobs}


@pytest.mark.slow
@needs("unshare", "mount")
def test_a_cluster_gives_the_bytes_of_a_local_build(project, tmp_path, cluster):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("hiding the project from the workers needs user namespaces")
    with cluster:
        first, _ = cluster.add_workers("one", "two", hidden=project.root)
        dask = ("--dask", cluster.address)
        run = project.build(*dask)
        assert workers_of(run) == {"one", "two"}
        assert run.pch["used"] >= 12
        assert project.outputs() == project.clean_build()[0]

        project.write("include/v.h", HALF + "constexpr int V = 200;\n")
        assert (project.build(*dask).compiled, project.value("k", NT=1)) == (17, 201)

        project.write("far/extra.h", "")
        for asks in (
            '#include "../far/extra.h"\n',
            '#if __has_include("../far/extra.h")\n#endif\n',
        ):
            project.write("include/v.h", asks + "constexpr int V = 1;\n")
            assert "far/extra.h did not travel" in project.build(*dask, status=1).stderr

        project.write("include/v.h", HALF + "constexpr int V = 300;\n")
        with project.start("build", "--json", *dask) as process:
            workers = (json.loads(line).get("worker") or "" for line in process.stdout)
            assert any(each.startswith("one") for each in workers)
            first.kill()
            assert first.wait() == -signal.SIGKILL
            # There was work left, and the other worker did it.
            assert any(each.startswith("two") for each in list(workers))
        assert process.returncode == 0
        assert [project.value("k", NT=n) for n in range(1, 17)] == [*range(301, 317)]
    assert not list((tmp_path / "cluster").glob("batchjit-*"))


@pytest.mark.slow
@needs("openssl")
def test_tls_works_and_another_compiler_is_refused_by_name(project, tmp_path):
    other = relocated_toolchain(tmp_path / "site", rebuilt=True)
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls |= {f"{role}__CERT": certificate, f"{role}__KEY": key}
    env = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path) for name, path in tls.items()}
    with Cluster(tmp_path / "cluster", env, "tls") as cluster:
        cluster.add_workers("dated", env=other)
        flags = ("--dask", cluster.address, "--module", "linked")
        assert "refusing the Dask worker dated" in project.build(*flags, env=env, status=2).stderr
        cluster.add_workers("current")
        run = project.build(*flags, env=env)
        assert workers_of(run) == {"current"}
        assert run.stderr.count("refusing the Dask worker dated") == 1


def light(project, variants, value=100):
    project.write("include/v.h", f"#define V {value}\n")
    project.write("src/k.cu", "#include <v.h>\n" + storing("V + NT"))
    project.manifest(f"""
        include_dirs = ["first", "include"]
        [modules.k]
        sources = "src/k.cu"
        matrix.NT = {[*range(variants)]}
    """)


def until(process, text):
    assert any(text in line for line in process.stdout), process.stderr.read()


def finish(process, status=0):
    rest, errors = process.stdout.read(), process.stderr.read()
    assert process.wait() == status, errors
    assert "Traceback" not in errors, errors
    return rest


ADAPTIVE = """
import sys, distributed
with distributed.LocalCluster(
    n_workers=0, threads_per_worker=1, processes=False, protocol="tcp://", host="127.0.0.1",
    dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False},
) as cluster:
    cluster.adapt(minimum=0, maximum=2, interval="100ms")
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_an_adaptive_cluster_grows_from_nothing_to_fit_the_backlog(project, tmp_path):
    light(project, 40)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", ADAPTIVE], env=env, **pipes) as cluster:
        run = project.build("--dask", cluster.stdout.readline().strip())
    assert (run.compiled, len(workers_of(run)), project.value("k", NT=39)) == (40, 2, 139)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["edited", "made", "removed"])
def test_a_header_that_changes_during_the_wait_starts_the_build_over(project, cluster, change):
    light(project, 1, 200 if change == "removed" else 100)
    if change == "removed":
        project.write("first/v.h", "#define V 100\n")
    with cluster:
        with project.start("build", "--json", "--dask", cluster.address) as process:
            until(process, "waiting for a Dask worker")
            if change == "removed":
                (project.root / "first/v.h").unlink()
            else:
                project.write("first/v.h" if change == "made" else "include/v.h", "#define V 200\n")
            cluster.add_workers("late")
            assert '"restart"' in finish(process)
        assert project.value("k", NT=0) == 200


@pytest.mark.slow
def test_the_only_worker_can_be_replaced_in_mid_job(project, cluster):
    light(project, 20)
    with cluster:
        (first,) = cluster.add_workers("one")
        with project.start("build", "--json", "--dask", cluster.address) as process:
            try:
                until(process, '"one:0"')
                first.kill()
                until(process, "waiting for a Dask worker")
                cluster.add_workers("two")
                assert process.wait(120) == 0
            finally:
                process.kill()
    assert [project.value("k", NT=n) for n in range(20)] == [*range(100, 120)]


@pytest.mark.slow
def test_a_node_keeps_only_the_files_of_its_last_build(project, cluster):
    with cluster:
        cluster.add_workers("one")
        for value in (100, 200):
            light(project, 1, value)
            project.build("--dask", cluster.address)
        kept = [path for path in cluster.folder.glob("**/batchjit/**/*") if path.is_file()]
        texts = [path.read_text() for path in kept]
    assert [text for text in texts if text.startswith("#define V")] == ["#define V 200\n"]


@pytest.mark.slow
def test_broken_connections_are_survived_and_a_dead_scheduler_is_an_error(project, tmp_path):
    light(project, 60)
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers("one")
        with Proxy(cluster.port) as proxy:
            address = f"tcp://127.0.0.1:{proxy.port}"
            with project.start("build", "--json", "--dask", address) as process:
                for _ in range(8):
                    until(process, '"one:0"')
                    proxy.cut()
                finish(process)
        assert [project.value("k", NT=n) for n in range(60)] == [*range(100, 160)]

        light(project, 60, 200)
        with project.start("build", "--json", "--dask", cluster.address) as process:
            until(process, '"one:0"')
            cluster.scheduler.kill()
            assert "lost the Dask scheduler" in finish(process, status=1)


@pytest.mark.slow
def test_another_batchjit_is_refused_by_name(project, tmp_path, cluster):
    light(project, 1)
    sites = {name: tmp_path / name for name in ("moved", "edited", "upgraded", "lacking")}
    for site in sites.values():
        for package in (ROOT / "batchjit", ROOT / "workers/batchjit_workers"):
            shutil.copytree(package, site / package.name)

    def change(name):
        with open(sites[name] / "batchjit_workers/process/worker.py", "a") as file:
            file.write("# Another commit.\n")

    change("edited")
    (sites["lacking"] / "batchjit/run/hosts/dask/node.py").unlink()
    with cluster:
        for name, site in sites.items():
            cluster.add_workers(name, env={"PYTHONPATH": str(site)})

        def refused():
            run = project.build("--dask", cluster.address, "--no-cache")
            return set(re.findall(r"the Dask worker (\w+): it has another batchjit", run.stdout))

        assert refused() == {"edited", "lacking"}
        change("upgraded")
        assert refused() == {"edited", "lacking", "upgraded"}


@pytest.mark.slow
def test_no_scheduler_is_a_clear_error(project):
    run = project.build("--dask", f"tls://127.0.0.1:{free_port()}", status=2)
    assert "cannot connect" in run.stderr
