"""What a merged program calls its variants and their kernels."""

import re

# In a merged program, the macro that puts a variant's prefix on the name of a C kernel.
PREFIXED = "batchjit_prefixed"


def namespace_of(variant: int) -> str:
    return f"batchjit_v{variant}_"


def member_key(variant: int, expression: str) -> str:
    """What a merged compile calls a name that one of its variants lists, such as "2 scale<int>"."""
    return f"{variant} {expression}"


def split_member_key(key: str) -> tuple[int, str]:
    variant, _, expression = key.partition(" ")
    return int(variant), expression


def variant_in(text: str) -> int | None:
    """The number of the merged variant whose namespace a symbol or a message names."""
    found = re.search(r"batchjit_v(\d+)_", text)
    return int(found[1]) if found else None


def without_namespace(text: str) -> str:
    return re.sub(r"\bbatchjit_v\d+_(?:::)?", "", text)
