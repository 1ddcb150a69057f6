"""An image's documents, in OCI's form or Docker's: the index, the manifest and the config."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.progress import Advance

OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_CONFIG = "application/vnd.oci.image.config.v1+json"
#: With `+gzip` or `+zstd` if it is compressed.
OCI_LAYER = "application/vnd.oci.image.layer.v1.tar"
#: OCI's name for each of Docker's media types.
_AS_OCI = {
    "application/vnd.docker.distribution.manifest.list.v2+json": OCI_INDEX,
    "application/vnd.docker.distribution.manifest.v2+json": OCI_MANIFEST,
    "application/vnd.docker.container.image.v1+json": OCI_CONFIG,
    "application/vnd.docker.image.rootfs.diff.tar": OCI_LAYER,
    "application/vnd.docker.image.rootfs.diff.tar.gzip": f"{OCI_LAYER}+gzip",
    "application/vnd.docker.image.rootfs.diff.tar.zstd": f"{OCI_LAYER}+zstd",
}
MANIFEST_TYPES = (OCI_INDEX, OCI_MANIFEST, *list(_AS_OCI)[:2])
_LAYER_TYPES = (OCI_LAYER, f"{OCI_LAYER}+gzip", f"{OCI_LAYER}+zstd")
#: Go's names for the processors whose names differ from Linux's.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
#: The variants that every processor of an architecture runs.
_BASELINES = (None, "", "v1", "v8", "power8")

Digest = Annotated[str, msgspec.Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
_Word = Annotated[str, msgspec.Meta(pattern=r"\A[\w./+-]{0,255}\Z")]
Parsed = TypeVar("Parsed")


class _Document(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class ImagePlatform(_Document, frozen=True):
    os: _Word = ""
    architecture: _Word = ""
    variant: _Word | None = None

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))


class Descriptor(_Document, frozen=True):
    """What points to a blob or a manifest."""

    media_type: _Word
    digest: Digest
    size: Annotated[int, msgspec.Meta(ge=0)]
    platform: ImagePlatform | None = None
    annotations: dict[str, str] | None = None

    @classmethod
    def of(cls, media_type: str, data: bytes) -> "Descriptor":
        return cls(media_type, digest_of(data), len(data))

    @property
    def sha256(self) -> str:
        return self.digest.removeprefix("sha256:")

    @property
    def oci_type(self) -> str:
        return _AS_OCI.get(self.media_type, self.media_type)


class Manifest(_Document, frozen=True):
    """An image's manifest or, if it has `manifests`, an index of them."""

    schema_version: int
    media_type: _Word | None = None
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] | None = None
    manifests: tuple[Descriptor, ...] | None = None


class _RootFs(msgspec.Struct):
    diff_ids: tuple[Digest, ...] | None = None


class _Execution(msgspec.Struct, rename="pascal"):
    env: tuple[str, ...] | None = None


class _Config(ImagePlatform, frozen=True, kw_only=True):
    rootfs: _RootFs
    config: _Execution | None = None
    created: str | None = None


class BadImage(Error):
    """An image that breaks the specification, or does not have the digest that it should."""

    def __init__(self, subject: str, why: str, *facts: str) -> None:
        hint = "use another image, or build and copy this one again"
        super().__init__(f"cannot use {subject}: {why}", *facts, hint=hint)


@dataclass(frozen=True)
class Image:
    """An image for one platform, without its layers' bytes."""

    #: These two are kept as they came, since their digests name the image.
    manifest: bytes
    config: bytes
    media_type: str
    layers: tuple[Descriptor, ...]
    #: The digest of each layer's tar without its compression.
    diff_ids: tuple[str, ...]
    platform: ImagePlatform
    environ: dict[str, str]
    #: When its builder says that it was made, in the form of RFC 3339.
    created: str | None

    @classmethod
    def parse(cls, manifest: bytes, config: bytes, subject: str) -> "Image":
        """Read the two documents, and check that they belong together. Raises BadImage."""
        listed = parse_manifest(manifest, subject)
        pointer, layers = _config_of(listed, subject), listed.layers or ()
        check_digest(digest_of(config), pointer.digest, subject)
        parsed = decode(config, _Config, subject)
        limits.IMAGE_LAYERS.check(len(layers), subject)
        if len(layers) != len(diff_ids := parsed.rootfs.diff_ids or ()):
            raise BadImage(subject, "its manifest and its config list different numbers of layers")
        pairs = (pair.partition("=") for pair in (parsed.config and parsed.config.env) or ())
        return cls(
            manifest=manifest,
            config=config,
            media_type=listed.media_type or OCI_MANIFEST,
            layers=layers,
            diff_ids=diff_ids,
            platform=ImagePlatform(parsed.os, parsed.architecture, parsed.variant),
            environ={name: value for name, _, value in pairs},
            created=parsed.created,
        )

    @classmethod
    def assemble(cls, config: bytes, layers: Sequence[Descriptor], subject: str) -> "Image":
        """Make the OCI manifest of a config and its layers."""
        typed = tuple(replace(layer, media_type=layer.oci_type) for layer in layers)
        manifest = Manifest(2, OCI_MANIFEST, Descriptor.of(OCI_CONFIG, config), typed)
        return cls.parse(msgspec.json.encode(manifest), config, subject)

    @property
    def digest(self) -> str:
        return digest_of(self.manifest)


class ImageSource(Protocol):
    """Where an image is: a `Repository` or an `ImageArchive`. Each checks all that it returns."""

    def root(self) -> bytes:
        """Return the index or manifest that the image's name stands for now."""

    def root_digest(self) -> str:
        """Return the digest of `root`, as cheaply as that can be had."""

    def document(self, descriptor: Descriptor) -> bytes:
        """Return a manifest, an index or a config."""

    def download(self, blob: Descriptor, path: Path, advance: Advance) -> None:
        """Write a blob to `path`, which the caller must have to itself."""


def find_image(source: ImageSource, root: bytes, machine: str, subject: str) -> Image:
    """Return the image for Linux on a processor like x86_64, from an index or a manifest."""
    wanted = ImagePlatform("linux", _ARCHITECTURES.get(machine, machine))
    found: dict[str, Image] = {}
    others: set[str] = set()
    documents = [root]
    for data in documents:
        listed = parse_manifest(data, subject)
        if listed.manifests is None:
            image = Image.parse(data, source.document(_config_of(listed, subject)), subject)
            if replace(image.platform, variant=None) == wanted:
                found[image.digest] = image
            others.add(str(image.platform))
            continue
        entries = [entry for entry in listed.manifests if entry.media_type in MANIFEST_TYPES]
        others.update(str(entry.platform) for entry in entries if entry.platform)
        for entry in _entries_for(entries, wanted):
            limits.IMAGE_MANIFESTS.check(len(documents) + 1, f"the index of {subject}")
            documents.append(source.document(entry))
    if len(found) > 1:
        cause = f"{subject} holds {len(found)} images for {wanted}"
        raise Error(cause, hint="save the one that you want to an archive of its own")
    if not found:
        offered = ", ".join(sorted(others - {"unknown/unknown", str(wanted)})) or "none"
        hint = "use an image for that processor, or correct `platform`"
        raise Error(f"{subject} has no image for {wanted}", f"it has {offered}", hint=hint)
    [image] = found.values()
    limits.IMAGE_UNPACKED.check(sum(layer.size for layer in image.layers), subject)
    for layer in image.layers:
        if layer.oci_type not in _LAYER_TYPES:
            raise BadImage(subject, f"it has a layer of the type {layer.media_type}")
    return image


def _entries_for(entries: Sequence[Descriptor], wanted: ImagePlatform) -> list[Descriptor]:
    """Return an index's first entry for a platform, or else those that do not name theirs."""
    for entry in entries:
        if (platform := entry.platform) and platform.variant in _BASELINES:
            if replace(platform, variant=None) == wanted:
                return [entry]
    return [entry for entry in entries if not entry.platform]


def parse_manifest(data: bytes, subject: str) -> Manifest:
    manifest = decode(data, Manifest, subject)
    if manifest.schema_version != 2:
        raise BadImage(subject, f"its manifest has the schema {manifest.schema_version}, not 2")
    return manifest


def _config_of(manifest: Manifest, subject: str) -> Descriptor:
    if not manifest.config or manifest.config.oci_type != OCI_CONFIG:
        raise BadImage(subject, "it is not a container image")
    return manifest.config


def decode(data: bytes, kind: type[Parsed], subject: str) -> Parsed:
    """Parse one of an image's JSON documents. Raises BadImage."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as failure:
        raise BadImage(subject, "one of its documents is malformed", str(failure)) from None


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def check_digest(found: str, expected: str, subject: str) -> None:
    if found != expected:
        why = "a part of it does not have its digest"
        raise BadImage(subject, why, f"expected {expected}", f"found    {found}")
