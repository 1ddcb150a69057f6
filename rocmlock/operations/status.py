"""`status`: how each lock stands with the settings, the mirror and its index."""

import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.check import staleness
from rocmlock.operations.session import Session
from rocmlock.operations.steps.catalogue import Catalogue
from rocmlock.rocm import presets, routing
from rocmlock.rocm.stamps import release
from rocmlock.target import Source, Target
from rocmlock.threads import gather
from rocmlock.wheel.files import Artifact

#: A nightly index that has been silent for longer has stopped; a long weekend is not enough.
FROZEN_AFTER = timedelta(days=7)


@dataclass(frozen=True, kw_only=True)
class IndexState:
    newest_night: date | None
    frozen: bool
    #: Later ROCm versions, oldest first, or the preset that took over.
    successors: list[str]


@dataclass(frozen=True, kw_only=True)
class Status:
    target: Target
    stale: str | None
    lock: Lock | None = None
    age_days: int | None = None
    unmirrored: tuple[str, ...] = ()
    #: None if it was not asked.
    unlisted: tuple[str, ...] | None = None
    index: IndexState | None = None

    @property
    def is_healthy(self) -> bool:
        """Being unlisted is no fault: that is what the mirror is for."""
        return not (self.stale or self.unmirrored or (self.index and self.index.frozen))


def status(session: Session, target: Target) -> Status:
    lock = folder.read_lock(session.project.locks / target.name)
    stale = staleness(session.project, target, lock)
    if lock is None:
        return Status(target=target, stale=stale)
    today, online = datetime.fromtimestamp(time.time(), UTC).date(), not session.offline
    nightly = target.index if online and lock.night else None
    return Status(
        target=target,
        stale=stale,
        lock=lock,
        age_days=(today - lock.night).days if lock.night else None,
        unmirrored=tuple(sorted({file.name for file in session.mirror.lacks(lock.files)})),
        unlisted=_unlisted(session, target, lock) if online else None,
        index=_index_state(session, target, nightly, lock, today) if nightly else None,
    )


def _unlisted(session: Session, target: Target, lock: Lock) -> tuple[str, ...]:
    def is_listed(file: Artifact) -> bool:
        source = target.source_labelled(file.source)
        if source is None or source.layout == "file":
            return True  # it never was on an index that we could ask
        return any(f.filename == file.filename for f in session.indexes.links(source, file.name))

    files = [p.build.source if p.build else p.file for p in lock.packages]
    return tuple(f.name for f, ok in zip(files, gather(is_listed, files), strict=True) if not ok)


def _index_state(
    session: Session, target: Target, index: Source, lock: Lock, today: date
) -> IndexState:
    dated = [package.name for package in lock.packages if package.rocm and package.file.night]
    name = routing.TORCH if routing.TORCH in dated else dated[0]
    stamps = {link.stamp for link in session.indexes.links(index, name)}
    exactly = index.rocm is not None and not routing.is_sdk(name)
    ours = [s.night for s in stamps if s.night and s.fits(target.rocm, exactly=exactly)]
    newest = max(ours, default=None)
    if newest and today - newest <= FROZEN_AFTER:
        return IndexState(newest_night=newest, frozen=False, successors=[])
    if channel := presets.channel_of(index.url or ""):
        versions = Catalogue(session, target).rocm_versions(channel)
    else:
        lines = sorted({stamp.rocm[:2] for stamp in stamps if stamp.rocm})
        versions = [".".join(map(str, line)) for line in lines]
    successors = [f"rocm{v}" for v in versions if release(v) > release(index.rocm or target.rocm)]
    preset = presets.PRESETS.get(presets.preset_of(index.label) or "")
    if preset and preset.successor:
        successors = [preset.successor]
    return IndexState(newest_night=newest, frozen=True, successors=successors)
