"""`mirror copy`: add to one mirror whatever another has and it lacks."""

from dataclasses import dataclass

from rocmlock import disk
from rocmlock.mirror import layout
from rocmlock.mirror.layout import FileId
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.store import Entry, Missing, read
from rocmlock.threads import gather


@dataclass(frozen=True)
class Copied:
    files: int
    size: int
    locks: int


def copy(source: Mirror, destination: Mirror) -> Copied:
    source.require_existing()
    # Listed against the order of writing and copied with it, so that nothing copied dangles.
    sections = [source.entries(prefix, pattern) for prefix, pattern in reversed(layout.SECTIONS)]
    destination.begin_writing()
    files, locks = [], 0

    def copy_entry(entry: Entry) -> None:
        try:
            if match := layout.FILE.fullmatch(entry.key):
                _copy_file(source, destination, FileId.in_key(match), entry.size)
            else:
                destination.store.write(entry.key, read(source.store, entry.key), replace=False)
        except Missing:
            raise Damaged(entry.key, source.location) from None

    for (prefix, pattern), listed in zip(layout.SECTIONS, reversed(sections), strict=True):
        present = {entry.key for entry in destination.store.list(prefix)}
        lacking = [entry for _, entry in listed if entry.key not in present]
        gather(copy_entry, lacking, 4)
        files += lacking if pattern is layout.FILE else []
        locks += len(lacking) if pattern is layout.LOCK else 0
    return Copied(len(files), sum(entry.size for entry in files), locks)


def _copy_file(source: Mirror, destination: Mirror, file: FileId, size: int) -> None:
    """Real bytes, never a hard link: a second copy must not share the first one's damage."""
    with disk.draft_in(destination.incoming) as draft:
        with draft.open("wb") as copied:
            if not source.stream(file, size, copied.write, "copying"):
                raise Damaged(file.filename, source.location)
        destination.store.upload(file.key, draft, lambda _: None)
