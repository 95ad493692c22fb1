"""One run of the C compiler, which can be stopped at any moment.

It is spawned directly, and talks through files. `subprocess` would wait for pipes to close, which they never do if
another thread forks while they are open.
"""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from geruntime.core.errors import GeRuntimeError

_QUOTED_LINES = 20


def _environment(folder: Path) -> dict[str, str]:
    """Keep a compiler's temporary files in `folder`, since one that is killed leaves them behind."""
    # In the name of a temporary file, Clang puts a random letter for each %, the folder's too.
    return os.environ | ({} if "%" in str(folder) else {"TMPDIR": str(folder)})


class CompilerRun:
    """Has `command` compile `text` from its standard input into `output`. Its other files go beside that."""

    def __init__(self, command: Sequence[str], text: str, output: Path) -> None:
        self._program, self._output, self._log = command[0], output, output.with_suffix(".log")
        self._status: int | None = None
        source = output.with_suffix(".c")
        source.write_bytes(text.encode())
        self._log.touch()
        try:
            self._pid = os.posix_spawn(
                self._program,
                [*command, "-o", str(output)],
                _environment(output.parent),
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, str(source), os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_OPEN, 1, str(self._log), os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setpgroup=0,  # so that one signal reaches all its stages
            )
        except OSError as error:
            raise GeRuntimeError(
                f"cannot start the C compiler {self._program}: {error.strerror}. If it is at fault, set CC to another."
            ) from None

    def done(self) -> bool:
        """Tell whether the compiler has ended."""
        self._wait(os.WNOHANG)
        return self._status is not None

    def result(self) -> None:
        """Wait for the compiler, and raise if it has failed."""
        self._wait(0)
        if self._status or not self._output.exists():
            messages = self._log.read_text(errors="replace").strip().splitlines()
            raise GeRuntimeError(
                f"the C compiler {self._program} {self._diagnosis()} It said:\n"
                + "\n".join(messages[:_QUOTED_LINES])
            )

    def cancel(self) -> None:
        """End the compiler, and all that it has started."""
        if self._status is None:
            with suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
            self._wait(0)

    def _wait(self, options: int) -> None:
        if self._status is not None:
            return
        try:
            pid, status = os.waitpid(self._pid, options)
        except ChildProcessError:  # The program ignores SIGCHLD, so only the output tells how the run went.
            pid, status = self._pid, 0
        if pid:
            self._status = os.waitstatus_to_exitcode(status)

    def _diagnosis(self) -> str:
        if self._status == -signal.SIGKILL:
            return "was killed, as happens when memory runs out."
        return (
            f"failed with status {self._status}. Kernels need GCC 12 or later, or Clang, which CC can name; "
            "an op of your own needs a valid C expression."
        )
