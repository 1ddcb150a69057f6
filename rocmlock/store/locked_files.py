"""Getting the files of an existing lock, by building them again if nothing else has them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from rocmlock import disk
from rocmlock.accelerators.stack import Alias
from rocmlock.build.repack import write_alias
from rocmlock.errors import Blocker, Error
from rocmlock.index.source import Source
from rocmlock.lockfile.lock import BuildInputs, Lock
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import FileId, Record
from rocmlock.project.lines import fragment, git_source, split_git_url
from rocmlock.project.target import Target
from rocmlock.store.examine import examine
from rocmlock.store.store import ArtifactStore
from rocmlock.threads import gather
from rocmlock.wheel.artifact import BUILT, Artifact

if TYPE_CHECKING:
    from rocmlock.build.runner import BuildRunner

_HINT = "name the mirror that holds it with --mirror, or run `rocmlock lock --build`"


class LockedFiles:
    """The files of one lock. `runner` is called only if one has to be built again."""

    def __init__(
        self, target: Target, lock: Lock, store: ArtifactStore, runner: Callable[[], "BuildRunner"]
    ) -> None:
        self._target, self._lock, self._store, self._runner = target, lock, store, runner

    @property
    def mirror(self) -> Mirror:
        return self._store.mirror

    def local_copy(self, file: Artifact) -> Path:
        """Return a checked copy: from the mirror, from upstream, or built again."""
        return self._store.local_copy(file, self._rebuild)

    def record(self, file: Artifact) -> Record:
        """Return the mirror's record of a file, or make one if a read-only mirror has none."""
        record = self.mirror.record(file.source, file.name, FileId.of(file))
        return record or examine(self.local_copy(file), file)

    def restore(self, at_hand: Callable[[Artifact], Path | None] = lambda _: None) -> None:
        """Put into the mirror every file and record that it lacks.

        `at_hand` returns a checked copy that needs no download, if there is one.
        """
        mirror = self.mirror
        mirror.transaction()  # only now is it certain that gc will not take what is there

        def restore_one(file: Artifact) -> None:
            path = at_hand(file) or self.local_copy(file)
            if mirror.lacks([file]):
                self._store.add_copy(path, file)

        lacking = mirror.lacks(self._lock.files)
        gather(restore_one, [file for file in lacking if file.source != BUILT])
        for file in mirror.lacks(lacking):
            restore_one(file)

    def _rebuild(self, file: Artifact) -> Path:
        mirror = self.mirror
        with disk.scratch_folder() as scratch:
            path = self._make(file, scratch)
            if (sha256 := disk.sha256_of(path)) != file.sha256:
                raise Error(
                    f"{file.filename} is not in the mirror, and making it again gave other bytes",
                    f"locked sha256 {file.sha256}",
                    f"made   sha256 {sha256}",
                    hint=_HINT,
                )
            if mirror.is_writable():
                self._store.add_copy(path, file, repair=True)
            with disk.draft_in(mirror.cache.incoming) as draft:
                disk.link_or_copy(path, draft)
                return mirror.cache.keep(draft, FileId.of(file))

    def _make(self, file: Artifact, scratch: Path) -> Path:
        """Make an alias, a git archive or a pure wheel. A compiled wheel would not be the same."""
        packages = (p for p in self._lock.packages if file in (p.file, p.upstream_file))
        package = next(packages, None)
        if package and package.alias_of and (real := self._lock.package(package.alias_of)):
            alias = Alias(file.name, Version(file.version), real.name, Version(real.file.version))
            return write_alias(alias, scratch)
        if package and (build := package.build):
            source, entry = self._source_of(build), self._target.builds.get(build.source.name)
            if source and build.commit and file == build.source:
                return self._runner().checkout(source, build.commit).archive(file.name, scratch)
            if file == package.file and file.is_pure and not (entry and entry.is_native):
                return self._build(build, source, scratch)
        raise Error(f"{file} was compiled, and is not in the mirror", hint=_HINT)

    def _source_of(self, build: BuildInputs) -> Source | None:
        """Return the repository or archive of a build, with its login if the settings have one."""
        entry = self._target.builds.get(build.source.name)
        if entry and entry.git:
            return git_source(entry.git, entry.rev, entry.subdirectory)
        if not build.origin:
            return None
        subdirectory = fragment(build.origin, "subdirectory")
        # The settings do not name a source that another source required.
        return self._target.source_labelled(build.origin) or git_source(
            *split_git_url(build.origin), subdirectory
        )

    def _build(self, build: BuildInputs, source: Source | None, scratch: Path) -> Path:
        runner = self._runner()
        try:
            tree = runner.unpack(build, source, self.local_copy, scratch)
        except Blocker:  # the repository is out of reach, and its archive may give the same wheel
            tree = runner.unpack(build, None, self.local_copy, scratch)
        tree /= source.subdirectory if source else ""
        return runner.build(self._target, build, tree, self.local_copy, scratch)[0]
