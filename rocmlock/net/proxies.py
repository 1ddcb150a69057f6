"""Choosing the proxy for an address, by pip's rules."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from rocmlock.net.settings import NetworkSettings


def proxy_for(
    address: SplitResult, environ: Mapping[str, str], settings: NetworkSettings
) -> str | None:
    """Return the address of the proxy to use, or None for a direct connection."""

    def variable(name: str) -> str:
        return environ.get(name, environ.get(name.upper(), "")).strip()

    if settings.proxy or settings.no_proxy_env:
        proxy = settings.proxy
    elif _is_exempt(address, variable("no_proxy")):
        proxy = None
    else:
        proxy = variable(f"{address.scheme}_proxy") or variable("all_proxy")
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(address: SplitResult, no_proxy: str) -> bool:
    """Whether NO_PROXY names the host: by name, by domain, or by a range of IP addresses."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):  # one of the two is a name
            if ip_address(address.hostname or "") in ip_network(entry.strip(" []"), strict=False):
                return True
    return bool(proxy_bypass_environment(address.netloc, {"no": no_proxy}))
