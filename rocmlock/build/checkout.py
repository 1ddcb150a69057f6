"""A git revision, with its submodules, as a source archive that is the same on every machine."""

import os
import tarfile
from pathlib import Path

from rocmlock import urls
from rocmlock.git import git


def archive_revision(repository: str, rev: str, name: str, root: Path, scratch: Path) -> Path:
    """Returns `NAME-COMMIT.tar` in `scratch`. A local repository's path starts at `root`."""
    hint = f"check `git` and `rev` in the [[build]] entry of {name}"
    tree = scratch / "tree"
    is_local = bool(urls.local_path(repository)) or (root / repository).exists()
    git(root, "clone", "--quiet", "--no-checkout", "--", repository, str(tree), hint=hint)
    remote_branch = git(tree, "for-each-ref", "--format=%(refname)", f"refs/remotes/origin/{rev}")
    wanted = remote_branch if remote_branch == f"refs/remotes/origin/{rev}" else rev
    commit = git(tree, "rev-parse", "--verify", f"{wanted}^{{commit}}", hint=hint)
    options = ["-c", "core.autocrlf=false", *["-c", "protocol.file.allow=always"] * is_local]
    git(tree, *options, "checkout", "--quiet", "--detach", commit, hint=hint)
    git(tree, *options, "submodule", "--quiet", "update", "--init", "--recursive", hint=hint)
    path = scratch / f"{name}-{commit}.tar"
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(tree, name, filter=_without_host_facts)
    return path


def commit_of(filename: str) -> str:
    return filename.removesuffix(".tar").rpartition("-")[2]


def _without_host_facts(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if os.path.basename(member.name) == ".git":
        return None
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = 315532800  # 1980, the earliest that a zip can hold
    return member
