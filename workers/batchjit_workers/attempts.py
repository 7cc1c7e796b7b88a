"""The compiles that one request takes. Its result depends on all that any of them read."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from batchjit_workers.compilation import Gate, Run, accounting_for
from batchjit_workers.link import linker
from batchjit_workers.protocol import Compile, Errors, Image, Reply

CompileOne = Callable[[Compile, Gate | None], Run]

_DEBUG = ("-G", "--device-debug")


class NoVerdict(Exception):
    """A compile has said nothing of the source, so its reply goes to the parent as it is.

    That is so if the machine failed, or if the compile only created a PCH. One that failed through
    a PCH says nothing either, and the parent asks again without.
    """

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class Cancel(Exception):
    """From a gate: the compile has shown all that is needed of it."""


class Attempts:
    def __init__(self, request: Compile, compile_one: CompileOne) -> None:
        self._request, self._compile_one = request, compile_one
        self.runs: list[Run] = []
        # Those that only answered a question.
        self._asides: list[Run] = []
        self.optimized = not {*_DEBUG}.intersection(request.options)

    def compile(
        self, text: bytes, expressions: Iterable[str], *, expand: bool, gate: Gate | None = None
    ) -> Run:
        """It gave an image or errors, unless `gate` cancelled it. Raises NoVerdict otherwise."""

        def noting(so_far: Run) -> None:
            # If the gate ends the compile, this is what it read.
            self.runs.append(so_far)
            if gate:
                gate(so_far)
            self.runs.pop()

        request = replace(self._request, text=text, expressions=tuple(expressions), expand=expand)
        try:
            run = self._compile_one(request, noting if gate else None)
        except Cancel:
            return self.runs[-1]
        self.runs.append(run)
        if not isinstance(run.reply.outcome, Image | Errors):
            raise NoVerdict(run.reply)
        return run

    def ptx_in(self, run: Run) -> bytes:
        is_ltoir = self._request.output == "ltoir"
        return linker.ltoir_as_ptx(run.image.data) if is_ltoir and run.image else run.ptx

    def gives_plain_ptx(self) -> bool:
        """Whether `ptx_in` is optimized, and has lost nothing to a link."""
        return self.optimized and self._request.output != "ltoir"

    def aside(self, text: bytes, expressions: Iterable[str] = ()) -> Run:
        """Compile another text under the same macros, to optimized PTX and with no PCH."""
        request, others = self._request, {"-dlto": "-rdc=true"}
        others |= dict.fromkeys(_DEBUG, "-D__CUDACC_DEBUG__=1")
        options = (others.get(each, each) for each in request.options)
        request = replace(
            request,
            text=text,
            expressions=tuple(expressions),
            options=tuple(each.replace("-arch=sm_", "-arch=compute_") for each in options),
            output="ptx",
            prefix=None,
        )
        self._asides.append(run := self._compile_one(request, None))
        if not isinstance(run.reply.outcome, Image | Errors):
            raise NoVerdict(run.reply)
        return run

    def accounted(self, reply: Reply, *others: Reply) -> Reply:
        """With the reads and the time of every compile, and of the `others`."""
        return accounting_for(reply, [*others, *(run.reply for run in self.runs + self._asides)])

    def headers(self) -> list[str]:
        """Those that the latest compile read, or had from its PCH."""
        held = self._request.prefix.headers if self._request.prefix else ()
        read = self.runs[-1].reply.reads if self.runs else {}
        return [*held, *(name for name, state in read.items() if state)]
