"""Adding to one mirror whatever another has and it lacks."""

from dataclasses import dataclass

from rocmlock import disk
from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Entry, Missing, read
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import FileId
from rocmlock.threads import gather


@dataclass(frozen=True)
class Copied:
    files: int
    size: int
    locks: int


def copy(source: Mirror, destination: Mirror) -> Copied:
    """Copy every object that the destination lacks, checking each file's hash on the way."""
    source.require_existing()
    # Listing in the reverse of the order of writing means that whatever a listed object refers to
    # is listed too, even while someone writes to the source.
    sections = [source.entries(prefix, pattern) for prefix, pattern in reversed(layout.SECTIONS)]
    destination.transaction()
    files, locks = [], 0

    def copy_entry(entry: Entry) -> None:
        try:
            if match := layout.FILE.fullmatch(entry.key):
                _copy_file(source, destination, layout.file_in(match), entry.size)
            else:
                destination.backend.write(entry.key, read(source.backend, entry.key), replace=False)
        except Missing:
            raise Damaged(entry.key, source.location) from None

    for (prefix, pattern), listed in zip(layout.SECTIONS, reversed(sections), strict=True):
        present = {entry.key for entry in destination.backend.list(prefix)}
        lacking = [entry for _, entry in listed if entry.key not in present]
        gather(copy_entry, lacking, 4)
        if pattern is layout.FILE:
            files = lacking
        elif pattern is layout.LOCK:
            locks = len(lacking)
    return Copied(len(files), sum(entry.size for entry in files), locks)


def _copy_file(source: Mirror, destination: Mirror, file: FileId, size: int) -> None:
    """Copy a file's bytes. A hard link would share any later damage with the source."""
    with disk.draft_in(destination.transaction().incoming) as draft:
        with draft.open("wb") as copied:
            if not source.stream(file, size, copied.write, "copying"):
                raise Damaged(file.filename, source.location)
        destination.backend.upload(layout.file_key(file), draft, lambda _: None)
