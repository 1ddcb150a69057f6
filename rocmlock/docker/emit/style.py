"""The choices that shape the Dockerfile lines."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from rocmlock import urls
from rocmlock.errors import UsageError
from rocmlock.project.target import Target


@dataclass(frozen=True, kw_only=True)
class Style:
    """The flags of `rocmlock dockerfile`, checked."""

    installer: str = "pip"
    mirror_url: str | None = None
    netrc: bool = False
    constraints: bool = True
    #: Let the build argument ROCMLOCK_TARGET select the target.
    matrix: bool = False
    #: The dependency groups to install as well.
    groups: tuple[str, ...] = ()
    #: pip's arguments for the folders that the lines leave out.
    folders: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        url = self.mirror_url
        if self.netrc and not url:
            raise UsageError(
                "--netrc is for a mirror that is read over HTTP", hint="add --mirror-url"
            )
        if url and urls.is_web(url) and urls.public(url) != url:
            cause = "--mirror-url holds a login or a query, which would stay in the image"
            raise UsageError(cause, hint="give the plain address, and add --netrc")
        if url is not None and not re.fullmatch(r"https?://[\w.:/%+~\[\]-]+", url, re.A):
            cause = "--mirror-url must be a plain http(s) address"
            raise UsageError(cause, hint="pip cannot sign S3 requests; see `rocmlock mirror serve`")


def folder_arguments(target: Target, groups: Collection[str]) -> tuple[str, ...]:
    """Return pip's arguments for the folders that a target installs with these groups."""
    arguments = []
    for name in sorted({r.name for r in target.requirements if not r.group or r.group in groups}):
        source = target.sources.get(name)
        if source and source.layout == "folder" and source.install != "none":
            path = source.label.partition(":")[2]
            if source.install == "editable":
                arguments.append("-e")
            arguments.append(path if path.startswith(".") else f"./{path}")
    return tuple(arguments)
