"""Read a list of options as people write it, into one string for each option."""

import re
from collections.abc import Iterable

from batchjit.manifest.document import Node

_RESERVED = {
    r"-arch|--gpu-architecture|-gencode|--generate-code": "list the archs in `archs`",
    r"--?(pch|pch-\w+|create-pch|use-pch)": "batchjit manages PCHs itself; see `pch`",
    r"-dlto|--dlink-time-opt|-lto|-ptx": "use `lto = true`, or an lto_XX or compute_XX arch",
    r"--?frandom-seed": "batchjit derives a seed for each source itself",
    r"--?use-bundled-headers": "the toolkit's headers are always found",
}
# These hand their value, which starts with a dash itself, on to another program.
_HANDING_ON = r"-X[a-z]+|--(?:ptxas|compiler|linker|nvlink|archive)-options"
_PTXAS = re.compile(r"(?:-Xptxas|--ptxas-options)[= ]+(.*)", re.DOTALL)
# In a macro's value or a path, a dash may be just a dash, so only an option's name counts there.
_SECOND_OPTION = re.compile(
    r"\s-(?:-[a-zA-Z]|[DUI]\S|X[a-z]{4}|[\w-]+=|(?:O\d|G|lineinfo|use_fast_math|default-device"
    r"|restrict|include|isystem|maxrregcount|dc|dopt)(?:\s|$))"
)


def read(node: Node) -> tuple[str, ...]:
    words: list[str] = []
    for item in node.items():
        word = item.string().strip()
        for pattern, fix in _RESERVED.items():
            if re.match(rf"(?:{pattern})(?:[= ]|$)", word):
                item.fail(f"`{word}` cannot be given here; {fix}")
        handed_on = re.match(_HANDING_ON, word) or (words and re.fullmatch(_HANDING_ON, words[-1]))
        if not handed_on and _SECOND_OPTION.search(re.sub(r'"[^"]*"|\([^)]*\)', "", word)):
            item.fail(
                f"`{word}` holds several options; write each option as a string of its own, in a"
                " list. A macro whose value looks like an option goes in `defines`"
            )
        words.append(word)
    return joined(words)


def joined(words: Iterable[str]) -> tuple[str, ...]:
    """nvcc's users write ["-Xptxas", "-O2,-v"] and ["-I", "dir"]; the libraries take neither."""
    options: list[str] = []
    for word in words:
        last = options[-1] if options else ""
        if last in ("-D", "-U", "-I"):
            options[-1] += word
        elif re.fullmatch(_HANDING_ON, last) or (last and not word.startswith("-")):
            options[-1] += f"={word}"
        else:
            options.append(word)
    return tuple(each for option in options for each in _one_for_each(option))


def _one_for_each(option: str) -> list[str]:
    if not (found := _PTXAS.fullmatch(option)):
        return [option]
    parts = re.split(r"[,\s]+(?=-)", found[1].strip("\"' "))
    return ["-Xptxas=" + re.sub(r"^([-\w]+)[,\s]+", r"\1=", part) for part in parts]
