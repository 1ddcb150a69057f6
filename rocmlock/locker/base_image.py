"""Choosing a target's base image, and holding the target to its glibc."""

from dataclasses import replace

from rocmlock.errors import Error
from rocmlock.locker.provider import Resources
from rocmlock.lockfile.base_image import LockedBase, contents_file
from rocmlock.lockfile.lock import Lock
from rocmlock.project.base_image import BASE_IMAGE, ImageName
from rocmlock.project.image_reference import Reference
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.store.base_images import BaseImages, document_files, layer_file
from rocmlock.threads import Once


class BaseImageLocker:
    """Targets with the same setting get the same image, which is read once."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._new: Once[LockedBase] = Once()

    def choose(
        self, target: Target, old: Lock | None, upgrades: UpgradePolicy, *, preview: bool
    ) -> LockedBase | None:
        """Return the base of the old lock if it can stay, or else the one that is there now.

        With `preview`, no layer is downloaded, so a new base's glibc is not known.
        """
        if not (name := target.base_image):
            return None
        machine, kept = target.platform.machine, LockedBase.of(old)
        if kept and (kept.asset.asked != str(name) or not _is_for(kept, machine)):
            kept = None
        images = self._resources.endpoints.images
        # As with a wheel by path, it is the user who replaces an archive.
        if kept and not (upgrades.upgrades(BASE_IMAGE) or images.is_file_here(name)):
            return kept
        if self._resources.offline and not images.is_file_here(name):
            if kept:
                self._resources.reporter.note(f"kept {kept.asset}, since --offline is set")
                return kept
            if isinstance(name, Reference):
                cause = f"{name} is not locked yet, and only its registry can tell what it is"
                raise Error(cause, hint="run `rocmlock lock` without --offline")
        if kept and images.current_digest(name, kept, machine) == kept.digest:
            return kept
        return self._new.get((name, machine, preview), lambda: self._read(name, machine, preview))

    def _read(self, name: ImageName, machine: str, preview: bool) -> LockedBase:
        resources, subject = self._resources, str(name)
        root, image = resources.endpoints.images.find(name, machine)
        documents = document_files(image, name.name)
        layers = list(dict.fromkeys(layer_file(layer, name.name) for layer in image.layers))
        if preview:
            files = [*documents, contents_file(b""), *layers]
            return LockedBase.compose(name, files, root, None, ())

        resources.reporter.say(f"reading {subject}")
        bases = BaseImages(resources.files, resources.host.scratch, resources.reporter)
        contents = bases.read_layers(image, name.name, subject)
        if not (platform := contents.platform(machine)):
            cause = f"{subject} has no glibc for {machine}, which the wheels need"
            raise Error(cause, hint="use an image of Ubuntu, Debian or RHEL, and not of Alpine")
        encoded = contents.encode()
        documents[contents_file(encoded)] = encoded
        for file, data in documents.items():
            resources.files.stage_bytes(file, data)
        pythons = sorted({python.version for python in contents.pythons("")})
        return LockedBase.compose(name, [*documents, *layers], root, platform, pythons)


def _is_for(base: LockedBase, machine: str) -> bool:
    return base.platform is not None and base.platform.machine == machine


def held_to(target: Target, base: LockedBase | None) -> Target:
    """Return a target whose wheels need no newer glibc than its base has."""
    if not base or not (limit := base.platform):
        return target
    if target.platform_is_set and target.platform > limit:
        raise Error(
            f"`platform` asks for {target.platform.system}, and {base.asset} has {limit.system}",
            hint=f'use a newer image, or set platform = "{limit}"',
        )
    return replace(target, platform=min(target.platform, limit), base_platform=limit)
