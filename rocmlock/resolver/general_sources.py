"""Where an ordinary package comes from, once the stack's index has had its say."""

from rocmlock.errors import Blocker
from rocmlock.index.source import Source
from rocmlock.resolver.request import Provider, Request


def general_sources(request: Request, provider: Provider, name: str) -> list[Source]:
    """Return the project's flat pages, and then the first index that has a package, or the last.

    The search ends at the index of the locked file. If that has dropped the package, a namesake on
    a later one must not take its place.
    """
    target, locked = request.target, request.locked.get(name)
    if name in target.sources:
        return [target.pypi]
    links, indexes = target.selection.links, target.general_indexes
    for index in indexes:
        is_its_own = locked is not None and locked.source == index.label
        if index is indexes[-1] or is_its_own or _has_project(request, provider, index, name):
            return [*links, index]
    return list(links)


def _has_project(request: Request, provider: Provider, index: Source, name: str) -> bool:
    if (answer := provider.has_project(index, name)) is not None:
        return answer
    if name in request.locked and not request.has_new_indexes:
        return False  # it did not when the old lock was made
    raise Blocker(
        f"only {index.label} can tell whether it has {name}, and --offline is set",
        hint="lock without --offline, or name this package's index under `sources`",
    ).of(name)
