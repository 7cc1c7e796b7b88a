"""Steer a build that runs in another thread."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from batchjit.plan.jobs.base import Job

Picker = Callable[[Job], bool]


class Stopped(Exception):
    """The build was stopped before it published anything."""


class Outdated(Exception):
    """The input that the message names has changed, so the build must start over."""


class Control:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stopped = False
        self._outdated: tuple[str, Picker] | None = None
        self._bell: int | None = None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._ring()

    def outdate(self, changed: str, cancel: Picker) -> None:
        """Start no more jobs, cancel the running ones that `cancel` picks, and start over."""
        with self._lock:
            self._outdated = changed, cancel
            self._ring()

    @contextlib.contextmanager
    def bell(self) -> Iterator[int]:
        """A pipe that gets a byte whenever there is an order, for an event loop to wait on."""
        listening, ringing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with self._lock:
            self._bell = ringing
            self._ring()
        try:
            yield listening
        finally:
            with self._lock:
                self._bell = None
            os.close(listening)
            os.close(ringing)

    def _ring(self) -> None:
        if self._bell is not None and (self._stopped or self._outdated):
            with contextlib.suppress(BlockingIOError):
                os.write(self._bell, b"!")

    def to_cancel(self) -> Picker | None:
        """After the bell: which running jobs to cancel, or None to give up everything."""
        with self._lock:
            return self._outdated[1] if self._outdated and not self._stopped else None

    def check(self) -> None:
        with self._lock:
            outdated, self._outdated = self._outdated, None
        if self._stopped:
            raise Stopped
        if outdated:
            raise Outdated(outdated[0])


class Background(threading.Thread):
    """A function in a thread of its own, so that a signal never lands in the middle of it."""

    def __init__(self, function: Callable[[Control], object]) -> None:
        super().__init__(name="batchjit")
        self.control = Control()
        self.done = threading.Event()
        self._function = function
        self._outcome: tuple[object, BaseException | None] = None, None
        self.start()

    def run(self) -> None:
        try:
            self._outcome = self._function(self.control), None
        except BaseException as error:
            self._outcome = None, error
        self.done.set()

    def result(self) -> object:
        """Wait for the function. On Ctrl-C, stop it and wait for it to clean up."""
        try:
            # A signal that lands on another thread does not end a wait, and is handled after it.
            while not self.done.wait(0.1):
                pass
        except BaseException:
            self.abandon()
            raise
        value, error = self._outcome
        if error:
            raise error
        return value

    def abandon(self) -> None:
        self.control.stop()
        self.done.wait()
