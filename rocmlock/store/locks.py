"""A lock's files: getting them verified, restoring them to the mirror, and publishing the lock."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from rocmlock import disk
from rocmlock.accelerators.stack import Alias
from rocmlock.build.environment import BuildEnvironment, SourceTree
from rocmlock.build.host import BuildHost
from rocmlock.build.repack import write_alias
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Blocker, Error
from rocmlock.index.source import Source
from rocmlock.lockfile import formats
from rocmlock.lockfile.base_image import LockedBase
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import PATCHED, BuildInputs, Lock, Patched, PatchInputs
from rocmlock.mirror.examine import examine
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import FileId, Record
from rocmlock.progress import Reporter
from rocmlock.project.lines import fragment, git_source, split_git_url
from rocmlock.project.target import Target
from rocmlock.store.derive import derive
from rocmlock.store.files import FileStore
from rocmlock.store.pythons import python_for_builds
from rocmlock.threads import gather
from rocmlock.wheel.archive import unpack_source
from rocmlock.wheel.artifact import BUILT, Artifact

if TYPE_CHECKING:
    from rocmlock.store.base_images import BaseImages

_HINT = "name the mirror that holds it with --mirror, or run `rocmlock lock --build`"
_MADE_HERE = (BUILT, PATCHED)
#: A claim that is younger is left as it is, so that many jobs at once write nothing.
_CLAIM_STANDS_SECONDS = 3600


class LockStore:
    """Answers for every file of a lock. The `targets` tell how to build a lost one again."""

    def __init__(
        self, files: FileStore, host: BuildHost, targets: Sequence[Target], reporter: Reporter
    ) -> None:
        self.files, self._host, self.reporter = files, host, reporter
        self._targets = {target.name: target for target in targets}

    @property
    def mirror(self) -> Mirror:
        return self.files.mirror

    @property
    def base_images(self) -> "BaseImages":
        from rocmlock.store.base_images import BaseImages  # slow to import, and seldom needed

        return BaseImages(self.files, self._host.scratch, self.reporter)

    def verified_copy(self, lock: Lock, file: Artifact) -> Path:
        """Return a copy with the locked hash: from the mirror, from upstream, or built again."""
        if file.source not in _MADE_HERE:
            return self.files.local_copy(file)
        if path := self.files.mirrored_copy(file):
            return path
        with self.files.loss_explained(file):
            return self._rebuild(lock, file)

    def fill(self, folder: WheelFolder, lock: Lock, wheels: Sequence[Artifact]) -> None:
        """Put verified copies of these wheels into a folder. If it has them, nothing is opened."""
        # The largest wheel takes longest to hash, so it starts first.
        if not (lacking := sorted(folder.lacks(wheels), key=lambda wheel: -wheel.size)):
            return
        gather(lambda wheel: folder.put(wheel, self.verified_copy(lock, wheel)), lacking)
        if not self.mirror.exists and self.mirror.was_absent:
            location = self.mirror.location
            self.reporter.warn(f"there is no mirror at {location}, so nothing was mirrored")

    def record(self, lock: Lock, file: Artifact) -> Record:
        """Return the mirror's record of a file, or make one if a read-only mirror has none."""
        record = self.mirror.record(file.source, file.name, FileId.of(file))
        return record or examine(self.verified_copy(lock, file), file)

    def publish(
        self,
        locks: Sequence[Lock],
        project: str,
        *,
        replacing: Mapping[str, Lock] | None = None,
        restoring: Mapping[str, Lock] | None = None,
    ) -> None:
        """Restore all the files of these locks, and only then claim each lock for a project.

        By target, `replacing` has the locks that they take over from, and `restoring` those that a
        rollback brings them back for.
        """
        for lock in locks:
            self._restore(lock)
        for lock in locks:
            replaces, restores = ((old or {}).get(lock.target) for old in (replacing, restoring))
            self.mirror.transaction().publish(lock, project, replaces=replaces, restores=restores)

    def keep(self, lock: Lock, project: str) -> None:
        """Make sure that the mirror holds an existing lock. A read-only one needs its files."""
        mirror = self.mirror
        if not mirror.lacks(lock.files):
            if mirror.is_published(lock, project) or not mirror.is_writable():
                return
        self.publish([lock], project)

    def renew_claim(self, lock: Lock, project: str, fetched: WheelFolder) -> None:
        """Tell a writable mirror that a project uses a lock, so that gc in any clone keeps it.

        The wheels are at hand by now, so a mirror that cannot be told is no failure.
        """
        try:
            mirror = self.mirror
            if mirror.exists and not self._was_just_claimed(lock, project) and mirror.is_writable():
                self._restore(lock, fetched)
                mirror.transaction().publish(lock, project)
        except (Error, OSError) as failure:
            failed = f"cannot tell the mirror to keep {lock.target} through gc"
            self.reporter.warn(f"{failed}: {failure}")

    def _was_just_claimed(self, lock: Lock, project: str) -> bool:
        claim = self.mirror.claim(formats.id_of(lock), project)
        return bool(
            claim and not claim.retired and time.time() - claim.mirrored < _CLAIM_STANDS_SECONDS
        )

    def _restore(self, lock: Lock, fetched: WheelFolder | None = None) -> None:
        """Put into the mirror every file and record that it lacks, sources before their builds."""
        mirror = self.mirror
        mirror.transaction()  # only now is it certain that gc will not take what is there

        def restore_one(file: Artifact) -> None:
            path = (fetched and fetched.find(file)) or self.verified_copy(lock, file)
            if mirror.lacks([file]):
                self.files.add_copy(path, file)

        lacking = mirror.lacks(lock.files)
        gather(restore_one, [file for file in lacking if file.source not in _MADE_HERE])
        for file in mirror.lacks(lacking):
            restore_one(file)

    def _rebuild(self, lock: Lock, file: Artifact) -> Path:
        mirror = self.mirror
        with self._host.scratch.folder() as folder:
            path = self._make(lock, file, folder)
            if (sha256 := disk.sha256_of(path)) != file.sha256:
                raise Error(
                    f"{file.filename} is not in the mirror, and making it again gave other bytes",
                    f"locked sha256 {file.sha256}",
                    f"made   sha256 {sha256}",
                    hint=_HINT,
                )
            if mirror.is_writable():
                self.files.add_copy(path, file, repair=True)
            with disk.draft_in(mirror.cache.incoming) as draft:
                disk.link_or_copy(path, draft)
                return mirror.cache.keep(draft, FileId.of(file))

    def _make(self, lock: Lock, file: Artifact, folder: Path) -> Path:
        """Make an alias, a git archive or a wheel. A native build waits for `lock --build`."""
        if (base := LockedBase.of(lock)) and file == base.contents:
            (folder / file.filename).write_bytes(self.base_images.read_again(base).encode())
            return folder / file.filename
        holders = (p for p in lock.packages if file in (p.file, p.original, p.upstream_file))
        package = next(holders, None)
        if package and package.patched and file == package.file:
            return self._patch_again(lock, package.patched, folder / file.filename)
        if package and package.alias_of and (real := lock.package(package.alias_of)):
            alias = Alias(file.name, Version(file.version), real.name, Version(real.file.version))
            return write_alias(alias, folder)
        if package and (build := package.build) and (target := self._targets.get(lock.target)):
            source, entry = _source_of(target, build), target.builds.get(build.source.name)
            if source and build.commit and file == build.source:
                return self._host.checkout(source, build.commit).archive(file.name, folder)
            if file == package.original and not (entry and entry.is_native):
                tree = self._source_tree(lock, build, source, folder / "source")
                self.reporter.say(f"building {build}")
                python = python_for_builds(LockedPython.of(lock), self.files, self._host)
                environment = BuildEnvironment(self._host, target, tree, folder, python)
                tools = {file.name: file for file in (*lock.closure(build.borrows), *build.tools)}
                environment.install({t: self.verified_copy(lock, t) for t in tools.values()})
                environment.requirements()  # as in the first build, where it may have left files
                return environment.build_wheel()
        raise Error(f"{file} was compiled, and is not in the mirror", hint=_HINT)

    def _patch_again(self, lock: Lock, patched: Patched, path: Path) -> Path:
        original = patched.original
        known = {PatchInputs.of(p): p for target in self._targets.values() for p in target.patches}
        if not known.keys() >= set(patched.patches):
            raise Error(
                f"the patched {original} is not in the mirror, and its patches have changed",
                *(f"it {step}" for step in patched.steps),
                hint="name the mirror that holds it with --mirror, or run `rocmlock lock`",
            )
        source = self.verified_copy(lock, original)
        self.reporter.say(f"patching {original}")
        derive(source, original, [known[patch] for patch in patched.patches], path)
        return path

    def _source_tree(
        self, lock: Lock, build: BuildInputs, source: Source | None, path: Path
    ) -> SourceTree:
        """Check out a build's repository or, if that is out of reach, unpack its archive."""
        subdirectory = source.subdirectory if source else ""
        if source and build.commit:
            with suppress(Blocker):
                tree = self._host.checkout(source, build.commit).copy_to(path)
                return SourceTree.of(build, tree, subdirectory)
        tree = unpack_source(self.verified_copy(lock, build.source), build.source.filename, path)
        return SourceTree.of(build, tree, subdirectory)


def _source_of(target: Target, build: BuildInputs) -> Source | None:
    """Return the repository or archive of a build, with its login if the settings have one."""
    entry = target.builds.get(build.source.name)
    if entry and entry.git:
        return git_source(entry.git, entry.rev, entry.subdirectory)
    if not build.origin:
        return None
    subdirectory = fragment(build.origin, "subdirectory")
    # The settings do not name a source that another source required.
    return target.source_labelled(build.origin) or git_source(
        *split_git_url(build.origin), subdirectory
    )
