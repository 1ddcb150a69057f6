"""Downloading a candidate from wherever its source now keeps it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from rocmlock import disk, urls
from rocmlock.accelerators.gpu_code.scan import GpuCode, scan
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.index import Index
from rocmlock.index.source import PYPI, Source
from rocmlock.limits import MIB
from rocmlock.mirror import records
from rocmlock.mirror.examine import examine
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import Record
from rocmlock.net.client import Absent
from rocmlock.net.download import Download
from rocmlock.progress import Reporter, say_reused
from rocmlock.project.base_image import BASE_IMAGE
from rocmlock.project.target import Target
from rocmlock.random_access import RandomAccess
from rocmlock.store.image_sources import ImageSources
from rocmlock.wheel import archive
from rocmlock.wheel.archive import DamagedArchive
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.metadata import filename_for
from rocmlock.wheel.reuse import ReadRange, SharedBytes, find_shared
from rocmlock.wheel.zip_layout import check_headers

#: Up to this size, a scan during the download saves less than reading the zip twice costs.
_SCANNED_AFTERWARDS = 8 * MIB


class _OtherBytes(Exception):
    """An address served a file that does not have the index's or the lock's hash."""

    def __init__(self, sha256: str) -> None:
        self.sha256 = sha256


class Upstream:
    """Downloads files and checks them against any hash that is known.

    The `targets` tell where a locked file's source is, since a lock holds only its label.
    The mirror is only read, for related wheels whose bytes need no download.
    """

    def __init__(
        self,
        index: Index,
        images: ImageSources,
        mirror: Mirror,
        targets: Sequence[Target],
        reporter: Reporter,
        *,
        offline: bool,
    ) -> None:
        self._index, self._targets, self._reporter = index, targets, reporter
        self._images, self._mirror, self._offline = images, mirror, offline

    def validator(self, url: str) -> str | None:
        """Return the ETag or Last-Modified that a file has now."""
        return self._index.remote(url).validator

    def download(self, candidate: Candidate, path: Path) -> Record:
        """Download a file to `path` and return its record. A file that is not sound is removed."""
        if candidate.is_asset and candidate.name == BASE_IMAGE:
            return self._download_of_image(candidate, path)
        other_hash, answers = None, []
        for url in self._addresses(candidate):
            try:
                return self._download_from(candidate, url, path)
            except (Absent, FileNotFoundError) as absent:
                answers.append(str(absent))
            except _OtherBytes as other:
                other_hash = other.sha256
        raise self._unavailable(candidate, other_hash, answers)

    @contextmanager
    def kept_download(self, candidate: Candidate, path: Path) -> Iterator[Record]:
        """Download a file to `path`, unless an earlier run left it there, and yield its record.

        The record stays beside the file until the `with` block succeeds, so that a failed upload
        loses nothing. The caller must have `path` to itself.
        """
        yield self.download_to_keep(candidate, path)
        path.with_suffix(".record").unlink(missing_ok=True)

    def download_to_keep(self, candidate: Candidate, path: Path) -> Record:
        """Download a file unless it is at `path` already, for `kept_download` to find there."""
        saved = path.with_suffix(".record")
        record = _earlier_record(saved, path)
        if not (record and self._is_wanted(record, candidate)):
            with disk.writing_in(path.parent):
                record = self.download(candidate, path)
                saved.write_bytes(records.encode(record))
        return record

    def _download_of_image(self, candidate: Candidate, path: Path) -> Record:
        file = candidate.artifact(candidate.sha256 or "", candidate.size or 0, None)
        try:
            self._images.download(file, path)
        except Error as failure:
            if candidate.origin != "lock":
                raise
            raise Error(
                f"the base image's {file.filename} is not in the mirror {self._mirror.location}",
                failure.cause,
                *failure.facts,
                hint=f"{failure.hint};\nor name the mirror that holds it with --mirror, or move on "
                f"with `rocmlock lock --upgrade-package {BASE_IMAGE}`",
            ) from None
        return examine(path, file)

    def _is_wanted(self, record: Record, candidate: Candidate) -> bool:
        """Whether a record is of the candidate: by hash, or else by an unchanged validator."""
        if candidate.sha256:
            return candidate.sha256 == record.file.sha256
        if not (candidate.url and record.validator):
            return False
        return self.validator(candidate.url) == record.validator

    def _download_from(self, candidate: Candidate, url: str, path: Path) -> Record:
        """Download from one address, and once more from the start if the way may have harmed it."""
        try:
            return self._attempt(candidate, url, path, reuse=True)
        except DamagedArchive as damage:
            if candidate.sha256:
                raise
            self._reporter.say(f"{damage}; downloading it again")
        self._index.forget(url)
        return self._attempt(candidate, url, path, reuse=False)

    def _attempt(self, candidate: Candidate, url: str, path: Path, *, reuse: bool) -> Record:
        download = self._transfer(candidate, url, path, reuse=reuse)
        try:
            _check_bytes(candidate, download, path)
            file = candidate.artifact(download.sha256, path.stat().st_size, url)
            if any(source.layout == "file" for source in self._sources_labelled(file.source)):
                file = _consistently_named(file, path)
            record = examine(path, file, download.validator, download.scan_result)
        except (Error, _OtherBytes):
            path.unlink()
            raise
        say_reused(self._reporter, candidate.filename, download.reused)
        return record

    def _transfer(self, candidate: Candidate, url: str, path: Path, *, reuse: bool) -> Download:
        def scan_early(arriving: RandomAccess) -> GpuCode:
            with archive.open_zip(arriving, candidate.filename) as wheel:
                return scan(wheel, path.parent)

        def find_local(size: int, read_range: ReadRange) -> SharedBytes | None:
            return find_shared(self._mirror.find_donors(candidate.filename, size), size, read_range)

        size = candidate.size or self._index.remote(url).size
        early_scan = (
            scan_early if candidate.is_wheel and (size or 0) > _SCANNED_AFTERWARDS else None
        )
        with self._reporter.transfer("downloading", candidate.filename, size) as advance:
            return self._index.download(
                candidate, url, path, advance, early_scan, find_local if reuse else None
            )

    def _addresses(self, candidate: Candidate) -> Iterator[str]:
        """Yield the candidate's own address, then any other that its source has for that name."""
        if candidate.url and self._may_reach(candidate.url):
            yield candidate.url
        if candidate.origin not in ("lock", "mirror"):
            return
        for source in self._sources_labelled(candidate.source):
            if not self._may_reach(source.url or ""):
                continue
            if source.layout in ("file", "archive"):
                if (address := source.address) and address != candidate.url:
                    yield address
            else:
                same_tags = candidate.tags.__eq__ if candidate.is_wheel else None
                for listed in self._index.files(source, candidate.name, same_tags):
                    if listed.filename == candidate.filename:
                        if listed.url and listed.url != candidate.url:
                            yield listed.url

    def _may_reach(self, url: str) -> bool:
        return not self._offline or urls.local_path(url) is not None

    def _sources_labelled(self, label: str) -> list[Source]:
        known = (target.source_labelled(label) for target in self._targets)
        fallback = [Source(label=label, url=None)] if label == PYPI else []
        return list(dict.fromkeys(filter(None, known))) or fallback

    def _unavailable(
        self, candidate: Candidate, other_hash: str | None, answers: list[str]
    ) -> Error:
        if candidate.origin in ("lock", "mirror"):
            why = "--offline is set" if self._offline else "is gone upstream"
            cause = f"{candidate} is not in the mirror {self._mirror.location}, and {why}"
            hint = "name the mirror that holds it with --mirror, or move on with\n"
            hint += f"`rocmlock lock --upgrade-package {candidate.name}`"
        else:
            cause = f"{candidate.filename} cannot be downloaded from its address"
            hint = "the index may be in the middle of an upload; try again later"
            if candidate.is_asset:
                hint = (
                    f"check `{candidate.name}` in the settings, and ROCMLOCK_URL_MAP if it is set"
                )
        if other_hash:
            return Error(
                f"{candidate.filename} does not have the expected bytes upstream",
                f"expected sha256 {candidate.sha256}",
                f"upstream sha256 {other_hash}",
                hint=hint,
            )
        return Error(cause, *answers, hint=hint)


def _check_bytes(candidate: Candidate, download: Download, path: Path) -> None:
    """Hold a download to the best evidence: a known hash, the uploader's, or its own headers."""
    if candidate.sha256:
        if download.sha256 != candidate.sha256:
            raise _OtherBytes(download.sha256)
    elif download.checksum:
        if download.sha256 != download.checksum:
            raise DamagedArchive(
                candidate.filename,
                "it does not have its uploader's checksum",
                f"uploaded   sha256 {download.checksum}",
                f"downloaded sha256 {download.sha256}",
            )
    elif candidate.filename.endswith((".whl", ".zip")):
        check_headers(path, candidate.filename)


def _consistently_named(file: Artifact, path: Path) -> Artifact:
    """Rename a wheel by address whose METADATA has another local label than its name."""
    with archive.open_zip(path, file.filename) as wheel:
        filename = filename_for(file.filename, archive.wheel_headers(wheel, file.filename))
    return replace(file, filename=filename, version=str(Version(filename.split("-")[1])))


def _earlier_record(saved: Path, path: Path) -> Record | None:
    """Return the saved record, if the file still has the bytes that it describes."""
    try:
        record = records.decode(saved.read_bytes(), Record)
        is_sound = record and record.checked and disk.sha256_of(path) == record.file.sha256
    except FileNotFoundError:
        return None
    return record if is_sound else None
