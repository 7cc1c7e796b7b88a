"""Warn where NVRTC silently gives less than nvcc would, or something else.

The warnings come from the text of the user's files and the finished kernels, so they are the same
however a result was made: plain, through a PCH, on another machine, or long ago.
"""

import functools
from collections.abc import Iterable, Iterator

import msgspec

from batchjit.cache.results import Results
from batchjit.output.unlike_nvcc import sizes, templates
from batchjit.plan.jobs.base import Job, key_of
from batchjit.plan.jobs.compile import CompileJob
from batchjit.snapshot import Snapshot
from batchjit_workers.files import clean_text, digest, read_file
from batchjit_workers.protocol import Diagnostic

# A file with none of these has nothing to warn of.
_WORDS = (b"__global__", b"<<<", *sizes.WORDS)
# With more headers than this, which of them have the words is remembered, to spare reading all.
_FEW = 16
_NAMES = msgspec.msgpack.Decoder(list[str])


def warnings(
    fatbins: Iterable[Job], results: Results, snapshot: Snapshot, kept: Iterable[str] | None
) -> Iterator[tuple[Job, Diagnostic]]:
    """`kept` has the symbols of the modules that this build leaves as they are.

    With None, no template is missed: on demand, any of its instantiations may yet be asked for.
    """
    folders = tuple(f"{place}/" for place in snapshot.view.aliases.values())

    @functools.cache
    def names_in(list_digest: str) -> tuple[list[str], set[str]]:
        """The user's own headers, and those of libcu++ whose types differ."""
        read = [name for name, state in (results.reads(list_digest) or {}).items() if state]
        own = [name for name in read if not name.startswith(("<", *folders))]
        return own, {name[name.rindex("cuda/") :] for name in read if name.endswith(sizes.HEADERS)}

    @functools.cache
    def header(name: str) -> bytes:
        return clean_text(read_file(snapshot.view.locate(name)) or b"")

    @functools.cache
    def worth_reading(list_digest: str) -> list[str]:
        own, key = names_in(list_digest)[0], key_of(_WORDS, list_digest)
        if len(own) <= _FEW:
            return own
        names = results.store.load("history", key, _NAMES)
        if names is None:
            names = [name for name in own if any(word in header(name) for word in _WORDS)]
            if all(digest(header(name)) == snapshot.state(name) for name in own):
                results.store.save("history", key, names)
        return names

    def is_macro(name: str, job: CompileJob) -> bool:
        if name in job.module.macros or name in job.module.settings.defines:
            return True
        own = (header(each) for key in results.known[job].reads for each in names_in(key)[0])
        return any(templates.defines(text.decode("latin-1"), name) for text in (job.text, *own))

    symbols: dict[str, set[str]] = {}
    # One job stands for all that read the same files.
    readers: dict[tuple[str, str, tuple[str, ...]], CompileJob] = {}
    for fatbin in fatbins:
        module = fatbin.module.name
        for image in fatbin.needs:
            symbols.setdefault(module, set()).update(results.known[image].contents.kernels)
            for job in (image, *image.needs):
                if isinstance(job, CompileJob) and job.module.settings.compiler == "nvrtc":
                    readers.setdefault((module, job.recipe.source, results.known[job].reads), job)

    files: dict[str, templates.File] = {}
    first_reader: dict[str, CompileJob] = {}
    read_with: dict[str, set[str]] = {}
    for (module, source, lists), job in readers.items():
        names = [source, *(name for each in lists for name in worth_reading(each))]
        headers = {name for each in lists for name in names_in(each)[1]}
        for name in names:
            if name not in files:
                text = job.text if name == source else header(name)
                files[name], first_reader[name] = templates.File(text.decode("latin-1")), job
            files[name].modules.add(module)
            read_with.setdefault(name, set()).update(headers)
        files[source].is_source = True

    for name, headers in read_with.items():
        for line, message in sizes.differing(files[name].text, headers) if headers else ():
            yield first_reader[name], Diagnostic("warning", message, name, line)
    if kept is None:
        return
    for name, line, kernel in templates.never_instantiated(files, symbols, set(kept)):
        if not is_macro(kernel, first_reader[name]):
            yield first_reader[name], Diagnostic("warning", templates.advice(kernel), name, line)
