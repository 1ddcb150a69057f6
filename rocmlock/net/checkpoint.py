"""How far a download has come, kept beside it so that the next run can resume."""

import json
from pathlib import Path

from rocmlock import disk


class Checkpoint:
    """The checkpoint of one version of a remote file, which is being downloaded to `partial`."""

    def __init__(self, partial: Path, validator: str | None, size: int | None) -> None:
        self._partial, self._path = partial, partial.with_suffix(".json")
        self._version = [validator, size]
        #: Set if some bytes came from another file: the sha256 that has to confirm them.
        self.needs_hash: str | None = None

    def load(self, expected: str | None) -> int:
        """Return how many bytes can be kept by a download that knows the hash `expected`."""
        try:
            validator, size, done, *needed = json.loads(self._path.read_bytes())
            if [validator, size] != self._version or needed not in ([], [expected]):
                return 0
            if self._partial.stat().st_size < done:
                return 0
        except (OSError, ValueError, TypeError):
            return 0
        self.needs_hash = expected if needed else None
        return int(done)

    def save(self, done: int) -> None:
        """Note that the first `done` bytes are on the disk."""
        # The first release ignores a list of four, and so never resumes from unconfirmed bytes.
        state = [*self._version, done, *([self.needs_hash] if self.needs_hash else [])]
        disk.write_atomically(self._path, json.dumps(state).encode(), durable=False)

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
