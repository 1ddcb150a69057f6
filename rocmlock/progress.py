"""How long work tells its caller what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

Advance = Callable[[int], None]


class Reporter(Protocol):
    """Any thread may call any method."""

    def say(self, text: str) -> None: ...

    def say_last(self, text: str) -> None:
        """Say what to do next, after the command's result and its warnings."""

    def relay(self, line: str, *, is_detail: bool) -> None:
        """Pass on a line of a log as it is. A detail is shown only with -v."""

    def note(self, text: str) -> None:
        """Say something once, however many targets it is true of."""

    def warn(self, text: str) -> None: ...

    def hold_warnings(self) -> None:
        """Keep the warnings and the summary of transfers until the command's result is printed."""

    def working(self, text: str) -> None:
        """Note the current step of long work. It is shown only now and then."""

    def transfer(self, verb: str, name: str, size: int | None) -> AbstractContextManager[Advance]:
        """Track one file. The callback takes a count of bytes, negative after a restart."""
        ...


def say_reused(reporter: Reporter, filename: str, count: int) -> None:
    """Tell the user how much of a wheel did not have to be fetched, if any."""
    if count:
        reporter.say(f"reused {format_size(count)} of a related wheel for {filename}")


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if abs(size) < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
