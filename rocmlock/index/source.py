"""Where a package comes from."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from rocmlock import disk, urls
from rocmlock.errors import UsageError
from rocmlock.logins import without_logins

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

    #: Its name in locks and mirrors; free of credentials, variables' values and absolute paths.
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
    #: Nothing says whether it is a simple index or a flat page, so both are tried.
    may_be_flat: bool = field(default=False, compare=False)
    #: Its label in lock formats 1 and 2, which filled in variables and knew no `#variant=`.
    former_label: str | None = field(default=None, compare=False)
    #: Where the user wrote it.
    place: str = field(default="the settings", compare=False)

    @property
    def has_variables(self) -> bool:
        """Whether a variable stands in its address, outside any login."""
        return bool(urls.VARIABLE.search(self.label))

    @property
    def address(self) -> str | None:
        """Its `url`, for a request. Raises UsageError if that needs a variable which is not set."""
        if unset := urls.VARIABLE.search(without_logins(self.url or "")):
            cause = f"{self.place}: the variable {unset[1]} is not set"
            raise UsageError(cause, hint="set it, or write its value")
        return self.url

    @cached_property
    def wanted_sha256(self) -> str | None:
        """The hash that its address demands, or else that of the local file which it names."""
        path = urls.local_path(self.url or "") if self.layout in ("file", "archive") else None
        return self.sha256 or (disk.sha256_of(path) if path and path.is_file() else None)

    @property
    def is_source_tree(self) -> bool:
        """Whether it holds one project's source code, rather than files to choose from."""
        return self.layout in ("archive", "git", "folder")
