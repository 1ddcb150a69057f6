"""Keeping gc and writers apart on storage that has no locks.

A writer publishes a lease and then looks for a gc marker; gc publishes its marker and then looks
for leases. At least one sees the other. A writer that sees gc waits for it. gc waits only for the
leases that it saw at first, so it gets its turn however many writers arrive later. Both notices
are renewed while their owner lives and expire after it dies, by the backend's clock alone.
"""

import os
import threading
import time
from contextlib import suppress

from rocmlock.errors import Error
from rocmlock.mirror.backends.base import Backend

WRITERS = "leases/"
COLLECTORS = "collectors/"
EXPIRY = 300
POLL_SECONDS = 0.5
_RENEWAL = 30


class Lease:
    """A key under `prefix` that shows its owner is at work. A thread renews it until release."""

    def __init__(self, backend: Backend, prefix: str) -> None:
        self._backend = backend
        self._key = f"{prefix}{os.urandom(16).hex()}"
        self._released = threading.Event()
        self._lapsed = False
        self._renewed = time.time()
        self._renewer = threading.Thread(target=self._keep_alive, daemon=True)

    @classmethod
    def take(cls, backend: Backend, prefix: str) -> "Lease":
        """Write a new lease, and start renewing it."""
        lease = cls(backend, prefix)
        lease.renew()
        lease._renewer.start()
        return lease

    def renew(self) -> None:
        """Write the key again, which restarts its expiry."""
        started = time.time()
        self._backend.write(self._key, b"")
        self._lapsed = self.may_have_lapsed
        self._renewed = started

    @property
    def may_have_lapsed(self) -> bool:
        """Return whether others may ever have seen this lease as expired.

        That takes a long stall, as on a laptop that slept.
        """
        return self._lapsed or time.time() - self._renewed > EXPIRY / 2

    def live_under(self, prefix: str) -> list[str]:
        """Return the keys of other owners' leases under `prefix` that have not expired."""
        entries = [entry for entry in self._backend.list(prefix) if entry.key != self._key]
        own = self._backend.stat(self._key) if entries else None
        return [e.key for e in entries if own is None or own.modified - e.modified < EXPIRY]

    def release(self) -> None:
        """Stop renewing the lease and delete its key."""
        self._released.set()
        self._renewer.join()
        with suppress(Error, OSError):  # a lease that cannot be deleted expires by itself
            self._backend.delete(self._key)

    def _keep_alive(self) -> None:
        while not self._released.wait(_RENEWAL):
            with suppress(Error, OSError):
                self.renew()
