"""Divide a command's include folders between `include_dirs` and -isystem, in the same order.

A build searches `include_dirs`, then its own toolkit, then each -isystem. Mostly an -I goes to the
first and an -isystem stays. But the command may name its toolkit anywhere among them, and only
`include_dirs` can name a package. So the line between the two moves, as far as every header is
still found where it was.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from batchjit.cli.init import paths
from batchjit.cli.init.draft import Folder
from batchjit.cli.init.notes import Notes
from batchjit.cli.init.toolkit import Toolkit, hidden_by

_ANOTHER_TOOLKIT = "warning: leaving out the folders of another toolkit, since a build uses its own"
_SYSTEMS = "leaving out the folders that GCC searches anyway, after all others"


class SearchPath(NamedTuple):
    include_dirs: tuple[Folder, ...]
    system: tuple[str, ...]


def divided(
    own: Sequence[str],
    system: Sequence[str],
    root: str,
    toolkit: Toolkit,
    notes: Notes,
    *,
    warnings_fail: bool,
) -> SearchPath:
    """`own` and `system` are the absolute paths of each -I and each -isystem."""
    # GCC ignores an -I that names one of the -isystem folders, and searches no folder twice.
    as_system = set(map(os.path.realpath, system))
    own = [each for each in own if os.path.realpath(each) not in as_system]
    first_names = {os.path.realpath(each): each for each in reversed([*own, *system])}
    given = [*dict.fromkeys(first_names[os.path.realpath(each)] for each in [*own, *system])]

    toolkits = list(filter(paths.is_a_toolkits, given))
    known = {os.path.realpath(each) for each in (*toolkit.folders(), *toolkit.headers.values())}
    notes.add(_ANOTHER_TOOLKIT, *(e for e in toolkits if paths.without_cccl(e) not in known))
    folders = [each for each in given if each not in toolkits and not paths.is_the_systems(each)]
    notes.add(_SYSTEMS, *filter(paths.is_the_systems, given))
    line = sum(each in own for each in folders)

    named = next((e for e in toolkits if paths.without_cccl(e) == os.path.realpath(e)), None)
    before = sum(given.index(each) < given.index(named) for each in folders) if named else line
    hiding = [at for at, each in enumerate(folders) if hidden_by(each, toolkit.folders())]
    # In `include_dirs`, a header's warnings are no longer silent.
    if not warnings_fail:
        packages = [at for at, each in enumerate(folders) if paths.include_dir(each, root).package]
        line = max([line, *(at + 1 for at in packages)])
    line = max([line, *(at + 1 for at in hiding if at < before)])
    line = min([line, *(at for at in hiding if at >= before)])
    return SearchPath(
        tuple(paths.include_dir(each, root) for each in folders[:line]),
        tuple(paths.from_root(each, root) for each in folders[line:]),
    )
