"""Jobs in, results out: from a cache where they can be, and from the compilers where not.

Nothing here knows of an output folder.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from batchjit import events
from batchjit.cache.history import History
from batchjit.cache.pchs import PchStore
from batchjit.cache.results import Results
from batchjit.cache.store import Store
from batchjit.options import Options
from batchjit.plan.jobs import imageless
from batchjit.plan.jobs.base import Job
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.planner import Plan
from batchjit.run.compilers import Compilers
from batchjit.run.control import Control, Outdated
from batchjit.run.narrator import Narrator
from batchjit.run.progress import Progress
from batchjit.run.rounds import Rounds
from batchjit.run.turns import Turns
from batchjit.snapshot import Snapshot
from batchjit_workers.protocol import Diagnostic

if TYPE_CHECKING:
    from batchjit.cache.remote import Remote
    from batchjit.run.hosts.host import Host
    from batchjit.run.pch.recurring import Wish
    from batchjit.run.pch.sharing import Sharing


class Later(NamedTuple):
    """What becomes of the PCHs that later batches could use."""

    # Gives the folder that keeps them, and how many bytes they may take.
    place: Callable[[], tuple[str | None, int]]
    # Whether a program waits for this batch, and may never ask for its headers again.
    is_awaited: bool = False
    # Has one made beside the batch.
    put_off: "Callable[[Wish], None] | None" = None


class Batch:
    def __init__(
        self,
        library: str,
        snapshot: Snapshot,
        compilers: Compilers,
        store: Store,
        remote: "Remote | None",
        options: Options,
        progress: Progress,
        control: Control,
        *,
        keeps_images: bool = False,
        reuses: bool = True,
        turns: Turns | None = None,
        later: Later | None = None,
    ) -> None:
        """With `keeps_images`, the bytes of each fatbin's images are fetched too.

        With `reuses`, a compile whose kernels have not changed may keep their code.
        With `turns`, other batches run beside this one, and a hit writes nothing.
        """
        self._keeps_images, self._turns = keeps_images, turns
        self._later = later or Later(lambda: (store.folder, options.pch_size))
        self.results = Results(store, snapshot)
        self._reuses = reuses and store.folder is not None
        self.history = History(store, library)
        self._library, self._snapshot, self._compilers = library, snapshot, compilers
        self._remote, self._options = remote, options
        self._progress, self._control = progress, control
        explain = self._explain if options.explain else None
        self._narrator = Narrator(progress, snapshot.view, compilers.toolchain, explain)

    def run(self, plan: Plan, present: Callable[[PackJob], str | None]) -> list[PackJob]:
        """Bring the plan's jobs into `results`, or under --dry-run only list what is missing.

        A fatbin's bytes are fetched unless `present` gives their digest. Returns the fatbins, with
        those of its variants in place of each group that could not be merged. Those of optional
        variants that did not compile are among them, and are `rejected`.
        Raises BuildError if a job fails, and Outdated if an input changed meanwhile.
        """
        rounds = Rounds(plan, self.results.known)
        self._round(plan, present, first=True)
        while (self._options.keep_going or not self._progress.failed) and (more := rounds.next()):
            self._round(more, present, first=False)
        self._progress.discount(rounds.replaced)
        self._progress.raise_if_failed("job")
        for job, why in rounds.reasons():
            self._narrator.declined(job, why)
        return rounds.fatbins()

    def report_errors(self, rejected: list[Job]) -> None:
        """Show the errors that `optional` has held back."""
        for job in rejected:
            self._narrator.rejected(job, self.results.known[job])

    def _round(self, plan: Plan, present: Callable[[PackJob], str | None], *, first: bool) -> None:
        wanted: dict[Job, str | None] = {job: present(job) for job in plan.fatbins}
        wanted |= dict.fromkeys(plan.read)
        if self._keeps_images:
            wanted |= dict.fromkeys(image for job in plan.fatbins for image in job.needs)
        known, told = self.results.known, set(self.results.known)
        with self._missing(plan, wanted) as pending:
            self._tell_of_hits(job for job in plan.jobs if job in known and job not in told)
            if first or pending:
                self._progress.emit(events.Start(self._library, len(pending)))
            if self._options.dry_run:
                self._list(pending)
            # Hits go to the remote cache too, which may lack them.
            elif pending or (self._remote and not self._turns):
                self._check_steady(self._execute(plan, pending))
            elif not self._turns and self._differs_from(wanted):
                # --explain compares with the last build.
                self.history.save(self.results)
        self._control.check()

    def _missing(
        self, plan: Plan, wanted: dict[Job, str | None]
    ) -> contextlib.AbstractContextManager[list[Job]]:
        find = functools.partial(self.results.resolve, plan.jobs, wanted)
        if self._turns:
            return self._turns.waited_for(plan, self._options, find, self._control.check)
        return contextlib.nullcontext(find())

    def _tell_of_hits(self, jobs: Iterable[Job]) -> None:
        known = self.results.known
        for job in jobs:
            # A job that only lacks a rejected one's image has nothing to say.
            if not imageless.declined(job, known) and imageless.rejected(job, known) in (None, job):
                self._narrator.cached(job, known[job])

    def _differs_from(self, held: dict[Job, str | None]) -> bool:
        known = self.results.known
        return any(known[job].size and known[job].digest != there for job, there in held.items())

    def plain(self) -> "Batch":
        """A batch on the same files and compilers that takes no shortcut, and keeps nothing."""
        options = replace(self._options, no_pch=True, explain=False)
        store, progress = Store(None, 0, self._progress.notice), self._progress.aside()
        given = self._library, self._snapshot, self._compilers, store, None, options, progress
        return Batch(*given, self._control, keeps_images=True)

    def warn(self, job: Job, warning: Diagnostic) -> None:
        self._narrator.warn(job, warning)

    def _reads_any(self, changed: set[str], job: Job) -> bool:
        """For a running job, going by what it read in an earlier build."""
        if not job.recipe:
            return False
        if changed & {os.path.basename(job.module.node.file), job.recipe.source}:
            return True
        past = self.history.past(job)
        lists = [self.results.reads(each) for each in past.reads] if past else [None]
        if None in lists:
            # Nobody knows yet which headers it reads, so it may be any file but a source.
            return bool(changed - self._snapshot.sources() - set(self._snapshot.globs))
        return any(not changed.isdisjoint(reads) for reads in lists if reads)

    def close(self) -> None:
        self.results.spool.close()

    def _explain(self, job: Job) -> tuple[events.Reason, ...]:
        return self.history.explain(job, self.results, self._snapshot)

    def _list(self, pending: list[Job]) -> None:
        if pending and self._options.remote_cache:
            self._progress.notice("a dry run does not look in the remote cache")
        for job in pending:
            self._progress.emit(events.Planned(*job.subject()))
            self._narrator.starting(job)

    def _execute(self, plan: Plan, pending: list[Job]) -> "dict[str, Host]":
        compilers, notice = self._compilers, self._progress.notice
        if pending:
            # The server loads the compilers while this process imports the rest.
            compilers.server.start()
        from batchjit.run import loop, preflight
        from batchjit.run.runner import Runner

        ask = functools.partial(compilers.ask, check=self._control.check)
        loop.warm_up()
        private = PchStore(*self._later.place(), notice, compilers.toolchain.identity)
        sharing = self._sharing(plan, pending, private)
        preflight.check(pending, compilers.toolchain, ask, notice, private)
        try:
            return loop.run(
                pending,
                self._remote.serving(self._library, self.results, notice)
                if self._remote
                else contextlib.nullcontext(),
                lambda remote: Runner(
                    self.results,
                    remote,
                    self._snapshot,
                    self.history,
                    sharing,
                    self._narrator,
                    timeout=self._options.timeout,
                    traced=compilers.toolchain.abilities.traced,
                    reuses=self._reuses,
                ),
                functools.partial(compilers.serving, pending, self._snapshot, notice),
                self._control,
                self._reads_any,
                keep_going=self._options.keep_going,
            )
        finally:
            self.history.save(self.results, compilers.pchs.heap_needed)
            for job, why in sharing.losses.worth_a_notice():
                self._narrator.lost_pch(job, why)

    def _sharing(self, plan: Plan, pending: list[Job], store: PchStore) -> "Sharing":
        from batchjit.run.pch import groups, pool
        from batchjit.run.pch.sharing import Sharing

        toolchain, pchs = self._compilers.toolchain, self._compilers.pchs
        abilities, name = toolchain.abilities, f"NVRTC {toolchain.versions()['nvrtc']}"
        asked = not self._options.no_pch and any(j.module.settings.uses_pch for j in plan.compiles)
        if not abilities.traced:
            self._progress.notice(
                f"cannot see which headers {name} reads on this system, so compiles are not cached"
                " and use no PCH"
            )
        elif asked and not abilities.pch:
            self._progress.notice(f"{name} has no precompiled headers; 12.8 and newer are faster")
        # The heap is sized once for the whole batch, by the most that any PCH has needed.
        remembered = pool.with_room_to_spare(self.history.record.heap_needed)
        snapshot, counts = self._snapshot, self._progress.pch
        pchs.refresh(snapshot, store, max(self._options.pch_heap or pool.DEFAULT_HEAP, remembered))
        families = groups.families(plan.compiles, snapshot)
        enabled = asked and abilities.traced and abilities.pch
        later = self._later
        given = pchs, store, snapshot, families, set(pending), counts
        return Sharing(*given, enabled=enabled, is_awaited=later.is_awaited, put_off=later.put_off)

    def _check_steady(self, differing: "dict[str, Host]") -> None:
        """The results must all come from one state of the files, and that must be the present one.

        Comparing the snapshot with the disk is not enough: (1) the snapshot reads a header, (2) it
        is edited, (3) a compile reads it, (4) the edit is undone. So what each compile saw is
        compared with the snapshot too.
        """
        self._control.check()
        reasons = {name: host.why_it_differs(name) for name, host in differing.items()}
        edited = self._snapshot.changed() | {name for name, why in reasons.items() if not why}
        if edited:
            raise Outdated(min(edited))
        if reasons:
            self._progress.check([events.Diagnostic("error", reasons[min(reasons)] or "")])
