"""`jit = true`: choose all that a later compile needs from the project, and check the archive.

A miss must compile what the build would have. Which headers it needs can only be estimated, so:

1. The estimate goes on from the names that the build's compiles really asked for.
2. A header in an include folder that is not carried becomes an `#error`.
3. The archive is unpacked, and each name that the build asked for must be there as it is here.
"""

import copy
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

from batchjit import headers
from batchjit.cache.results import Results
from batchjit.manifest import load
from batchjit.options import Options
from batchjit.output import archive, index
from batchjit.output.layout import Layout
from batchjit.plan import nvcc_options, reachable, variants
from batchjit.run.control import Outdated
from batchjit.snapshot import Snapshot
from batchjit_workers.files import digest, read_file
from batchjit_workers.protocol import View

# The keys whose values are paths.
_PATHS = ("sources", "source", "include_dirs")


def pack(
    manifest: load.Manifest,
    options: Options,
    snapshot: Snapshot,
    results: Results,
    notice: Callable[[str], None],
    checked: str | None,
) -> bytes:
    """`checked` is the digest of an archive that an earlier build has checked."""
    root, asked_for = manifest.root, _asked_for(manifest, snapshot, results)
    relative = [name for name in asked_for if not os.path.isabs(name)]
    search = reachable.Search([manifest])
    search.learn(relative)

    def is_own_output(name: str) -> bool:
        folder = os.path.dirname(os.path.normpath(f"{root}/{name}"))
        return folder == snapshot.out != root and name not in asked_for

    contents = {}
    for name in sorted(search.files.union(filter(snapshot.state, relative))):
        # An #include of a macro could name any header, but not one that this build writes.
        if is_own_output(name):
            continue
        if (data := snapshot.content(name, binary=bool(variants.link_kind(name)))) is not None:
            if digest(data) != snapshot.state(name):
                raise Outdated(name)
            is_options = name in search.option_files
            contents[name] = os.fsencode(_unrooted(os.fsdecode(data), root)) if is_options else data
    _check_absolute(manifest, snapshot, asked_for, results, notice)

    others = [name for name in _headers_in_reach(search) if not is_own_output(name)]
    absent = search.absent.union(name for name in relative if not snapshot.state(name))
    try:
        layout = Layout(root, [*contents, *others], sorted(absent))
    except FileNotFoundError as gone:
        raise Outdated(gone.filename) from None
    built_with = {"profile": options.profile, "define": options.define}
    packed = archive.pack(_portable(manifest), built_with, layout, contents)
    if digest(packed) != checked:
        _check(packed, manifest, snapshot, {name: contents.get(name) for name in relative})
    return packed


def _asked_for(manifest: load.Manifest, snapshot: Snapshot, results: Results) -> set[str]:
    """The user's names that this build depends on, present or absent."""
    lists = {each for result in results.known.values() for each in result.reads}
    used = snapshot.sources().union(*(results.reads(each) or () for each in lists))
    return {
        name
        for name in snapshot.users_names()
        # The snapshot also has the headers of stale results, which only the cache looked at.
        if name in used or not headers.is_source(name)
        if not name.startswith("<") and name != os.path.basename(manifest.path)
    }


def _headers_in_reach(search: reachable.Search) -> list[str]:
    """All that a header from outside the project could ask for, such as its own `type_traits`."""
    found: list[str] = []
    for folder in sorted(search.include_folders):
        standard = re.compile(rf"{re.escape(folder)}/[a-z_]+")
        names = search.files_in(folder)
        found += (name for name in names if headers.is_source(name) or standard.fullmatch(name))
    return found


def _check_absolute(
    manifest: load.Manifest,
    snapshot: Snapshot,
    asked_for: set[str],
    results: Results,
    notice: Callable[[str], None],
) -> None:
    for name in snapshot.sources():
        if name.startswith("/") and not name.endswith("/libcudadevrt.a"):
            manifest.node.child("jit").fail(
                f"cannot carry {name}; name it by a path relative to the manifest"
            )
    root = manifest.root
    options = {option for job in results.known if job.recipe for option in job.recipe.options}
    # What an option leads to is carried, and the option is made relative.
    named = [each[each.index(root) :] for each in options if _unrooted(each, root) != each]
    # Compilers and packages may be installed in the project, most often in a hidden folder.
    installed = [f"{root}/.", *(f"{place}/" for place in snapshot.view.aliases.values())]
    inside = [name for name in asked_for if name.startswith(f"{root}/") and snapshot.state(name)]
    if left := [name for name in inside if not name.startswith((*named, *installed))]:
        notice(
            f"{index.SOURCES} cannot carry {min(left)}, so a miss looks for it at that path;"
            " include it by a relative one"
        )


def _check(
    packed: bytes, manifest: load.Manifest, snapshot: Snapshot, expected: dict[str, bytes | None]
) -> None:
    with tempfile.TemporaryDirectory(prefix="batchjit-") as folder:
        origin = archive.unpack(packed, folder).origin
        there = Snapshot(View(os.path.dirname(origin.path), {}))

        def read(name: str) -> bytes | None:
            return read_file(there.view.locate(name))

        differing = [name for name, data in expected.items() if read(name) != data]
        globs = {each: found for each, found in snapshot.globs.items() if not os.path.isabs(each)}
        differing += [each for each, found in globs.items() if there.glob(each) != found]
    if differing:
        manifest.node.child("jit").fail(
            f"in {index.SOURCES}, {min(differing)} would not be what this build found; name it"
            " by a path that has no symbolic link and no `..`"
        )


def _portable(manifest: load.Manifest) -> dict[str, Any]:
    """The manifest, with no path that leads into the project where it was built.

    Each module lists all its options, since nvcc's variables go before those of [defaults].
    """
    root = manifest.root
    table: dict[str, Any] = copy.deepcopy(manifest.node.value) | {"out": "."}
    if manifest.recorded:
        table["recorded"] = variants.relative(table["recorded"], root)
    layers = [table.get("defaults", {}), *table.get("profiles", {}).values()]
    for layer in (*layers, *table["modules"].values()):
        layer.update(_relative(layer, root, is_path=False))
        layer.pop("options", None)
        layer.pop("link_options", None)
    for module in manifest.modules:
        options = list(module.settings.options)
        if module.settings.compiler == "nvcc":
            options = nvcc_options.for_another_machine(options, root)
        table["modules"][module.name] |= {
            "options": [_unrooted(each, root) for each in options],
            "link_options": [_unrooted(each, root) for each in module.settings.link_options],
        }
    return table


def _unrooted(options: str, root: str) -> str:
    """With each path into the project made relative."""
    pattern = rf"""
        # A macro's value and the host compiler stay as they are.
        (?<![^\s,="']) (?: -D | --define-macro | -ccbin | --compiler-bindir ) [=\s]* [^\s,]*
        | (?P<before> ^ | [\s,="'] | -I | -i[a-z]+ ) {re.escape(root)} (?![^\s,"'/])
    """
    return re.sub(
        pattern,
        lambda found: found[0] if found["before"] is None else f"{found['before']}.",
        options,
        flags=re.VERBOSE,
    )


def _relative(value: Any, root: str, *, is_path: bool) -> Any:
    if isinstance(value, dict):
        return {
            key: each
            if key in ("matrix", "defines")
            else _relative(each, root, is_path=key in _PATHS)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_relative(each, root, is_path=is_path) for each in value]
    return variants.relative(value, root) if is_path and isinstance(value, str) else value
