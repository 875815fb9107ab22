"""A progress bar for long fits, on a terminal only."""

import sys
import time

_QUIET_SECONDS = 2.0
_WIDTH = 20


class Progress:
    """One line on standard error, which is erased at the end."""

    def __init__(self) -> None:
        self.due = time.monotonic() + _QUIET_SECONDS
        self.wanted = sys.stderr is not None and sys.stderr.isatty()
        self.stages, self.stage, self.shown = 1, 0, False

    def show(self, evaluations: object, loss: object) -> None:
        if self.wanted and time.monotonic() >= self.due:
            self.due, self.shown = time.monotonic() + 0.1, True
            bar = "#" * (_WIDTH * self.stage // self.stages)
            sys.stderr.write(
                f"\r\x1b[Kfit [{bar:{_WIDTH}}] run {self.stage + 1} of {self.stages}, "
                f"step {evaluations}, loss {loss:.3f}"
            )
            sys.stderr.flush()

    def close(self) -> None:
        if self.shown:
            sys.stderr.write("\r\x1b[K")
