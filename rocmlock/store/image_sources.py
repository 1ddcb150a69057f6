"""The registries and archives that one command reads base images from."""

import os
from pathlib import Path

from rocmlock.disk import Scratch
from rocmlock.errors import Error
from rocmlock.image.archive import ImageArchive
from rocmlock.image.credentials import Credentials
from rocmlock.image.manifest import (
    OCI_MANIFEST,
    Descriptor,
    Image,
    ImageSource,
    digest_of,
    find_image,
)
from rocmlock.image.registry import Repository
from rocmlock.image.session import RegistrySession
from rocmlock.lockfile.base_image import MANIFEST, LockedBase
from rocmlock.net.client import Client
from rocmlock.progress import Reporter
from rocmlock.project.base_image import BASE_IMAGE, ArchivePath, ImageName, parse_image_name
from rocmlock.project.image_reference import Reference
from rocmlock.threads import Once
from rocmlock.wheel.artifact import Artifact


class ImageSources:
    """Asks each question once, so that all targets see one image. Paths start at `root`."""

    def __init__(
        self,
        client: Client,
        credentials: Credentials,
        root: Path,
        scratch: Scratch,
        reporter: Reporter,
        *,
        offline: bool,
    ) -> None:
        self._client, self._credentials, self._root = client, credentials, root
        self._scratch, self._reporter, self._offline = scratch, reporter, offline
        self._opened: Once[ImageSource] = Once()
        self._roots: Once[bytes] = Once()
        self._root_digests: Once[str] = Once()
        self._images: Once[Image] = Once()

    def find(self, name: ImageName, machine: str) -> tuple[str, Image]:
        """Return the digest that a name stands for now, and its image for a processor."""
        source = self._source(name)
        root = self._roots.get(name, source.root)
        image = self._images.get(
            (name, machine), lambda: find_image(source, root, machine, str(name))
        )
        return digest_of(root), image

    def current_digest(self, name: ImageName, locked: LockedBase, machine: str) -> str:
        """Return the digest of the image that `find` gives. An unmoved tag costs no pull."""
        if self._root_digests.get(name, self._source(name).root_digest) == locked.root:
            return locked.digest
        return self.find(name, machine)[1].digest

    def is_file_here(self, name: ImageName) -> bool:
        return isinstance(name, ArchivePath) and self._path_of(name).is_file()

    def download(self, file: Artifact, path: Path) -> None:
        """Write one of a base's files to `path`, checked, from where it was first seen."""
        name = parse_image_name(file.source, f"the source of {BASE_IMAGE} in a lock")
        source = self._source(name)
        blob = Descriptor(OCI_MANIFEST, f"sha256:{file.sha256}", file.size)
        if file.filename == MANIFEST:
            path.write_bytes(source.document(blob))
            return
        with self._reporter.transfer("downloading", file.filename, file.size) as advance:
            source.download(blob, path, advance)

    def _source(self, name: ImageName) -> ImageSource:
        if self._offline and isinstance(name, Reference):
            raise Error(f"--offline is set, so {name.registry} is not asked", hint="leave it out")
        return self._opened.get(name, lambda: self._open(name))

    def _open(self, name: ImageName) -> ImageSource:
        if isinstance(name, ArchivePath):
            return ImageArchive(name.kind, self._path_of(name), self._scratch, str(name))
        return Repository(RegistrySession(self._client, self._credentials, name))

    def _path_of(self, archive: ArchivePath) -> Path:
        return self._root / os.path.expanduser(archive.path)
