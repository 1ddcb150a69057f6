"""`.rocmlock/TARGET/base.tar`: the locked base image, for `docker load`."""

from contextlib import suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.lockfile.base_image import LockedBase
from rocmlock.lockfile.lock import Lock
from rocmlock.project.project import BASE_ARCHIVE
from rocmlock.store.locks import LockStore


def fetch_base(lock: Lock, work: Path, store: LockStore) -> Path | None:
    """Make `work` hold the archive of a lock's base, or none. Return it if it had to be written."""
    path, base = work / BASE_ARCHIVE, LockedBase.of(lock)
    state = path.with_suffix(".state")
    if not (base or state.exists()):
        return None
    with disk.taking_turns(work / "fetching", store.reporter):
        if not base:
            path.unlink(missing_ok=True)
            state.unlink(missing_ok=True)
            return None
        with suppress(FileNotFoundError):
            if state.read_bytes() == _fingerprint(base, path):
                return None
        # A fixed name, so that a killed command leaves at most one of these large files.
        draft = path.with_suffix(".part")
        try:
            with disk.writing_in(work), draft.open("wb") as stream:
                store.base_images.write_archive(base, stream)
            disk.flush(draft)
            disk.write_atomically(state, _fingerprint(base, draft), durable=False)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return path


def _fingerprint(base: LockedBase, path: Path) -> bytes:
    found = path.stat()
    return f"{base.digest} {found.st_ino} {found.st_size} {found.st_mtime_ns}".encode()
