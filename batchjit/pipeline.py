"""One pass from a manifest to the output folder. `run` is the outline of a build."""

import contextlib
import functools
import os

import msgspec

from batchjit.events import Diagnostic, LeftOut
from batchjit.manifest.load import Manifest
from batchjit.options import Options
from batchjit.output import describe, folder, index, optional, ownership, unlike_nvcc
from batchjit.output.index import Entry, Index
from batchjit.output.publish import publish
from batchjit.plan import advice, planner, supports, variants
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.planner import Plan
from batchjit.run.batch import Batch
from batchjit.run.control import Control
from batchjit.run.progress import Progress
from batchjit.snapshot import Snapshot
from batchjit.text import shown
from batchjit.toolchain.compatibility import show
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.files import digest


class Pipeline:
    def __init__(
        self,
        manifest: Manifest,
        options: Options,
        toolchain: Toolchain,
        snapshot: Snapshot,
        batch: Batch,
        progress: Progress,
        control: Control,
        *,
        verifying: bool = False,
    ) -> None:
        self._verifying = verifying
        self._manifest, self._options, self._toolchain = manifest, options, toolchain
        self._snapshot, self._progress, self._control = snapshot, progress, control
        self.batch = batch
        # What was built, even if a check then failed it.
        self.index: Index | None = None

    def run(self) -> None:
        manifest, options, toolchain = self._manifest, self._options, self._toolchain
        snapshot, progress, results = self._snapshot, self._progress, self.batch.results

        plan = planner.make(manifest, options, toolchain, snapshot, progress.notice)
        for closed in snapshot.unlisted_folders():
            progress.notice(f"{shown(closed)} cannot be read, so no source in it is built")
        ownership.check_named(options, snapshot)
        progress.check(supports.check(plan.fatbins, toolchain))
        if options.shard:
            self.batch.run(self._shard(plan, *options.shard), present=lambda job: None)
            return

        with self._turn_at_the_folder():
            out = self._open_the_folder(plan)
            present = functools.cache(out.digest_of)
            fatbins = plan.fatbins
            try:
                fatbins = self.batch.run(plan, lambda job: present(job.file))
            finally:
                # An editor needs it most when a source has errors.
                self._write_compile_commands(fatbins)
            # Only now are the headers known.
            ownership.check_named(options, snapshot)
            if options.dry_run:
                return

            entries, problems = describe.entries(fatbins, results, progress.notice)
            sifted = optional.sift(fatbins, entries, results.known)
            fatbins = list({job: None for job, _ in sifted.kept})
            for each in sifted.left_out:
                progress.emit(LeftOut(each.name, each.variant, each.arch, each.reason))
            versions = toolchain.versions()
            versions.update(("nvcc", show(each.version)) for each in plan.nvccs())
            listed = [entry for _, entry in sifted.kept]
            self.index = describe.index_of(
                manifest, options, versions, listed, sifted.left_out, out.earlier, progress.notice
            )
            kept = (e for e in self.index.modules if e.name not in (options.module or [e.name]))
            symbols = [symbol for entry in kept for symbol in entry.kernels.values()]
            for job, warning in unlike_nvcc.warnings(fatbins, results, snapshot, symbols):
                self.batch.warn(job, warning)
            self.batch.report_errors(sifted.at_fault)
            progress.check(problems + sifted.problems)
            if self._verifying:
                progress.check(self._differences_from_plain(entries))

            self.index = publish(
                out,
                self.index,
                fatbins,
                results,
                present,
                manifest.emit,
                self._sources(out.earlier),
            )
            if tip := advice.on_merging(fatbins, self.batch.history.measured):
                progress.notice(tip)
            self._write_depfile(plan)

    def _write_depfile(self, plan: Plan) -> None:
        if path := self._options.depfile:
            from batchjit.output import depfile

            others = [
                *self._own_files(),
                *msgspec.structs.astuple(self._toolchain.installation.libraries),
                *(file for nvcc in plan.nvccs() for file in nvcc.files),
            ]
            target = self._options.depfile_target
            depfile.write(path, target, self._snapshot, self.batch.results, others)

    def _write_compile_commands(self, fatbins: list[PackJob]) -> None:
        if path := self._options.compile_commands:
            from batchjit.output import compile_commands

            ownership.check_named(self._options, self._snapshot)
            known, view = self.batch.results.known, self._snapshot.view
            compile_commands.write(path, fatbins, known, view, self._toolchain.installation)

    def _sources(self, earlier: Index | None) -> bytes | None:
        if not self._manifest.jit:
            return None
        from batchjit.output import sources

        archive, only = (
            sources.pack(self._manifest, self._options, self._snapshot),
            self._options.module,
        )
        keeps = only and earlier and any(entry.name not in only for entry in earlier.modules)
        if keeps and earlier and earlier.jit != digest(archive):
            self._progress.notice(
                f"the modules that --module keeps may be of other sources than {index.SOURCES};"
                " build without --module before you ship it"
            )
        return archive

    def _own_files(self) -> list[str]:
        """For the depfile: the manifest, and the folder where a `recorded` file may yet appear."""
        manifest = self._manifest
        name = manifest.recorded and variants.relative(manifest.recorded.string(), manifest.root)
        awaited = self._snapshot.folders([name]) if name and not self._snapshot.state(name) else ()
        return [*filter(os.path.exists, [manifest.path]), *awaited]

    def _differences_from_plain(self, built: list[tuple[PackJob, Entry]]) -> list[Diagnostic]:
        from batchjit.output import verify

        def unsaid(notice: str) -> None:
            """The build itself has said it."""

        options = msgspec.structs.replace(self._options, no_merge=True)
        plan = planner.make(self._manifest, options, self._toolchain, self._snapshot, unsaid)
        with contextlib.closing(self.batch.plain()) as batch:
            plain, _ = describe.entries(batch.run(plan, lambda job: None), batch.results, unsaid)
            return verify.differences(built, self.batch.results, plain, batch.results)

    def _shard(self, plan: Plan, number: int, count: int) -> Plan:
        from batchjit.run import shards

        return shards.select(plan, self._snapshot, number, count)

    def _turn_at_the_folder(self) -> contextlib.AbstractContextManager[None]:
        if self._options.dry_run:
            return contextlib.nullcontext()
        return folder.locked(self._snapshot.out, self._progress.notice, self._control.check)

    def _open_the_folder(self, plan: Plan) -> folder.Folder:
        manifest, emitted = self._manifest, []
        out = folder.Folder(self._snapshot, self.batch.results.store)
        if manifest.emit:
            from batchjit.output import emit

            emitted = emit.names(manifest.emit, manifest.name)
        names = [name for job in plan.fatbins for name in (job.file, job.code_file) if name]
        out.ownership.check_room([index.FILE, *names], emitted)
        if out.earlier and out.earlier.name != manifest.name:
            self._progress.notice(
                f"{shown(out.path)} holds the library `{out.earlier.name}`, which building"
                f" `{manifest.name}` replaces; to keep both, give each an `out` of its own"
            )
        return out
