"""Plan, compile and publish the output folder. `run` is the outline of a build."""

import contextlib
import functools
import os

import msgspec

from batchjit.events import Diagnostic
from batchjit.folders import that_show_changes
from batchjit.output import compile_commands, depfile, describe, emit, folder, index, ownership
from batchjit.output.index import Entry, Index
from batchjit.output.publish import publish
from batchjit.passes import Pass
from batchjit.plan import advice, planner, supports, variants
from batchjit.plan.jobs.pack import PackJob
from batchjit.plan.planner import Plan
from batchjit.text import shown
from batchjit.toolchain.compatibility import show
from batchjit_workers.files import digest


class Pipeline:
    def __init__(self, current: Pass, *, verifying: bool) -> None:
        self._pass, self._verifying = current, verifying
        # What was built, even if a check then failed it.
        self.index: Index | None = None

    def run(self) -> None:
        manifest, options, toolchain, snapshot, batch, progress, _ = self._pass
        results = batch.results

        plan = planner.make(manifest, options, toolchain, snapshot, progress.notice)
        self._pass.check_folders()
        ownership.check_named(options, snapshot)
        progress.check(supports.check(plan.fatbins, toolchain))
        if options.shard:
            batch.run(self._shard(plan, *options.shard), present=lambda job: None)
            return

        with self._turn_at_the_folder():
            out = self._open_the_folder(plan)
            present = functools.cache(out.digest_of)
            fatbins = plan.fatbins
            try:
                fatbins = batch.run(plan, lambda job: present(job.file))
            finally:
                # An editor needs it most when a source has errors.
                self._write_compile_commands(fatbins)
            # Only now are the headers known.
            ownership.check_named(options, snapshot)
            if options.dry_run:
                progress.check(supports.check_assembled(fatbins, results.known, toolchain))
                return

            built = self._pass.describe(fatbins, progress.notice)
            fatbins, left_out = built.sifted.fatbins(), built.sifted.left_out
            versions = toolchain.versions()
            versions.update(("nvcc", show(each.version)) for each in plan.nvccs())
            listed = [entry for _, entry in built.sifted.kept]
            self.index = describe.index_of(
                manifest, options, versions, listed, left_out, out.earlier, progress.notice
            )
            # The modules that --module keeps as an earlier build left them.
            kept = (
                e for e in self.index.modules if options.module and e.name not in options.module
            )
            others = [symbol for entry in kept for symbol in entry.kernels.values()]
            self._pass.check(built, others, verifying=self._verifying)
            progress.check(supports.check_assembled(fatbins, results.known, toolchain))
            if self._verifying:
                progress.check(self._differences_from_plain(built.entries))

            self.index = publish(
                out,
                self.index,
                fatbins,
                results,
                present,
                manifest.emit,
                self._sources(out.earlier),
            )
            if tip := advice.on_merging(fatbins, batch.history.measured):
                progress.notice(tip)
            self._write_depfile(plan)

    def _write_depfile(self, plan: Plan) -> None:
        if path := self._pass.options.depfile:
            others = [
                *self._own_files(),
                *msgspec.structs.astuple(self._pass.toolchain.installation.libraries),
                *(file for nvcc in plan.nvccs() for file in nvcc.files),
            ]
            target = self._pass.options.depfile_target
            depfile.write(path, target, self._pass.snapshot, self._pass.batch.results, others)

    def _write_compile_commands(self, fatbins: list[PackJob]) -> None:
        if path := self._pass.options.compile_commands:
            ownership.check_named(self._pass.options, self._pass.snapshot)
            known, view = self._pass.batch.results.known, self._pass.snapshot.view
            compile_commands.write(path, fatbins, known, view, self._pass.toolchain.installation)

    def _sources(self, earlier: Index | None) -> bytes | None:
        if not self._pass.manifest.jit:
            return None
        from batchjit.output import sources

        manifest, options, _, snapshot, batch, progress, _ = self._pass
        checked, only = earlier.jit if earlier else None, options.module
        archive = sources.pack(manifest, options, snapshot, batch.results, progress.notice, checked)
        keeps = only and earlier and any(entry.name not in only for entry in earlier.modules)
        if keeps and earlier and earlier.jit != digest(archive):
            self._pass.progress.notice(
                f"the modules that --module keeps may be of other sources than {index.SOURCES};"
                " build without --module before you ship it"
            )
        return archive

    def _own_files(self) -> list[str]:
        """For the depfile: the manifest, and the folder where a `recorded` file may yet appear."""
        manifest, snapshot = self._pass.manifest, self._pass.snapshot
        name = manifest.recorded and variants.relative(manifest.recorded.string(), manifest.root)
        awaited = that_show_changes(snapshot, [name]) if name and not snapshot.state(name) else ()
        return [*filter(os.path.exists, [manifest.path]), *awaited]

    def _differences_from_plain(self, built: list[tuple[PackJob, Entry]]) -> list[Diagnostic]:
        from batchjit.output import verify

        manifest, options, toolchain, snapshot, batch, _, _ = self._pass
        unmerged = msgspec.structs.replace(options, no_merge=True)
        # The build itself has given the notices.
        plan = planner.make(manifest, unmerged, toolchain, snapshot, lambda notice: None)
        with contextlib.closing(batch.plain()) as plain:
            return verify.differences(built, batch.results, plan, plain)

    def _shard(self, plan: Plan, number: int, count: int) -> Plan:
        from batchjit.run import shards

        return shards.select(plan, self._pass.snapshot, number, count)

    def _turn_at_the_folder(self) -> contextlib.AbstractContextManager[None]:
        if self._pass.options.dry_run:
            return contextlib.nullcontext()
        return folder.locked(
            self._pass.snapshot.out, self._pass.progress.notice, self._pass.control.check
        )

    def _open_the_folder(self, plan: Plan) -> folder.Folder:
        manifest, emitted = self._pass.manifest, []
        out = folder.Folder(self._pass.snapshot, self._pass.batch.results.store)
        if manifest.emit:
            emitted = emit.names(manifest.emit, manifest.name)
        names = [name for job in plan.fatbins for name in (job.file, job.code_file) if name]
        out.ownership.check_room([index.FILE, *names], emitted)
        if out.earlier and out.earlier.name != manifest.name:
            self._pass.progress.notice(
                f"{shown(out.path)} holds the library `{out.earlier.name}`, which building"
                f" `{manifest.name}` replaces; to keep both, give each an `out` of its own"
            )
        return out
