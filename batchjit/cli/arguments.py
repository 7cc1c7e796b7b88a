"""The commands and their flags."""

import argparse
import functools
from collections.abc import Iterable
from typing import Any, NoReturn

from batchjit import options
from batchjit.errors import suggest

_BUILD_FLAGS = {options.spelled(name): flag for name, flag in options.FLAGS.items() if flag.help}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **given: Any) -> None:
        # With no width, argparse imports shutil and asks the terminal again for every flag.
        formatter = functools.partial(argparse.HelpFormatter, width=78)
        super().__init__(**given, allow_abbrev=False, formatter_class=formatter)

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
    top = _Parser(prog="batchjit", description="Build CUDA kernels into fatbins.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=text, description=text)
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


def parse() -> argparse.Namespace:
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
