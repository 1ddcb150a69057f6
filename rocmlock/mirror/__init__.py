"""The mirror, which may hold the last copy of a wheel.

1. A file's key holds its sha256, so it never has other bytes.
2. Every write is atomic, and they go in order: file, record, page, lock, claim. Whatever is
   visible refers only to what is already durable.
3. Only gc deletes an intact file or lock, in the opposite order, and never while a writer holds
   a lease.

`Mirror` reads and `Transaction` writes. No other package sees a key or a backend.
"""
