"""A base image's files: reading a new base, and putting a locked one together again."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rocmlock import disk, limits
from rocmlock.errors import Error
from rocmlock.image.archive import ArchiveWriter
from rocmlock.image.base_reader import BaseReader
from rocmlock.image.contents import BaseContents
from rocmlock.image.manifest import Descriptor, Image, digest_of
from rocmlock.limits import MIB
from rocmlock.lockfile.base_image import CONFIG, MANIFEST, LockedBase, image_file
from rocmlock.progress import Advance, Reporter
from rocmlock.store.files import FileStore
from rocmlock.wheel.artifact import Artifact

_SUFFIXES = {"gzip": ".gz", "zstd": ".zst"}


class BaseImages:
    """Every byte that it hands out has been checked against the lock, or against a manifest."""

    def __init__(self, files: FileStore, scratch: disk.Scratch, reporter: Reporter) -> None:
        self._files, self._scratch, self._reporter = files, scratch, reporter

    def read_layers(self, image: Image, source: str, subject: str) -> BaseContents:
        """Read an image's layers. Those that the mirror lacks are downloaded, and staged for it."""
        with self._scratch.folder() as folder:
            reader = BaseReader(folder, subject)
            for number, layer in enumerate(image.layers):
                with self._files.staging(layer_file(layer, source)) as path:
                    self._reporter.working(f"reading layer {number + 1} of {subject}")
                    reader.add_layer(path, image.diff_ids[number])
            return reader.contents()

    def read_again(self, base: LockedBase) -> BaseContents:
        """Read a locked base's layers, because the record of its contents is lost."""
        image = self.image(base)
        with self._scratch.folder() as folder:
            reader = BaseReader(folder, str(base.asset))
            for layer, diff_id in zip(image.layers, image.diff_ids, strict=True):
                reader.add_layer(self._files.local_copy(base.layers[layer.digest]), diff_id)
            return reader.contents()

    def image(self, base: LockedBase) -> Image:
        """Return a locked base's manifest and config."""
        manifest, config = (self._read(file) for file in (base.manifest, base.config))
        image = Image.parse(manifest, config, str(base.asset))
        if {layer.digest for layer in image.layers} != base.layers.keys():
            hint = "restore the lock from git, or delete its folder and run `rocmlock lock`"
            raise Error(f"a lock is damaged: it lists other layers than {base.asset}", hint=hint)
        return image

    def write_archive(self, base: LockedBase, stream: IO[bytes]) -> None:
        """Write a locked base as one tar, under its `tag`."""
        image, writer = self.image(base), ArchiveWriter(stream)
        for layer in {layer.digest: layer for layer in image.layers}.values():
            file = base.layers[layer.digest]
            path = self._files.local_copy(file)
            with self._reporter.transfer("packing", file.filename, file.size) as advance:
                writer.add(layer, _chunks(path, advance))
        writer.finish(image, base.tag)

    def _read(self, file: Artifact) -> bytes:
        limits.IMAGE_DOCUMENT.check(file.size, f"the {file.filename} of a base image")
        return self._files.local_copy(file).read_bytes()


def document_files(image: Image, source: str) -> dict[Artifact, bytes]:
    """Return an image's manifest and config. The manifest's version is the time of the build."""
    built = re.match(r"(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)", image.created or "", re.ASCII)
    version = str(int("".join(built.groups()))) if built else "0"
    documents = (MANIFEST, image.manifest, version), (CONFIG, image.config, "0")
    return {
        image_file(name, digest_of(data).removeprefix("sha256:"), len(data), source, version): data
        for name, data, version in documents
    }


def layer_file(layer: Descriptor, source: str) -> Artifact:
    suffix = _SUFFIXES.get(layer.oci_type.partition("+")[2], "")
    return image_file(f"layer-{layer.sha256[:12]}.tar{suffix}", layer.sha256, layer.size, source)


def _chunks(path: Path, advance: Advance) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(MIB):
            yield chunk
            advance(len(chunk))
