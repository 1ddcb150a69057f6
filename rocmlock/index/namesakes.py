"""Warning about packages that pip would also look for in other places than the general index."""

from collections.abc import Collection, Iterator

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.index import Index
from rocmlock.index.source import Source


def namesake_warnings(
    index: Index, general: Source, name: str, searched: Collection[Source]
) -> Iterator[str]:
    """Yield a warning for each of pip's extra indexes that has other files under this name.

    Those among `searched`, the sources that are asked anyway, are left out.
    """
    known = {source.label.rstrip("/") for source in searched}
    for extra in index.extra_sources():
        if extra.label.rstrip("/") in known:
            continue
        option = "find-links" if extra.layout == "flat" else "extra-index-url"
        try:
            theirs = index.files(extra, name)
        except Error:
            yield f"cannot tell which packages pip's {option} {extra.label} has: it cannot be read"
            continue
        if theirs and not _are_copies(theirs, index.files(general, name)):
            yield (
                f"pip's {option} has its own {name}, and rocmlock does not search it; "
                f"to take that one, {_how_to_take(theirs[-1], extra)}"
            )


def _how_to_take(file: Candidate, extra: Source) -> str:
    if extra.layout == "flat":
        return f"require `{file.name} @ {urls.public(file.url or '')}`"
    return f'add this line to the settings: sources.{file.name} = "{extra.label}"'


def _are_copies(files: list[Candidate], originals: list[Candidate]) -> bool:
    hashes = {file.filename: file.sha256 for file in originals}
    return all(
        file.filename in hashes and len({file.sha256, hashes[file.filename]} - {None}) <= 1
        for file in files
    )
