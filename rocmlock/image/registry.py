"""One repository of a registry, by the OCI distribution specification."""

from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlencode

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.image.manifest import (
    MANIFEST_TYPES,
    BadImage,
    Descriptor,
    Image,
    check_digest,
    digest_of,
)
from rocmlock.image.session import Denied, RegistrySession, Rejected
from rocmlock.image.upload import Upload, Uploaded, cancel_upload
from rocmlock.limits import MIB
from rocmlock.net.download import Remote, download
from rocmlock.progress import Advance

_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}
_FETCHED_WHOLE = 2 * MIB


class NoSuchImage(Error):
    """The registry does not have a tag, or a part of an image."""


class Repository:
    """An `ImageSource` for the session's reference, which can also be pushed to."""

    def __init__(self, session: RegistrySession) -> None:
        self._session, self._reference = session, session.reference

    @property
    def _subject(self) -> str:
        return self._reference.name

    def root(self) -> bytes:
        """Return the index or manifest that the reference stands for now."""
        digest = self._reference.digest
        data = self._get(f"manifests/{digest or self._reference.tag}")
        if digest:
            check_digest(digest_of(data), digest, self._subject)
        return data

    def root_digest(self) -> str:
        """Return the digest of `root`. Docker Hub does not count this as a pull."""
        url = self._session.url(f"manifests/{self._reference.digest or self._reference.tag}")
        try:
            reply = self._session.retrying(url, lambda: self._session.call("HEAD", url, _ACCEPT))
        except Rejected:
            return digest_of(self.root())
        stated = reply.headers.get("docker-content-digest", "")
        return stated if stated.startswith("sha256:") else digest_of(self.root())

    def document(self, descriptor: Descriptor) -> bytes:
        """Return a manifest, an index or a config."""
        kind = "manifests" if descriptor.media_type in MANIFEST_TYPES else "blobs"
        data = self._get(f"{kind}/{descriptor.digest}")
        check_digest(digest_of(data), descriptor.digest, self._subject)
        return data

    def download(self, blob: Descriptor, path: Path, advance: Advance) -> None:
        """Download a blob to `path`, resuming what an interrupted call left there."""
        url, received = self._session.url(f"blobs/{blob.digest}"), 0

        def count(amount: int) -> None:
            nonlocal received
            received += amount
            if received > blob.size:
                raise BadImage(self._subject, f"{blob.digest} is larger than its manifest says")
            advance(amount)

        remote = Remote(url, blob.size, has_ranges=blob.size > _FETCHED_WHOLE)
        try:
            done = download(self._session, remote, path, count, sha256=blob.sha256)
            check_digest(f"sha256:{done.sha256}", blob.digest, self._subject)
            if path.stat().st_size != blob.size:
                raise BadImage(self._subject, f"{blob.digest} is smaller than its manifest says")
        except Rejected as failure:
            raise self._explained(failure, blob.digest) from None
        except BadImage:
            path.unlink(missing_ok=True)
            raise

    def has_blob(self, digest: str) -> bool:
        try:
            self._session.head(self._session.url(f"blobs/{digest}"))
        except Rejected as failure:
            if failure.status != 404:
                raise
            return False
        return True

    def mount(self, digest: str, repository: str) -> bool:
        """Take a blob over from another repository of the registry. Return whether that worked."""
        session = self._session
        url = session.url(f"blobs/uploads/?{urlencode({'mount': digest, 'from': repository})}")
        try:
            reply = session.retrying(
                url, lambda: session.call("POST", url, body=b"", also_reading=repository)
            )
        except (Denied, Rejected):
            return False
        if reply.status != 201:  # it has begun an ordinary upload instead
            cancel_upload(session, session.location(reply))
        return reply.status == 201

    def upload(
        self,
        open_blob: Callable[[], Iterable[bytes]],
        advance: Advance,
        *,
        digest: str | None = None,
        checkpoint: Path | None = None,
    ) -> Uploaded:
        """Upload the bytes that each call of `open_blob` yields, with no copy of them.

        With `digest`, other bytes are an error and do not enter the registry. The file `checkpoint`
        holds the upload's address meanwhile, so that a later call can go on after a kill.
        """
        return Upload(self._session, open_blob, advance, digest, checkpoint).run()

    def put_manifest(self, image: Image) -> None:
        """Point the reference's tag to an image whose blobs are all there."""
        session, headers = self._session, {"Content-Type": image.media_type}
        url = session.url(f"manifests/{self._reference.tag or image.digest}")
        reply = session.retrying(url, lambda: session.call("PUT", url, headers, image.manifest))
        stated = reply.headers.get("docker-content-digest", "")
        if stated.startswith("sha256:") and stated != image.digest:
            cause = f"{self._reference.registry} stored another manifest than the one it was sent"
            raise Error(cause, hint="use a registry that keeps OCI images as they are")

    def _get(self, path: str) -> bytes:
        url = self._session.url(path)

        def attempt() -> bytes:
            with self._session.request(url, _ACCEPT) as reply:
                return reply.read(limits.IMAGE_DOCUMENT)

        try:
            return self._session.retrying(url, attempt)
        except Rejected as failure:
            raise self._explained(failure, path.partition("/")[2]) from None

    def _explained(self, failure: Rejected, wanted: str) -> Error:
        if failure.status != 404:
            return failure
        what = wanted if ":" in wanted else f"tag `{wanted}`"
        cause = f"{self._reference.name} has no {what}"
        return NoSuchImage(cause, *failure.facts, hint="check the image's name and tag")
