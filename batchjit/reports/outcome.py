"""A build's events, sorted into what the reports tell."""

from typing import NamedTuple

from batchjit import events
from batchjit.events import Diagnostic, JobDone


class Outcome(NamedTuple):
    name: str
    jobs: list[JobDone]
    planned: list[events.Planned]
    diagnostics: list[Diagnostic]
    left_out: list[events.LeftOut]
    notices: list[str]
    summary: events.Summary

    @property
    def interrupted(self) -> bool:
        return not self.summary.ok and all(each.severity != "error" for each in self.diagnostics)

    def critical_path(self) -> list[JobDone]:
        """The longest chain of jobs that each need the last. More workers would not shorten it."""
        chains: dict[int, tuple[float, JobDone, int | None]] = {}
        # A job is reported after those that it needs.
        for job in self.jobs:
            needs = [each for each in job.needs if each in chains]
            if job.pch == "used" and job.pch_creator in chains:
                creator = chains[job.pch_creator][1]
                # Under `watch`, the id may be that of a job in an earlier build.
                if creator.pch == "created":
                    needs.append(creator.id)
            before = max(needs, key=lambda each: chains[each][0], default=None)
            chains[job.id] = job.seconds + (0 if before is None else chains[before][0]), job, before
        path = []
        last = max(chains, key=lambda each: chains[each][0], default=None)
        while last is not None:
            _, job, last = chains.pop(last)
            path.append(job)
        return [job for job in reversed(path) if job.status != "cached"]


def of(log: list[events.Event]) -> Outcome:
    summary = log[-1]
    assert isinstance(summary, events.Summary)
    restarts = [number for number, each in enumerate(log) if isinstance(each, events.Restart)]
    valid = log[max(restarts, default=0) :]
    return Outcome(
        name=next((each.name for each in log if isinstance(each, events.Start)), "batchjit"),
        jobs=[each for each in valid if isinstance(each, JobDone)],
        planned=[each for each in valid if isinstance(each, events.Planned)],
        diagnostics=[each for each in valid if isinstance(each, Diagnostic)],
        left_out=[each for each in valid if isinstance(each, events.LeftOut)],
        # Some notices are given only once, so a restart does not void them.
        notices=list(dict.fromkeys(e.message for e in log if isinstance(e, events.Notice))),
        summary=summary,
    )


def body(diagnostic: Diagnostic) -> str:
    hint = diagnostic.hint and f"hint: {diagnostic.hint}"
    return "\n".join(filter(None, [diagnostic.message, diagnostic.detail, hint]))


def affected(alike: list[Diagnostic], most: int = 8) -> str:
    """The variants that gave one message."""
    names = list({events.label(d.module, d.variant, d.arch): None for d in alike if d.module})
    rest = f"; and {len(names) - most:,} more" if len(names) > most else ""
    return f"in {'; '.join(names[:most])}{rest}" if names else ""
