"""Packages that pip, as this machine has it set up, would also find beside the general index.

This machine's settings are no input of a lock, so those places are never searched. But a private
package there shows that the user may not mean the public one of the same name.
"""

from collections.abc import Iterable

from rocmlock.errors import Blocker, Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.index import Index
from rocmlock.index.source import Source


def refuse_namesakes(index: Index, general: Source, name: str, extras: Iterable[Source]) -> None:
    """Raise Error if one of pip's extra sources has other files under a name, or cannot be read."""
    for extra in extras:
        option = "find-links" if extra.layout == "flat" else "extra-index-url"
        try:
            is_listed = extra.layout == "flat" or index.has_project(extra, name)
            theirs = index.files(extra, name) if is_listed else []
        except Error as failure:
            raise Error(
                f"cannot tell which packages pip's {option} {extra.label} has",
                failure.cause,
                hint="mend its address or login, or take it out of pip's settings",
            ) from None
        public = index.files(general, name) if theirs else []
        if not _are_copies(theirs, public):
            choices = [f'sources.{name} = "{extra.label}"']
            choices += [f'sources.{name} = "pypi"'] if public else []
            raise Blocker(
                f"pip's {option} has its own {name}, and the settings do not say which is meant",
                *choices,
                hint=f"add {'one of these lines' if public else 'this line'} to the settings",
            ).of(name)


def _are_copies(files: list[Candidate], originals: list[Candidate]) -> bool:
    hashes = {file.filename: file.sha256 for file in originals}
    return all(
        file.filename in hashes and len({file.sha256, hashes[file.filename]} - {None}) <= 1
        for file in files
    )
