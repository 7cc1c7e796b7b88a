"""How a source that a program gave to `compile` differs from a module of the manifest."""

from msgspec.structs import replace

from batchjit.manifest.load import Module
from batchjit.manifest.settings import READERS
from batchjit.plan import flags
from batchjit.snapshot import Snapshot


def prepared(module: Module, snapshot: Snapshot) -> Module:
    """Its `defines` become macros like a matrix's, so that one PCH serves all their values.

    It is never `optional`, since the program is waiting for just this source.
    """
    settings, macros = replace(module.settings, optional=False), frozenset[str]()
    if "defines" in module.node.value and settings.uses_pch:
        # An option could set a macro too, and then their order would count.
        options = " ".join(flags.given(module, snapshot))
        own = READERS["defines"](module.node.child("defines"))
        takes_arguments = {name for name, (parameters, _) in settings.defines.items() if parameters}
        macros = frozenset(name for name in own.keys() - takes_arguments if name not in options)
    return replace(module, settings=settings, macros=macros)
