"""Progress and errors on stderr: bars on a terminal, plain lines in a log."""

import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.logins import without_secrets
from rocmlock.progress import Advance, format_size, plural

if TYPE_CHECKING:
    from rich.progress import Progress

WIDTH = 80
_HINT_INDENT = len("hint: ")
_SETTING = re.compile(r" +[\w.-]+ = ")
_UNBROKEN = re.compile(r"(?:`[^`]*`|\S)+")
_LOG_EVERY = 10
_SILENCE_SECONDS = 3
#: A log names a smaller file only if it is slow.
_LARGE_FILE = 20_000_000


def printable(text: str) -> str:
    """Remove secrets, and replace control characters so that no index can steer the terminal."""
    return re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", "?", without_secrets(text))


def fitted(text: str) -> str:
    """Return one printable message, wrapped to WIDTH with a hanging indent.

    What may be pasted stays on one line: a word, a `command`, and a line of the settings.
    """
    text = printable(text)
    if len(text) <= WIDTH or _SETTING.match(text):
        return text
    start = re.match(r"(error|warning|hint|next): | *", text)
    assert start
    indent = " " * (start.end() if start[1] or start.end() >= _HINT_INDENT else start.end() + 2)
    first, *words = _UNBROKEN.findall(text, start.end()) or [""]
    lines = [start[0] + first]
    for word in words:
        if len(lines[-1]) + 1 + len(word) > WIDTH:
            lines.append(indent + word)
        else:
            lines[-1] += f" {word}"
    return "\n".join(lines)


def show_error(error: Error, status: int) -> int:
    """Print an error, and return the exit status."""
    first, *more = error.hint.split("\n")
    lines = [f"error: {error.cause}", *(f"  {fact}" for fact in error.facts), f"hint: {first}"]
    lines += [f"      {line}" for line in more]
    print(*map(fitted, lines), sep="\n", file=sys.stderr)
    return status


def explain_os_error(failure: OSError) -> Error:
    """Return the error to show. For a full disk, it names the folder and its file system."""
    failure = _full_disk_in_tree_copy(failure) or failure
    cause = failure.strerror or str(failure)
    if failure.errno not in disk.FULL:
        where = f": {failure.filename}" if failure.filename else ""
        return Error(cause + where, hint="check the path and its permissions")
    # A copy, link or rename names its source first, and needs the space at its destination.
    written = failure.filename2 or failure.filename
    if not isinstance(written, str | Path):
        # Whatever writes to the mirror, the cache or the project names its folder.
        places = f"in {tempfile.gettempdir()} and wherever the output goes"
        return Error(cause, hint=f"check the free space {places}")
    path = Path(written).absolute()
    # Drafts and scratch folders are gone by now.
    folder = next(place for place in (path, *path.parents) if os.path.isdir(place))
    real = folder.resolve()
    mount = next(place for place in (real, *real.parents) if os.path.ismount(place))
    hint = f"free some space on the file system at {mount}, and run this again"
    return Error(f"{cause}: {folder}", hint=hint)


def _full_disk_in_tree_copy(failure: OSError) -> OSError | None:
    """Recover a full disk from the error of `shutil.copytree`, which keeps only its text."""
    if isinstance(failure, shutil.Error) and failure.args and isinstance(failure.args[0], list):
        for _, destination, why in failure.args[0]:
            for number in disk.FULL:
                if why.startswith(f"[Errno {number}]"):
                    return OSError(number, os.strerror(number), destination)
    return None


class Terminal:
    """The `Reporter` of the command line. `verbosity` is -1 for -q, and 1 for -v."""

    def __init__(self, verbosity: int = 0) -> None:
        self._verbosity = verbosity
        self._lock = threading.RLock()
        self._warned: set[str] = set()
        self._noted: set[str] = set()
        #: The warnings to show at the end, or None if each is shown at once.
        self._held: list[str] | None = None
        #: The sizes of the finished transfers that no summary has counted yet, by verb.
        self._transferred: dict[str, list[int]] = {}
        self._last_words: list[str] = []
        self._bars: Progress | None = None
        self._closed = False
        self._last_said = time.monotonic()

    def say(self, text: str) -> None:
        with self._lock:
            if self._held is None:
                self._sum_up()
            self._tell(text)

    def say_last(self, text: str) -> None:
        self._last_words.append(text)

    def relay(self, line: str, *, is_detail: bool) -> None:
        if self._verbosity >= is_detail:
            self._print(printable(line))

    def note(self, text: str) -> None:
        with self._lock:
            if text not in self._noted and text not in self._warned:
                self._noted.add(text)
                self.say(text)

    def warn(self, text: str) -> None:
        with self._lock:
            if text in self._warned:
                return
            self._warned.add(text)
            if self._held is None:
                self._sum_up()
                self._print(fitted(f"warning: {text}"))
            else:
                self._held.append(text)

    def hold_warnings(self) -> None:
        with self._lock:
            self._held = self._held or []

    def working(self, text: str) -> None:
        with self._lock:
            is_due = time.monotonic() - self._last_said > _SILENCE_SECONDS
            if is_due or (self._verbosity > 0 and text not in self._noted):
                self._noted.add(text)
                self._tell(text)

    def transfer(self, verb: str, name: str, size: int | None) -> AbstractContextManager[Advance]:
        has_bars = sys.stderr.isatty() and self._verbosity == 0
        return self._bar(verb, name, size) if has_bars else self._lines(verb, name, size)

    def close(self) -> None:
        """Show what was kept for the end, and then nothing more."""
        with self._lock:
            self._stop_bars()
            self._sum_up()
            for text in self._held or ():
                self._print(fitted(f"warning: {text}"))
            for text in self._last_words:
                self._tell(text)
            self._closed = True

    def _tell(self, text: str) -> None:
        if self._verbosity >= 0:
            self._print(fitted(text))

    def _print(self, text: str) -> None:
        with self._lock:
            self._last_said = time.monotonic()
            if self._bars:
                self._bars.console.out(text, highlight=False)
            elif not self._closed:
                print(text, file=sys.stderr, flush=True)

    def _summary(self) -> str:
        return ", ".join(
            f"{_past_tense(verb)} {plural(len(sizes), 'file')} ({format_size(sum(sizes))})"
            for verb, sizes in self._transferred.items()
        )

    def _sum_up(self) -> None:
        if self._transferred:
            self._tell(self._summary())
            self._transferred.clear()

    @contextmanager
    def _lines(self, verb: str, name: str, size: int | None) -> Iterator[Advance]:
        total = format_size(size) if size else "unknown size"
        is_news = verb != "checking"
        if self._verbosity > 0 or (is_news and (size or 0) >= _LARGE_FILE):
            self._tell(f"{verb} {name} ({total})")
        done, started = 0, time.monotonic()
        last = started

        def advance(count: int) -> None:
            nonlocal done, last
            with self._lock:
                done += count
                if (now := time.monotonic()) - last > _LOG_EVERY:
                    last, rate = now, format_size(done / (now - started))
                    self._tell(f"{verb} {name}: {format_size(done)} of {total}, {rate}/s")

        yield advance
        if is_news:
            with self._lock:
                self._transferred.setdefault(verb, []).append(size or done)
                if time.monotonic() - self._last_said > _LOG_EVERY:
                    self._tell(f"{self._summary()} so far")

    @contextmanager
    def _bar(self, verb: str, name: str, size: int | None) -> Iterator[Advance]:
        with self._lock:
            bars = self._bars = self._bars or _new_bars()
            task = bars.add_task(f"{verb} {printable(name).partition('-')[0]}", total=size)
            if not self._closed:
                bars.start()
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    self._stop_bars()

    def _stop_bars(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None


def _past_tense(verb: str) -> str:
    return "copied" if verb == "copying" else verb.removesuffix("ing") + "ed"


def _new_bars() -> "Progress":
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    console.width -= 3  # an echoed ^C must not wrap the line, or a bar would be left behind
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=None),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        expand=True,
        redirect_stdout=False,
    )
