"""The locks that git holds."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rocmlock.errors import Error, suggest
from rocmlock.git import GitError, git
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.lock import Lock
from rocmlock.project.project import LOCKS, Project

_LOCK_ENTRY = re.compile(rf"\d+ blob (?P<blob>\w+)\t(?P<path>(.+/)?{LOCKS}/[^/]+/{folder.PYLOCK})")
_UNSHALLOW = "run `git fetch --unshallow --tags`, or check out with `fetch-depth: 0`"


def _lock_blobs(project: Project, *what: str) -> Iterator[tuple[str, str]]:
    for entry in git(project.root, "ls-tree", "-r", "-z", *what).split("\0"):
        if found := _LOCK_ENTRY.fullmatch(entry):
            yield found["path"], found["blob"]


def _read_blob(project: Project, blob: str) -> str:
    return git(project.root, "cat-file", "blob", blob).removeprefix("\ufeff")


def locks_at(project: Project, ref: str) -> dict[str, Lock]:
    """Return the project's locks at a commit, branch or tag, by target."""
    tree = _object_at(project, ref, "tree")
    return {
        path.split("/")[1]: formats.parse(_read_blob(project, blob), f"{ref}:{path}")
        for path, blob in _lock_blobs(project, tree, "--", f"{LOCKS}/")
    }


def merge_base(project: Project, first: str, second: str) -> str:
    """Return the commit at which two refs parted."""
    commits = [_object_at(project, ref, "commit") for ref in (first, second)]
    try:
        return git(project.root, "merge-base", *commits)
    except GitError:
        hint = f"compare them directly, with `{first}..{second}`"
        if _is_shallow(project):
            hint = _UNSHALLOW
        cause = f"`{first}` and `{second}` have no commit in common in this clone"
        raise Error(cause, hint=hint) from None


def _object_at(project: Project, ref: str, kind: str) -> str:
    """Return the id of a ref's commit or tree, or raise an Error that says why it has none."""
    root = project.root
    with suppress(GitError):
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{{kind}}}")
    # This raises git's own reason if the folder is in no repository that it will read.
    refs = git(root, "for-each-ref", "--format=%(refname:short)").split()
    if not refs and not git(root, "rev-list", "--all", "--max-count=1"):
        raise Error("this repository has no commit yet", hint="commit the locks first")
    if remote := [name for name in refs if name.endswith(f"/{ref}")]:
        hint = f"did you mean `{remote[0]}`?"
    elif _is_shallow(project):
        hint = "this clone is shallow; fetch that ref, or check out with `fetch-depth: 0`"
    else:
        hint = suggest(ref, refs, otherwise="see `git branch --all` and `git log`")
    raise Error(f"this repository has no commit, branch or tag `{ref}`", hint=hint)


def _is_shallow(project: Project) -> bool:
    return git(project.root, "rev-parse", "--is-shallow-repository") == "true"


def locks_in_every_worktree(project: Project) -> list[Lock]:
    """Return the project's locks, committed or not, in each worktree of its repository."""
    inside = git(project.root, "rev-parse", "--show-prefix")
    locks = list(folder.read_locks(project.locks).values())
    for worktree in _worktrees(project):
        if (place := worktree / inside / LOCKS).is_dir():
            try:
                os.listdir(place)  # a glob would take a folder that it may not read for empty
                locks += folder.read_locks(place).values()
            except Error as failure:
                cause = f"gc cannot read a lock in the worktree {worktree}"
                hint = "run `rocmlock lock` there, or remove that lock"
                raise Error(cause, failure.cause, hint=hint) from None
    return locks


def _worktrees(project: Project) -> Iterator[Path]:
    """Yield the worktrees' folders. As for git, a missing one was deleted, unless it is locked."""
    for entry in git(project.root, "worktree", "list", "--porcelain").strip().split("\n\n"):
        fields = dict(line.partition(" ")[::2] for line in entry.split("\n"))
        worktree = Path(fields["worktree"])
        if "locked" in fields and not (worktree / ".git").exists():
            raise Error(
                f"the worktree {worktree} is not there, so gc cannot see its locks",
                hint="mount it, or give it up with `git worktree unlock`",
            )
        yield worktree


def locks_at_every_ref(project: Project) -> list[Lock]:
    """Return the locks at the tip of each branch, remote branch, tag, worktree and stash."""
    commits = git(project.root, "rev-list", "--no-walk", "--all").split()
    for line in git(project.root, "stash", "list", "--format=%H %P").splitlines():
        working_tree, _base, *index_and_untracked = line.split()
        commits += [working_tree, *index_and_untracked]
    locks = []
    for text, place in _lock_texts(project, commits):
        try:
            locks.append(formats.parse(text, place))
        except Error as failure:
            hint = "correct or delete the branch, tag or stash at that commit, or upgrade rocmlock"
            raise Error(failure.cause, hint=hint) from None
    return locks


def locks_in_git_since(project: Project, cutoff: float) -> list[Lock]:
    """Return the locks that any branch has held since a time."""
    # A commit stops being a branch's tip when its child is made, so parents count too.
    recent = git(project.root, "log", "--all", f"--max-age={int(cutoff) + 1}", "--format=%H %P")
    locks = []
    for text, place in _lock_texts(project, recent.split() + _reflog_since(project, cutoff)):
        with suppress(Error):  # a lock that was committed broken never installed anything
            locks.append(formats.parse(text, place))
    return locks


def _reflog_since(project: Project, cutoff: float) -> list[str]:
    """Return the commits that this clone's refs have left since a time.

    A fast-forward or a reset makes no commit, so only the reflog knows when it happened.
    """
    log = git(project.root, "log", "--walk-reflogs", "--all", "--date=unix", "--format=%gD %H")
    entries = re.findall(r"^(.+)@\{(\d+)\} (\w+)$", log, re.M)
    left = []
    for ref in {ref for ref, _, _ in entries}:
        newest_first = [(int(time), commit) for name, time, commit in entries if name == ref]
        for (moved, _), (_, earlier) in itertools.pairwise(newest_first):
            if moved > cutoff:
                left.append(earlier)
    return left


def _lock_texts(project: Project, commits: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each distinct lock in these commits with its place, in any folder: projects move."""
    if not commits:
        return
    root = project.root
    listed = git(root, "log", "--no-walk", "--stdin", "--format=%T %h", stdin="\n".join(commits))
    commit_of = dict(line.split() for line in listed.splitlines())
    # Comparing each tree with the one before reads far less than listing every tree.
    trees = [git(root, "hash-object", "-t", "tree", os.devnull), *commit_of]
    pairs = "".join(f"{before} {tree}\n" for before, tree in itertools.pairwise(trees))
    pattern = f":(top,glob)**/{LOCKS}/*/{folder.PYLOCK}"
    changes = git(root, "diff-tree", "--stdin", "-r", "--diff-filter=d", "--", pattern, stdin=pairs)
    places, commit = {}, ""
    for line in changes.splitlines():
        if line.startswith(":"):
            fields, _, path = line.partition("\t")
            places[fields.split()[3]] = f"{path} in commit {commit}"
        else:
            commit = commit_of[line.split()[1]]
    for blob, place in places.items():
        if "[tool.rocmlock]" in (text := _read_blob(project, blob)):
            yield text, place


def require_whole_history(project: Project) -> None:
    """Raise Error unless this clone has every branch and tag of its origin."""
    hint = "gc keeps the locks of every branch and tag, so it needs the project's git repository"
    if git(project.root, "rev-parse", "--is-shallow-repository", hint=hint) == "true":
        raise Error(
            "this is a shallow clone, so gc cannot see the locks of other branches and tags",
            hint=_UNSHALLOW,
        )
    settings = git(project.root, "config", "--list").splitlines()
    refspecs = [line for line in settings if line.startswith("remote.origin.fetch=")]
    is_single_branch = bool(refspecs) and not any("*" in line for line in refspecs)
    if is_single_branch or "remote.origin.tagopt=--no-tags" in settings:
        raise Error(
            "this clone leaves out some branches or tags, so gc cannot see their locks",
            hint="run gc in a clone made without --single-branch and --no-tags",
        )
