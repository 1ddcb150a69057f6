"""Locks in the working tree and in git."""

import re
from collections.abc import Iterator

from rocmlock.errors import Error
from rocmlock.git import git
from rocmlock.lockfile import folder, pylock
from rocmlock.lockfile.lock import Lock
from rocmlock.settings.project import LOCKS, Project

_LOCK_ENTRY = re.compile(rf"\d+ blob (?P<blob>\w+)\t(?P<path>(.+/)?{LOCKS}/[^/]+/{folder.PYLOCK})")


def current_locks(project: Project) -> dict[str, Lock]:
    found = ((n, folder.read_lock(project.locks / n)) for n in folder.lock_names(project.locks))
    return {name: lock for name, lock in found if lock}


def _lock_blobs(project: Project, *what: str) -> Iterator[tuple[str, str]]:
    for entry in git(project.root, "ls-tree", "-r", "-z", *what).split("\0"):
        if found := _LOCK_ENTRY.fullmatch(entry):
            yield found["path"], found["blob"]


def _read_blob(project: Project, blob: str) -> str:
    return git(project.root, "cat-file", "blob", blob).removeprefix("\ufeff")


def locks_at(project: Project, ref: str) -> dict[str, Lock]:
    hint = f"run this in a git repository that has a commit, branch or tag `{ref}`"
    tree = git(
        project.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{tree}}", hint=hint
    )
    return {
        path.split("/")[1]: pylock.parse(_read_blob(project, blob), f"{ref}:{path}")
        for path, blob in _lock_blobs(project, tree, "--", f"{LOCKS}/")
    }


def locks_at_every_ref(project: Project) -> list[Lock]:
    """At each branch, remote branch, tag and work tree, and in any folder: projects move."""
    commits = git(project.root, "rev-list", "--no-walk", "--all").split()
    blobs = {b: (c, path) for c in commits for path, b in _lock_blobs(project, "--full-tree", c)}
    locks = []
    for blob, (commit, path) in blobs.items():
        if "[tool.rocmlock]" in (text := _read_blob(project, blob)):
            try:
                locks.append(pylock.parse(text, f"{path} in commit {commit[:12]}"))
            except Error as failure:
                hint = "correct or delete the branch or tag at that commit, or upgrade rocmlock"
                raise Error(failure.cause, hint=hint) from None
    return locks
