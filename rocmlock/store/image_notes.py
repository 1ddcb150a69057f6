"""What `image` has worked out from a locked file, so that the next run need not read that file.

No note ever gives a layer's bytes. A layer's digest is used only if the registry has that layer.
"""

from contextlib import suppress

import msgspec

from rocmlock.errors import Error
from rocmlock.index.cache import DocumentCache
from rocmlock.mirror import records
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import Document
from rocmlock.wheel.artifact import Artifact


class ImageNotes:
    """Kept in the mirror for as long as the file is. With a read-only one, `cache` serves."""

    def __init__(self, mirror: Mirror, cache: DocumentCache) -> None:
        self._mirror, self._cache = mirror, cache

    def get(self, file: Artifact, subject: str, kind: type[Document]) -> Document | None:
        """Return a note, unless it is missing or damaged."""
        with suppress(Error):
            if note := self._mirror.image_note(file, subject, kind):
                return note
        return records.decode(self._cache.get("notes", f"{file.sha256} {subject}") or b"", kind)

    def put(self, file: Artifact, subject: str, note: msgspec.Struct) -> None:
        if self._mirror.exists and self._mirror.is_writable():
            self._mirror.transaction().add_image_note(file, subject, note)
        else:
            self._cache.put("notes", f"{file.sha256} {subject}", records.encode(note))
