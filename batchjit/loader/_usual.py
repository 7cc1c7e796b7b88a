# From batchjit. A build replaces its copies of this file, so do not edit those.
"""The usual launch, of plain PyTorch tensors and Python numbers, checked in one expression.

A call for each argument would take longer than the driver's launch. So each kernel gets a function
of its own. For `(const float* x, int n)` it is:

    def check(arguments):
        a0, a1 = arguments
        if (type(a0) in TENSORS and a0.dtype in dtypes0 and ... and type(a1) is int and ...):
            return p0, a1,

It takes only what the converters of `_arguments.py` would take without a word, and gives None for
all else. Those then convert the arguments, or say what is wrong. No name goes into its text.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._arrays import LARGEST_OFFSET

_TENSOR = (
    "type(a#) in TENSORS and a#.dtype in dtypes# and a#.is_cuda and a#.get_device() == DEVICE"
    " and a#.is_contiguous() and not a#.is_neg() and (p# := a#.data_ptr()) >= LARGEST_OFFSET"
)


class Usual(NamedTuple):
    """What a parameter usually gets: a tensor, a number in a range, or else a value to convert."""

    # For a pointer. If it is empty, any dtype will do.
    dtypes: tuple[str, ...] | None = None
    number: type | None = None
    low: float = 0
    high: float = 0


def checker(
    usual: Sequence[Usual], converters: Sequence[Callable[[Any, Any], Any]], torch: Any, device: int
) -> Callable[[Sequence[Any]], Sequence[Any] | None]:
    """The function may raise where it would give None."""
    known: dict[str, Any] = {
        "TENSORS": {torch.Tensor, torch.nn.Parameter},
        "DEVICE": device,
        "LARGEST_OFFSET": LARGEST_OFFSET,
    }
    # A complex tensor may be a conjugate view.
    real = [each for each in vars(torch).values() if type(each) is torch.dtype]
    real = [each for each in real if not each.is_complex]
    tests, values = [], []
    for place, each in enumerate(usual):
        if each.dtypes is not None:
            names = [f"torch.{name}" for name in each.dtypes]
            known[f"dtypes{place}"] = {dtype for dtype in real if not names or str(dtype) in names}
            test, value = _TENSOR, "p#"
        elif each.number:
            bounds = f"{each.low!r} <= a# <= {each.high!r}"
            test, value = f"type(a#) is {each.number.__name__} and {bounds}", "a#"
        else:
            known[f"convert{place}"] = converters[place]
            test, value = "True", "convert#(a#, None)"
        tests.append(test.replace("#", str(place)))
        values.append(value.replace("#", str(place)))
    source = (
        "def check(arguments):\n"
        f"    {', '.join(f'a{place}' for place in range(len(usual)))}, = arguments\n"
        f"    if {' and '.join(tests)}:\n"
        f"        return {', '.join(values)},\n"
    )
    exec(source, known)
    check: Callable[[Sequence[Any]], Sequence[Any] | None] = known["check"]
    return check
