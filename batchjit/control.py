"""Steer a build that runs in another thread."""

import threading
from collections.abc import Callable

from batchjit.jobs import Job

Picker = Callable[[Job], bool]


class Stopped(Exception):
    """The build was stopped before it published anything."""


class Control:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stopped = False
        self._picker: Picker | None = None
        self._listener: Callable[[Picker | None], object] | None = None

    def stop(self, cancel: Picker | None = None) -> None:
        """Start no more jobs, and cancel the running ones that `cancel` picks, or else all."""
        with self._lock:
            self._stopped, self._picker = True, cancel
            if self._listener:
                self._listener(cancel)

    def listen(self, listener: Callable[[Picker | None], object] | None) -> None:
        with self._lock:
            self._listener = listener
            if listener and self._stopped:
                listener(self._picker)

    def check(self) -> None:
        if self._stopped:
            raise Stopped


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
