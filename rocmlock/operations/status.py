"""`status`: how each lock stands with the settings, the mirror and its index."""

import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from packaging.version import Version

from rocmlock.accelerators import packages, presets
from rocmlock.accelerators.stamps import release, stamp_of
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.lockfile import folder
from rocmlock.lockfile.base_image import LockedBase
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import staleness
from rocmlock.project.project import Project
from rocmlock.project.target import Target
from rocmlock.resolver.request import Provider
from rocmlock.store.endpoints import Endpoints
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.metadata import exact_pin

#: A nightly index that has been silent for longer has stopped; a long weekend is not enough.
FROZEN_AFTER = timedelta(days=7)


@dataclass(frozen=True, kw_only=True)
class IndexState:
    """Whether a nightly index still gets builds."""

    newest_night: date | None
    frozen: bool
    #: Later ROCm versions, oldest first, or the preset that took over.
    successors: list[str]


@dataclass(frozen=True, kw_only=True)
class Yank:
    """A locked file that its publisher has withdrawn (PEP 592)."""

    name: str
    version: str
    filename: str
    reason: str | None
    #: The settings ask for exactly this version, which is how one accepts a yanked file.
    pinned: bool


@dataclass(frozen=True, kw_only=True)
class BaseState:
    """What the name of the locked base image stands for today."""

    name: str
    locked: str
    #: None if that cannot be found out. `failure` then says why.
    current: str | None
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class Status:
    """The state of one target."""

    target: Target
    #: Why its lock is out of date, if it is.
    stale: str | None
    lock: Lock | None = None
    age_days: int | None = None
    unmirrored: tuple[str, ...] = ()
    #: The packages that their index no longer lists. None if no index was asked.
    unlisted: tuple[str, ...] | None = None
    yanked: tuple[Yank, ...] = ()
    index: IndexState | None = None
    #: A base that has moved or gone is no fault either.
    base: BaseState | None = None

    @property
    def is_healthy(self) -> bool:
        """Whether all is well. Being unlisted is no fault: that is what the mirror is for."""
        if self.stale or self.unmirrored or (self.index and self.index.frozen):
            return False
        return all(yank.pinned for yank in self.yanked)


def status(
    project: Project, target: Target, endpoints: Endpoints, provider: Provider | None
) -> Status:
    """Return a target's state. Without a provider, no index or registry is asked."""
    lock = folder.read_lock(project.locks / target.name)
    stale = staleness(project, target, lock)
    if lock is None:
        return Status(target=target, stale=stale)
    today = datetime.fromtimestamp(time.time(), UTC).date()
    unlisted, index = None, None
    yanked: tuple[Yank, ...] = ()
    if provider:
        links = _links(provider, target, lock)
        unlisted = tuple(name for name, link in links.items() if link is None)
        yanked = tuple(_yank(target, link) for link in links.values() if link and link.yanked)
        if target.index and lock.night:
            index = _index_state(provider, target, target.index, lock, today)
    return Status(
        target=target,
        stale=stale,
        lock=lock,
        age_days=(today - lock.night).days if lock.night else None,
        unmirrored=tuple(sorted({file.name for file in endpoints.mirror.lacks(lock.files)})),
        unlisted=unlisted,
        yanked=yanked,
        index=index,
        base=_base_state(target, lock, endpoints) if provider else None,
    )


def _base_state(target: Target, lock: Lock, endpoints: Endpoints) -> BaseState | None:
    base, name = LockedBase.of(lock), target.base_image
    if not (base and name and base.asset.asked == str(name)):
        return None
    try:
        current = endpoints.images.current_digest(name, base, target.platform.machine)
    except Error as failure:
        return BaseState(name=str(name), locked=base.digest, current=None, failure=failure.cause)
    return BaseState(name=str(name), locked=base.digest, current=current)


def _links(provider: Provider, target: Target, lock: Lock) -> dict[str, Candidate | None]:
    """Return each package's locked file as its index lists it today, or None if it does not."""

    def find(file: Artifact) -> Candidate | None:
        source = target.source_labelled(file.source)
        if source is None or source.layout == "file":
            return Candidate.locked(file)  # it never was on an index that we could ask
        listed = provider.listed(source, file.name)
        if not file.filename.endswith(".whl"):  # a wheel that came later hides its sdist
            same = next((f for f in listed if str(f.version) == file.version), None)
            listed = provider.files_like(same) if same else []
        return next((f for f in listed if f.filename == file.filename), None)

    files = [package.upstream_file for package in lock.packages]
    return {file.name: link for file, link in zip(files, gather(find, files), strict=True)}


def _yank(target: Target, file: Candidate) -> Yank:
    own = [root.requirement for root in target.all_roots if root.name == file.name]
    return Yank(
        name=file.name,
        version=str(file.version),
        filename=file.filename,
        reason=file.yank_reason,
        pinned=any(map(exact_pin, own)) and target.admits(file.name, file.version),
    )


def _index_state(
    provider: Provider, target: Target, index: Source, lock: Lock, today: date
) -> IndexState:
    stack = target.stack
    dated = [
        p.name for p in lock.packages if p.rocm and stack.night(p.name, Version(p.file.version))
    ]
    name = stack.core if stack.core in dated else dated[0]
    stamps = {stamp_of(name, file.version) for file in provider.listed(index, name)}
    exactly = index.rocm is not None and not packages.is_sdk(name)
    ours = [s.night for s in stamps if s.night and s.fits(target.accelerator.rocm, exactly=exactly)]
    newest = max(ours, default=None)
    if newest and today - newest <= FROZEN_AFTER:
        return IndexState(newest_night=newest, frozen=False, successors=[])
    versions = provider.sibling_versions(index)
    if versions is None:  # one index holds every ROCm version
        lines = sorted({stamp.rocm[:2] for stamp in stamps if stamp.rocm})
        versions = [".".join(map(str, line)) for line in lines]
    successors = [
        f"rocm{v}" for v in versions if release(v) > release(index.rocm or target.accelerator.rocm)
    ]
    if successor := presets.successor_of(index.label):
        successors = [successor]
    return IndexState(newest_night=newest, frozen=True, successors=successors)
