"""`batchjit show`: one variant's PTX or SASS, on standard output."""

import argparse
import functools
from typing import cast

from batchjit import options
from batchjit.cli.show import listing, variant
from batchjit.errors import BuildError, ConfigError, suggest
from batchjit.events import label
from batchjit.output.index import Entry
from batchjit.reports.terminal import Terminal
from batchjit.run.control import Background


def run(arguments: argparse.Namespace) -> int:
    chosen = options.resolve(vars(arguments) | {"no_merge": True})
    if arguments.arch and len(chosen.arch or ()) > 1:
        raise ConfigError("--arch: show prints one image; name one arch, like sm_90")
    # The disassembler is looked for first, to spare a compile that would be of no use.
    program = None if arguments.ptx else listing.disassembler()
    wanted = variant.Wanted(arguments.module, _values(arguments.values), ptx=arguments.ptx)
    terminal = Terminal()
    build = functools.partial(variant.build, arguments.manifest, wanted, chosen, terminal)
    try:
        entry, image = cast(tuple[Entry, bytes], Background(build).result())
    except BuildError as error:
        terminal.say(f"error: {error}")
        return 1
    symbol = _symbol(entry, arguments.kernel) if arguments.kernel else None
    text = listing.sass(program, image, symbol) if program else listing.ptx(image, symbol)
    print(f"// {label(entry.name, entry.variant, entry.images[0].arch)}\n{text}", flush=True)
    return 0


def _values(words: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or values.setdefault(key, value) != value:
            raise ConfigError(f"`{word}`: give each key of the matrix once, as KEY=VALUE")
    return values


def _symbol(entry: Entry, name: str) -> str:
    kernels = {each: symbol for each, symbol in entry.kernels.items() if each in entry.parameters}
    for each, symbol in kernels.items():
        if name == symbol or "".join(name.split()) == "".join(each.split()):
            return symbol
    raise ConfigError(f"--kernel: {entry.name} has no kernel `{name}`; {suggest(name, kernels)}")
