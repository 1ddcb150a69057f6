"""Where a package comes from."""

from dataclasses import dataclass
from typing import Literal

#: The label of the general index, whatever its address.
PYPI = "pypi"

#: A simple index, a flat page or folder of files, one wheel, one source archive, a git repository,
#: or a project's folder.
Layout = Literal["simple", "flat", "file", "archive", "git", "folder"]

#: How `sync` installs a folder. With "none", only its dependencies are wanted.
FolderInstall = Literal["editable", "copy", "none"]


@dataclass(frozen=True, kw_only=True)
class Source:
    """An index, or the address in a `name @ address` requirement."""

    #: Its name in locks and mirrors; free of credentials and absolute paths.
    label: str
    #: None stands for the index that pip would use.
    url: str | None
    layout: Layout = "simple"
    #: The one ROCm version that an index serves, where its address says so.
    rocm: str | None = None
    #: The one GPU family that an index serves, where its address says so.
    family: str | None = None
    #: The hash that a wheel's or archive's address demands.
    sha256: str | None = None
    #: The branch, tag or commit of a repository.
    rev: str | None = None
    #: Where the project lies inside a repository or archive.
    subdirectory: str = ""
    install: FolderInstall = "copy"
    #: A hash of what a folder declares about its dependencies and its build.
    digest: str | None = None
    #: False if the requirement gave no name, so that only a build can tell the real one.
    is_named: bool = True

    @property
    def is_source_tree(self) -> bool:
        """Whether it holds one project's source code, rather than files to choose from."""
        return self.layout in ("archive", "git", "folder")
