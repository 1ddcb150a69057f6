"""Bounds on input, all far above real use. docs/formats.md lists them."""

from dataclasses import dataclass

from rocmlock.errors import Error

MIB = 2**20


@dataclass(frozen=True)
class Limit:
    """An upper bound on a size or a count."""

    most: int
    unit: str

    def check(self, amount: int, subject: str, error: type[Error] = Error) -> None:
        """Raise `error`, naming `subject`, if `amount` is over the limit."""
        if amount <= self.most:
            return
        if self.unit == "bytes":
            shown = f"{self.most // MIB:,} MiB"
        else:
            shown = f"{self.most:,} {self.unit}"
        raise error(
            f"{subject} is over the limit of {shown}",
            hint="real input stays far below this; check that it is what you meant to use",
        )


PAGE = Limit(64 * MIB, "bytes")
METADATA = Limit(8 * MIB, "bytes")
DOCUMENT = Limit(64 * MIB, "bytes")
TEXT_FILE = Limit(16 * MIB, "bytes")
PATCHED = Limit(32 * MIB, "bytes")
ARCHIVE_MEMBERS = Limit(200_000, "members")
ZIP_DIRECTORY = Limit(32 * MIB, "bytes")
UNPACKED = Limit(16_384 * MIB, "bytes")
GPU_BUNDLE = Limit(4_096 * MIB, "bytes")
INCLUDE_DEPTH = Limit(20, "levels")
TARGETS = Limit(256, "targets")
IMAGE_DOCUMENT = Limit(8 * MIB, "bytes")
IMAGE_MANIFESTS = Limit(32, "manifests")
IMAGE_LAYERS = Limit(256, "layers")
IMAGE_MEMBERS = Limit(10_000_000, "members")
IMAGE_UNPACKED = Limit(262_144 * MIB, "bytes")
IMAGE_CONTENTS = Limit(64 * MIB, "bytes")
TAR_HEADER = Limit(MIB, "bytes")
PATH_DEPTH = Limit(200, "levels")
