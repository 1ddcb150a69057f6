"""`mirror gc`: the only thing that deletes."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from rocmlock.errors import Error
from rocmlock.git import git
from rocmlock.lockfile import pylock
from rocmlock.mirror import layout
from rocmlock.mirror.folder import INCOMING
from rocmlock.mirror.layout import Built, Claim, FileId
from rocmlock.mirror.leases import COLLECTORS, EXPIRY, WRITERS, Lease
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.session import Session
from rocmlock.operations.steps import history
from rocmlock.operations.steps.inventory import MirroredLock, inventory
from rocmlock.settings.project import Project

_LEFTOVER = re.compile(r"\w+/(\.tmp-[0-9a-f]{16}|[0-9a-f]{32}(\.part|\.lock|\.json)?)")


@dataclass(frozen=True, kw_only=True)
class Plan:
    #: Each lock, with the reason for keeping it or None.
    locks: list[tuple[MirroredLock, str | None]]
    files: dict[FileId, int]
    #: In the order of deletion: what refers goes before what it refers to.
    keys: list[str]
    #: Claims, by key, whose lock has become current or stopped being so without the mirror's
    #: knowledge.
    corrected_claims: dict[str, Claim]


def gc(session: Session, keep_days: int, also_ours: Collection[str], *, delete: bool) -> Plan:
    mirror = session.mirror
    mirror.require_existing()
    _require_whole_history(session.project)
    if not delete:
        return _plan(session, keep_days, also_ours)
    with _alone(mirror) as marker:
        plan = _plan(session, keep_days, also_ours)
        for key, claim in plan.corrected_claims.items():
            mirror.store.write(key, msgspec.json.encode(claim))
        for key in plan.keys:
            if marker.may_have_lapsed:
                raise Error(
                    "gc stalled for so long that a writer may have begun", hint="run it again"
                )
            mirror.store.delete(key)
    return plan


def _require_whole_history(project: Project) -> None:
    hint = "gc keeps the locks of every branch and tag, so it needs the project's git repository"
    if git(project.root, "rev-parse", "--is-shallow-repository", hint=hint) == "true":
        raise Error(
            "this is a shallow clone, so gc cannot see the locks of other branches and tags",
            hint="run `git fetch --unshallow --tags`, or check out with `fetch-depth: 0`",
        )
    settings = git(project.root, "config", "--list").splitlines()
    fetched = [line for line in settings if line.startswith("remote.origin.fetch=")]
    if (
        fetched and not any("*" in line for line in fetched)
    ) or "remote.origin.tagopt=--no-tags" in settings:
        raise Error(
            "this clone leaves out some branches or tags, so gc cannot see their locks",
            hint="run gc in a clone made without --single-branch and --no-tags",
        )


@contextmanager
def _alone(mirror: Mirror) -> Iterator[Lease]:
    marker = Lease(mirror.store, COLLECTORS)
    try:
        if marker.live_under(WRITERS):
            raise Error(
                "another command is writing to the mirror, so nothing was deleted",
                hint=f"try again later; a dead writer's lease expires in {EXPIRY // 60} minutes",
            )
        yield marker
    finally:
        marker.release()


def _plan(session: Session, keep_days: int, also_ours: Collection[str]) -> Plan:
    mirror, project = session.mirror, session.project
    now, ours = time.time(), {session.project_name, *also_ours}
    cutoff = now - keep_days * 86400
    recently_in_git = set(map(pylock.id_of, history.locks_in_git_since(project, cutoff)))
    current, in_git = (
        list(history.current_locks(project).values()),
        history.locks_at_every_ref(project),
    )
    protected = {pylock.id_of(lock): "in git" for lock in in_git}
    protected |= {pylock.id_of(lock): "current" for lock in current}

    def reason(mirrored: MirroredLock) -> str | None:
        if mirrored.id in protected or mirrored.pin:
            return protected.get(mirrored.id, "pinned")
        if any(claim.project not in ours for claim in mirrored.claims):
            return "other project"
        is_retired = all(claim.retired for claim in mirrored.claims)
        last_current = mirrored.mirrored if is_retired else now
        return "recent" if last_current > cutoff or mirrored.id in recently_in_git else None

    held = inventory(mirror)
    locks = [(mirrored, reason(mirrored)) for mirrored in held.locks]
    kept_ids = {mirrored.id for mirrored, why in locks if why}
    kept = {file for mirrored, why in locks if why for file in mirrored.files}
    kept |= {FileId.of(file) for lock in current + in_git for file in lock.files}
    kept |= {file for file in held.loose if held.files[file].modified > cutoff}
    keys = []
    for prefix, pattern in reversed(layout.SECTIONS):
        for match, entry in mirror.entries(prefix, pattern):
            if pattern is layout.BUILD:
                stays = FileId.of(mirror.listed_document(entry.key, Built).wheel) in kept
            elif "id" in pattern.groupindex:
                stays = match["id"] in kept_ids
            else:
                stays = FileId.in_key(match) in kept
            keys += [] if stays else [entry.key]
    # No writer is alive when this is carried out, so these are what dead ones left.
    abandoned = min(cutoff, time.time() - EXPIRY)
    for prefix in (f"{INCOMING}/", WRITERS):
        keys += [e.key for _, e in mirror.entries(prefix, _LEFTOVER) if e.modified < abandoned]
    files = {file: entry.size for file, entry in held.files.items() if file not in kept}
    corrected = {}
    for mirrored in held.locks:
        is_current = mirrored.id in protected
        for claim in mirrored.claims:
            if claim.project in ours and mirrored.id in kept_ids and claim.retired == is_current:
                key = layout.claim_key(mirrored.id, claim.project)
                corrected[key] = Claim.now(claim.project, claim.target, retired=not is_current)
    return Plan(locks=locks, files=files, keys=keys, corrected_claims=corrected)
