"""Steer a build that runs in another thread."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator


class Stopped(Exception):
    """The build was stopped before it published anything."""


class Outdated(Exception):
    """The input that the message names has changed, so the build must start over."""


class Control:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stopped = False
        self._outdated: set[str] = set()
        self._wakeup_pipe: int | None = None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._wake_up()

    def outdate(self, changed: set[str]) -> None:
        """Start no more jobs, cancel the running ones that read these inputs, and start over."""
        with self._lock:
            self._outdated = changed
            self._wake_up()

    @contextlib.contextmanager
    def wakeups(self) -> Iterator[int]:
        """A pipe that gets a byte whenever there is an order, for an event loop to wait on."""
        read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with self._lock:
            self._wakeup_pipe = write_end
            self._wake_up()
        try:
            yield read_end
        finally:
            with self._lock:
                self._wakeup_pipe = None
            os.close(read_end)
            os.close(write_end)

    def _wake_up(self) -> None:
        if self._wakeup_pipe is not None and (self._stopped or self._outdated):
            with contextlib.suppress(BlockingIOError):
                os.write(self._wakeup_pipe, b"!")

    def changed(self) -> set[str]:
        """After a wake-up: the inputs that have changed. With none, the build is to stop."""
        with self._lock:
            return set() if self._stopped else self._outdated

    def check(self) -> None:
        with self._lock:
            outdated, self._outdated = self._outdated, set()
        if self._stopped:
            raise Stopped
        if outdated:
            raise Outdated(min(outdated))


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
