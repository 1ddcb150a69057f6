"""`mirror verify`: check the mirror, and tell it where to find good copies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from rocmlock import disk
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile import folder
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.verify import Report, Verification
from rocmlock.operations.factories import OpenFiles
from rocmlock.project.project import Project
from rocmlock.store.examine import examine
from rocmlock.store.store import ArtifactStore
from rocmlock.wheel.artifact import Artifact


def verify(
    project: Project | None, store: ArtifactStore, others: Sequence[Mirror], open_files: OpenFiles
) -> Report:
    """Verify the store's mirror, repairing from `others`, the project's files, or upstream."""
    locks = folder.read_locks(project.locks) if project else {}

    def places_to_look(file: Artifact) -> Iterator[Callable[[], Path | None]]:
        for mirror in (store.mirror, *others):
            yield partial(mirror.local_copy, file)
        for target in project.targets if project else ():
            lock = locks.get(target.name)
            if project and lock and file.sha256 in {locked.sha256 for locked in lock.files}:
                yield partial(WheelFolder(project.work_folder(target)).find, file)
                yield partial(open_files(target, lock).local_copy, file)
                return
        yield partial(store.download_locked, file)

    def restore(file: Artifact) -> bool:
        for find_copy in places_to_look(file):
            with suppress(Error):
                if (path := find_copy()) and disk.sha256_of(path) == file.sha256:
                    store.add_copy(path, file)
                    return True
        return False

    verification = Verification(store.mirror, list(locks.values()), others, examine)
    for lost in verification.check():
        if restore(lost):
            verification.note_restored(lost)
    return verification.report()
