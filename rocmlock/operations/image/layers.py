"""The files of the layer that a recipe describes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec

from rocmlock import limits
from rocmlock.image import bytecode, tars
from rocmlock.image.bytecode import Compiled
from rocmlock.image.layer_stream import Deflated, Entry
from rocmlock.image.layout import FORM, Piece, Recipe
from rocmlock.image.places import BUILD_TOOLS, LOCK
from rocmlock.index.cache import DocumentCache
from rocmlock.operations.image.python import ImagePython
from rocmlock.operations.image.wheels import THREADS, ImageWheels
from rocmlock.progress import Reporter
from rocmlock.threads import gather
from rocmlock.wheel.archive import DamagedArchive, member_chunks
from rocmlock.wheel.artifact import Artifact

_STANDARD_MODULE = re.compile(r"python/lib/python[\d.t]+/(?!(.*/)?(test|idlelib)/).*\.py")


@dataclass(frozen=True, kw_only=True)
class LayerFiles:
    """No lock has the hash of bytecode, so that is kept in `cache` and never in the mirror."""

    wheels: ImageWheels
    python: ImagePython
    cache: DocumentCache
    reporter: Reporter

    def entries(self, recipe: Recipe) -> Iterator[Entry]:
        for piece in recipe.pieces:
            if recipe.kind == "wheels":
                with self.wheels.opened(piece.file) as (_, files):
                    yield from files.entries(piece.part, piece.parts, set(piece.without))
            elif recipe.kind == "tools":
                path = f"{BUILD_TOOLS}/{piece.file.filename}"
                yield Entry(path, piece.file.size, self.chunks_of(piece.file))
            elif recipe.kind == "python":
                yield from self._python_files(piece.file)
            else:
                yield from self._bytecode(piece, is_wheel=recipe.kind == "bytecode")

    def chunks_of(self, file: Artifact) -> Iterator[bytes]:
        with self.wheels.copy_of(file).open("rb") as stream:
            yield from iter(partial(stream.read, limits.MIB), b"")

    def _python_files(self, archive: Artifact) -> Iterator[Entry]:
        """Yield the locked Python, from an archive whose layout `lock` has checked."""
        name = archive.filename
        with tars.decompressed(self.wheels.copy_of(archive), name) as stream:
            for member in tars.members(stream, name):
                path = f"{LOCK}/{tars.inside(member.name, name)}"
                if "/.wh." in path:
                    raise DamagedArchive(name, f"{member.name!r} would delete a file of the base")
                if member.isfile():
                    content = tars.read_chunks(stream, member.size, name)
                    yield Entry(path, member.size, content, bool(member.mode & 0o100))
                elif member.issym():
                    yield Entry(path, link=member.linkname)
                elif member.islnk():
                    yield Entry(path, link=f"{LOCK}/{tars.inside(member.linkname, name)}")

    def _bytecode(self, piece: Piece, *, is_wheel: bool) -> Iterator[Entry]:
        key = f"{FORM} {piece.file.sha256} {self.python.identity} {self.python.for_venv.program}"
        if kept := self.cache.get("bytecode", key):
            compiled = msgspec.msgpack.decode(kept, type=list[Compiled])
        else:
            self.reporter.working(f"compiling the bytecode of {piece.file}")
            compiled = (self._compile_wheel if is_wheel else self._compile_python)(piece.file)
            self.cache.put("bytecode", key, msgspec.msgpack.encode(compiled))
        for one in compiled:
            if one.source not in piece.without:
                yield Entry(
                    one.path(self.python.lock.inputs.python),
                    one.size,
                    Deflated("the cache", one.crc, [one.deflated]),
                )

    def _compile_wheel(self, wheel: Artifact) -> list[Compiled]:
        with self.wheels.opened(wheel) as (archive, files):
            modules = files.modules()

            def compile_batch(paths: list[str]) -> list[Compiled]:
                sources = [(p, b"".join(member_chunks(archive, modules[p]))) for p in paths]
                return self.python.runner.compile(sources)

            batches = bytecode.batches({path: m.file_size for path, m in modules.items()})
            return [one for done in gather(compile_batch, batches, THREADS) for one in done]

    def _compile_python(self, archive: Artifact) -> list[Compiled]:
        sources: Mapping[str, bytes] = {
            entry.path: b"".join(entry.content)
            for entry in self._python_files(archive)
            if _STANDARD_MODULE.fullmatch(entry.path.removeprefix(f"{LOCK}/"))
            if not (entry.link or isinstance(entry.content, Deflated))
        }
        paths = bytecode.batches({path: len(text) for path, text in sources.items()})
        batches = ([(path, sources[path]) for path in batch] for batch in paths)
        return [
            one for done in gather(self.python.runner.compile, batches, THREADS) for one in done
        ]
