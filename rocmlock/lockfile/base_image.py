"""A base image as an `Asset` of a lock: which of its files is which, and what was read from it."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from rocmlock.lockfile.lock import Asset, Lock
from rocmlock.project.base_image import BASE_IMAGE, ImageName
from rocmlock.project.image_reference import Reference
from rocmlock.project.platform import Platform
from rocmlock.wheel.artifact import BUILT, Artifact

MANIFEST, CONFIG = "manifest.json", "config.json"
#: What rocmlock records of the layers. The number changes whenever the same layers would give
#: other bytes.
CONTENTS = "contents-1.json"
LOADED_NAME = "localhost/rocmlock-base"


@dataclass(frozen=True)
class LockedBase:
    """A view of the asset. Its files are the manifest, the config, the contents and the layers."""

    asset: Asset

    @classmethod
    def of(cls, lock: Lock | None) -> "LockedBase | None":
        """Return a lock's base, if it has one. Raises ValueError if its files are not all there."""
        if not (asset := lock and lock.asset(BASE_IMAGE)):
            return None
        if [file.filename for file in asset.files[:2]] != [MANIFEST, CONFIG] or not asset.files[2:]:
            raise ValueError(f"its {BASE_IMAGE} lacks a file")
        return cls(asset)

    @classmethod
    def compose(
        cls,
        name: ImageName,
        files: Sequence[Artifact],
        root: str,
        platform: Platform | None,
        pythons: Sequence[str],
    ) -> "LockedBase":
        """Describe an image. `root` is the digest that its name stood for, often an index's."""
        if isinstance(name, Reference):
            short = posixpath.basename(name.repository) + (f":{name.tag}" if name.tag else "")
        else:
            short = posixpath.basename(name.path)
        facts = {
            "loads-as": _tag_of(files[0]),  # for a shell to find
            "platform": str(platform or ""),
            "pythons": " ".join(pythons),
            "root": root,
        }
        asset = Asset(
            name=BASE_IMAGE,
            asked=str(name),
            label=f"{short}@{files[0].sha256[:12]}",
            files=tuple(files),
            facts={key: value for key, value in facts.items() if value},
        )
        return cls(asset)

    @property
    def manifest(self) -> Artifact:
        return self.asset.files[0]

    @property
    def config(self) -> Artifact:
        return self.asset.files[1]

    @property
    def contents(self) -> Artifact:
        return self.asset.files[2]

    @property
    def layers(self) -> dict[str, Artifact]:
        """By digest. The manifest has their order, and may name one twice."""
        return {f"sha256:{file.sha256}": file for file in self.asset.files[3:]}

    @property
    def digest(self) -> str:
        """That of the manifest for the target's platform."""
        return f"sha256:{self.manifest.sha256}"

    @property
    def root(self) -> str | None:
        return self.asset.facts.get("root")

    @property
    def platform(self) -> Platform | None:
        """Its glibc and processor. Only a dry run does not know them."""
        return Platform.of_tag(self.asset.facts.get("platform", ""))

    @property
    def tag(self) -> str:
        """Its name once `base.tar` is loaded. No registry has it, and no other image can."""
        return _tag_of(self.manifest)


def _tag_of(manifest: Artifact) -> str:
    return f"{LOADED_NAME}:{manifest.sha256[:32]}"


def image_file(filename: str, sha256: str, size: int, source: str, version: str = "0") -> Artifact:
    """Describe one of a base's files. `source` is the `name` of its `ImageName`."""
    return Artifact(
        name=BASE_IMAGE,
        version=version,
        filename=filename,
        sha256=sha256,
        size=size,
        source=source,
        is_asset=True,
    )


def contents_file(data: bytes) -> Artifact:
    return image_file(CONTENTS, hashlib.sha256(data).hexdigest(), len(data), BUILT)
