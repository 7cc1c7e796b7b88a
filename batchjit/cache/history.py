"""What earlier builds of a library did and measured. It orders jobs and explains rebuilds.

Nothing here decides whether a job runs, so losing it costs only speed.
"""

import functools
import re
from collections.abc import Iterator

import msgspec

from batchjit.cache.results import Results
from batchjit.cache.store import Store
from batchjit.events import Reason
from batchjit.plan.jobs.base import Job, Recipe, key_of
from batchjit.snapshot import Snapshot

_MAX_REMEMBERED = 200_000


class Past(msgspec.Struct, array_like=True):
    recipe: Recipe
    reads: tuple[str, ...]
    seconds: float


class Record(msgspec.Struct):
    compiles: dict[str, Past] = {}
    # By `_measured_as`: the most memory that one such job took.
    peak_bytes: dict[str, int] = {}
    heap_needed: int = 0


def _slot(job: Job, recipe: Recipe) -> str:
    """What makes a compile "the same one" in another build."""
    return f"{job.module.name} {job.variant} {job.arch} {recipe.source}" + "".join(recipe.examine)


def _measured_as(job: Job) -> str:
    """Equal for jobs that need about the same memory. Empty: the estimate always serves."""
    group_size = f" x{len(job.variants)}" if job.variants else ""
    if job.recipe:
        compiler = "nvcc " if job.module.settings.compiler == "nvcc" else ""
        return f"{compiler}{job.recipe.source}{group_size}"
    return f"link {job.module.name} {job.arch.kind}{group_size}" if job.arch else ""


class History:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._key = store, key_of("history", name)
        # The seconds of each job that this build ran.
        self.measured: dict[Job, float] = {}
        self._peaks: dict[str, int] = {}

    @functools.cached_property
    def record(self) -> Record:
        """Read on first use, since a build with nothing to do has none."""
        decoder = msgspec.msgpack.Decoder(Record)
        return self._store.load("history", self._key, decoder) or Record()

    def past(self, job: Job) -> Past | None:
        return self.record.compiles.get(_slot(job, job.recipe)) if job.recipe else None

    def seconds(self, job: Job) -> float:
        past = self.past(job)
        return (past and past.seconds) or job.estimate().seconds

    def memory(self, job: Job) -> int:
        name = _measured_as(job)
        peak = self._peaks.get(name) or self.record.peak_bytes.get(name)
        return peak + peak // 8 if peak else job.estimate().memory

    def measure(self, job: Job, seconds: float, peak_bytes: int) -> None:
        if peak_bytes and (name := _measured_as(job)):
            self.measured[job] = seconds
            self._peaks[name] = max(self._peaks.get(name, 0), peak_bytes)

    def save(self, results: Results, heap_needed: int = 0) -> None:
        compiles = self.record.compiles
        for job, result in results.known.items():
            if job.recipe:
                slot = _slot(job, job.recipe)
                before = compiles.pop(slot, None)
                seconds = self.measured.get(job, before.seconds if before else 0.0)
                compiles[slot] = Past(
                    job.recipe.with_compiler(job.identity()), result.reads, seconds
                )
        self.record.compiles = dict(list(compiles.items())[-_MAX_REMEMBERED:])
        self.record.peak_bytes.update(self._peaks)
        self.record.heap_needed = max(self.record.heap_needed, heap_needed)
        self._store.save("history", self._key, self.record)

    def explain(self, job: Job, results: Results, snapshot: Snapshot) -> tuple[Reason, ...]:
        if results.store.folder is None:
            return (Reason("no-cache", "", "the cache is off"),)
        if not job.recipe:
            return (Reason("inputs", "", "no result is cached for its inputs and options"),)
        past = self.past(job)
        if past is None:
            return (Reason("new", "", "it has not been built before"),)
        reasons = list(_differences(past.recipe, job.recipe.with_compiler(job.identity())))
        for list_digest in past.reads:
            reads = results.reads(list_digest) or {}
            for name in snapshot.differences(reads):
                now = snapshot.state(name)
                verb = "was removed" if now is None else "changed" if reads[name] else "appeared"
                reasons.append(Reason("header", name, f"{name} {verb}"))
        uncached = (
            "its result is not in the cache: evicted, damaged, or it uses __DATE__ or __TIME__"
        )
        return tuple(dict.fromkeys(reasons)) or (Reason("uncached", "", uncached),)


def _differences(old: Recipe, new: Recipe) -> Iterator[Reason]:
    def macros(recipe: Recipe) -> list[str]:
        # With debug info, the toolkit's folders are spelled out, which is no change of the user's.
        own = [o for o in recipe.options if old.folder == new.folder or not re.match("-I[</]", o)]
        # A group is known by its first variant. Its own `macros` are not the user's.
        given = recipe.members[0].macros if recipe.members else recipe.macros
        return [*own, *(f"-D{name}={value}" for name, value in given)]

    def kernels(recipe: Recipe) -> list[str]:
        merged = (name for member in recipe.members for name in member.expressions)
        return [*recipe.expressions, *dict.fromkeys(merged)]

    def compare(kind: str, before: list[str], after: list[str]) -> Iterator[Reason]:
        changes = [(each, "removed") for each in before if each not in after]
        changes += [(each, "added") for each in after if each not in before]
        for each, verb in changes:
            shown = each.removesuffix("=1") if each.startswith("-D") else each
            yield Reason(kind, each, f"{kind} {shown} {verb}")
        if before != after and not changes:
            yield Reason(kind, "", f"the order of the {kind}s changed")

    if old.compiler != new.compiler:
        yield Reason("compiler", "", "the compiler changed")
    if old.source_digest != new.source_digest:
        yield Reason("source", new.source, f"{new.source} changed")
    yield from compare("option", macros(old), macros(new))
    yield from compare("kernel", kernels(old), kernels(new))
    if [each.macros for each in old.members] != [each.macros for each in new.members]:
        yield Reason("setting", "merge", "the variants that are merged with it changed")
    for field, subject in (
        ("stand_ins", "the setting std_headers"),
        ("optional", "the setting optional"),
        ("list_ltoir_kernels", "the list of archs"),
        ("folder", "the folder that debug info records"),
    ):
        before, after = getattr(old, field), getattr(new, field)
        if before != after and not (field == "stand_ins" and before and after):
            yield Reason("setting", field, f"{subject} changed")
