"""Servers on loopback for the tests and the benchmark: S3, HTTP, a proxy, and Dask."""

import asyncio
import contextlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import urllib.request

from support import TOOLCHAINS, wait_for

WEED = shutil.which("weed", path=f"{TOOLCHAINS}/s3/bin:{os.environ['PATH']}")
SECRET = "dummy-secret-key"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def s3_env(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
    }


@contextlib.contextmanager
def running(command, log, **options):
    with open(log, "w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def s3_server(folder):
    """SeaweedFS with one bucket, `cache`. Yields its port."""
    from obstore.store import S3Store

    folder.mkdir(exist_ok=True)
    user = {
        "name": "test",
        "credentials": [{"accessKey": "dummy", "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [WEED, "-logtostderr", "server", "-s3", f"-dir={folder}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]

    def ready():
        bucket = f"http://127.0.0.1:{ports['filer.port']}/buckets/cache/"
        store = S3Store(
            "cache",
            config=s3_env(ports["s3.port"]),
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        with contextlib.suppress(Exception):
            urllib.request.urlopen(urllib.request.Request(bucket, method="POST")).close()
        # SeaweedFS 4.18 takes one write and then warms up for 15 s, in which writes stall or fail.
        with contextlib.suppress(Exception):
            store.put("first", b"x" * 5000)
            return store.put("second", b"x" * 5000)

    with running(command, folder / "log", cwd=folder):
        wait_for(ready, seconds=120, pause=0.1)
        yield ports["s3.port"]


class HttpStore(http.server.ThreadingHTTPServer):
    """Keeps what is PUT. `before(method, path)` may return a (status, body) to answer with."""

    request_queue_size = 256

    def __init__(self, before=lambda method, path: None):
        super().__init__(("127.0.0.1", 0), _HttpHandler)
        self.files, self.requests, self.before = {}, [], before
        self.url = f"http://127.0.0.1:{self.server_port}/cache"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _HttpHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        files = self.server.files
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        if answer := self.server.before(self.command, self.path):
            status, body = answer
        elif self.command == "PUT":
            files[self.path], status, body = body, 201, b""
        else:
            status, body = (200, files[self.path]) if self.path in files else (404, b"")
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_PUT = do_GET

    def log_message(self, *_):
        pass


class Proxy:
    """Passes connections on to a local port, and holds each request back for `delay` seconds."""

    def __init__(self, target, delay=0.0, requests_before_stopping=None):
        self.port, self.requests, self.most_at_once = free_port(), 0, 0
        self._target, self._delay, self._limit = target, delay, requests_before_stopping
        self._held, self._writers = 0, []
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    def cut(self):
        """Break every open connection. New ones still pass."""
        for writer in list(self._writers):
            self._loop.call_soon_threadsafe(writer.transport.abort)

    async def _serve(self):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        self._server = await asyncio.start_server(
            self._connect, "127.0.0.1", self.port, backlog=1024
        )
        self._started.set()
        await self._done.wait()
        self._server.close()

    async def _connect(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers.append(writer)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                if data.startswith((b"GET ", b"PUT ")):
                    self.requests += 1
                    if self._limit is not None and self.requests > self._limit:
                        self._server.close()
                        return
                    self._held += 1
                    self.most_at_once = max(self.most_at_once, self._held)
                    await asyncio.sleep(self._delay)
                    self._held -= 1
                writer.write(data)
                await writer.drain()


class Cluster(contextlib.ExitStack):
    """A Dask scheduler, to which workers are added one by one."""

    def __init__(self, folder, env=None, protocol="tcp", *, port=None):
        """With the `port` of a scheduler that runs already, only the workers are its own."""
        super().__init__()
        folder.mkdir(exist_ok=True)
        self.folder, self.env, self._protocol = folder, os.environ | (env or {}), protocol
        self.port = port or free_port()
        self.address = f"{protocol}://127.0.0.1:{self.port}"
        if not port:
            self.scheduler = self._start("scheduler", "scheduler", "--port", self.port)

    def _start(self, name, kind, *arguments, prefix=(), env=None):
        command = [*prefix, sys.executable, "-m", f"distributed.cli.dask_{kind}", *arguments]
        command += ["--host", "127.0.0.1", "--protocol", self._protocol, "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        log = self.folder / f"{name}.log"
        env = self.env | {"TMPDIR": str(self.folder)} | (env or {})
        return self.enter_context(running(command, log, cwd=self.folder, env=env))

    def add_workers(self, *names, threads=1, hidden=None, env=None):
        """With `hidden`, the workers see an empty folder in place of that one."""
        mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
        flags = [self.address, "--no-nanny", "--nthreads", threads, "--memory-limit", "0"]
        started = [
            self._start(
                name, "worker", *flags, "--name", name, prefix=mount if hidden else (), env=env
            )
            for name in names
        ]
        wait_for(
            lambda: all("Registered to" in (self.folder / f"{n}.log").read_text() for n in names)
        )
        return started
