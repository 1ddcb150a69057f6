"""Reading wheels and source archives, within limits."""

import copy
import errno
import gzip
import io
import lzma
import re
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isal import isal_zlib

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.wheel.metadata import DEFAULT_BUILD_REQUIRES, headers_of

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
)
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_LIBRARY_PREFIX = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_NOT_A_MODULE = re.compile(r"[^/]+\.(?:dist-info|data)/")


class _BoundedReader(io.BufferedReader):
    """Refuses a huge read, which is how zipfile asks for a huge directory."""

    subject = "a zip directory"

    def read(self, size: int | None = -1, /) -> bytes:
        limits.ZIP_DIRECTORY.check(size or 0, self.subject)
        return super().read(size)


class DamagedArchive(Error):
    """A wheel or source archive cannot be unpacked, or is not what its uploader sent."""

    def __init__(self, filename: str, why: object, *facts: str) -> None:
        super().__init__(
            f"{filename} is damaged: {why}",
            *facts,
            hint="run this again; if its source still serves it so, rule out this version\n"
            "with a `constraints` entry",
        )
        self.why = str(why)


@contextmanager
def _reporting_damage(filename: str, *also: type[Exception]) -> Iterator[None]:
    """Turn the many ways in which Python's archive modules fail into DamagedArchive."""
    signs: tuple[type[Exception], ...] = _DAMAGE + also
    try:
        yield
    except signs as failure:
        raise DamagedArchive(filename, str(failure).partition("\n")[0] or "it ends early") from None
    except OSError as failure:
        # gzip and bz2 raise one without a number, and a wrong offset makes an invalid seek.
        if failure.errno not in (None, errno.EINVAL):
            raise
        raise DamagedArchive(filename, failure) from None


@contextmanager
def open_zip(file: Path | io.RawIOBase, filename: str) -> Iterator[zipfile.ZipFile]:
    """Open a zip within the limits. Damage that shows while it is open becomes an Error."""
    raw: Any = io.FileIO(file) if isinstance(file, Path) else file
    with _BoundedReader(raw, buffer_size=512) as reader:
        reader.subject = f"the zip directory of {filename}"
        with (
            _reporting_damage(filename, ValueError, RuntimeError, OverflowError),
            zipfile.ZipFile(reader) as archive,
        ):
            limits.ARCHIVE_MEMBERS.check(len(archive.filelist), filename)
            yield archive


def wheel_headers(archive: zipfile.ZipFile, filename: str) -> str:
    """Return the headers of a wheel's METADATA."""
    found = [m for m in archive.filelist if _METADATA.fullmatch(m.filename)]
    if len(found) != 1:
        raise DamagedArchive(filename, f"it has {len(found)} METADATA files")
    limits.METADATA.check(found[0].file_size, f"the METADATA of {filename}")
    return headers_of(archive.read(found[0]))


def installed_files(archive: zipfile.ZipFile, filename: str) -> dict[str, int]:
    """Return the CRC of each file that lands in site-packages."""
    files = {}
    for member in archive.filelist:
        if member.filename.startswith("/") or ".." in member.filename.split("/"):
            raise DamagedArchive(filename, f"{member.filename!r} would land outside its folder")
        path = _LIBRARY_PREFIX.sub("", member.filename)
        if not member.is_dir() and not _NOT_A_MODULE.match(path):
            files[path] = member.CRC
    return files


def script_entry_points(entry_points: bytes) -> Iterator[tuple[str, str]]:
    """Yield the name and the callable of each script that an entry_points.txt declares.

    configparser would refuse a name that another section has twice, which installers accept.
    """
    section = ""
    for line in map(str.strip, entry_points.decode(errors="replace").splitlines()):
        name, equals, value = line.partition("=")
        if line.startswith("["):
            section = line
        elif section in ("[console_scripts]", "[gui_scripts]") and equals and line[0] not in "#;":
            yield name.strip(), value.strip()


def _project_files(path: Path, filename: str, wanted: tuple[str, ...]) -> dict[str, bytes]:
    """Read some files, whose paths start inside the archive's top folder, by their last name.

    The whole archive is checked on the way.
    """

    def is_wanted(member: str, size: int) -> bool:
        if member.removeprefix("./").partition("/")[2] not in wanted:
            return False
        limits.METADATA.check(size, f"{member} in {filename}")
        return True

    if filename.endswith(".zip"):
        with open_zip(path, filename) as zipped:
            limits.UNPACKED.check(sum(m.file_size for m in zipped.filelist), filename)
            for member in zipped.filelist:
                check_member(zipped, member)
            members = (m for m in zipped.filelist if is_wanted(m.filename, m.file_size))
            return {Path(m.filename).name: zipped.read(m) for m in members}
    with open_tar(path, filename) as tar:
        files = {
            Path(member.name).name: content.read()
            for member in tar_members(tar, filename)
            if member.isfile() and is_wanted(member.name, member.size)
            if (content := tar.extractfile(member))
        }
        read_to_the_end(tar, filename)
        return files


def read_to_the_end(tar: tarfile.TarFile, filename: str) -> None:
    """Reach the checksum of the compressed stream, which lies beyond where tarfile stops."""
    try:
        while tar.fileobj.read(limits.MIB):
            limits.UNPACKED.check(tar.fileobj.tell(), filename)
    except gzip.BadGzipFile as failure:
        # Bytes after a sound stream are no damage, to tar or to pip.
        if not str(failure).startswith("Not a gzipped file"):
            raise


def source_file(path: Path, filename: str, subdirectory: str, name: str) -> str:
    """Return the text of one file of a source archive's project, or "" if it has none."""
    files = _project_files(path, filename, (Path(subdirectory, name).as_posix(),))
    return files.get(name, b"").decode("utf-8-sig", "replace")


def source_facts(path: Path, filename: str, subdirectory: str = "") -> tuple[str, list[str]]:
    """Return a source archive's PKG-INFO, if it has one, and its declared build requirements."""
    wanted = (Path(subdirectory, name).as_posix() for name in ("PKG-INFO", "pyproject.toml"))
    files = _project_files(path, filename, tuple(wanted))
    try:
        project = tomllib.loads(files.get("pyproject.toml", b"").decode("utf-8-sig"))
        tools = list(
            map(str, project.get("build-system", {}).get("requires", DEFAULT_BUILD_REQUIRES))
        )
    except (ValueError, AttributeError, TypeError) as failure:
        raise DamagedArchive(filename, f"pyproject.toml: {failure}") from None
    return headers_of(files.get("PKG-INFO", b"")), tools


def unpack_source(path: Path, filename: str, folder: Path) -> Path:
    """Unpack a source archive into `folder`, and return its single top folder."""
    if filename.endswith(".zip"):
        with open_zip(path, filename) as zipped:
            installed_files(zipped, filename)
            limits.UNPACKED.check(sum(m.file_size for m in zipped.filelist), filename)
            for member in zipped.filelist:
                unpacked = Path(zipped.extract(member, folder))
                if member.external_attr >> 16 & 0o100:  # zipfile drops the mode
                    unpacked.chmod(0o755)
    else:
        with open_tar(path, filename) as tar:
            tar.extractall(folder, tar_members(tar, filename), filter="data")
    tops = list(folder.iterdir())
    if len(tops) != 1 or not tops[0].is_dir():
        raise DamagedArchive(filename, "it does not hold exactly one folder")
    return tops[0]


@contextmanager
def open_tar(path: Path, filename: str) -> Iterator[tarfile.TarFile]:
    """Open a tar of any compression. Damage that shows while it is open becomes an Error."""
    with _reporting_damage(filename), tarfile.open(path) as tar:
        yield tar


def tar_members(tar: tarfile.TarFile, filename: str) -> Iterator[tarfile.TarInfo]:
    """Yield a tar's members, within the limits."""
    size = 0
    for count, member in enumerate(tar, 1):
        size += member.size
        limits.ARCHIVE_MEMBERS.check(count, filename)
        limits.UNPACKED.check(size, filename)
        yield member


def member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's contents. Raises BadZipFile unless they have the listed size and CRC.

    ISA-L unpacks them, in under half the time of zipfile's zlib.
    """
    if member.compress_type != zipfile.ZIP_DEFLATED:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(limits.MIB), b"")
        return
    size, crc = 0, 0
    try:
        for chunk in _inflated(archive, member):
            size, crc = size + len(chunk), isal_zlib.crc32(chunk, crc)
            if size > member.file_size:
                break
            yield chunk
    except isal_zlib.error as failure:  # type: ignore[misc]  # its stub calls it an instance
        raise zipfile.BadZipFile(f"cannot unpack {member.filename}: {failure}") from None
    if (size, crc) != (member.file_size, member.CRC):
        raise zipfile.BadZipFile(f"{member.filename} has another size or CRC than is listed")


def check_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Unpack a member and keep nothing. Raises BadZipFile unless it has the listed size and CRC."""
    for _ in member_chunks(archive, member):
        pass


def _inflated(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    # Told that a member is stored, and given no CRC, zipfile hands over the compressed bytes.
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    with archive.open(stored) as file:
        while not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(limits.MIB // 4)
            if chunk := inflater.decompress(packed, limits.MIB):
                yield chunk
            elif not packed:
                return
