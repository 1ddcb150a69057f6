"""Finding the matching set of each of many nights, in a time that grows only with their number."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import date
from functools import partial

from rocmlock.index.candidate import Candidate
from rocmlock.resolver.dependencies import Dependency
from rocmlock.resolver.finder import CandidateFinder
from rocmlock.resolver.graph import Conflict
from rocmlock.resolver.resolve import Resolution, resolve_once
from rocmlock.threads import Once

#: How many of a package's nights, on each side of the one in question, are looked at first.
_NEIGHBOURS = 3


class NightSets:
    """Resolves each night among the files of nearby nights, and looks further only on a miss.

    `finder` has all files. `leaders` are the packages that the user asks for.
    """

    def __init__(self, finder: CandidateFinder, leaders: Collection[str]) -> None:
        self._finder, self._leaders = finder, leaders
        self._by_night: Once[dict[date | None, list[Candidate]]] = Once()
        self._nights: Once[list[date]] = Once()
        self._admitted: Once[list[date]] = Once()

    def files_of(self, night: date) -> list[Candidate]:
        """Return the files that `lock --night` would take, or none if the night is incomplete."""
        nights = {near for name in self._leaders for near in _around(self._nights_of(name), night)}
        while True:
            shortlist = partial(self._shortlist, night, frozenset(nights))
            request = replace(self._finder.request, night=night, shortlist=shortlist)
            outcome: Resolution | Conflict
            try:
                outcome = resolve_once(request, self._finder.provider)
                if outcome.night == night:
                    return outcome.files
            except Conflict as conflict:
                outcome = conflict
            # Older files are followed no further, or each would lead to the one before it.
            wanted = {
                near
                for dependency in outcome.graph.unmet
                if self._is_near(dependency, night)
                for near in _around(self._nights_admitted_by(dependency), night)
            }
            if wanted <= nights:
                return []
            nights |= wanted

    def _is_near(self, dependency: Dependency, night: date) -> bool:
        """Whether a dependency is of the settings, or of a file that the night may well hold."""
        parent = dependency.parent
        if isinstance(parent, str) or parent.name not in self._leaders:
            return True
        return self._finder.night(parent) in (None, *_around(self._nights_of(parent.name), night))

    def _shortlist(self, night: date, nights: frozenset[date], name: str) -> list[Candidate]:
        by_night = self._files_by_night(name)
        chosen = sorted(nights.union(_around(self._nights_of(name), night)))
        return [file for key in (None, *chosen) for file in by_night.get(key, ())]

    def _files_by_night(self, name: str) -> dict[date | None, list[Candidate]]:
        def group() -> dict[date | None, list[Candidate]]:
            by_night = defaultdict(list)
            for file in self._finder.usable_files(name):
                by_night[self._finder.night(file)].append(file)
            return dict(by_night)

        return self._by_night.get(name, group)

    def _nights_of(self, name: str) -> list[date]:
        return self._nights.get(name, lambda: sorted(filter(None, self._files_by_night(name))))

    def _nights_admitted_by(self, dependency: Dependency) -> list[date]:
        finder = self._finder

        def find() -> list[date]:
            candidates = finder.candidates(finder.stack.identifier(dependency.name))
            admitted = (file for file in candidates if dependency.admits(file, finder.stack))
            return sorted(set(filter(None, map(finder.night, admitted))))

        return self._admitted.get((dependency.text, dependency.parent_name), find)


def _around(nights: list[date], night: date) -> list[date]:
    position = bisect_right(nights, night)
    return nights[max(position - _NEIGHBOURS, 0) : position + _NEIGHBOURS]
