"""Finding files that an index has stopped listing. Pruning unlists long before it deletes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from urllib.parse import quote, urljoin

from packaging.version import Version

from rocmlock.index.indexes import Indexes
from rocmlock.rocm.stamps import age_order, on_night
from rocmlock.wheel.files import Link

_MOST_GUESSES = 6


def rescue(indexes: Indexes, siblings: Sequence[Link], wanted: Version | date) -> list[Link]:
    """Probe the addresses that listed files imply for a version, or for a night's versions."""
    guesses = {guess.url: guess for guess in _guesses(siblings, wanted) if guess.url}
    found: dict[Version, Link] = {}
    for url, guess in list(guesses.items())[:_MOST_GUESSES]:
        if guess.version not in found and indexes.remote(url).size is not None:
            found[guess.version] = guess
    return list(found.values())


def _guesses(siblings: Sequence[Link], wanted: Version | date) -> Iterator[Link]:
    # The oldest siblings are the nearest to what was pruned, in version, tags and host.
    for sibling in sorted(siblings, key=lambda link: age_order(link.name, link.version)):
        if isinstance(wanted, date):
            version = on_night(sibling.version, wanted)
        elif wanted.local or not sibling.version.local:
            version = wanted
        else:
            version = Version(f"{wanted}+{sibling.version.local}")
        filename = sibling.filename.replace(str(sibling.version), str(version))
        link = Link.parse(filename, sibling.source)
        if link and sibling.url and version != sibling.version:
            yield replace(link, url=urljoin(sibling.url, quote(filename)), found="rescued")
