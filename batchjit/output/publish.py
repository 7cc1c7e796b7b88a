"""Bring an output folder up to date with a build's results, writing only what differs."""

import functools
from collections.abc import Callable

import msgspec

from batchjit.cache.results import Results
from batchjit.output import index
from batchjit.output.emit import files as emitted
from batchjit.output.folder import Folder
from batchjit.output.index import Entry, Index
from batchjit.plan.jobs.pack import PackJob
from batchjit_workers.files import clean_text, digest


def publish(
    folder: Folder,
    built: Index,
    fatbins: list[PackJob],
    results: Results,
    present: Callable[[str], str | None],
    emit: tuple[str, ...],
    sources: bytes | None,
) -> Index:
    """`present` gives the digest of a fatbin that is there now. Returns the index as written."""
    files: dict[str, Callable[[], bytes]] = {
        job.file: functools.partial(results.data, job)
        for job in fatbins
        if present(job.file) != results.known[job].digest
    }
    texts = {
        job.code_file: clean_text(job.module.code.value.encode())
        for job in fatbins
        if job.code_file and job.module.code
    }
    if sources:
        texts[index.SOURCES] = sources
        built = msgspec.structs.replace(built, jit=digest(sources))
    digests = {job.file: results.known[job].digest for job in fatbins}
    digests |= {name: digest(text) for name, text in texts.items()}
    if emit:

        def image(entry: Entry) -> bytes | None:
            fresh = files.get(entry.file)
            return fresh() if fresh else folder.read(entry.file)

        extra = emitted(emit, built, folder.path, image)
        built = msgspec.structs.replace(built, files=sorted(extra))
        texts |= extra
    # Last, so that a reader who sees the new index finds all that it lists.
    texts[index.FILE] = index.encode(built)
    for name, text in texts.items():
        if folder.read(name) != text:
            files[name] = functools.partial(bytes, text)
    if files:
        folder.replace(files, digests, built)
    return built
