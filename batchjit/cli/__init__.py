"""The command line."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterable
from typing import NoReturn

from batchjit import events, options
from batchjit.errors import BatchjitError, ConfigError, explained, suggest
from batchjit.reports.terminal import Terminal
from batchjit.run.control import Background
from batchjit.session import Session

_BUILD_FLAGS = {options.spelled(name): flag for name, flag in options.FLAGS.items() if flag.help}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nsee `{self.prog} --help`\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        import importlib.metadata

        print("batchjit", importlib.metadata.version("batchjit"))
        parser.exit()


def _add_flags(parser: argparse.ArgumentParser, chosen: Iterable[str]) -> None:
    for name in chosen:
        flag = _BUILD_FLAGS[name]
        names = [flag.short, name] if flag.short else [name]
        text = f"{flag.help} [${flag.variable}]" if flag.variable else flag.help
        if flag.value is None:
            parser.add_argument(*names, action="store_const", const=True, help=text)
        else:
            action = "append" if flag.repeatable else "store"
            parser.add_argument(*names, action=action, metavar=flag.value, help=text)


def _parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="batchjit", description="Build CUDA kernels into fatbins.", allow_abbrev=False
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        parser.set_defaults(parser=parser)
        return parser

    build = command("build", "build once")
    watch = command("watch", "build, then rebuild on change")
    text = "build, and compare each kernel with a compile that takes no shortcut"
    verify = command("verify", text)
    for parser in (build, watch, verify):
        parser.add_argument("manifest", nargs="?", help="a file or folder (default: search upward)")
        _add_flags(parser, _BUILD_FLAGS)
    for refused in ("--dry-run", "--shard"):
        verify._option_string_actions[refused].help = argparse.SUPPRESS

    parser = command("show", "print one variant's PTX or SASS, building it if need be")
    parser.add_argument("module", metavar="MODULE")
    parser.add_argument("values", nargs="*", metavar="KEY=VALUE", help="enough to fit one variant")
    kinds = parser.add_mutually_exclusive_group(required=True)
    kinds.add_argument("--ptx", action="store_true", help="print PTX")
    kinds.add_argument("--sass", action="store_true", help="print machine code")
    text = "default: the module's first compute_ arch for PTX, or sm_ arch for machine code"
    parser.add_argument("--arch", metavar="ARCH", help=text)
    parser.add_argument("--kernel", metavar="NAME", help="print only this kernel")
    parser.add_argument("--manifest", help="a file or folder (default: search upward)")
    _add_flags(parser, ["--profile", "--define", "--cuda", "--cache-dir"])

    parser = command("init", "write a manifest for a folder's .cu files, or a starter project")
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help="default: this one")
    text = "take the sources and their flags from this compile_commands.json"
    parser.add_argument("--from", dest="database", metavar="FILE", help=text)

    parser = command("inspect", "show an output folder's kernels, resources and GPUs")
    parser.add_argument("out", nargs="?", metavar="OUT", help="default: the manifest's")
    parser.add_argument("--json", action="store_true", help="print JSON on standard output")

    parser = command("diff", "compare two builds")
    parser.add_argument("old", metavar="OLD", help="an index.json, or its folder")
    parser.add_argument("new", metavar="NEW", help="an index.json, or its folder")
    parser.add_argument("--markdown", action="store_true", help="print Markdown")
    text = "exit with 1 on more registers, spills or stack, a new signature, or anything lost"
    parser.add_argument("--fail-on-regression", action="store_true", help=text)

    parser = command("doctor", "show the compilers and headers in use, and what is missing")
    _add_flags(parser, ["--cuda"])

    parser = command("cache", "show, shrink or empty the local cache")
    parser.add_argument("action", choices=["stats", "prune", "clear"])
    _add_flags(parser, ["--cache-dir"])
    parser.add_argument("--max-size", metavar="SIZE", help="for prune (default: the size cap)")
    parser.add_argument("--json", action="store_true", help="print JSON on standard output")
    return top


def _arguments() -> argparse.Namespace:
    arguments, rest = _parser().parse_known_args()
    if arguments.command == "show" and not any(word.startswith("-") for word in rest):
        # Python 3.11's argparse leaves over the values that follow a flag.
        arguments.values += rest
    elif rest:
        message = f"unrecognized arguments: {' '.join(rest)}"
        flag, known = rest[0].partition("=")[0], arguments.parser._option_string_actions
        if flag in known:
            message += f"; put flags after `{arguments.command}`"
        elif flag.startswith("--") and (close := suggest(flag, known)).endswith("?"):
            message += f"; {close}"
        arguments.parser.error(message)
    return arguments


def _build(arguments: argparse.Namespace) -> int:
    terminal = Terminal(json=bool(arguments.json))
    watching, verifying = arguments.command == "watch", arguments.command == "verify"
    try:
        chosen = options.resolve(vars(arguments))
        if verifying and (chosen.dry_run or chosen.shard):
            raise ConfigError("verify needs a whole build; drop --dry-run and --shard")
        session = Session(
            arguments.manifest, chosen, terminal, lasting=watching, verifying=verifying
        )
    except (ConfigError, OSError) as error:
        terminal(events.Diagnostic("error", str(explained(error))))
        terminal(events.Summary(False, 0, 0, 0, 0, events.PchSummary(), 0.0))
        return 2
    with session:
        if watching:
            from batchjit.cli.watch import watch

            watch(session, terminal.say)
        # The plan is many small objects that all live to the end; looking for cycles is waste.
        gc.set_threshold(100_000)
        try:
            Background(session.build).result()
        except BatchjitError as error:
            return 2 if isinstance(error, ConfigError) else 1
    if verifying:
        terminal.say("verified: every kernel is what a plain compile gives")
    return 0


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _ready_streams() -> None:
    """A closed standard stream becomes /dev/null, or the next file opened would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # It carries JSON and Markdown, which are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _complain(line: str) -> None:
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def main() -> NoReturn:
    _ready_streams()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _interrupt)
    try:
        status = _run(_arguments())
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.flush()
    except BrokenPipeError:
        status = 2
    except KeyboardInterrupt:
        _complain("interrupted")
        status = 130
    except Exception as error:
        cause = explained(error)
        if not isinstance(cause, BatchjitError):
            raise
        _complain(f"error: {cause}")
        status = 2
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    # All is closed by now, and freeing a large plan object by object would only add to the wait.
    os._exit(status)


def _run(arguments: argparse.Namespace) -> int:
    if arguments.command in ("build", "watch", "verify"):
        return _build(arguments)
    status: int = importlib.import_module(f"batchjit.cli.{arguments.command}").run(arguments)
    return status
