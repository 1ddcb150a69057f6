"""Reading a bundle into a mirror. Its files wait in `incoming/` until all of it is checked."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from rocmlock import disk
from rocmlock.bundle.format import SETTINGS, SIGNED, Member, Opened, damaged, reading
from rocmlock.bundle.portable_settings import PortableSettings
from rocmlock.bundle.signing import AllowedSigners
from rocmlock.errors import Error
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout, records
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import BuildCacheEntry, FileId, Record
from rocmlock.project.project import LOCKS
from rocmlock.threads import gather


@contextmanager
def open_bundle(
    stream: IO[bytes], mirror: Mirror, signers: AllowedSigners | None
) -> Iterator["IncomingBundle"]:
    """Read a bundle as far as its locks and settings. On leaving, files still waiting go."""
    with reading(stream, signers) as opened, ExitStack() as cleanup:
        bundle = IncomingBundle(opened, mirror, cleanup)
        bundle.read_documents()
        yield bundle


class IncomingBundle:
    """A bundle on its way in: `read_documents`, then `read_files`, then `add_to_mirror`."""

    def __init__(self, opened: Opened, mirror: Mirror, cleanup: ExitStack) -> None:
        manifest, self.signer, self._members = opened
        self.is_signed = manifest.format >= SIGNED
        self.project, self.created = manifest.project, manifest.created
        self._manifest = manifest
        self._mirror, self._cleanup = mirror, cleanup
        self._documents: dict[str, bytes] = {}
        self._waiting: dict[FileId, Path] = {}
        self._records: dict[str, Record] = {}
        self.locks: list[Lock] = []
        self.settings: PortableSettings | None = None

    def read_documents(self) -> None:
        """Read and check the locks, records and settings, which come before the files."""
        manifest = self._manifest
        self._require_left_out()
        count = sum(not layout.FILE.fullmatch(name) for name in manifest.members)
        while len(self._documents) < count:
            self._take(next(self._members))
        self.locks = [self._checked_lock(target) for target in manifest.targets]
        keys = {layout.record_key_of(file) for lock in self.locks for file in lock.files}
        self._records = {key: self._checked_record(key) for key in sorted(keys)}
        self.settings = self._checked_settings()

    def read_files(self) -> None:
        """Read and check the rest of the bundle."""
        for member in self._members:
            self._take(member)

    def add_to_mirror(self) -> None:
        """Mirror all that the locks need, so that they are ready to be published."""
        mirror = self._mirror
        mirror.transaction()
        self._require_left_out()  # only under a lease is it certain that gc leaves them
        for file, path in self._waiting.items():
            mirror.transaction().add_file(path, file)
        for key, record in self._records.items():
            if self._is_better(record, key):
                mirror.transaction().add_record(record)
        for package in (package for lock in self.locks for package in lock.packages):
            if build := package.build:
                entry = BuildCacheEntry(
                    wheel=package.file,
                    borrows=build.borrows,
                    compiler=build.compiler,
                    glibc=build.glibc,
                )
                mirror.transaction().add_build(build.key, entry)

    def _is_better(self, record: Record, key: str) -> bool:
        """Whether the mirror's own record is missing or damaged, or less sure than this one."""
        with suppress(Damaged):
            if present := self._mirror.record_at(key):
                return record.checked and not present.checked
        return True

    def _require_left_out(self) -> None:
        left_out, mirror = self._manifest.left_out, self._mirror
        present = gather(mirror.has_file, left_out)
        if missing := [file for file, ok in zip(left_out, present, strict=True) if not ok]:
            raise Error(
                f"this bundle leaves out files that {mirror.location} does not have",
                *sorted(file.filename for file in missing),
                hint="first import the bundles before it, or get a full one;\n"
                f"it was created with --since {self._manifest.since}",
            )

    def _take(self, member: Member) -> None:
        if not (match := layout.FILE.fullmatch(member.name)):
            self._documents[member.name] = member.read()
            return
        if self._manifest.members[member.name] != match["sha256"]:
            raise damaged(f"{member.name} does not have its hash")
        file, incoming = layout.file_in(match), self._incoming
        with self._mirror.reporter.transfer("importing", file.filename, member.size) as advance:
            if not self._mirror.needs_copy(file, member.size):  # then it need take up no disk
                member.copy_to(lambda _: None, advance)
                return
            self._waiting[file] = self._cleanup.enter_context(disk.draft_in(incoming))
            with self._waiting[file].open("wb") as copy:
                member.copy_to(copy.write, advance)

    @cached_property
    def _incoming(self) -> Path:
        """The folder where files wait. A bundle that fails its checks creates no mirror."""
        return self._cleanup.enter_context(self._mirror.trial_incoming())

    def _checked_lock(self, target: str) -> Lock:
        name = f"{LOCKS}/{target}/{folder.PYLOCK}"
        if name not in self._documents:
            raise damaged(f"it lacks {name!r}")
        lock = formats.parse(self._documents[name].decode(), name)
        left_out = set(map(FileId.of, self._manifest.left_out))
        for file in lock.files:
            is_carried = layout.file_key(FileId.of(file)) in self._manifest.members
            has_record = layout.record_key_of(file) in self._documents
            if not has_record or not (is_carried or FileId.of(file) in left_out):
                raise damaged(f"it lacks {file.filename}")
        return lock

    def _checked_record(self, key: str) -> Record:
        record = records.decode(self._documents[key], Record)
        if not record or layout.record_key_of(record.file) != key:
            raise damaged(f"{key} is not the record of that file")
        return record

    def _checked_settings(self) -> PortableSettings | None:
        if not (name := self._manifest.settings):
            return None
        files = {
            key.removeprefix(SETTINGS): data
            for key, data in self._documents.items()
            if key.startswith(SETTINGS)
        }
        if name not in files:
            raise damaged(f"it lacks {name!r}")
        return PortableSettings(name=name, files=files, not_carried=self._manifest.not_carried)
