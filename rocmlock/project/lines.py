"""One requirement as pip takes it, and the `Source` that its address or path stands for."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from rocmlock import urls
from rocmlock.errors import UsageError
from rocmlock.index.source import FolderInstall, Layout, Source
from rocmlock.project import values
from rocmlock.project.pyproject import PyProject
from rocmlock.project.target import RootRequirement
from rocmlock.project.values import as_written, check_login, expand, invalid, unset_variable
from rocmlock.wheel.artifact import parse_filename
from rocmlock.wheel.metadata import name_of

_LOCATED = re.compile(
    r"(?:(?P<name>[\w.-]+)\s*(?P<extras>\[[^\]]*\])?\s*@\s*)?"
    r"(?P<where>.+?)(?P<trailing_extras>\[[\w\s,.-]*\])?(?:\s*;\s+(?P<marker>.+))?"
)
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.I)


@dataclass(frozen=True, kw_only=True)
class Located:
    """The address or path of a requirement. A path starts at `base`."""

    where: str
    base: Path
    layout: Layout
    install: FolderInstall = "copy"
    is_named: bool = True
    #: `where`, before its variables were filled in.
    written: str | None = None

    @classmethod
    def index(
        cls, written: str, base: Path, layout: Layout, environ: Mapping[str, str]
    ) -> "Located":
        """Return the index or flat page at an address, or the general index for `pypi`."""
        return cls(where=expand(written, environ), base=base, layout=layout, written=written)


@dataclass(frozen=True)
class Line:
    """A requirement, with its address if it has one."""

    root: RootRequirement
    located: Located | None = None
    #: It counts only where all of `when` hold and none of `unless` does. These come from the
    #: requirements that led to it, and from `tool.uv.sources`.
    when: frozenset[Marker] = frozenset()
    unless: frozenset[Marker] = frozenset()
    #: If not, it only gives the source of a package that a build backend may turn out to require.
    is_required: bool = True


def parse_line(
    written: str,
    place: str,
    base: Path,
    *,
    editable: bool = False,
    environ: Mapping[str, str] | None = None,
) -> Line:
    """Parse one requirement, with the variables of `environ`. Nothing is read from disk."""
    text = expand(written, environ or {})
    head = text.partition(";")[0].strip()
    is_address = re.search(r"[@/\\]|^\.|\.whl$", head) or _ARCHIVE.search(head)
    parts = _LOCATED.fullmatch(re.sub(r"\s+;\s*", "; ", text))
    if not parts or not (is_address or editable):
        if unset := urls.VARIABLE.search(text):
            raise unset_variable(unset[1], place)
        return Line(RootRequirement(parse_requirement(text, place), place))
    where = parts["where"]
    if "://" in where:
        _check_address(where, place)
    # The rest of a remote address is needed only for a request.
    is_remote = "://" in where and "file:" not in where
    if unset := urls.VARIABLE.search(chooser(where) if is_remote else where):
        raise unset_variable(unset[1], place)
    written = as_written(where, written, environ or {}) if is_remote else where
    layout = _layout_of(where, place)
    egg = re.match(r"([\w.-]+)(\[.*\])?", fragment(where, "egg"))
    name = parts["name"] or (egg and egg[1]) or _name_in_filename(where, layout)
    extras = parts["extras"] or parts["trailing_extras"] or (egg and egg[2]) or ""
    marker = f"; {parts['marker']}" if parts["marker"] else ""
    requirement = parse_requirement(
        f"{name or _guessed_name(written, layout)}{extras}{marker}", place
    )
    if layout == "file" and _name_in_filename(where, layout) != name_of(requirement):
        raise invalid(place, f"{_filename(where)} is not {requirement.name}", "correct the name")
    install: FolderInstall = "editable" if editable else "copy"
    if re.fullmatch(r"\./?", where) and not editable:
        install = "none"
    located = Located(
        where=where, base=base, layout=layout, install=install, is_named=bool(name), written=written
    )
    return Line(RootRequirement(requirement, place, is_named=bool(name)), located)


def parse_requirement(text: str, place: str) -> Requirement:
    """Parse PEP 508 text, or raise an error that names its place."""
    try:
        return Requirement(text)
    except InvalidRequirement as failure:
        raise UsageError(
            f"{place}: {shlex.quote(text)} is not a requirement",
            str(failure).splitlines()[0],
            hint="write one to a line, like `torch`, `numpy>=2` or `name @ URL`",
        ) from None


def fragment(where: str, key: str) -> str:
    """Return a value from the `#key=value&…` part of an address, or an empty text."""
    return parse_qs(where.partition("#")[2]).get(key, [""])[0]


def split_git_url(where: str) -> tuple[str, str | None]:
    """Split `git+URL@REV#…` into the address for git and the revision."""
    parts = urlsplit(where.removeprefix("git+"))
    path, at, rev = parts.path.rpartition("@")
    address = parts._replace(path=path if at else parts.path, fragment="").geturl()
    return address, unquote(rev) if at else None


def variant(located: Located) -> str:
    """Return a digest of what chooses the file at an address and is not in its label, or "".

    That is the query, and whatever a variable puts in the file name, revision or subdirectory.
    """
    where, written = located.where, located.written or located.where
    query = urls.query_digest(written.partition("#")[0].partition("?")[2])
    chosen = chooser(where)
    return query + (urls.short_digest(chosen) if chosen != chooser(written) else "")


def chooser(where: str) -> str:
    """Return the parts of an address that say which file or revision it is, with its fragment."""
    path = urls.public(where).partition("://")[2].partition("/")[2]
    last = path.partition("@")[2] if where.startswith("git+") else path.rpartition("/")[2]
    return f"{last}#{where.partition('#')[2]}"


def _check_address(where: str, place: str) -> None:
    if option := re.search(r"\s(--?[a-z][a-z-]*)[\s=]", where):
        hint = "put it on a line of its own, or name this package's index under `sources`"
        raise invalid(place, f"a requirement cannot take the option {option[1]}", hint)
    check_login(where, place)
    try:
        urlsplit(where)
    except ValueError:
        raise invalid(place, "this is not a valid URL", "check its host and port") from None


def _layout_of(where: str, place: str) -> Layout:
    if re.match(r"git\+\w+:/", where):
        return "git"
    is_remote = "://" in where and not where.startswith("file:")
    if where.startswith("git+") or (is_remote and not urls.is_web(where)):
        hint = "use http(s), a path, git+https://HOST/REPOSITORY or git+ssh://git@HOST/REPOSITORY"
        raise invalid(place, f"cannot read from `{urls.public(where)}`", hint)
    filename = _filename(where)
    if filename.endswith(".whl"):
        if not parse_filename(filename):
            raise invalid(place, f"{filename} is not the name of a wheel", "correct it")
        return "file"
    if _ARCHIVE.search(filename):
        return "archive"
    if is_remote:
        cause = f"`{urls.public(where)}` is not a wheel or a source archive"
        raise invalid(place, cause, "for a repository, put git+ before the address")
    return "folder"


def _filename(where: str) -> str:
    return urls.last_part(where) if "://" in where else re.split(r"[/\\]", where.split("#")[0])[-1]


def _name_in_filename(where: str, layout: Layout) -> str | None:
    parsed = parse_filename(_filename(where)) if layout == "file" else None
    return parsed.name if parsed else None


def _guessed_name(where: str, layout: Layout) -> str:
    """Return a name to go by until a build tells the real one. It is the same on any machine."""
    if layout == "git":
        words = urls.last_part(split_git_url(where)[0].rstrip("/")).removesuffix(".git")
    elif layout == "archive" and (parsed := parse_filename(_filename(where))):
        words = parsed.name
    elif urls.is_web(where):
        words = "unnamed " + _ARCHIVE.sub("", urlsplit(where).path)
    elif where.startswith(("/", "file:")):
        words = "unnamed " + _ARCHIVE.sub("", _filename(where.rstrip("/")))
    else:
        words = "unnamed " + _ARCHIVE.sub("", where.partition("#")[0])
    words += " " + fragment(where, "subdirectory")
    return "-".join(re.findall(r"[A-Za-z0-9]+", words)[-8:]) or "unnamed"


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
