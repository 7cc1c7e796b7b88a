"""Find the calls in a variant's own text that may not see all its own overloads.

Alone, those functions are global, so argument-dependent lookup finds them for any argument of a
global type, such as `float4`. Merged, only ordinary lookup does, which misses one that is declared
later or is hidden.
"""

from collections.abc import Iterable, Mapping

from batchjit_workers.cpp.tokens import Token, unqualified_words

# Each declaration's name, and its text without the body.
Functions = list[tuple[Token, str]]


def late(functions: Functions, calls: Mapping[str, list[int]]) -> set[str]:
    """Those that gain an overload after a template may have called them.

    template <class T> int f(T);
    template <class T> constexpr int v = f(T());
    constexpr int f(float4);
    """
    declarators, found, seen = {name.offset for name, _ in functions}, set(), set()
    for name, head in sorted(functions, key=lambda each: each[0].offset):
        earlier = (each for each in calls.get(name.text, ()) if each < name.offset)
        if (name.text, head) not in seen and not declarators.issuperset(earlier):
            found.add(name.text)
        seen.add((name.text, head))
    return found


def hiding(
    functions: Functions,
    namespaces: list[tuple[Token, ...]],
    qualified: list[tuple[Token, ...]],
    local_usings: Iterable[Token],
) -> Token | None:
    """A use of a name that a namespace, or a using-declaration in a function, may hide.

        int f(float4);
        namespace a { template <class T> int f(T); int g() { return f(float4()); } }

    A namespace can be reopened or inline, so a use in any of their bodies counts. So does one in a
    `qualified` statement, which may define one of their members: `int a::g() { ... }`.
    """
    hidden = set[str]()
    for body in filter(None, namespaces):
        inside = range(body[0].offset, body[-1].offset + 1)
        outer = {name.text for name, _ in functions if name.offset not in inside}
        hidden |= outer.intersection(each.text for each in body)
    uses = (each for body in namespaces + qualified for each in unqualified_words(body))
    found = next((each for each in uses if each.text in hidden), None) if hidden else None
    names = {name.text for name, _ in functions}
    return found or next((each for each in local_usings if each.text in names), None)
