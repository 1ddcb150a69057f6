"""Where a new image goes: to a registry, or into one archive."""

import hashlib
import json
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from rocmlock import disk, limits
from rocmlock.errors import Error
from rocmlock.image.archive import ArchiveWriter
from rocmlock.image.manifest import OCI_CONFIG, Descriptor, Image
from rocmlock.image.registry import Repository
from rocmlock.image.venv import MAKER
from rocmlock.progress import Reporter
from rocmlock.project.image_reference import Reference

#: Yields a blob's bytes, from its start at each call.
Blob = Callable[[], Iterable[bytes]]


class Destination(Protocol):
    """Threads may call `has` and `put`. Nothing shows under the image's name before `finish`."""

    def has(self, blob: Descriptor, origin: Reference | None = None) -> bool:
        """Whether a blob need not be sent. `origin` is an image that has it."""

    def put(self, blob: Descriptor, label: str, content: Blob) -> None: ...

    def finish(self, image: Image) -> None: ...


class Registry:
    """A tag in a registry. The folder `checkpoints` lets a later push go on with an upload."""

    def __init__(
        self, repository: Repository, reference: Reference, checkpoints: Path, reporter: Reporter
    ) -> None:
        self._repository, self._reference = repository, reference
        self._checkpoints, self._reporter = checkpoints, reporter

    def has(self, blob: Descriptor, origin: Reference | None = None) -> bool:
        if self._repository.has_blob(blob.digest):
            return True
        is_neighbour = origin and origin.registry == self._reference.registry
        return bool(
            origin and is_neighbour and self._repository.mount(blob.digest, origin.repository)
        )

    def put(self, blob: Descriptor, label: str, content: Blob) -> None:
        name = hashlib.sha256(f"{self._reference.name} {blob.digest}".encode()).hexdigest()
        checkpoint = self._checkpoints / name if disk.can_write(self._checkpoints) else None
        with self._reporter.transfer("uploading", label, blob.size) as advance:
            self._repository.upload(content, advance, digest=blob.digest, checkpoint=checkpoint)

    def finish(self, image: Image) -> None:
        if not self.has(config := Descriptor.of(OCI_CONFIG, image.config)):
            self._repository.upload(lambda: [image.config], lambda _: None, digest=config.digest)
        self._repository.put_manifest(image)


class Archive:
    """A file, in which the image has a name like `localhost/app:1`."""

    def __init__(self, path: Path, name: str, reporter: Reporter) -> None:
        self._path, self._name, self._reporter = path, name, reporter
        self._blobs: dict[str, tuple[str, Blob]] = {}

    def require_writable(self) -> None:
        """Raise Error if writing would fail, or would replace anything but an earlier image."""
        if not self._path.parent.is_dir():
            raise Error(
                f"there is no folder {self._path.parent}", hint="create it, or name another"
            )
        if self._path.is_file() and self._path.stat().st_size and not _is_ours(self._path):
            cause = f"{self._path} exists, and is not an archive that `image` wrote"
            raise Error(cause, hint="name another file, or delete that one")

    def has(self, blob: Descriptor, origin: Reference | None = None) -> bool:
        return False

    def put(self, blob: Descriptor, label: str, content: Blob) -> None:
        self._blobs[blob.digest] = label, content  # they are written in the image's order

    def finish(self, image: Image) -> None:
        with disk.output_file(self._path) as stream:
            writer = ArchiveWriter(stream)
            for layer in image.layers:
                writer.add(layer, self._with_progress(layer))
            writer.finish(image, self._name)

    def _with_progress(self, layer: Descriptor) -> Iterable[bytes]:
        label, content = self._blobs[layer.digest]
        with self._reporter.transfer("packing", label, layer.size) as advance:
            for chunk in content():
                yield chunk
                advance(len(chunk))


def _is_ours(path: Path) -> bool:
    """Whether a file is an archive of one image, whose last layer is rocmlock's."""

    def document(name: str) -> Any:
        member = tar.extractfile(name)
        return json.loads(member.read(limits.IMAGE_DOCUMENT.most) if member else b"")

    try:
        with tarfile.open(path, "r:") as tar:
            [saved] = document("manifest.json")
            return str(document(saved["Config"])["history"][-1]["created_by"]).startswith(MAKER)
    except (tarfile.TarError, LookupError, TypeError, ValueError):
        return False
