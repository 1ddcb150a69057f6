"""Locks in the working tree and in git."""

from collections.abc import Iterator

from rocmlock.git import git
from rocmlock.lockfile import folder, pylock
from rocmlock.lockfile.diff import Diff, pair
from rocmlock.lockfile.lock import Lock
from rocmlock.settings.project import LOCKS, Project


def current_locks(project: Project) -> dict[str, Lock]:
    found = ((n, folder.read_lock(project.locks / n)) for n in folder.lock_names(project.locks))
    return {name: lock for name, lock in found if lock}


def _blobs_at(project: Project, tree: str) -> Iterator[tuple[str, str]]:
    listing = git(project.root, "ls-tree", "-r", "-z", tree, "--", f"{LOCKS}/")
    for entry in filter(None, listing.split("\0")):
        facts, _, path = entry.partition("\t")
        if path.count("/") == 2 and path.endswith(f"/{folder.PYLOCK}"):
            yield path, facts.split()[2]


def _parse_blob(project: Project, blob: str, shown: str) -> Lock:
    return pylock.parse(git(project.root, "cat-file", "blob", blob).removeprefix("\ufeff"), shown)


def locks_at(project: Project, ref: str) -> dict[str, Lock]:
    hint = f"run this in a git repository that has a commit, branch or tag `{ref}`"
    tree = git(
        project.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{tree}}", hint=hint
    )
    return {
        path.split("/")[1]: _parse_blob(project, blob, f"{ref}:{path}")
        for path, blob in _blobs_at(project, tree)
    }


def locks_at_every_ref(project: Project) -> list[Lock]:
    """At each branch, remote branch and tag, and at the HEAD of each work tree."""
    commits = git(project.root, "rev-list", "--no-walk", "--all").split()
    blobs = {blob: f"{c[:12]}:{path}" for c in commits for path, blob in _blobs_at(project, c)}
    return [_parse_blob(project, blob, shown) for blob, shown in blobs.items()]


def diff(project: Project, ref: str) -> list[Diff]:
    old, new = locks_at(project, ref), current_locks(project)
    targets = {target.name for target in project.targets}
    # The folder of a renamed target often lingers until its successor is committed.
    if new.keys() & targets - old.keys():
        new = {name: lock for name, lock in new.items() if name in targets}
    return pair(old, new)
