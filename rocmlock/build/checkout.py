"""A git revision with its submodules, as a folder and as an archive that is the same anywhere."""

import os
import re
import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rocmlock import urls
from rocmlock.errors import Blocker
from rocmlock.git import GitError, git, without_repository


@dataclass(frozen=True)
class Checkout:
    """A working tree, with its `.git` but without the login that it was cloned with."""

    tree: Path
    commit: str

    def copy_to(self, tree: Path) -> Path:
        """Make a copy to build in. setuptools-scm takes the version and files from its history."""
        return shutil.copytree(self.tree, tree, symlinks=True)

    def archive(self, name: str, folder: Path) -> Path:
        """Write `NAME-COMMIT.tar`, without `.git`, into a folder."""
        path = folder / f"{name}-{self.commit}.tar"
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(self.tree, name, filter=_without_host_facts)
        return path


def check_out(
    repository: str, rev: str, root: Path, tree: Path, environ: Mapping[str, str]
) -> Checkout:
    """Clone a repository into `tree`. The path of a local one starts at `root`."""
    shown = urls.public(repository) if urls.is_web(repository) else repository
    run = partial(git, environ={**without_repository(environ), "GIT_TERMINAL_PROMPT": "0"})
    options = ["-c", "core.autocrlf=false"]
    if urls.local_path(repository) or (root / repository).exists():
        options += ["-c", "protocol.file.allow=always"]
    try:
        run(
            root,
            "clone",
            "--quiet",
            "--no-checkout",
            "--filter=blob:none",
            "--",
            repository,
            str(tree),
        )
    except GitError as failure:
        hint = "check the address, and that git can log in there without asking"
        raise Blocker(f"cannot clone {shown}", *failure.facts, hint=hint) from None
    try:
        commit = _find_commit(run, tree, rev)
    except GitError:
        raise Blocker(
            f"{shown} has no revision {rev}", hint="name a branch, tag or commit"
        ) from None
    run(tree, *options, "checkout", "--quiet", "--detach", commit, hint="try again")
    hint = f"check the submodules of {shown}"
    run(tree, *options, "submodule", "--quiet", "update", "--init", "--recursive", hint=hint)
    for config in (tree / ".git").rglob("config"):
        if config.is_file():
            config.write_bytes(re.sub(rb"(https?://)[^/\s]*@", rb"\1", config.read_bytes()))
    return Checkout(tree, commit)


def _find_commit(run: "partial[str]", tree: Path, rev: str) -> str:
    for name in (f"refs/remotes/origin/{rev}", rev):
        try:
            return run(tree, "rev-parse", "--verify", f"{name}^{{commit}}")
        except GitError:
            continue
    # A clone leaves out pull requests, and commits that no branch or tag leads to.
    run(tree, "fetch", "--quiet", "origin", rev)
    return run(tree, "rev-parse", "--verify", "FETCH_HEAD^{commit}")


def commit_of(filename: str) -> str:
    """Return the commit in the name of an archive."""
    return filename.removesuffix(".tar").rpartition("-")[2]


def _without_host_facts(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if os.path.basename(member.name) == ".git":
        return None
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = 315532800  # 1980, the earliest that a zip can hold
    return member
