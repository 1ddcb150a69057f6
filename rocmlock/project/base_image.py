"""The `base-image` setting: an image in a registry, or in an archive."""

import os
from typing import NamedTuple

from rocmlock.project.image_reference import Reference
from rocmlock.project.values import invalid

#: The setting's name, which is also that of its asset in a lock.
BASE_IMAGE = "base-image"
_ARCHIVE_KINDS = ("oci-archive", "docker-archive")


class ArchivePath(NamedTuple):
    """An image in a file."""

    #: "oci-archive" or "docker-archive".
    kind: str
    #: From the settings file's folder, unless it starts with `/` or `~`.
    path: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.path}"

    @property
    def name(self) -> str:
        """As `Reference.name`: where the blobs are, whichever image is meant."""
        return str(self)


ImageName = Reference | ArchivePath


def parse_image_name(text: str, place: str) -> ImageName:
    """Read the setting's value. The result's `str` and `name` can be read again."""
    kind, colon, path = text.strip().partition(":")
    if not (colon and kind in _ARCHIVE_KINDS):
        return Reference.parse(text.strip(), place)
    if not path or not path.isprintable() or "$" in path or "://" in path:
        hint = f"give the path of a file, without variables, like {kind}:images/base.tar"
        raise invalid(place, f"`{kind}:` needs a path", hint)
    return ArchivePath(kind, os.path.normpath(path))
