"""`batchjit watch`: build, and build again whenever an input differs from what the build saw.

File events only say when to look. What counts is the comparison with the build's snapshot, so
saving by rename, switching branches and the build's own output need no special case.
"""

import contextlib
import gc
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

import watchfiles

from batchjit.cli import diff
from batchjit.errors import BatchjitError
from batchjit.folders import that_show_changes
from batchjit.output.index import Index
from batchjit.reports.tables import printable
from batchjit.run.control import Background
from batchjit.session import Session
from batchjit_workers.protocol import Resources

_TICK_MILLISECONDS = 100
# Every so many ticks the files are compared anyway, for changes that give no event (NFS).
_TICKS_BETWEEN_LOOKS = 10
_MAX_CHANGES = 12


def watch(session: Session, say: Callable[[str], None]) -> NoReturn:
    # Unlike the other commands, this one lives long enough to pile up garbage.
    gc.set_threshold(1000)
    watcher = _Watcher(session)
    while True:
        build = Background(session.build)
        try:
            watcher.follow(build, say)
        finally:
            build.abandon()


def resource_changes(old: Index, new: Index) -> list[str]:
    """A line for each kernel and arch whose figures differ, and for each variant left out."""
    by_kernel: dict[str, list[diff.Change]] = {}
    for change in diff.compare(old, new):
        if change.what in (*Resources.__struct_fields__, diff.LEFT_OUT):
            name = " ".join(filter(None, [change.module, change.arch, change.kernel]))
            by_kernel.setdefault(name, []).append(change)
    ranked = sorted(by_kernel, key=lambda name: not any(c.regression for c in by_kernel[name]))
    lines = [
        f"{name}: "
        + ", ".join(f"{c.what} {c.old} to {c.new}" if c.amount else c.what for c in by_kernel[name])
        for name in ranked[:_MAX_CHANGES]
    ]
    rest = [f"and {len(ranked) - len(lines)} more"] if ranked[_MAX_CHANGES:] else []
    return [*map(printable, lines), *rest]


class _Watcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._events: Iterator[object] = iter(())
        self._folders: set[str] = set()
        # Of the latest build that got as far as having figures.
        self._index: Index | None = None

    def follow(self, build: Background, say: Callable[[str], None]) -> None:
        """Return once the build has ended and another is due."""
        ended = False
        told: object = None
        for tick in itertools.count():
            stirred = self._wait()
            if not ended and build.done.is_set():
                ended = stirred = True
                with contextlib.suppress(BatchjitError):
                    build.result()
                self._compare(say)
                say("watching for changes; Ctrl-C stops")
            if stirred or tick % _TICKS_BETWEEN_LOOKS == 0:
                snapshot = self._session.snapshot
                self._arm(that_show_changes(snapshot, snapshot.users_names()))
                changed = snapshot.changed()
                if ended and (changed or snapshot.disturbed_outputs()):
                    return
                if changed and told != (snapshot, changed):
                    told = snapshot, changed
                    build.control.outdate(changed)

    def _compare(self, say: Callable[[str], None]) -> None:
        built, earlier = self._session.index, self._index
        if built:
            self._index = built
            for line in resource_changes(earlier, built) if earlier else ():
                say(line)

    def _wait(self) -> bool:
        """Wait a tick, and say whether anything may have happened."""
        try:
            return bool(next(self._events))
        except (StopIteration, OSError, RuntimeError, UnicodeError):
            # Not armed yet, or a folder went away, or has an odd name, or watches ran out.
            pause = bool(self._folders)
            self._folders = set()
            if pause:
                time.sleep(_TICK_MILLISECONDS / 1000)
            return True

    def _arm(self, folders: set[str]) -> None:
        # A folder that was deleted and made again is another folder, under the same name.
        identities = set()
        for each in folders:
            with contextlib.suppress(OSError):
                identities.add(f"{os.stat(each).st_ino} {each}")
        if identities != self._folders:
            self._folders = identities
            events = watchfiles.watch(
                *folders,
                watch_filter=None,
                recursive=False,
                debounce=200,
                step=15,
                rust_timeout=_TICK_MILLISECONDS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            self._events = _primed(events)


def _primed(events: Iterator[object]) -> Iterator[object]:
    """The first tick after arming counts as an event, since it starts to listen only then."""
    for number, event in enumerate(events):
        yield event or number == 0
