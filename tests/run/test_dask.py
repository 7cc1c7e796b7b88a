"""Builds on a real Dask cluster, whose workers cannot see the project."""

import json
import signal
import subprocess

import pytest

from servers import Cluster, free_port
from support import HALF, needs, relocated_toolchain, storing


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


def workers_of(run):
    jobs = [job for job in run.events("job") if job["kind"] != "fatbin" and job["worker"]]
    return {job["worker"].partition(":")[0] for job in jobs}


@pytest.mark.slow
@needs("unshare", "mount")
def test_a_cluster_gives_the_bytes_of_a_local_build(project, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("hiding the project from the workers needs user namespaces")
    with Cluster(tmp_path / "cluster") as cluster:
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


def test_no_scheduler_is_a_clear_error(project):
    run = project.build("--dask", f"tls://127.0.0.1:{free_port()}", status=2)
    assert "cannot connect" in run.stderr
