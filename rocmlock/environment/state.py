"""What rocmlock notes in an environment: what it installed, and what it is changing."""

import hashlib
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.environment.distributions import Distribution
from rocmlock.errors import Error

RECEIPTS = "rocmlock-installed.json"
_JOURNAL = "rocmlock-journal.json"
_ORDER = "rocmlock-order.json"


class Receipt(msgspec.Struct, frozen=True):
    """Ties the hash of a wheel, which installers do not record, to the RECORD that it left."""

    #: The wheel's sha256, or the folder's fingerprint.
    source: str
    record_size: int
    record_sha256: str

    @classmethod
    def of(cls, installed: Distribution, source: str) -> "Receipt":
        return cls(source, len(installed.record), hashlib.sha256(installed.record).hexdigest())

    def covers(self, installed: Distribution) -> bool:
        """Whether this is still the same install. `rocm-sdk init` may have added to its RECORD."""
        start = installed.record[: self.record_size]
        return hashlib.sha256(start).hexdigest() == self.record_sha256


class Journal(msgspec.Struct, frozen=True):
    """The packages that a sync is changing, and their files. Any part of them may be there."""

    names: frozenset[str] = frozenset()
    #: Relative to site-packages.
    files: frozenset[str] = frozenset()


def read_receipts(venv: Path) -> dict[str, Receipt]:
    try:
        return msgspec.json.decode((venv / RECEIPTS).read_bytes(), type=dict[str, Receipt])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def write_receipts(venv: Path, receipts: dict[str, Receipt]) -> None:
    data = msgspec.json.encode(receipts, order="sorted")
    disk.write_atomically(venv / RECEIPTS, data, durable=False)


def read_order(venv: Path) -> list[str] | None:
    """Return the names of the wheels in the order that decided their shared files, if known."""
    try:
        return msgspec.json.decode((venv / _ORDER).read_bytes(), type=list[str])
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def write_order(venv: Path, names: list[str]) -> None:
    disk.write_atomically(venv / _ORDER, msgspec.json.encode(names), durable=False)


def read_journal(venv: Path) -> Journal:
    try:
        return msgspec.json.decode((venv / _JOURNAL).read_bytes(), type=Journal)
    except FileNotFoundError:
        return Journal()
    except msgspec.DecodeError:
        hint = "delete that file, and run `rocmlock sync --reinstall`"
        raise Error(f"{venv / _JOURNAL} is damaged", hint=hint) from None


def write_journal(venv: Path, journal: Journal) -> None:
    if journal.names:
        disk.write_atomically(venv / _JOURNAL, msgspec.json.encode(journal))
    else:
        (venv / _JOURNAL).unlink(missing_ok=True)
