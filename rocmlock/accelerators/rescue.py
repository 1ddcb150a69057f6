"""Guessing the addresses of files that an index has stopped listing.

Pruning unlists a file long before it deletes it, and the file keeps its address meanwhile.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from urllib.parse import quote, urljoin

from msgspec.structs import replace
from packaging.version import Version

from rocmlock.accelerators.stamps import age_order, on_night
from rocmlock.index.candidate import Candidate

_MOST_GUESSES = 6


def find_unlisted(
    listed: Sequence[Candidate], wanted: Version | date, exists: Callable[[str], bool]
) -> list[Candidate]:
    """Probe the addresses that a package's listed files imply for a version or a night."""
    guesses = {guess.url: guess for guess in _guesses(listed, wanted) if guess.url}
    found: dict[Version, Candidate] = {}
    for url, guess in list(guesses.items())[:_MOST_GUESSES]:
        if guess.version not in found and exists(url):
            found[guess.version] = guess
    return list(found.values())


def _guesses(listed: Sequence[Candidate], wanted: Version | date) -> Iterator[Candidate]:
    # The oldest listed files are the nearest to what was pruned, in version, tags and host.
    for model in sorted(listed, key=lambda file: age_order(file.name, file.version)):
        if isinstance(wanted, date):
            version = on_night(model.version, wanted)
        elif wanted.local or not model.version.local:
            version = wanted
        else:
            version = Version(f"{wanted}+{model.version.local}")
        filename = model.filename.replace(str(model.version), str(version))
        guess = Candidate.parse(filename, model.source)
        if guess and model.url and version != model.version:
            yield replace(guess, url=urljoin(model.url, quote(filename)), origin="rescued")
