"""Garbage collection: the only thing that deletes an intact file from a mirror.

A lock is kept if it is pinned, is in a worktree or stash or at a branch or tag, is claimed by
another project, or was current within the kept days. A file is kept if a kept lock names it, or
if it is new and no lock names it yet. Everything else goes, with its records, builds and pages.
"""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout, records
from rocmlock.mirror.backends.base import INCOMING, read
from rocmlock.mirror.inventory import Inventory, MirroredLock, inventory
from rocmlock.mirror.leases import COLLECTORS, EXPIRY, POLL_SECONDS, WRITERS, Lease
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import BuildCacheEntry, Claim, FileId

_OTHER_PROJECT = "other project"
_LEFTOVER = re.compile(r"\w+/(\.tmp-[0-9a-f]{16}|[0-9a-f]{32}(\.part|\.lock|\.json|\.record)?)")


@dataclass(frozen=True, kw_only=True)
class Roots:
    """What one project still wants from the mirror."""

    #: The project's name and its former ones. Other projects' locks are never collected.
    projects: Collection[str]
    now: float
    #: Whatever was current after this time is kept.
    cutoff: float
    in_worktrees: Sequence[Lock]
    at_git_refs: Sequence[Lock]
    in_git_since_cutoff: Sequence[Lock]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What gc would do."""

    #: Each lock, with the reason for keeping it or None.
    locks: list[tuple[MirroredLock, str | None]]
    #: The size of each file to delete, by key.
    files: dict[str, int]
    #: Every key to delete, in order: what refers goes before what it refers to.
    keys: list[str]
    #: Claims to rewrite, by key: their lock became current, or stopped being so, unnoticed.
    corrected_claims: dict[str, Claim]

    @property
    def leftovers(self) -> int:
        """How many keys go, less the empty lock files that even a sound download leaves."""
        return sum(not key.endswith(".lock") for key in self.keys)


@contextmanager
def excluding_writers(mirror: Mirror, wait: float) -> Iterator[Lease]:
    """Shut out writers, and yield the marker that does so. Those at work get `wait` seconds."""
    marker = Lease.take(mirror.backend, COLLECTORS)
    try:
        deadline = time.monotonic() + wait
        at_work = set(marker.live_under(WRITERS))
        if at_work and wait:
            mirror.reporter.say("waiting for the commands that are writing to the mirror")
        while at_work and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            at_work &= set(marker.live_under(WRITERS))
        if at_work:
            raise Error(
                "another command is writing to the mirror, so nothing was deleted",
                hint="try again later, or give a longer --wait;\n"
                f"a dead writer's lease expires in {EXPIRY // 60} minutes",
            )
        yield marker
    finally:
        marker.release()


def collect(mirror: Mirror, made: Plan, marker: Lease) -> None:
    """Carry out a plan. It and its roots must date from within `excluding_writers`."""
    for key, claim in made.corrected_claims.items():
        mirror.backend.write(key, records.encode(claim))
    for key in made.keys:
        if marker.may_have_lapsed:
            raise Error("gc stalled for so long that a writer may have begun", hint="run it again")
        mirror.backend.delete(key)


def plan(mirror: Mirror, roots: Roots) -> Plan:
    """Decide what to delete. Raises Error if any lock in the mirror cannot be read."""
    if mirror.has_damaged_marker:  # the mirror might be of a format that this release cannot read
        raise Damaged(layout.MARKER, mirror.location)
    contents = inventory(mirror)
    in_use = {formats.id_of(lock): "in git" for lock in roots.at_git_refs}
    in_use |= {formats.id_of(lock): "current" for lock in roots.in_worktrees}
    lately_in_git = set(map(formats.id_of, roots.in_git_since_cutoff))

    def is_recent(mirrored: MirroredLock) -> bool:
        own = replace(mirrored, claims=mirrored.claims_of(roots.projects))
        # A claim that is not retired was, as far as anyone knows, current until just now. A lock
        # with no claim at all, as an interrupted publish leaves it, ages from when it was written.
        last_current = own.mirrored if own.is_retired else roots.now
        if last_current > roots.cutoff or mirrored.id in lately_in_git:
            return True
        return any(_may_be_younger(mirror, mirrored.id, c, roots.cutoff) for c in own.claims)

    def reason_to_keep(mirrored: MirroredLock) -> str | None:
        if mirrored.id in in_use:
            return in_use[mirrored.id]
        if mirrored.pin:
            return "pinned"
        if mirrored.claims_of(roots.projects) != mirrored.claims:
            return _OTHER_PROJECT
        return "recent" if is_recent(mirrored) else None

    locks = [(mirrored, reason_to_keep(mirrored)) for mirrored in contents.locks]
    kept_locks = [mirrored for mirrored, reason in locks if reason]
    # Unless each project lets go of a lock that several claim, none of them could collect it.
    expired_claims = [
        layout.claim_key(mirrored.id, claim.project)
        for mirrored, reason in locks
        if reason == _OTHER_PROJECT and not is_recent(mirrored)
        for claim in mirrored.claims_of(roots.projects)
    ]
    kept_files = _files_to_keep(contents, kept_locks, roots)
    doomed_files = [entry for file, entry in contents.files.items() if file not in kept_files]
    return Plan(
        locks=locks,
        files={entry.key: entry.size for entry in doomed_files},
        keys=[
            *expired_claims,
            *_keys_to_delete(mirror, kept_locks, kept_files),
            *_leftovers(mirror, roots.cutoff),
        ],
        corrected_claims=_corrected_claims(kept_locks, in_use, roots.projects),
    )


def _may_be_younger(mirror: Mirror, lock_id: str, claim: Claim, cutoff: float) -> bool:
    """Whether a claim was written after the cutoff, and has no checksum to vouch for its time."""
    key = layout.claim_key(lock_id, claim.project)
    entry = mirror.backend.stat(key)
    if not entry or entry.modified <= cutoff:
        return False
    return not records.has_checksum(read(mirror.backend, key))


def _files_to_keep(
    contents: Inventory, kept_locks: list[MirroredLock], roots: Roots
) -> set[FileId]:
    kept = {file for mirrored in kept_locks for file in mirrored.files}
    # The project's own locks count even if the mirror has no copy of them.
    for lock in (*roots.in_worktrees, *roots.at_git_refs, *roots.in_git_since_cutoff):
        kept.update(map(FileId.of, lock.files))
    return kept | {file for file in contents.loose if contents.files[file].modified > roots.cutoff}


def _keys_to_delete(
    mirror: Mirror, kept_locks: list[MirroredLock], kept_files: set[FileId]
) -> Iterator[str]:
    kept_ids, hashes = {mirrored.id for mirrored in kept_locks}, {f.sha256 for f in kept_files}
    notes = mirror.entries(layout.IMAGE_NOTES, layout.IMAGE_NOTE)
    yield from (entry.key for match, entry in notes if match["sha256"] not in hashes)
    for prefix, pattern in reversed(layout.SECTIONS):
        for match, entry in mirror.entries(prefix, pattern):
            if pattern is layout.BUILD:
                wheel = mirror.listed_document(entry.key, BuildCacheEntry).wheel
                stays = FileId.of(wheel) in kept_files
            elif pattern in (layout.FILE, layout.RECORD):
                stays = layout.file_in(match) in kept_files
            else:
                stays = match["id"] in kept_ids
            if not stays:
                yield entry.key


def _leftovers(mirror: Mirror, cutoff: float) -> Iterator[str]:
    """Yield the leases and unfinished writes of writers that died."""
    abandoned = min(cutoff, time.time() - EXPIRY)
    for prefix in (f"{INCOMING}/", WRITERS):
        for _, entry in mirror.entries(prefix, _LEFTOVER):
            if entry.modified < abandoned:
                yield entry.key


def _corrected_claims(
    kept_locks: list[MirroredLock], in_use: Collection[str], projects: Collection[str]
) -> dict[str, Claim]:
    """Retire the locks that have gone out of use, which starts their days, and revive the rest."""
    corrected = {}
    for mirrored in kept_locks:
        retired = mirrored.id not in in_use
        for claim in mirrored.claims_of(projects):
            if claim.retired != retired:
                key = layout.claim_key(mirrored.id, claim.project)
                corrected[key] = claim.renewed(retired=retired)
    return corrected
