"""Changing and dropping a wheel's files, and writing the result with a RECORD to match."""

import base64
import csv
import hashlib
import io
import re
import stat
import zipfile
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from rocmlock import limits
from rocmlock.errors import Error, suggest
from rocmlock.wheel import unified_diff
from rocmlock.wheel.archive import member_chunks
from rocmlock.wheel.splice import NewMember, splice
from rocmlock.wheel.unified_diff import FileChange, Mismatch

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_RECORD_HASH = re.compile(r"sha(256|384|512)=[\w-]{43,}")
_REFRESH = "make the diff again from this wheel, or delete the patch if it has done its job"


class Misfit(Error):
    """A diff or a glob does not fit a wheel."""


class WheelEdit:
    """An open wheel, with changes that are held in memory until it is written."""

    def __init__(self, wheel: zipfile.ZipFile) -> None:
        self._wheel = wheel
        self._members = {m.filename: m for m in wheel.filelist if not m.is_dir()}
        #: None for a file that goes.
        self._changed: dict[str, NewMember | None] = {}
        self._dist_info = next(filter(_METADATA.fullmatch, self._members)).partition("/")[0]

    @property
    def touched(self) -> list[str]:
        """The paths that were added, changed or dropped."""
        return sorted(self._changed)

    def apply(self, change: FileChange) -> None:
        """Make one change of a diff. Raises Misfit."""
        source, path = change.old, change.new
        if source and path and not change.is_rename:
            source = path = source if self._has(source) and not self._has(path) else path
            if not self._has(path) and [hunk.side("-") for hunk in change.hunks] == [[]]:
                source = None  # not every tool marks a new file
        for one in filter(None, (source, path)):
            self._require_editable(one)
        if path and path != source:
            self._require_vacant(path)
        old = self._read(source) if source else NewMember(b"")
        content = _patched(source or path or "", old.content, change)
        if content and not path:
            raise Misfit(f"{source} has more lines than the diff deletes", hint=_REFRESH)
        if source:
            self._set(source, None)
        if path:
            mode = old.is_executable if change.is_executable is None else change.is_executable
            self._set(path, NewMember(content, mode))

    def remove(self, glob: str) -> None:
        """Drop the files that a glob matches, and all in the folders that it matches."""
        parts, paths = glob.split("/"), self._paths()
        if not (found := [path for path in paths if _matches(parts, path.split("/"))]):
            otherwise = "a glob starts at the wheel's root, and only ** crosses folders"
            near = [path for path in paths if fnmatchcase(path.rpartition("/")[2], parts[-1])]
            hint = f"did you mean `{near[0]}`? {otherwise}" if near else otherwise
            raise Misfit(f"`{glob}` matches no file", hint=f"correct or delete it;\n{hint}")
        for path in found:
            self._require_editable(path)
            self._set(path, None)

    def write(self, path: Path) -> str:
        """Write the wheel, with the same bytes on every machine, and return its sha256."""
        record = f"{self._dist_info}/RECORD"
        # A signature is for the old RECORD. A folder's entry could leave an empty package behind.
        without = {*self._changed, record, f"{record}.jws", f"{record}.p7s"}
        gone = (name for name, member in self._changed.items() if not member)
        without |= {f"{folder}/" for name in gone for folder in PurePosixPath(name).parents}
        new = {name: member for name in self.touched if (member := self._changed[name])}

        text, listed = io.StringIO(), self._listed_hashes(record)
        rows = csv.writer(text, lineterminator="\n")
        for name, kept in self._members.items():
            if name not in without:
                digest = listed.get((name, str(kept.file_size)))
                digest = digest or record_hash(member_chunks(self._wheel, kept))
                rows.writerow([name, digest, kept.file_size])
        for name, added in new.items():
            rows.writerow([name, record_hash([added.content]), len(added.content)])
        rows.writerow([record, "", ""])
        new[record] = NewMember(text.getvalue().encode())
        return splice(self._wheel, without, new, path)

    def _listed_hashes(self, record: str) -> dict[tuple[str, str], str]:
        """Return the hashes in the old RECORD by path and size, to spare unpacking those files."""
        if record not in self._members:
            return {}
        limits.DOCUMENT.check(self._members[record].file_size, record)
        text = io.StringIO(self._wheel.read(record).decode("utf-8", "replace"), newline="")
        try:
            rows = [row for row in csv.reader(text) if len(row) == 3]
        except csv.Error:
            return {}
        return {
            (name, size): digest for name, digest, size in rows if _RECORD_HASH.fullmatch(digest)
        }

    def _has(self, path: str) -> bool:
        return self._changed.get(path, self._members.get(path)) is not None

    def _paths(self) -> list[str]:
        return list(filter(self._has, self._members | self._changed))

    def _read(self, path: str) -> NewMember:
        if not self._has(path):
            raise Misfit(f"the wheel has no {path}", hint=self._hint_for_missing(path))
        return self._changed.get(path) or self._original(path)

    def _original(self, path: str) -> NewMember:
        member = self._members[path]
        held = sum(len(one.content) for one in self._changed.values() if one)
        limits.PATCHED.check(held + member.file_size, f"the text to patch, with {path},")
        return NewMember(self._wheel.read(member), bool(member.external_attr >> 16 & stat.S_IXUSR))

    def _set(self, path: str, member: NewMember | None) -> None:
        """Note a file's new state. One that is as it was at first does not count as touched."""
        self._changed.pop(path, None)
        if path not in self._members:
            is_as_before = member is None
        else:
            is_as_before = member is not None and member == self._original(path)
        if not is_as_before:
            self._changed[path] = member

    def _hint_for_missing(self, path: str) -> str:
        paths = self._paths()
        for other in paths:
            if other.endswith(f"/{path}") or path.endswith(f"/{other}"):
                return f"paths lose their first part, as with -p1; write a/{other} and b/{other}"
        name = path.rpartition("/")[2]
        return suggest(path, (other for other in paths if other.endswith(f"/{name}")), _REFRESH)

    def _require_editable(self, path: str) -> None:
        top, _, rest = path.partition("/")
        is_fixed = rest in ("METADATA", "WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s")
        if top.endswith(".dist-info") and (is_fixed or top != self._dist_info):
            hint = "leave it out; to change a package's dependencies, use `overrides` or `exclude`"
            raise Misfit(f"{path} cannot be patched", hint=hint)

    def _require_vacant(self, path: str) -> None:
        for other in self._paths():
            if other == path or other.startswith(f"{path}/") or path.startswith(f"{other}/"):
                raise Misfit(f"it adds {path}, and the wheel has {other} already", hint=_REFRESH)


def _patched(path: str, content: bytes, change: FileChange) -> bytes:
    if content and not all(hunk.side("-") for hunk in change.hunks):
        cause = f"a hunk for {path} has no context, so nothing shows where it belongs"
        raise Misfit(cause, hint="make the diff again, without -U0")
    try:
        return unified_diff.apply(change.hunks, content)
    except Mismatch as mismatch:
        cause = f"{path} does not have the lines of the hunk at line {mismatch.hunk.start + 1}"
    try:
        unified_diff.apply([hunk.reversed() for hunk in change.hunks], content)
    except Mismatch:
        raise Misfit(cause, hint=_REFRESH) from None
    hint = "delete that part of the diff or, if it is the only one, the patch"
    raise Misfit(f"{path} has this change already", hint=hint)


def _matches(glob: Sequence[str], path: Sequence[str]) -> bool:
    """Whether the parts of a glob match those of a path, or of a folder above it."""
    if not glob or not path:
        return not glob
    if glob[0] == "**":
        return any(_matches(glob[1:], path[start:]) for start in range(len(path)))
    return fnmatchcase(path[0], glob[0]) and _matches(glob[1:], path[1:])


def record_hash(chunks: Iterable[bytes]) -> str:
    """Return the hash of a file's bytes, as RECORD spells it."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
