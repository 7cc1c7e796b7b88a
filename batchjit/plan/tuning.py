"""Read a list of compiler options into their net effect on code generation.

Three programs may generate a module's code: the compiler, the linker (from LTO-IR and PTX), and
the driver (from a PTX image). Each spells the options its own way, and treats a repeated one in
its own way. So the options are read once, here, and all three lists come from that reading.
"""

import re
from collections.abc import Iterable, Iterator

# Options that set one thing, by the name of that thing. Of each, the last one given holds.
_SETTINGS = {
    "ftz": r"--?ftz[= ]+(\w+)",
    "prec-div": r"--?prec-div[= ]+(\w+)",
    "prec-sqrt": r"--?prec-sqrt[= ]+(\w+)",
    "fma": r"--?fmad?[= ]+(\w+)",
    "maxrregcount": r"(?:-Xptxas=)?--?maxrregcount[= ]+(\d+)",
    "Ofc": r"(?:--Ofast-compile|-Ofc)[= ]+(\w+)",
    "jump-table-density": r"(?:--?jump-table-density|-jtd)[= ]+(\d+)",
    "device-stack-protector": r"--?device-stack-protector[= ]+(\w+)",
    "ptxas-O": r"-Xptxas=(?:-O|--opt-level)=?(\d)",
    "fast-math": r"--?use_fast_math()",
    "debug": r"(?:-G|--device-debug|-g)()",
    "lines": r"(?:-lineinfo|--generate-line-info)()",
    "dopt": r"--?dopt[= ]+(\w+)",
}
_SETTING = "|".join(f"(?:{pattern})" for pattern in _SETTINGS.values())
# What --use_fast_math gives, unless an option says otherwise, before or after it.
_FAST_MATH = {"ftz": "1", "prec-div": "0", "prec-sqrt": "0", "fma": "1"}
_LINKERS_DEFAULTS = {"ftz": "0", "prec-div": "1", "prec-sqrt": "1", "fma": "1", "Ofc": "0"}
_NUMBERS = {"true": "1", "false": "0"}
_PTXAS = "-Xptxas="


def _setting(option: str) -> tuple[str, str] | None:
    found = re.fullmatch(_SETTING, option)
    if not found or not found.lastindex:
        return None
    value = found[found.lastindex]
    return list(_SETTINGS)[found.lastindex - 1], _NUMBERS.get(value, value)


def net(options: Iterable[str]) -> tuple[str, ...]:
    """The options without those that a later one overrides."""
    kept: dict[object, str] = {}
    for place, option in enumerate(options):
        name = (_setting(option) or (place,))[0]
        kept.pop(name, None)
        kept[name] = option
    return tuple(kept.values())


class Tuning:
    def __init__(self, options: Iterable[str]) -> None:
        self.options = net(options)
        self._given = dict(filter(None, map(_setting, self.options)))
        given = self._given
        # With -dopt, -G keeps the optimizer and gives only line numbers.
        self._full_debug = "debug" in given and "dopt" not in given
        self.has_debug_info = "debug" in given or "lines" in given

    def _ptxas(self) -> Iterator[str]:
        for option in self.options:
            if option.startswith(_PTXAS) and "maxrregcount" not in option:
                yield option

    def for_linker(self) -> list[str]:
        values = (_FAST_MATH if "fast-math" in self._given else {}) | self._given
        names = (*_LINKERS_DEFAULTS, "maxrregcount", "jump-table-density")
        options = [
            f"-{name}={values[name]}"
            for name in names
            if name in values and values[name] != _LINKERS_DEFAULTS.get(name)
        ]
        if values.get("device-stack-protector") == "1":
            options.append(f"{_PTXAS}--device-stack-protector=true")
        if self.has_debug_info:
            options.append("-g" if self._full_debug else "-lineinfo")
        return [*options, *self._ptxas()]

    def for_driver(self) -> str:
        """What a fatbin passes to ptxas beside a PTX image, as nvcc spells it."""
        options = [each.removeprefix(_PTXAS) for each in self._ptxas()]
        options = [each for each in options if each not in ("-v", "--verbose")]
        if "maxrregcount" in self._given:
            options.append(f"-maxrregcount={self._given['maxrregcount']}")
        if self._given.get("fma") == "0":
            options.append("--fmad false")
        if self._given.get("device-stack-protector") == "1":
            options.append("--device-stack-protector=true")
        if self._full_debug:
            options.append("-g --dont-merge-basicblocks --return-at-end")
        elif self.has_debug_info:
            options.append("--generate-line-info")
        return " ".join(options)
