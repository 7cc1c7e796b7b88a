"""Show events: text for people on standard error, JSON on standard output."""

import contextlib
import os
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

import msgspec

from batchjit import events
from batchjit.errors import BuildError
from batchjit.reports import github
from batchjit.reports.tables import printable
from batchjit.text import counted

if TYPE_CHECKING:
    import rich.progress

_MAX_VARIANTS_LISTED = 8
_MAX_LEFT_OUT = 3
_MAX_SHOWN = 20
_MAX_PLACES = 5
_SECONDS_BETWEEN_LINES = 2.0
_COLOURS = {"error": "1;31", "warning": "1;33", "remark": "1", "hint": "1;36", "ok": "1;32"}


class Terminal:
    def __init__(self, *, text: bool = True, json: bool = False) -> None:
        # Python has no sys.stderr if the stream was closed when it started.
        self._text, self._json = text and sys.stderr is not None, json
        self._live = self._text and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar: rich.progress.Progress | None = None
        self._unwritten: OSError | None = None
        self._reset()

    def _reset(self) -> None:
        self._alike: dict[tuple[object, ...], list[events.Diagnostic]] = {}
        self._left_out: dict[str, list[events.LeftOut]] = {}
        self._done = self._total = self._planned = 0
        self._last_line = 0.0

    def __call__(self, event: events.Event) -> None:
        if self._json:
            try:
                print(msgspec.json.encode(event).decode(), flush=True)
            except OSError as error:
                # The remaining events, and the flush at exit, must not fail again.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                # A reader that has seen enough is no fault.
                self._unwritten = None if isinstance(error, BrokenPipeError) else error
        if self._text:
            self._show(event)
        if self._unwritten and isinstance(event, events.Summary):
            message = f"cannot write to standard output: {self._unwritten.strerror}"
            if self._text:
                self.say(f"{self._paint('error')}: {message}")
            raise BuildError(message)

    def _show(self, event: events.Event) -> None:
        match event:
            case events.JobDone():
                if self._total:
                    self._advance(event)
            case events.Diagnostic():
                key = event.severity, event.file, event.line, event.message
                self._alike.setdefault(key, []).append(event)
            case events.LeftOut():
                self._left_out.setdefault(event.module, []).append(event)
            case events.Start():
                self._stop_bar()
                self._done, self._total = 0, event.jobs
            case events.Restart():
                self._alike.clear()
                self._left_out.clear()
                self._total = 0
                self.say(f"note: {event.input} changed during the build; starting over")
            case events.Notice():
                self.say(f"{self._paint('warning')}: {event.message}")
            case events.Planned():
                self._planned += 1
                self.say(f"would run: {event.title()}")
            case events.Explained():
                self.say(f"{event.title()}: {'; '.join(each.text for each in event.reasons)}")
            case events.Summary():
                self._stop_bar()
                if not event.ok:
                    self._left_out.clear()
                self._show_diagnostics()
                self._show_summary(event)
                self._reset()

    def say(self, line: str) -> None:
        with contextlib.suppress(OSError):
            if self._bar:
                self._bar.console.out(line, highlight=False)
            else:
                print(line, file=sys.stderr, flush=True)

    def _paint(self, word: str) -> str:
        plain = not self._live or self._bar or os.environ.get("NO_COLOR")
        return word if plain else f"\x1b[{_COLOURS[word]}m{word}\x1b[0m"

    def _advance(self, job: events.JobDone) -> None:
        self._done += 1
        if self._live:
            self._bar = self._bar or _start_bar(self._total)
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=job.title())
        elif job.status != "cached" and job.kind != "fatbin":
            # A small build shows each job. A large one shows that it is alive.
            due = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
            if due or self._total <= 100:
                self._last_line = time.monotonic()
                failed = "" if job.status == "built" else f" {job.status}"
                self.say(f"[{self._done}/{self._total}] {job.title()}{failed}")

    def _stop_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _show_diagnostics(self) -> None:
        # Errors come last, where they are seen.
        groups = sorted(self._alike.values(), key=lambda alike: alike[0].severity == "error")
        errors = [alike for alike in groups if alike[0].severity == "error"]
        hinted = set()
        # GitHub's runner would obey a quoted source line that looks like one of its commands.
        quoting = groups or self._left_out
        token = quoting and os.environ.get("GITHUB_ACTIONS") == "true" and os.urandom(8).hex()
        if token:
            self.say(f"::stop-commands::{token}")
        for some in (groups[: len(groups) - len(errors)], errors):
            repeats: Counter[str] = Counter()
            chosen: list[list[events.Diagnostic]] = []
            for alike in some:
                repeats[alike[0].message] += 1
                if repeats[alike[0].message] <= _MAX_PLACES and len(chosen) < _MAX_SHOWN:
                    chosen.append(alike)
            for alike in chosen:
                first = alike[0]
                place = f"{first.place()}: " if first.file else ""
                lines = [f"{place}{self._paint(first.severity)}: {first.message}", first.detail]
                lines.append(_affected(alike))
                if first.hint and first.hint not in hinted:
                    hinted.add(first.hint)
                    lines.append(f"  {self._paint('hint')}: {first.hint}")
                self.say("\n".join(filter(None, lines)))
            if rest := len(some) - len(chosen):
                self.say(f"... and {counted(rest, 'more ' + some[-1][0].severity)}; see --json")
        self._show_left_out()
        if token:
            self.say(f"::{token}::")
            for line in github.annotations(groups):
                self.say(line)

    def _show_left_out(self) -> None:
        for module, every in self._left_out.items():
            self.say(f"note: {counted(len(every), 'variant')} of {module} left out:")
            for each in every[:_MAX_LEFT_OUT]:
                line = f"  {events.label(module, each.variant, each.arch)}: {each.reason}"
                self.say(printable(line))
            if rest := len(every[_MAX_LEFT_OUT:]):
                self.say(f"  and {rest} more; `batchjit inspect` lists all")

    def _show_summary(self, summary: events.Summary) -> None:
        counts = [f"{summary.compiled} compiled"]
        if summary.reused:
            counts[0] += f" ({summary.reused} with unchanged code)"
        if summary.linked:
            counts.append(f"{summary.linked} linked")
        counts.append(f"{summary.cached} cached")
        if summary.failed:
            counts.append(f"{summary.failed} failed")
        if summary.pch.created or summary.pch.used:
            counts.append(
                f"{counted(summary.pch.created, 'PCH')} made, used {summary.pch.used} times"
            )
        tail = f"{', '.join(counts)} in {summary.seconds:.2f} s"
        if self._planned:
            self.say(f"{counted(self._planned, 'job')} would run; {summary.cached} cached")
        elif summary.ok:
            self.say(f"{self._paint('ok')}: {tail}")
        elif summary.compiled or summary.linked or summary.cached or summary.failed:
            self.say(f"{'failed' if self._alike else 'stopped'}: {tail}")


def _affected(alike: list[events.Diagnostic]) -> str:
    archs: dict[str, dict[str, None]] = {}
    for each in alike:
        if each.module is not None:
            seen = archs.setdefault(events.label(each.module, each.variant), {})
            seen.update({each.arch: None} if each.arch else {})
    names = [f"{name} {'/'.join(seen)}".strip() for name, seen in archs.items()]
    if len(names) < 2:
        return "".join(f"  in {name}" for name in names)
    lines = names[:_MAX_VARIANTS_LISTED]
    if rest := len(names) - len(lines):
        lines.append(f"and {rest} more")
    return f"  in {len(names)} variants:" + "".join(f"\n    {line}" for line in lines)


def _start_bar(total: int) -> "rich.progress.Progress":
    from rich import console, progress, table

    bar = progress.Progress(
        progress.BarColumn(bar_width=24),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn(
            "{task.description}", markup=False, table_column=table.Column(no_wrap=True, ratio=1)
        ),
        console=console.Console(stderr=True),
        expand=True,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
