"""Steer a build that runs in another thread."""

import threading
from collections.abc import Callable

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
        self._listener: Callable[[Picker | None], object] | None = None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._tell()

    def outdate(self, changed: str, cancel: Picker) -> None:
        """Start no more jobs, cancel the running ones that `cancel` picks, and start over."""
        with self._lock:
            self._outdated = changed, cancel
            self._tell()

    def listen(self, listener: Callable[[Picker | None], object] | None) -> None:
        """The listener gets the jobs to cancel, or None to cancel everything."""
        with self._lock:
            self._listener = listener
            self._tell()

    def _tell(self) -> None:
        if self._listener and self._stopped:
            self._listener(None)
        elif self._listener and self._outdated:
            self._listener(self._outdated[1])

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
            self.done.wait()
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
