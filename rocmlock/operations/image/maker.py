"""The steps of `image`: check the base, plan the layers, send those that are missing, and tag."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec

from rocmlock.build.host import BuildHost
from rocmlock.environment.plan import install_order
from rocmlock.errors import Error
from rocmlock.image import layout, places, venv
from rocmlock.image.contents import BaseContents
from rocmlock.image.destinations import Destination
from rocmlock.image.layer_stream import Entry, LayerStream
from rocmlock.image.layout import Piece, Recipe
from rocmlock.image.lines import refuse_logins
from rocmlock.image.manifest import OCI_LAYER, Descriptor, Digest, Image
from rocmlock.index.cache import DocumentCache
from rocmlock.lockfile import formats
from rocmlock.lockfile.base_image import LockedBase
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.image.layers import LayerFiles
from rocmlock.operations.image.libraries import ImageFiles, check_image
from rocmlock.operations.image.python import Base, ImagePython
from rocmlock.operations.image.wheels import THREADS, ImageWheels
from rocmlock.progress import Reporter
from rocmlock.project.base_image import parse_image_name
from rocmlock.project.image_reference import Reference
from rocmlock.project.target import Target
from rocmlock.store.image_notes import ImageNotes
from rocmlock.store.locks import LockStore
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact


class _Layer(msgspec.Struct, frozen=True):
    blob: Descriptor
    diff_id: Digest


@dataclass(kw_only=True)
class ImageMaker:
    """Makes the image of one lock, with these dependency groups."""

    target: Target
    lock: Lock
    groups: Collection[str]
    with_bytecode: bool
    store: LockStore
    host: BuildHost
    cache: DocumentCache
    reporter: Reporter

    def make(self, destination: Destination) -> Image:
        """Put the image into a destination. Nothing is sent unless the base fits."""
        self._require_makeable()
        self._python.require_version()
        selected = self.lock.select(self.groups)
        order = install_order(self.lock, self.groups)
        files = dict(zip(order, gather(self._wheels.fingerprints, order, THREADS), strict=True))
        environ = venv.variables(self._base.image, selected, self.target.env)
        self._check_libraries(selected, files, environ)
        has_pip = selected.package("pip") is not None
        if not (has_pip or self._python.for_venv.pip):
            self.reporter.warn(
                "the base has no pip; for one in the image, add it to `requirements`"
            )

        recipes = list(self._recipes(selected, layout.overwritten(files)))
        gather(partial(self._send_base_layer, destination), self._base.image.layers, THREADS)
        layers = gather(partial(self._send_recipe, destination), recipes, THREADS)
        last = partial(venv.last_layer, self.lock, self._python.for_venv, has_pip=has_pip)
        layers.append(self._send(destination, "the lock", last))

        labels = [*(recipe.label for recipe in recipes), "the lock"]
        added = [(label, layer.diff_id) for label, layer in zip(labels, layers, strict=True)]
        config = venv.configuration(self._base.image, self.lock, environ, added)
        blobs = [*self._base.image.layers, *(layer.blob for layer in layers)]
        image = Image.assemble(config, blobs, f"the image of {self.target.name}")
        destination.finish(image)
        return image

    def _require_makeable(self) -> None:
        refuse_logins(self.target.env)
        if provided := list(self.lock.inputs.provided):
            raise Error(
                f"{self.target.name} takes {provided[0]} from the base, which `image` cannot",
                hint="use the lines of `rocmlock dockerfile`, or take it out of `provided`",
            )
        contents = self._base.contents
        for folder in (places.VENV, *([places.PYTHON] if self._python.locked else [])):
            inside = f"{contents.real_path(folder)}/"
            if any(path.startswith(inside) for path in (*contents.links, *contents.binaries)):
                raise Error(
                    f"the base image has {folder} already, whose files would mix with the new ones",
                    hint="lock the base that it was made from",
                )

    def _check_libraries(
        self, selected: Lock, files: Mapping[Artifact, Collection[str]], environ: Mapping[str, str]
    ) -> None:
        system = ImageFiles(self._base.contents, self._wheels, files)
        program, allowed = self._python.for_venv.program, self.target.allow_missing_libraries
        for warning in check_image(system, selected, program, environ, allowed):
            self.reporter.warn(warning)

    def _recipes(
        self, selected: Lock, lost: Mapping[Artifact, tuple[str, ...]]
    ) -> Iterator[Recipe]:
        if python := self._python.locked:
            yield Recipe("python", f"Python {python}", (Piece(python.file),))
            if self.with_bytecode:
                yield Recipe(
                    "python bytecode", f"bytecode of Python {python}", (Piece(python.file),)
                )
        if tools := selected.folder_tools:
            yield Recipe("tools", "the project's build tools", tuple(map(Piece, tools)))
        tiers = formats.layers(self.lock)
        yield from layout.wheel_recipes(tiers, lost, with_bytecode=self.with_bytecode)

    def _send_base_layer(self, destination: Destination, blob: Descriptor) -> None:
        file = self._base.locked.layers[blob.digest]
        origin = parse_image_name(file.source, "the source of the base image in a lock")
        if not destination.has(blob, origin if isinstance(origin, Reference) else None):
            destination.put(
                blob, f"the base's {file.filename}", partial(self._files.chunks_of, file)
            )

    def _send_recipe(self, destination: Destination, recipe: Recipe) -> _Layer:
        """Send a layer, unless the destination has the one that its recipe once gave."""
        largest = max((piece.file for piece in recipe.pieces), key=lambda file: file.size)
        subject = recipe.key(places.minor_of(self.lock.inputs.python), self._python.identity)
        noted = self._notes.get(largest, subject, _Layer)
        if noted and destination.has(noted.blob):
            return noted
        layer = self._send(destination, recipe.label, partial(self._files.entries, recipe))
        if layer != noted:
            self._notes.put(largest, subject, layer)
        return layer

    def _send(
        self, destination: Destination, label: str, entries: Callable[[], Iterable[Entry]]
    ) -> _Layer:
        """Go through a layer once to check it and learn its digests, and again if it is wanted."""
        stream, digest, size = LayerStream(entries(), is_checked=True), hashlib.sha256(), 0
        for chunk in stream:
            self.store.mirror.require_open()  # the command may have ended in another thread
            self.reporter.working(f"making the layer of {label}")
            digest.update(chunk)
            size += len(chunk)
        blob = Descriptor(f"{OCI_LAYER}+gzip", f"sha256:{digest.hexdigest()}", size)
        if not destination.has(blob):
            destination.put(blob, label, lambda: LayerStream(entries(), is_checked=False))
        return _Layer(blob, stream.diff_id)

    @cached_property
    def _base(self) -> Base:
        if not (locked := LockedBase.of(self.lock)):
            example = f"python:{places.minor_of(self.lock.inputs.python).removesuffix('t')}-slim"
            where = " in its own [[target]] table" if self.target.twin_of else ""
            hint = f'set one{where}, as in base-image = "{example}", and run `rocmlock lock`'
            raise Error(f"{self.target.name} has no base image", hint=hint)
        data = self._wheels.copy_of(locked.contents).read_bytes()
        contents = BaseContents.decode(data, str(locked.asset))
        return Base(locked, self.store.base_images.image(locked), contents)

    @cached_property
    def _notes(self) -> ImageNotes:
        return ImageNotes(self.store.mirror, self.cache)

    @cached_property
    def _wheels(self) -> ImageWheels:
        return ImageWheels(self.lock, self.store, self._notes)

    @cached_property
    def _python(self) -> ImagePython:
        return ImagePython(
            lock=self.lock,
            machine=self.target.platform.machine,
            base=self._base,
            wheels=self._wheels,
            files=self.store.files,
            notes=self._notes,
            host=self.host,
        )

    @cached_property
    def _files(self) -> LayerFiles:
        return LayerFiles(
            wheels=self._wheels, python=self._python, cache=self.cache, reporter=self.reporter
        )
