"""Run a program as a child that cannot outlive its worker."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batchjit_workers.diagnostics.faults import Ending
from batchjit_workers.files import plain_environment
from batchjit_workers.libc import die_with_parent, memory_file


class Ended(NamedTuple):
    ending: Ending
    log: str
    # Of the program and of its own children.
    peak_bytes: int = 0

    @property
    def ok(self) -> bool:
        return self.ending is Ending.DONE


def run(command: Sequence[str], folder: str, variables: Mapping[str, str] = {}) -> Ended:
    worker, name = os.getpid(), os.path.basename(command[0])

    def end_with_the_worker() -> None:
        die_with_parent()
        if os.getppid() != worker:
            os._exit(1)

    with open(memory_file(), "r+b") as output:
        try:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env=plain_environment() | dict(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=end_with_the_worker,
            )
        except OSError as error:
            return Ended(Ending.BROKE, f"error: {command[0]} cannot be run: {error.strerror}\n")
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log = output.read().decode(errors="backslashreplace")
    ending = Ending.REFUSED if child.returncode else Ending.DONE
    if child.returncode < 0:
        ending = Ending.BROKE
        fix = "; if memory ran out, lower --max-memory" * (child.returncode == -signal.SIGKILL)
        log += f"\nerror: {name} was ended by signal {-child.returncode}{fix}\n"
    return Ended(ending, log, usage.ru_maxrss * 1024)
