"""Reading a unified diff, and applying its hunks as `patch --fuzz=0` does.

An editor or git may change a diff's line ends, so they never count: a line matches with either,
and a new line ends as the first line of its file does.
"""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from unidiff import patch as unidiff
from unidiff.errors import UnidiffParseError

from rocmlock.errors import UsageError

_NOWHERE = "/dev/null"
#: The time that `diff -N` gives a file which does not exist, in any time zone.
_EPOCH = re.compile(r"1970-01-01 |1969-12-31 |Thu Jan +1 .* 1970|Wed Dec 31 .* 1969")
#: What `diff -r` prints for a difference that it leaves out.
_LEFT_OUT = re.compile(
    r"^(Only in .*: |File .* is a .* while file |Symbolic links .* differ)", re.M
)
_MAKE_AGAIN = "make it with `git diff` or `diff -ruN a b`"
_MODES = {"100644": False, "100755": True}


@dataclass(frozen=True)
class Hunk:
    """A run of lines, each after its mark: a space, `-` or `+`."""

    #: How many lines of the old file come before it.
    start: int
    lines: tuple[tuple[str, bytes], ...]

    def side(self, mark: str) -> list[bytes]:
        """Return the old lines for `-`, and the new ones for `+`."""
        return [line for own, line in self.lines if own in (" ", mark)]

    @property
    def context(self) -> tuple[int, int]:
        """How many unchanged lines it has at its start, and at its end."""
        marks = "".join(mark for mark, _ in self.lines)
        return len(marks) - len(marks.lstrip()), len(marks) - len(marks.rstrip())

    def reversed(self) -> "Hunk":
        swapped = {"+": "-", "-": "+", " ": " "}
        return Hunk(self.start, tuple((swapped[mark], line) for mark, line in self.lines))


@dataclass(frozen=True, kw_only=True)
class FileChange:
    """What a diff does to one file. Its paths have lost their first part, as with `-p1`."""

    #: None for a new file.
    old: str | None
    #: None for a deleted file.
    new: str | None
    hunks: tuple[Hunk, ...]
    #: Otherwise two paths are two names for one file, such as `x.py.orig` and `x.py`.
    is_rename: bool
    #: None if the diff does not set the mode.
    is_executable: bool | None


class Mismatch(Exception):
    """A file does not have the lines that a hunk needs."""

    def __init__(self, hunk: Hunk) -> None:
        self.hunk = hunk


def parse(text: str, shown: str) -> tuple[FileChange, ...]:
    """Return the changes in a diff with plain newlines. Raises UsageError, which names `shown`."""
    text = re.sub(r"(?m)^\\ .*", r"\\ No newline at end of file", text)  # diff translates it
    try:
        files = unidiff.PatchSet(io.StringIO(text, newline="\n"))
    except UnidiffParseError as failure:
        why = str(failure).strip()
        raise UsageError(f"{shown} is not a sound unified diff: {why}", hint=_MAKE_AGAIN) from None
    if left_out := _LEFT_OUT.search(text):
        line = text[left_out.start() :].partition("\n")[0]
        hint = "make it with `diff -ruN -x __pycache__ a b`, or delete that line"
        raise UsageError(f"{shown} leaves out a difference", line, hint=hint)
    if not files:
        raise UsageError(f"{shown} holds no unified diff", hint=_MAKE_AGAIN)
    _require_whole_hunks(files, text.split("\n"), shown)
    return tuple(_change(file, shown) for file in files)


def _require_whole_hunks(files: unidiff.PatchSet, lines: Sequence[str], shown: str) -> None:
    """Raise UsageError for a change that lies outside every hunk, where it would be passed over."""
    taken = {line.diff_line_no for file in files for hunk in file for line in hunk}
    is_after_hunk = False
    for number, line in enumerate(lines, 1):
        if number in taken:
            is_after_hunk = True
        elif line.startswith("@@") and number + 1 not in taken:
            raise UsageError(f"{shown}, line {number}: this hunk cannot be read", hint=_MAKE_AGAIN)
        # `-- ` starts the signature of `git format-patch`.
        elif is_after_hunk and re.match(r"(?!--- |-- ?$)([-+]| +\S)", line):
            cause = f"{shown}, line {number}: the hunk is longer than its @@ line says"
            raise UsageError(cause, hint=_MAKE_AGAIN)
        elif line.strip() and not line.startswith("\\"):
            is_after_hunk = False


def _change(file: unidiff.PatchedFile, shown: str) -> FileChange:
    hunks, header = tuple(map(_hunk, file)), str(file.patch_info or "")
    is_git = header.startswith("diff --git ")
    is_new = _is_absent(file.source_file, file.source_timestamp, hunks, "-")
    is_deleted = _is_absent(file.target_file, file.target_timestamp, hunks, "+")
    named = file.source_file if is_deleted else file.target_file
    if file.is_binary_file:
        hint = "a diff changes only text; leave out __pycache__, and drop other files with `remove`"
        raise UsageError(f"{shown} changes the binary file {named}", hint=hint)
    if file.target_mode and file.target_mode not in _MODES:
        cause = f"{shown} makes {named} a link or a submodule"
        raise UsageError(cause, hint="a wheel holds only plain files")
    if is_git and "\ncopy from " in header:
        raise UsageError(f"{shown} copies a file to {named}", hint="make it with --no-renames")
    if (is_new and is_deleted) or not (hunks or is_git):
        raise UsageError(f"{shown} has no hunk for {named}", hint=_MAKE_AGAIN)
    sets_mode = file.target_mode != file.source_mode
    return FileChange(
        old=None if is_new else _path(file.source_file, shown),
        new=None if is_deleted else _path(file.target_file, shown),
        hunks=hunks,
        is_rename=is_git and "\nrename from " in header,
        is_executable=_MODES.get(file.target_mode or "") if sets_mode else None,
    )


def _hunk(hunk: unidiff.Hunk) -> Hunk:
    lines: list[tuple[str, bytes]] = []
    for line in hunk:
        if line.line_type == "\\" and lines:
            lines[-1] = lines[-1][0], lines[-1][1].removesuffix(b"\n")
        elif line.line_type in (" ", "-", "+"):
            lines.append((line.line_type, line.value.encode("utf-8", "surrogateescape")))
    # A hunk without old lines is numbered by the line before it.
    return Hunk(max(hunk.source_start - bool(hunk.source_length), 0), tuple(lines))


def _is_absent(name: str, time: str | None, hunks: Sequence[Hunk], mark: str) -> bool:
    """Whether one side of a change stands for no file."""
    is_empty = not any(hunk.side(mark) for hunk in hunks)
    return name == _NOWHERE or (is_empty and bool(_EPOCH.match(time or "")))


def _path(written: str, shown: str) -> str:
    """Return a path without its first part, or raise UsageError unless it stays in the wheel."""
    name = written
    if re.fullmatch(r'"([^\\"]|\\[\\"abfnrtv]|\\[0-3][0-7]{2})*"', name):  # as in C
        quoted = name[1:-1].encode("utf-8", "surrogateescape")
        name = codecs.decode(quoted, "unicode_escape").encode("latin-1").decode("utf-8", "replace")
    parts = [part for part in name.split("/")[1:] if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        cause = f"{shown}: {written} leads out of the wheel"
    elif not parts or not name.isprintable() or "\\" in name or "\ufffd" in name:
        cause = f"{shown}: {written} is no path in a wheel, after its first part"
    else:
        return "/".join(parts)
    raise UsageError(cause, hint="write paths from the wheel's root, as in a/torch/version.py")


def apply(hunks: Sequence[Hunk], content: bytes) -> bytes:
    """Return a file's content after these hunks. Raises Mismatch."""
    lines = io.BytesIO(content).readlines()
    plain = [line[:-2] + b"\n" if line.endswith(b"\r\n") else line for line in lines]
    newline = b"\r\n" if lines and lines[0].endswith(b"\r\n") else b"\n"
    result: list[bytes] = []
    done = shift = 0
    for hunk in hunks:
        old = hunk.side("-")
        for at in _places(hunk, len(lines), hunk.start + shift, done):
            if plain[at : at + 1] == old[:1] and plain[at : at + len(old)] == old:
                break
        else:
            raise Mismatch(hunk)
        shift = at - hunk.start
        for mark, line in hunk.lines:
            if mark != " ":
                result += lines[done:at]
                done = at + (mark == "-")
            if mark == "+":
                result.append(line.replace(b"\n", newline))
            else:
                at += 1
    return b"".join(result + lines[done:])


def _places(hunk: Hunk, length: int, expected: int, first: int) -> Iterator[int]:
    """Yield where a hunk may start in a file of `length` lines, the nearest place first.

    With less context on one side than on the other, it was cut off by that end of the file.
    """
    before, after = hunk.context
    last = length - len(hunk.side("-"))
    if before < after and hunk.start == 0:
        last = min(last, 0)
    if after < before or not all(line.endswith(b"\n") for line in hunk.side("+")):
        first = max(first, length - len(hunk.side("-")))
    expected = max(first, min(expected, last))
    for distance in range(last - first + 1):
        for at in (expected + distance, expected - distance) if distance else (expected,):
            if first <= at <= last:
                yield at
