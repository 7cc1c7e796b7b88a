"""The remote cache and shards."""

import os
import random
import socket

import msgspec
import pytest

import batchjit
from batchjit.cache import remote, store, trouble
from batchjit.cache.results import RESULTS
from servers import SECRET, WEED, HttpStore, Proxy, free_port, s3_env, s3_server
from support import HALF, storing

LIBRARY = """
    [modules.k]
    sources = "k.cu"
    matrix.NT = [1, 2, 3, 4]
    [modules.tiny]
    sources = "tiny.cu"
    matrix.NT = [1, 2, 3, 4, 5, 6, 7, 8]
    [modules.linked]
    sources = ["tiny.cu", "other.cu"]
    defines.NT = 9
    archs = 80
"""
COMPILES = 14


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not WEED:
        assert not os.environ.get("REQUIRE_S3"), "SeaweedFS is not installed"
        pytest.skip("needs SeaweedFS; `.ci/run` installs it")
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def project(project):
    project.write("v.h", HALF + "#define V 100\n")
    project.write("k.cu", '#include "v.h"\n' + storing("V + NT"))
    project.write("tiny.cu", storing("NT"))
    project.write("other.cu", storing(1, "other"))
    project.manifest(LIBRARY)
    return project


def warnings(run):
    return [event["message"] for event in run.events("notice")]


@pytest.mark.slow
def test_s3_serves_a_second_checkout_at_once_and_survives_trouble(project, new_project, s3):
    url = ("--remote-cache", "s3://cache/team")
    assert warnings(project.build(*url, env=s3_env(s3))) == []

    second = new_project("second", project.root)
    with Proxy(s3, delay=0.05) as proxy:
        summary = second.build(*url, env=s3_env(proxy.port)).summary
    assert (summary["compiled"], summary["linked"], summary["cached"]) == (0, 0, COMPILES)
    assert second.outputs() == project.outputs()
    assert proxy.most_at_once >= COMPILES // 2

    stopped = new_project("stopped", project.root)
    with Proxy(s3, requests_before_stopping=20) as proxy:
        run = stopped.build(*url, env=s3_env(proxy.port))
    assert (len(warnings(run)), stopped.outputs()) == (1, project.outputs())

    refused = new_project("refused", project.root)
    run = refused.build(*url, env=s3_env(s3) | {"AWS_SECRET_ACCESS_KEY": "wrong-" + SECRET})
    assert (run.compiled, len(warnings(run))) == (COMPILES, 1)
    assert "the secret key is wrong" in warnings(run)[0]
    assert SECRET not in run.stdout + run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("silent", [False, True], ids=["absent", "silent"])
def test_a_store_that_does_not_answer_costs_one_warning(project, silent):
    with socket.create_server(("127.0.0.1", 0), backlog=256) as server:
        port = server.getsockname()[1] if silent else free_port()
        run = project.build("--remote-cache", f"http://user:hunter2@127.0.0.1:{port}/cache")
    assert (run.compiled, len(warnings(run))) == (COMPILES, 1)
    assert ("no answer" if silent else "refused") in warnings(run)[0].lower()
    assert "hunter2" not in run.stdout + run.stderr


@pytest.mark.slow
def test_a_shared_folder_tracks_headers_and_read_only_adds_nothing(project, new_project, tmp_path):
    shared = tmp_path / "shared folder"
    project.build()
    # The results are in the local cache already, and still reach the shared one.
    project.build("--remote-cache", shared)
    before = sorted(shared.rglob("*"))
    second = new_project("second", project.root)
    second.write("v.h", "#define V 200\n")
    run = second.build("--remote-cache-read-only", env={"BATCHJIT_REMOTE_CACHE": shared.as_uri()})
    assert (run.compiled, second.value("k", NT=1)) == (4, 201)
    assert sorted(shared.rglob("*")) == before
    run = second.build("--remote-cache", tmp_path / "typo", "--remote-cache-read-only")
    assert "no such folder" in warnings(run)[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["blob", "reads", "result", "forged"])
def test_a_damaged_remote_entry_is_a_miss_and_is_repaired(project, new_project, tmp_path, kind):
    shared = tmp_path / "shared"
    project.build("--remote-cache", shared)
    for path in shared.rglob(f"*.{kind}"):
        path.write_bytes(path.read_bytes()[:-1])
    for path in shared.rglob("*.result") if kind == "forged" else ():
        key = path.parent.name + path.stem
        (result,) = RESULTS.decode(store.unseal("result", key, path.read_bytes()))
        forged = msgspec.structs.replace(result, digest="../escaped")
        path.write_bytes(store.seal("result", key, msgspec.msgpack.encode([forged])))
    for name, compiles in (("second", COMPILES), ("third", 0)):
        other = new_project(name, project.root)
        run = other.build("--remote-cache", shared)
        # Had the forged path been used at all, the store would have refused it, with a warning.
        assert (run.compiled, warnings(run)) == (compiles, [])
        assert other.outputs() == project.outputs()


def small(project, value=100):
    project.write("v.h", f"#define V {value}\n")
    project.manifest("[modules.k]\nsources = 'k.cu'\nmatrix.NT = [1, 2, 3]")
    return project


@pytest.mark.slow
def test_a_build_with_nothing_to_do_asks_once_and_still_refills_the_store(project):
    with HttpStore() as server:

        def requests(*flags):
            server.requests.clear()
            assert warnings(project.build("--remote-cache", server.url, *flags)) == []
            return len(server.requests)

        small(project)
        assert requests() > 3
        full = dict(server.files)
        assert (requests(), requests("--remote-cache-read-only")) == (1, 0)
        server.files.clear()
        requests()
        assert server.files == full
        # Each build asks for another entry, so one that expires alone is found too.
        del server.files[max(name for name in full if name.endswith(".result"))]
        entries = [name for name in full if name.endswith(".result")]
        assert sum(requests() > 1 for _ in entries) == 1
        assert server.files == full


@pytest.mark.slow
def test_an_entry_over_5_mib_reaches_an_http_store(project, new_project):
    text = random.Random(0).randbytes(3 << 20).hex()
    project.write("big.cu", f'__device__ char big[] = "{text}";\n' + storing("big[*out]"))
    project.manifest("[modules.big]\nsources = 'big.cu'\narchs = 80")
    second = new_project("second", project.root)
    with HttpStore() as server:
        assert warnings(project.build("--remote-cache", server.url)) == []
        assert max(map(len, server.files.values())) > 5 << 20
        assert second.build("--remote-cache", server.url).compiled == 0


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["slow look-ups", "failed reads", "a rival upload"])
def test_an_upload_keeps_the_results_of_other_branches(project, new_project, monkeypatch, fault):
    branch = small(new_project("branch", small(project).root), 200)
    with HttpStore() as server:
        project.build("--remote-cache", server.url)
        rivals, blobs = dict(server.files), []

        def fail_reads_once_uploading(method, path):
            blobs.extend([path] * path.endswith(".blob"))
            return (403, b"") if blobs and method == "GET" else None

        def upload_meanwhile(method, path):
            if path.endswith(".blob"):
                server.files.update(rivals | server.files)

        if fault == "slow look-ups":
            monkeypatch.setattr(remote, "_FRUITLESS_SECONDS", -1)
        elif fault == "failed reads":
            server.before = fail_reads_once_uploading
        else:
            server.files.clear()
            server.before = upload_meanwhile
        batchjit.build(
            branch.root / "batchjit.toml", cache_dir=branch.cache, remote_cache=server.url
        )
        server.before = lambda method, path: None
        monkeypatch.undo()
        for value in (100,) if fault == "failed reads" else (100, 200):
            other = small(new_project(f"other{value}", project.root), value)
            assert other.build("--remote-cache", server.url).compiled == 0
            assert other.value("k", NT=1) == value + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (301, "<Code>PermanentRedirect</Code>", "another region; set AWS_REGION to its own"),
        (400, "the region 'us-east-1' is wrong; expecting 'eu-west-2'", "AWS_REGION to eu-west-2"),
        (400, "<Code>ExpiredToken</Code>", "the credentials have expired"),
        (404, "<Code>NoSuchBucket</Code>", "it does not exist"),
        (403, "", "403 Forbidden"),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(project, status, body, words):
    with HttpStore(lambda method, path: (status, f"{body} {SECRET}".encode())) as server:
        env = s3_env(server.server_port)
        run = small(project).build("--remote-cache", "s3://cache/team", env=env)
    (warning,) = warnings(run)
    assert warning.endswith(words)
    assert SECRET not in run.stdout + run.stderr


def test_a_profile_alone_is_pointed_out():
    assert "AWS_PROFILE and ~/.aws are not read" in trouble.s3_advice({"AWS_PROFILE": "team"})
    assert trouble.s3_advice({"AWS_PROFILE": "team", "AWS_ACCESS_KEY_ID": "dummy"}) == ""


@pytest.mark.slow
def test_three_shards_and_a_last_build_give_the_bytes_of_one(project, new_project, tmp_path):
    shared = ("--remote-cache", tmp_path / "shared")
    runs = []
    for number in (1, 2, 3):
        shard = new_project(f"shard{number}", project.root)
        runs.append(shard.build("--shard", f"{number}/3", *shared))
        assert not (shard.root / "build").exists()
    assert sorted(run.compiled for run in runs) == [4, 5, 5]
    assert sum(run.pch["created"] for run in runs) == 1
    last = new_project("last", project.root)
    assert last.build(*shared).compiled == 0
    assert last.outputs() == project.clean_build()[0]


def test_a_large_group_is_cut_evenly(project):
    project.manifest(f"[modules.k]\nsources = 'k.cu'\nmatrix.NT = {[*range(64)]}")
    shares = [project.build("--dry-run", "--shard", f"{n}/2").events("plan") for n in (1, 2)]
    shares = [[event for event in share if event["kind"] == "compile"] for share in shares]
    assert [len(share) for share in shares] == [32, 32]
    assert len({event["id"] for share in shares for event in share}) == 64
