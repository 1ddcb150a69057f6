"""What pip's configuration says about connecting to servers."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """pip's options of these names, with pip's defaults."""

    #: It takes the place of the proxy variables.
    proxy: str | None = None
    no_proxy_env: bool = False
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    #: Seconds without a byte after which a request is tried again.
    timeout: float = 15
    retries: int = 5
    keyring_provider: str = "auto"
    no_input: bool = False
    #: The addresses of pip's indexes, for the logins in them.
    index_urls: tuple[str, ...] = ()
