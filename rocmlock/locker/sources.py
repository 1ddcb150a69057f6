"""Getting the archive that a package is built from."""

from dataclasses import dataclass

from packaging.version import Version

from rocmlock import urls
from rocmlock.build.host import BuildHost
from rocmlock.build.key import SourceArchive
from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.lockfile.lock import Lock, Package, normalised_entry
from rocmlock.mirror.records import Record
from rocmlock.project.lines import git_source
from rocmlock.project.other_tools import earlier_pins
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.store.files import FileStore
from rocmlock.wheel.archive import source_facts
from rocmlock.wheel.artifact import safe_filename


def direct_source(target: Target, name: str) -> Source | None:
    """Return the repository, archive or folder that a package must be built from, if it has one."""
    entry, source = target.builds.get(name), target.sources.get(name)
    if entry and entry.git:
        return git_source(entry.git, entry.rev, entry.subdirectory)
    return source if source and source.is_source_tree else None


@dataclass(frozen=True, kw_only=True)
class SourceFetcher:
    """Stages one target's source archives. A locked one stays unless `upgrades` releases it."""

    target: Target
    previous: Lock | None
    upgrades: UpgradePolicy
    store: FileStore
    host: BuildHost

    def fetch(self, candidate: Candidate) -> SourceArchive:
        """Return the archive of an sdist or of a direct candidate."""
        direct = (
            direct_source(self.target, candidate.name) if candidate.origin == "direct" else None
        )
        if direct is None:
            record = self.store.stage(candidate)
        elif direct.layout == "git":
            record = self._revision(candidate.name, direct)
        else:
            record = self._archive(candidate.name, direct)
        requires = list(record.build_requires)
        if direct and direct.subdirectory:
            path = self.store.local_copy(record.file)
            _, requires = source_facts(path, record.file.filename, direct.subdirectory)
        return SourceArchive(file=record.file, requires=requires, direct=direct)

    def previous_package(self, name: str) -> Package | None:
        """Return what the old lock has for a package, which may go by its address there."""
        if self.previous is None:
            return None
        direct = direct_source(self.target, name)
        return (direct and self.previous.built_from(direct.label)) or self.previous.package(name)

    def _kept(self, name: str, direct: Source) -> Package | None:
        """Return the locked package, if it came from this same source and is to stay."""
        package, entry = self.previous_package(name), self.target.builds.get(name)
        if not self.previous or not package or not package.build:
            return None
        if self.upgrades.upgrades(package.name):
            return None
        if entry and entry.git:
            before, now = self.previous.inputs.builds.get(name, {}), normalised_entry(entry)
            return package if all(before.get(key) == now[key] for key in ("git", "rev")) else None
        sha256 = package.build.source.sha256
        has_same_hash = direct.wanted_sha256 in (None, sha256) and self._has_given_hash(
            name, sha256
        )
        return package if package.build.origin == direct.label and has_same_hash else None

    def _revision(self, name: str, direct: Source) -> Record:
        rev, kept = direct.rev or "HEAD", self._kept(name, direct)
        if kept and kept.build and kept.build.commit:
            if record := self.store.find(Candidate.locked(kept.build.source)):
                if record.file.name == name:
                    return record
            rev = kept.build.commit
        elif self.previous is None and not self.upgrades.upgrades(name):
            rev = earlier_pins(self.target).commit_of(direct) or rev
        with self.host.scratch.folder() as folder:
            archive = self.host.checkout(direct, rev).archive(name, folder)
            return self.store.stage_built(archive, name)

    def _archive(self, name: str, direct: Source) -> Record:
        kept = self._kept(name, direct)
        # A value that is in the file's name must not become part of its name in the mirror.
        named = direct.label if direct.has_variables else direct.url
        candidate = Candidate(
            name=name,
            version=Version("0"),
            filename=safe_filename(urls.last_part(named or "")),
            source=direct.label,
            url=direct.url if kept else direct.address,
            sha256=kept.upstream_file.sha256 if kept else direct.wanted_sha256,
            origin="lock" if kept else "index",
        )
        record = self.store.stage(candidate)
        if not self._has_given_hash(name, record.file.sha256):
            raise Blocker(
                f"{direct.label} does not have a --hash that is given",
                f"its sha256 is {record.file.sha256}",
                hint="correct the hash or, to set it aside, name the package in `overrides`",
            )
        return record

    def _has_given_hash(self, name: str, sha256: str) -> bool:
        return sha256 in self.target.hashes.get(name, [sha256])
