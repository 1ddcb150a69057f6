"""Keeping a finished download until the mirror has it, so that a failed upload loses nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock import disk
from rocmlock.index.candidate import Candidate
from rocmlock.mirror import records
from rocmlock.mirror.records import Record

if TYPE_CHECKING:
    from rocmlock.store.upstream import Upstream


@contextmanager
def kept_download(upstream: "Upstream", candidate: Candidate, path: Path) -> Iterator[Record]:
    """Download a file to `path`, unless an earlier run left it there, and yield its record.

    The record stays beside the file until the `with` block succeeds. The caller must have `path`
    to itself.
    """
    saved = path.with_suffix(".record")
    record = _earlier_record(saved, path)
    if not (record and _is_wanted(record, candidate, upstream)):
        with disk.writing_in(path.parent):
            record = upstream.download(candidate, path)
            saved.write_bytes(records.encode(record))
    yield record
    saved.unlink(missing_ok=True)


def _earlier_record(saved: Path, path: Path) -> Record | None:
    """Return the saved record, if the file still has the bytes that it describes."""
    try:
        record = records.decode(saved.read_bytes(), Record)
        is_sound = record and record.checked and disk.sha256_of(path) == record.file.sha256
    except FileNotFoundError:
        return None
    return record if is_sound else None


def _is_wanted(record: Record, candidate: Candidate, upstream: "Upstream") -> bool:
    """Whether a record is of the candidate: by hash, or else by an unchanged validator."""
    if candidate.sha256:
        return candidate.sha256 == record.file.sha256
    if not (candidate.url and record.validator):
        return False
    return upstream.validator(candidate.url) == record.validator
