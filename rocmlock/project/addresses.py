"""From the address in a requirement to a `Source`."""

import os
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rocmlock import urls
from rocmlock.index.source import Source
from rocmlock.project import values
from rocmlock.project.lines import Located, fragment, split_git_url, variant
from rocmlock.project.pyproject import PyProject
from rocmlock.project.values import invalid


def source_of(located: Located, place: str, root: Path) -> Source:
    """Return the source that an address stands for. `root` is the project's folder."""
    where, written = located.where, located.written or located.where
    if located.layout == "folder":
        folder = values.local_path(where, located.base)
        return Source(
            label=f"{located.install}:{Path(os.path.relpath(folder, root)).as_posix()}",
            url=folder.as_uri(),
            layout="folder",
            install=located.install,
            digest=PyProject.read(folder).digest,
            is_named=located.is_named,
        )
    if located.layout in ("simple", "flat"):
        return values.source(where, located.layout, place, located.base, root, written)
    source = _git_or_file(located, place, root)
    label = source.label
    if urls.VARIABLE.search(written):
        is_git = source.layout == "git"
        label = _repository_label(*split_git_url(written)) if is_git else urls.public(written)
        label += f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    if digest := variant(located):
        label += f"{'&' if '#' in label else '#'}variant={digest}"
    return replace(
        source, label=label, former_label=source.label, is_named=located.is_named, place=place
    )


def _git_or_file(located: Located, place: str, root: Path) -> Source:
    """Return a repository, archive or wheel, labelled by its address with all values filled in."""
    where = located.where
    subdirectory = checked_subdirectory(fragment(where, "subdirectory"), place)
    if located.layout == "git":
        address, rev = split_git_url(where)
        return git_source(address, checked_revision(rev, place) if rev else None, subdirectory)
    sha256 = fragment(where, "sha256").lower()
    if sha256 and not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise invalid(place, "the #sha256= of this address is not a hash", "give all 64 digits")
    source = values.source(where.partition("#")[0], located.layout, place, located.base, root)
    return replace(
        source,
        label=source.label + (f"#subdirectory={subdirectory}" if subdirectory else ""),
        sha256=sha256 or None,
        subdirectory=subdirectory,
    )


def git_source(address: str, rev: str | None, subdirectory: str) -> Source:
    """Return the source for a revision of a repository."""
    label = _repository_label(address, rev)
    label += f"#subdirectory={subdirectory}" if subdirectory else ""
    return Source(label=label, url=address, layout="git", rev=rev, subdirectory=subdirectory)


def _repository_label(address: str, rev: str | None) -> str:
    return f"git+{urls.public_repository(address)}" + (f"@{rev}" if rev else "")


def checked_revision(text: str, place: str) -> str:
    """Return a revision or repository, unless git would take it for an option."""
    if not re.fullmatch(r"[^-\s].*", text):
        raise invalid(place, f"git cannot use `{urls.public(text)}`", "correct it")
    return text


def checked_subdirectory(text: str, place: str) -> str:
    """Normalise a path inside a repository or archive, and refuse one that leads out."""
    parts = PurePosixPath(text.strip("/")).parts
    if ".." in parts:
        raise invalid(place, f"the subdirectory {text} leads outside its source", "correct it")
    return "/".join(parts)
