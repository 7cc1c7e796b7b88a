"""Guess which variants made a merged compile or link fail.

A wrong guess costs only time: the parent builds the suspects alone, and merges the rest again.
"""

import re
from collections.abc import Iterable

from batchjit_workers.images.symbols import demangle
from batchjit_workers.protocol import Diagnostic, Member

# A variant's namespace, or the tag in the names of its files.
_NUMBER = re.compile(r"batchjit_v(\d+)_|<variant (\d+)>")


def suspects(said: Iterable[Diagnostic], members: tuple[Member, ...]) -> tuple[int, ...]:
    errors = [f"{d.file} {d.message} {d.detail}" for d in said if d.severity == "error"]
    text = "\n".join(errors)
    if numbers := {int(a or b) for a, b in _NUMBER.findall(text)}:
        return tuple(sorted(number for number in numbers if number < len(members)))
    # Variants that differ only in their listed kernels are known by their template arguments.
    text = _plain(re.sub(r"\b_Z\w+", lambda symbol: demangle(symbol[0]), text))
    return tuple(
        number
        for number, member in enumerate(members)
        for spelled in [re.findall(r"<.*(?=>)", _plain("\n".join(member.expressions)))]
        if any(f"{start}>" in text or f"{start}," in text for start in spelled)
    )


def _plain(text: str) -> str:
    """`f<M, T>() [with M=7U, T=int]` gets the arguments of `f<7, int>`, spelled alike."""
    text = re.sub(r"\[with ([^\]]*)\]", lambda m: "<" + re.sub(r"\w+=", "", m[1]) + ">", text)
    return re.sub(r"(?<=\d)[uUlL]+\b| ", "", text)
