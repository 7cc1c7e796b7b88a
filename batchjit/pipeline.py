"""One pass from a manifest to the output folder: plan, look up, run, check, publish."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from batchjit import events
from batchjit.cache.history import History
from batchjit.cache.results import Results
from batchjit.errors import BuildError
from batchjit.manifest.load import Manifest
from batchjit.output import describe as entries
from batchjit.output import folder as outputs
from batchjit.output import index
from batchjit.output.index import Entry, Index
from batchjit.plan import planner as plan
from batchjit.plan.jobs.base import Job
from batchjit.run.control import Control, Outdated
from batchjit.run.progress import Progress
from batchjit.text import counted
from batchjit_workers.protocol import clean_text, read_file

if TYPE_CHECKING:
    from batchjit.session import Session


class Pipeline:
    def __init__(
        self, session: "Session", manifest: Manifest, progress: Progress, control: Control
    ) -> None:
        self._session, self._manifest = session, manifest
        self._progress, self._control = progress, control
        self._options, self._snapshot = session.options, session.snapshot
        self._out = self._snapshot.out = self._options.out or manifest.out
        self.results = Results(session.store, self._snapshot)
        # What was built, even if a check then failed it.
        self.index: Index | None = None

    @functools.cached_property
    def history(self) -> History:
        return History(self._session.store, self._manifest.name)

    def run(self) -> None:
        options, progress = self._options, self._progress
        self._toolchain = self._session.toolchain(options.cuda or self._manifest.cuda)
        progress.toolchain = self._toolchain
        self._plan = plan.make(
            self._manifest, options, self._toolchain, self._snapshot, progress.emit
        )
        if any(module.settings.supports for module in self._plan.modules):
            from batchjit.plan import supports

            self._report(supports.check(self._plan.fatbins, self._toolchain))
        if options.explain:
            progress.explain = lambda job: self.history.explain(job, self.results, self._snapshot)

        with contextlib.ExitStack() as stack:
            stack.callback(self.results.spool.close)
            jobs, present = self._plan.jobs, dict[Job, str | None]()
            if options.shard:
                from batchjit.run import shards

                jobs = shards.select(self._plan, self._snapshot, *options.shard).jobs
            else:
                if not options.dry_run:
                    lock = outputs.locked(self._out, progress.notice, self._control.check)
                    stack.enter_context(lock)
                self._earlier = outputs.earlier_index(self._out)
                if self._manifest.emit:
                    from batchjit.output import emit

                    emit.check_room(self._manifest.emit, self._manifest.name, self._out)
                present = {
                    job: outputs.digest_of(self._out, job.file) for job in self._plan.fatbins
                }

            pending = self.results.resolve(jobs, present)
            for job, result in self.results.known.items():
                progress.cached(job, result)
            progress.emit(events.Start(self._manifest.name, len(pending)))
            if options.dry_run:
                self._list(pending)
                return
            if pending or self._session.remote:
                self._execute(pending)
            if progress.failed:
                raise BuildError(
                    f"{counted(progress.failed, 'job')} failed: {progress.first_error}"
                )
            self._control.check()
            if not options.shard:
                self._publish(present, remember=not pending)

    def _list(self, pending: list[Job]) -> None:
        if pending and self._options.remote_cache:
            self._progress.notice("a dry run does not look in the remote cache")
        for job in pending:
            self._progress.emit(events.Planned(*job.subject()))
            self._progress.starting(job)

    def _execute(self, pending: list[Job]) -> None:
        session, options, abilities = self._session, self._options, self._toolchain.abilities
        if pending:
            # The server loads the compilers while this process imports the rest.
            session.server.start()
        from batchjit.run import loop as execute
        from batchjit.run import preflight
        from batchjit.run.pch import groups, pool
        from batchjit.run.runner import Runner

        preflight.check(pending, self._toolchain, session.server.ask, session.warn)
        families = groups.families(self._plan.compiles, self._snapshot)
        for family in families:
            family.waiting = sum(job not in self.results.known for job in family.jobs)
        sharing = [] if options.no_pch else families
        version = self._toolchain.versions()["nvrtc"]
        if not abilities.traced:
            sharing = []
            session.warn(
                f"cannot see which headers NVRTC {version} reads on this system, so compiles are"
                " not cached and use no PCH"
            )
        elif not abilities.pch and any(each.jobs[0].module.settings.pch for each in sharing):
            sharing = []
            session.warn(f"NVRTC {version} has no precompiled headers; 12.8 and newer are faster")
        record = self.history.record
        heap = max(options.pch_heap or pool.DEFAULT_HEAP, record.heap_needed * 5 // 4)
        session.pchs.prepare(sharing, self._snapshot, heap, self._progress.pch)

        runner = Runner(
            self.results,
            self._snapshot,
            self.history,
            self._progress,
            session.pchs,
            families,
            timeout=options.timeout,
            traced=abilities.traced,
        )
        cluster = session.cluster() if pending else None
        try:
            execute.run(
                pending,
                self.results,
                runner,
                session.local,
                session.remote,
                cluster,
                self._control,
                keep_going=options.keep_going,
            )
        finally:
            self.history.save(self.results, session.pchs.heap_needed)
        self._control.check()

        # Each result is stored under what it really read, but a mix of two states is not published.
        own = [name for name in self._snapshot.states if name[:1] != "<"]
        if changed := self._snapshot.changed(own):
            raise Outdated(min(changed))
        for name, host in runner.strays.items():
            if host is session.local or not cluster:
                raise Outdated(name)
            self._report([events.Diagnostic("error", cluster.explain_stray(name, host))])

    def _report(self, diagnostics: list[events.Diagnostic]) -> None:
        for diagnostic in diagnostics:
            self._progress.report(diagnostic)
        if errors := sum(each.severity == "error" for each in diagnostics):
            self._progress.failed += errors
            raise BuildError(f"{counted(errors, 'check')} failed: {self._progress.first_error}")

    def _describe(self) -> Index:
        built, problems = [], []
        for job in self._plan.fatbins:
            entry, missing = entries.describe(job, self.results)
            built.append(entry)
            if not entry.kernels and any(arch.kind != "lto" for arch in job.archs):
                self._session.warn(
                    f"{entry.name} holds no kernel; a template is built only for the arguments"
                    ' listed in `kernels`, like "scale<float>"'
                )
            for message in missing:
                node = job.module.node.child("kernels")
                problems.append(job.problem(message, node))
            if job.module.settings.limits:
                from batchjit.output import limits

                problems += limits.check(job, entry)
        if self._options.module and self._earlier:
            kept = [e for e in self._earlier.modules if e.name not in self._options.module]
            if kept and self._earlier.toolchain != self._toolchain.versions():
                self._progress.notice(
                    "the modules that --module keeps were built by other compilers than the index"
                    " now names; build without --module to bring them in line"
                )
            built += kept
            order = {module.name: place for place, module in enumerate(self._manifest.modules)}
            built.sort(key=lambda entry: order.get(entry.name, len(order)))
        self.index = Index(index.FORMAT, self._manifest.name, self._toolchain.versions(), built)
        self._report(problems)
        return self.index

    def _publish(self, present: dict[Job, str | None], *, remember: bool) -> None:
        self.index = self._describe()
        files: dict[str, Callable[[], bytes]] = {
            job.file: functools.partial(self.results.data, job)
            for job in self._plan.fatbins
            if present[job] != self.results.known[job].digest
        }
        texts = {
            job.code_file: clean_text(job.module.code.value.encode())
            for job in self._plan.fatbins
            if job.code_file and job.module.code
        }
        if self._manifest.emit:
            from batchjit.output import emit

            def image(entry: Entry) -> bytes | None:
                fresh = files.get(entry.file)
                return fresh() if fresh else read_file(f"{self._out}/{entry.file}")

            extra = emit.files(self._manifest.emit, self.index, self._out, image)
            self.index = msgspec.structs.replace(self.index, files=sorted(extra))
            texts |= extra
        # Last, so that a reader who sees the new index finds all that it lists.
        texts[index.FILE] = index.encode(self.index)
        for name, text in texts.items():
            if read_file(f"{self._out}/{name}") != text:
                files[name] = functools.partial(bytes, text)

        if files:
            earlier = self._earlier or self.index
            stale = earlier.listed() - self.index.listed()
            stale -= {name for name in earlier.files if outputs.is_users(self._out, name)}
            outputs.publish(self._out, files, stale - {index.FILE})
            if remember:
                self.history.save(self.results)
        if self._session.lasting:
            self._snapshot.keep_eye_on(
                f"{self._out}/{n}" for n in (index.FILE, *self.index.listed())
            )
        if self._options.depfile:
            self._write_depfile(self._options.depfile)

    def names_read(self, job: Job) -> set[str] | None:
        """What a compile read in this build, or failing that in an earlier one."""
        known = self.results.known.get(job) or self.history.past(job)
        lists = [self.results.reads(each) for each in known.reads] if known else [None]
        if None in lists or not job.recipe:
            return None
        return {job.recipe.source}.union(*filter(None, lists))

    def _write_depfile(self, path: str) -> None:
        lists = {each for result in self.results.known.values() for each in result.reads}
        names = self._snapshot.sources().union(*(self.results.reads(each) or () for each in lists))
        libraries = msgspec.structs.astuple(self._toolchain.installation.libraries)
        outputs.write_depfile(path, self._snapshot, names, [self._manifest.path, *libraries])
