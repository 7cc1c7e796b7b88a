"""Learn the parameter types of `extern "C"` kernels, whose symbols do not tell them.

A *probe* is text that follows the source, with a name expression for each kernel. The expression
names a template that is only declared, so nothing reaches the image, and its mangled name spells
the kernel's type and symbol. The kernels' names are needed before the compile, so they are guessed
from the text. A wrong guess gets no answer, and one that is missing costs a second compile.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from batchjit_workers.cpp.includes import includes
from batchjit_workers.cpp.options import preprocessing
from batchjit_workers.cpp.text import masked, statements, without_directives
from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.files import clean_text, read_file
from batchjit_workers.images import parameters
from batchjit_workers.images.symbols import demangle
from batchjit_workers.libraries.nvidia import Program
from batchjit_workers.merged_names import PREFIXED, namespace_of
from batchjit_workers.nvrtc import trace
from batchjit_workers.protocol import Compile, Contents

_OURS = "__batchjit_signature"
# `absent` makes each name exist. Its functions return int, so `pick` takes a kernel if it can.
_PROBE = """

#line 1 "{ours}"
{scopes}
namespace {ours}_absent {{}}
namespace {ours} {{
using namespace {ours}_absent; {using}
template <class> __global__ void {ours}_of();
template <class {ours}_T, {ours}_T> struct {ours}_is;
template <class... {ours}_A>
__device__ auto {ours}_pick(void (*)({ours}_A...), int) -> void (*)({ours}_A...);
__device__ auto {ours}_pick(int (*)(), long) -> int (*)();
}}
"""
_QUESTION = """\
#ifdef {name}
namespace {ours} {{ typedef int {ours}_{number}; }}
#else
namespace {ours}_absent {{ __device__ int {name}(); }}
namespace {ours} {{ typedef {ours}_is<decltype({ours}_pick({name}, 0)), &{name}> {ours}_{number}; }}
#endif
"""
# A C++ function of the same name would show its parameters or its namespace there.
_ANSWER = re.compile(rf".*?{_OURS}_is<void \(\*\)(\(.*\)), &\w+> ?>\(\)")

_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)\(([^)]*)\)(.*__global__.*)", re.MULTILINE)
_SCOPE = re.compile(r'\bnamespace\s+([A-Za-z_][\w:]*)\s*$|\bextern\s*" "\s*$', re.ASCII)
_ATTRIBUTE = re.compile(r"\b__\w+__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_FUNCTION = re.compile(r"\bvoid\s+(?:__global__\s+)?([A-Za-z_]\w*)\s*\(", re.ASCII)
_NO_C_KERNEL = re.compile(r"\b(?:static|template|__device__)\b")
_MANGLED = re.compile(r"_Z|__nv_static_")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class _Probe(NamedTuple):
    names: tuple[str, ...] = ()
    # The namespaces to look in, beside the global one.
    scopes: tuple[tuple[str, ...], ...] = ()

    def text(self) -> bytes:
        if not self.names:
            return b""
        start = _PROBE.format(
            ours=_OURS,
            scopes=" ".join(
                "".join(f"namespace {name} {{" for name in path) + "}" * len(path)
                for path in self.scopes
            ),
            using=" ".join(f"using namespace ::{'::'.join(path)};" for path in self.scopes),
        )
        questions = (
            _QUESTION.format(ours=_OURS, name=name, number=number)
            for number, name in enumerate(self.names)
        )
        return "".join([start, *questions]).encode()

    def expressions(self) -> list[str]:
        return [f"{_OURS}::{_OURS}_of<{_OURS}::{_OURS}_{n}>" for n in range(len(self.names))]

    def answers(self, lowered: Callable[[str], str]) -> dict[str, tuple[str, ...]]:
        return {
            name: parameters.types_in(found[1])
            for name, expression in zip(self.names, self.expressions(), strict=True)
            if (found := _ANSWER.fullmatch(demangle(lowered(expression))))
        }

    def shows_in(self, log: str) -> bool:
        """Whether the compiler had anything to say of it, or of the end of the source."""
        return bool(self.names) and _OURS in log


class Probed(Program):
    """A program that is compiled with a probe, unless that changes what the compiler says."""

    def __init__(self, request: Compile, text: bytes, expressions: Sequence[str]) -> None:
        self._request, self._text, self._expressions = request, text, expressions
        self._options: Sequence[str] = ()
        creating = request.prefix and request.prefix.create
        guess = _prefixed if request.expand and request.members else _guess
        probe = _Probe() if creating else guess(request)
        self._start(probe._replace(names=tuple(dict.fromkeys(probe.names + request.c_kernels))))

    def _start(self, probe: _Probe) -> None:
        self._probe = probe
        expressions = [*self._expressions, *probe.expressions()]
        super().__init__(self._text + probe.text(), self._request.name, expressions)

    def compile(self, options: Sequence[str]) -> tuple[Ending, str]:
        self._options = options
        ending, log = super().compile(options)
        if not self._probe.shows_in(log):
            return ending, log
        self.close()
        self._start(self._probe._replace(names=()))
        return super().compile(options)

    def declared(
        self, found: Contents, texts: dict[str, bytes | None]
    ) -> dict[str, tuple[str, ...]]:
        """The types of the extern "C" kernels. `texts` are the headers as the compile saw them."""
        answers = self._probe.answers(self.lowered)
        if found.parameters is None:
            # Only a link shows which kernels LTO-IR holds.
            return answers
        wanted = unmangled(found.kernels)
        if missed := tuple(name for name in wanted if name not in self._probe.names):
            probe = self._probe._replace(names=missed)
            again = Program(self._text + probe.text(), self._request.name, probe.expressions())
            with trace.tracing(self._request) as seen:
                seen.texts |= texts
                if again.compile(self._options)[0] is Ending.DONE:
                    answers |= probe.answers(again.lowered)
            again.close()
        return {name: answers[name] for name in wanted if name in answers}


def unmangled(symbols: Iterable[str]) -> list[str]:
    return [each for each in symbols if _IDENTIFIER.fullmatch(each) and not _MANGLED.match(each)]


def _guess(request: Compile) -> _Probe:
    """A probe for the kernels that the source, and the headers that it names, seem to define."""
    text = b"\n".join([*_own_headers(request), request.text])
    if b'"C"' not in text:
        return _Probe()
    names, scopes = _scan(text.decode("latin-1"))
    macros = dict(request.macros)
    # A variant's macro may stand for the name.
    return _Probe(tuple(unmangled(dict.fromkeys(macros.get(name, name) for name in names))), scopes)


def _prefixed(request: Compile) -> _Probe:
    """In a merged program, all other kernels have C++ names."""
    names = dict.fromkeys(
        re.findall(rf"(?<!define ){PREFIXED}\((\w+)\)", request.text.decode("latin-1"))
    )
    spaces = [namespace_of(number) for number in range(len(request.members))]
    every = tuple(space + name for space in spaces for name in names)
    return _Probe(every, tuple((space,) for space in spaces))


def _own_headers(request: Compile) -> Iterator[bytes]:
    folders = preprocessing(request.options).folders
    for include in (each for each in includes(request.text) if each.quoted):
        places = map(request.view.locate, include.places(request.name, folders))
        text = next(filter(None, map(read_file, places)), b"")
        if b"__global__" in text and b'"C"' in text:
            yield clean_text(text)


@functools.lru_cache(maxsize=8)
def _scan(text: str) -> _Probe:
    code = masked(text)
    makers = _DEFINE.findall(code)
    code = without_directives(code)
    for name, formals, body in makers:
        code = re.sub(rf"\b{name}\s*\(([^()]*)\)", functools.partial(_expand, formals, body), code)
    names: list[str] = []
    scopes: dict[tuple[str, ...], None] = {}
    # For each open brace, its namespace, or None where no kernel can be.
    paths: list[tuple[str, ...] | None] = [()]
    for statement, end in statements(code):
        path = paths[-1]
        if end == "}":
            del paths[max(len(paths) - 1, 1) :]
        elif end == "{" and path is None:
            paths.append(None)
        elif end == "{" and path is not None:
            if scope := _SCOPE.search(statement):
                path += tuple(filter(None, (scope[1] or "").split("::")))
                scopes[path] = None
            elif not _NO_C_KERNEL.search(statement):
                names += _FUNCTION.findall(_ATTRIBUTE.sub(" ", statement))[:1]
            paths.append(path if scope else None)
    return _Probe(tuple(names), tuple(filter(None, scopes)))


def _expand(formals: str, body: str, call: re.Match[str]) -> str:
    pairs = zip(formals.split(","), call[1].split(","), strict=False)
    given = {formal.strip(): actual.strip() for formal, actual in pairs}
    text = _IDENTIFIER.sub(lambda word: given.get(word[0], word[0]), body)
    return re.sub(r"\s*##\s*", "", text)
