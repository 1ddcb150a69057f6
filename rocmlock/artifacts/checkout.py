"""A git revision, with its submodules, as a source archive that is the same on every machine."""

import os
import tarfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rocmlock import urls
from rocmlock.git import git


def archive_revision(
    repository: str, rev: str, name: str, root: Path, scratch: Path, environ: Mapping[str, str]
) -> Path:
    """Write `NAME-COMMIT.tar` into `scratch`. A local repository's path starts at `root`."""
    hint = f"check `git` and `rev` in the [[build]] entry of {name}"
    tree = scratch / "tree"
    is_local = bool(urls.local_path(repository)) or (root / repository).exists()
    run = partial(git, environ={**environ, "GIT_TERMINAL_PROMPT": "0"}, hint=hint)
    run(root, "clone", "--quiet", "--no-checkout", "--", repository, str(tree))
    branch = f"refs/remotes/origin/{rev}"
    wanted = branch if run(tree, "for-each-ref", "--format=%(refname)", branch) == branch else rev
    commit = run(tree, "rev-parse", "--verify", f"{wanted}^{{commit}}")
    options = ["-c", "core.autocrlf=false"]
    if is_local:
        options += ["-c", "protocol.file.allow=always"]
    run(tree, *options, "checkout", "--quiet", "--detach", commit)
    run(tree, *options, "submodule", "--quiet", "update", "--init", "--recursive")
    path = scratch / f"{name}-{commit}.tar"
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(tree, name, filter=_without_host_facts)
    return path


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
