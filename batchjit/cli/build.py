"""`batchjit build`, and `verify` and `watch`, which take the same flags."""

import argparse

from batchjit import events, options
from batchjit.errors import BatchjitError, ConfigError, explained
from batchjit.reports.terminal import Terminal
from batchjit.run.control import Background
from batchjit.session import Session


def run(arguments: argparse.Namespace) -> int:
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
        try:
            Background(session.build).result()
        except BatchjitError as error:
            return 2 if isinstance(error, ConfigError) else 1
    if verifying:
        terminal.say("verified: every kernel is what a plain compile gives")
    return 0
