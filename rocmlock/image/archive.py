"""Images as tar files: reading OCI's and Docker's archives, and writing one that is both."""

import hashlib
import posixpath
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from rocmlock import disk, limits
from rocmlock.errors import Error
from rocmlock.image import tars
from rocmlock.image.manifest import (
    OCI_INDEX,
    OCI_LAYER,
    OCI_MANIFEST,
    BadImage,
    Descriptor,
    Image,
    Manifest,
    check_digest,
    decode,
    digest_of,
)
from rocmlock.limits import MIB
from rocmlock.progress import Advance
from rocmlock.threads import shared_property

#: The file that lists the images, in each kind of archive.
_LISTS = {"oci-archive": "index.json", "docker-archive": "manifest.json"}
_MOST_LINKS = 8


class _Span(NamedTuple):
    offset: int
    size: int


class _Saved(msgspec.Struct, rename="pascal"):
    """An entry of Docker's manifest.json."""

    config: str
    repo_tags: list[str] | None = None
    layers: list[str] = []


class ImageArchive:
    """An `ImageSource` in a file. `kind` is "oci-archive" or "docker-archive".

    Docker's archives have no manifest, so one is made, which is the same for the same file.
    """

    def __init__(self, kind: str, path: Path, scratch: disk.Scratch, subject: str) -> None:
        self._kind, self._given, self._scratch, self._subject = kind, path, scratch, subject

    def root(self) -> bytes:
        if self._kind == "oci-archive":
            return self._read(self._list)
        made, _ = self._docker_images
        entries = tuple(Descriptor.of(OCI_MANIFEST, manifest) for manifest in made.values())
        return msgspec.json.encode(Manifest(2, OCI_INDEX, manifests=entries))

    def root_digest(self) -> str:
        return digest_of(self.root())

    def document(self, descriptor: Descriptor) -> bytes:
        made = self._docker_images[0] if self._kind == "docker-archive" else {}
        data = made.get(descriptor.digest) or self._read(self._span_of(descriptor))
        check_digest(digest_of(data), descriptor.digest, self._subject)
        return data

    def download(self, blob: Descriptor, path: Path, advance: Advance) -> None:
        digest, span = hashlib.sha256(), self._span_of(blob)
        if span.size != blob.size:
            raise BadImage(self._subject, f"{blob.digest} has another size than its manifest says")
        try:
            with path.open("wb") as file:
                for chunk in self._chunks(span):
                    file.write(chunk)
                    digest.update(chunk)
                    advance(len(chunk))
            check_digest(f"sha256:{digest.hexdigest()}", blob.digest, self._subject)
        except BadImage:
            path.unlink()
            raise

    @shared_property
    def _path(self) -> Path:
        """The archive, or a copy without its compression."""
        if not self._given.is_file():
            raise Error(f"{self._subject} is not a file", hint="check the path")
        with self._given.open("rb") as file:
            if not tars.compression_of(file.read(4)):
                return self._given
        plain = self._scratch.lasting_folder() / "image.tar"
        with (
            tars.decompressed(self._given, self._subject) as stream,
            disk.writing_in(plain.parent),
            plain.open("wb") as copy,
        ):
            while chunk := stream.read(MIB):
                copy.write(chunk)
                limits.IMAGE_UNPACKED.check(copy.tell(), f"{self._subject}, unpacked,")
        return plain

    @shared_property
    def _members(self) -> dict[str, _Span | str]:
        """Where each file's bytes are, and where each link leads."""
        found: dict[str, _Span | str] = {}
        spent = 0
        with self._path.open("rb") as file:
            for count, member in enumerate(tars.members(file, self._subject), 1):
                spent += len(member.name) + len(member.linkname)
                limits.ARCHIVE_MEMBERS.check(count, self._subject)
                limits.IMAGE_CONTENTS.check(spent, f"the list of files in {self._subject}")
                name = tars.inside(member.name, self._subject)
                if member.issym() or member.islnk():
                    folder = posixpath.dirname(name) if member.issym() else ""
                    found[name] = tars.inside(
                        posixpath.join(folder, member.linkname), self._subject
                    )
                elif member.isfile():
                    found[name] = _Span(member.offset_data, member.size)
        return found

    @property
    def _list(self) -> _Span:
        if _LISTS[self._kind] not in self._members:
            kinds = [kind for kind, name in _LISTS.items() if name in self._members]
            hint = f"write `{kinds[0]}:` instead" if kinds else "make it with `docker save -o FILE`"
            raise Error(f"{self._subject} has no {_LISTS[self._kind]}", hint=hint)
        return self._find(_LISTS[self._kind])

    @shared_property
    def _docker_images(self) -> tuple[dict[str, bytes], dict[str, _Span]]:
        """The manifests made for a Docker archive, and where its blobs are, both by digest."""
        manifests, spans = {}, {}
        listed = decode(self._read(self._list), list[_Saved], self._subject)
        limits.IMAGE_MANIFESTS.check(len(listed), self._subject)
        for saved in listed:
            limits.IMAGE_LAYERS.check(len(saved.layers), self._subject)
            config = self._read(self._find(saved.config))
            spans[digest_of(config)] = self._find(saved.config)
            places = list(map(self._find, saved.layers))
            unknown = [Descriptor.of(OCI_LAYER, b"")] * len(places)
            diff_ids = Image.assemble(config, unknown, self._subject).diff_ids
            layers = list(map(self._describe, places, diff_ids))
            spans.update(zip((layer.digest for layer in layers), places, strict=True))
            image = Image.assemble(config, layers, self._subject)
            manifests[image.digest] = image.manifest
        return manifests, spans

    def _describe(self, layer: _Span, diff_id: str) -> Descriptor:
        """Describe a layer. Only a compressed one has to be read for that."""
        start = self._read(layer._replace(size=min(layer.size, 4)))
        if not (compression := tars.compression_of(start)):
            return Descriptor(OCI_LAYER, diff_id, layer.size)
        digest = hashlib.sha256()
        for chunk in self._chunks(layer):
            digest.update(chunk)
        return Descriptor(f"{OCI_LAYER}+{compression}", f"sha256:{digest.hexdigest()}", layer.size)

    def _span_of(self, blob: Descriptor) -> _Span:
        spans = self._docker_images[1] if self._kind == "docker-archive" else {}
        return spans.get(blob.digest) or self._find(_blob_name(blob.digest))

    def _find(self, name: str) -> _Span:
        found: _Span | str | None = tars.inside(name, self._subject)
        for _ in range(_MOST_LINKS):
            found = self._members.get(found) if isinstance(found, str) else found
        if not isinstance(found, _Span):
            raise BadImage(self._subject, f"it lacks {name[:200]!r}")
        return found

    def _read(self, span: _Span) -> bytes:
        limits.IMAGE_DOCUMENT.check(span.size, f"a document in {self._subject}")
        return b"".join(self._chunks(span))

    def _chunks(self, span: _Span) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            file.seek(span.offset)
            yield from tars.read_chunks(file, span.size, self._subject)


class ArchiveWriter:
    """Writes an OCI archive that also has the manifest.json which `docker load` wants.

    Add every layer, and then call `finish`. The same image and name give the same bytes.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._written: set[str] = set()

    def add(self, blob: Descriptor, chunks: Iterable[bytes]) -> None:
        """Write a blob, unless it is there already, and check it against its descriptor."""
        if blob.digest not in self._written:
            self._begin()
            self._stream.write(_header(_blob_name(blob.digest), blob.size))
            written = self._write_body(blob.media_type, chunks)
            check_digest(written.digest, blob.digest, "a layer")
            if written.size != blob.size:
                raise BadImage("a layer", f"{blob.digest} has another size than its manifest says")
            self._written.add(blob.digest)

    def add_new(self, media_type: str, chunks: Iterable[bytes]) -> Descriptor:
        """Write a blob whose digest is not known yet. The stream must be seekable."""
        self._begin()
        start = self._stream.tell()
        self._stream.write(bytes(tarfile.BLOCKSIZE))
        blob = self._write_body(media_type, chunks)
        end = self._stream.tell()
        self._stream.seek(start)
        if blob.digest in self._written:
            self._stream.truncate()
        else:
            self._stream.write(_header(_blob_name(blob.digest), blob.size))
            self._stream.seek(end)
        self._written.add(blob.digest)
        return blob

    def finish(self, image: Image, name: str) -> None:
        """Write the documents, which give the image a name like `localhost/app:1`."""
        if image.media_type != OCI_MANIFEST:  # skopeo and buildah want OCI's media types here
            image = Image.assemble(image.config, image.layers, name)
        assert all(layer.digest in self._written for layer in image.layers)
        for document in (image.config, image.manifest):
            self.add(Descriptor.of("", document), [document])
        names = {
            "io.containerd.image.name": name,
            "org.opencontainers.image.ref.name": name,
        }
        entry = Descriptor(OCI_MANIFEST, image.digest, len(image.manifest), annotations=names)
        layers = [_blob_name(layer.digest) for layer in image.layers]
        documents = {
            "oci-layout": {"imageLayoutVersion": "1.0.0"},
            "index.json": Manifest(2, OCI_INDEX, manifests=(entry,)),
            "manifest.json": [_Saved(_blob_name(digest_of(image.config)), [name], layers)],
        }
        for member, value in documents.items():
            data = msgspec.json.encode(value)
            self._stream.write(_header(member, len(data)))
            self._write_body("", [data])
        self._stream.write(bytes(2 * tarfile.BLOCKSIZE))

    def _begin(self) -> None:
        """Write the folders before the first blob. Apptainer makes none by itself."""
        if not self._written:
            self._stream.write(_header("blobs/", 0) + _header("blobs/sha256/", 0))

    def _write_body(self, media_type: str, chunks: Iterable[bytes]) -> Descriptor:
        digest, size = hashlib.sha256(), 0
        for chunk in chunks:
            self._stream.write(chunk)
            digest.update(chunk)
            size += len(chunk)
        self._stream.write(bytes(-size % tarfile.BLOCKSIZE))
        return Descriptor(media_type, f"sha256:{digest.hexdigest()}", size)


def _blob_name(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    if name.endswith("/"):
        member.type, member.mode = tarfile.DIRTYPE, 0o755
    return member.tobuf(tarfile.GNU_FORMAT)  # one block, even for more than 8 GB
