"""The program's side: start a service when one is needed, and put requests to it."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from batchjit import events, options
from batchjit.demand.messages import Request
from batchjit.demand.process import ServiceProcess
from batchjit.errors import BuildError
from batchjit.manifest.load import Generated, Origin
from batchjit.options import Options

# A service may be killed or stopped, or end for idleness just as a request arrives.
_TRIES = 3
# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_MAJOR, _MINOR = 75, 76

OnEvent = Callable[[dict[str, Any]], None]


class Client:
    """Any thread may use it, and so may a fork, which gets a service of its own."""

    def __init__(
        self, origin: Origin | str, chosen: Options, on_event: OnEvent | None, first: ServiceProcess
    ) -> None:
        self._origin, self._options, self._on_event = origin, chosen, on_event
        # By the id of the process that they belong to.
        self._locks: dict[int, threading.Lock] = {}
        self._services: dict[int, ServiceProcess] = {os.getpid(): first}
        self._surroundings = first.surroundings
        self._said: set[str] = set()

    def make(
        self,
        module: str,
        variants: list[dict[str, str]],
        sources: Any,
        kernel: str | None,
        gpu: int | None,
        generated: tuple[Generated, ...] = (),
    ) -> list[tuple[dict[str, Any], bytes] | None]:
        """See `Compiler` in the loader. `generated` sources take the module's place."""
        made: list[tuple[dict[str, Any], bytes] | None] = self.ask(
            "make",
            generated,
            module=module,
            variants=tuple(variants),
            made_from=sources,
            kernel=kernel,
            gpu=gpu,
            in_use=_capabilities_in_use(),
        )
        return made

    def ask(self, verb: Any, generated: tuple[Generated, ...] = (), **fields: Any) -> Any:
        origin = self._origin
        if isinstance(origin, Origin):
            origin = msgspec.structs.replace(origin, generated=generated)
        request = Request(verb, origin, self._options, **fields)
        for _ in range(_TRIES):
            service = self._service()
            answer = service.ask(request, self._hear)
            if answer and answer.error:
                try:
                    raise answer.error
                finally:
                    # The error holds this frame. A cycle would keep the caller's modules alive.
                    del answer
            if answer:
                return answer.value
            service.give_up()
        raise BuildError(
            f"the process that compiles ended {_TRIES} times without an answer; see standard"
            " error, and run `batchjit doctor`"
        )

    def _service(self) -> ServiceProcess:
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            held = self._services.get(process)
            if held is None or not held.is_alive():
                held = self._services[process] = ServiceProcess(self._surroundings)
            return held

    def _hear(self, event: events.Event) -> None:
        if self._options.json:
            print(msgspec.json.encode(event).decode(), flush=True)
        if self._on_event:
            self._on_event(msgspec.to_builtins(event))
        elif isinstance(event, events.Explained):
            self._say(f"{event.title()}: {'; '.join(each.text for each in event.reasons)}")
        elif isinstance(event, events.Notice):
            self._say(f"warning: {event.message}")

    def _say(self, line: str) -> None:
        if line not in self._said and sys.stderr:
            self._said.add(line)
            print(f"batchjit: {line}", file=sys.stderr)


def for_package(archive: str) -> Client:
    """For the loader in a package. The profile and -D are those of the package's build."""
    return Client(archive, options.resolve({}), None, ServiceProcess())


def _capabilities_in_use() -> tuple[int, ...]:
    """Of this thread's GPU, or else of all. It never starts CUDA, which would spoil a fork."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return ()

    def number(function: Any, *arguments: int) -> int | None:
        found = ctypes.c_int()
        return None if function(ctypes.byref(found), *arguments) else found.value

    current = number(driver.cuCtxGetDevice)
    devices = range(number(driver.cuDeviceGetCount) or 0) if current is None else [current]
    pairs = [[number(driver.cuDeviceGetAttribute, k, d) for k in (_MAJOR, _MINOR)] for d in devices]
    return tuple(sorted({major * 10 + (minor or 0) for major, minor in pairs if major}))
