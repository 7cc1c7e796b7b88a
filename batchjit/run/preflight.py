"""Ask the loaded libraries whether they can do what is planned, before anything is compiled."""

import os
import re
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from batchjit.cache.pchs import PchStore
from batchjit.errors import ConfigError
from batchjit.manifest.document import Node
from batchjit.plan.jobs.base import Job, key_of
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.link import LinkJob, prebuilt_inputs
from batchjit.toolchain.compatibility import show
from batchjit.toolchain.installation import Toolchain, install_command
from batchjit_workers import protocol
from batchjit_workers.files import TRACER_SOURCE, read_file
from batchjit_workers.protocol import Diagnostic, Reply, Request

_FIX = 'correct or remove it, or for an option of nvcc\'s set compiler = "nvcc"'

# Only for the wording of a refusal; the library itself decides. From each release's nvrtc.h.
_SINCE = {
    r"-arch=\w+_(103|121|\d+f)a?$|--?(Ofast-compile|Ofc|no-cache)": (12, 9),
    r"-arch=\w+_(100|101|120)a?$|--?(device-float128|fdevice-time-trace)": (12, 8),
    r"-arch=\w+_(88|110)[af]?$": (13, 0),
    r"--warning-as-error|-Werror": (13, 1),
    r"--?std=c\+\+23": (13, 4),
}


def check(
    jobs: list[Job],
    toolchain: Toolchain,
    ask: Callable[[Request], Reply],
    warn: Callable[[str], None],
    private: PchStore,
) -> None:
    _check_nvrtc_options(jobs, toolchain, ask)
    # Of the jobs that would put the same question, the first stands for all.
    questions: dict[Hashable, tuple[Job, Request]] = {}
    for job in jobs:
        if isinstance(job, CompileJob) and job.nvcc:
            options = tuple(each for each in job.recipe.options if not re.match("-[DUI]", each))
            question = protocol.CheckNvcc(job.nvcc.programs, options, job.recipe.output)
            questions.setdefault(question, (job, question))
        elif isinstance(job, LinkJob):
            _check_linker_is_new_enough(job, toolchain)
            given = prebuilt_inputs(job)
            if (given or job.options) and (job.arch, given, job.options) not in questions:
                questions[job.arch, given, job.options] = job, _link_question(job)
    for job, request in questions.values():
        reply = _with_kept_tracer(job, request, ask, private)
        for found in reply.diagnostics:
            if found.severity == "error":
                job.module.node.fail(found.message)
            warn(found.message)


def _with_kept_tracer(
    job: Job, request: Request, ask: Callable[[Request], Reply], private: PchStore
) -> Reply:
    """The tracer is code that runs here, so it is kept where no other user can have written it."""
    if not isinstance(request, protocol.CheckNvcc):
        return ask(request)
    key = key_of(job.identity(), read_file(TRACER_SOURCE), os.confstr("CS_GNU_LIBC_VERSION"))
    kept = private.note("tracer", key, bytes)
    reply = ask(replace(request, tracer=kept or b""))
    if not kept and isinstance(reply.outcome, protocol.Answer):
        private.put_note("tracer", key, reply.outcome.tracer)
    return reply


def _nvrtc_options(job: Job) -> tuple[str, ...]:
    """Those that NVRTC must know."""
    if isinstance(job, CompileJob):
        return () if job.nvcc else job.recipe.options
    # nvJitLink cannot be asked which archs it has, and they are NVRTC's.
    return (f"-arch={job.arch}",) if isinstance(job, LinkJob) else ()


def _check_nvrtc_options(
    jobs: list[Job], toolchain: Toolchain, ask: Callable[[Request], Reply]
) -> None:
    users: dict[str, Job] = {}
    for options, user in {_nvrtc_options(job): job for job in jobs}.items():
        users.update(dict.fromkeys(options, user))
    # By place, library and fix, so that one error names all the options that share them.
    refused: dict[tuple[Node, str, str], list[str]] = {}
    for refusal in ask(protocol.CheckOptions(tuple(users))).diagnostics if users else ():
        if refusal.detail not in users:
            raise ConfigError(refusal.message)
        user = users[refusal.detail]
        node, problem, fix = _refusal(refusal, user, toolchain)
        # For a module of nvcc's, NVRTC is asked only in place of the linker.
        library = "nvJitLink" if user.module.settings.compiler == "nvcc" else "NVRTC"
        name = f"{library} {toolchain.versions()[library.lower()]}"
        refused.setdefault((node, name, fix), []).append(problem)
    if refused:
        said = (f"{by} {', and '.join(some)}; {fix}" for (_, by, fix), some in refused.items())
        first_node, _, _ = next(iter(refused))
        first_node.fail(". ".join(said))


def _check_linker_is_new_enough(job: LinkJob, toolchain: Toolchain) -> None:
    compilers = (each.compiler(toolchain) for each in job.inputs if isinstance(each, CompileJob))
    for name, version in compilers:
        if version > toolchain.abilities.nvjitlink:
            newer, have = show(version), toolchain.versions()["nvjitlink"]
            raise ConfigError(
                f"{name} {newer} is newer than nvJitLink {have}, which cannot link its code;"
                f" run: {install_command(['nvjitlink'], newer)}"
            )


def _link_question(job: LinkJob) -> protocol.CheckLink:
    inputs = tuple(protocol.LinkInput(e.name, e.kind, e.data) for e in prebuilt_inputs(job))
    link = protocol.Link(inputs, str(job.arch), job.options)
    return protocol.CheckLink(link, alone=len(job.inputs) == 1)


def _refusal(said: Diagnostic, job: Job, toolchain: Toolchain) -> tuple[Node, str, str]:
    """Where a refused option stands, the problem, and the fix."""
    option, have = said.detail, toolchain.abilities.nvrtc
    objection = "" if "unrecognized option" in said.message else f" ({said.message})"
    since = max((v for pattern, v in _SINCE.items() if re.match(pattern, option)), default=(0, 0))
    key, problem, fix = "options", f"does not take {option}{objection}", _FIX
    if option.startswith("-arch="):
        key, problem = "archs", f"cannot build for {option.removeprefix('-arch=')}"
        fix = f"it has {', '.join(f'sm_{number}' for number in toolchain.abilities.archs)}"
        if job.arch and job.arch.number in (50, 52, 53, 60, 61, 62, 70, 72, 101) and have[0] > 12:
            fix = "CUDA 12 has it: install batchjit's extra `cu12`, and set `cuda = 12`"
    elif " -" in option:
        fix = "write each option as a string of its own, in a list"
    elif option.startswith("-std="):
        key = "std"
    if since > have:
        version = "{}.{}".format(*since)
        fix = f"that needs NVRTC {version} or newer: {install_command(['nvrtc'], version)}"
    nodes = job.module.settings.nodes
    return nodes.get(f"options.{option}") or nodes.get(key, job.module.node), problem, fix
