"""Keeping the targets of one project on the same night and the same ordinary versions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, timedelta

from packaging.version import Version

from rocmlock.errors import Blocker
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution

#: An index that lags further behind another has stopped, and must not hold that one back.
_MOST_LAG_BETWEEN_INDEXES = timedelta(days=7)
_MOST_NIGHTS_TRIED = 10

Resolve = Callable[[Request], Resolution]


class Sibling:
    """One target's request and its resolution, which `align` may replace."""

    def __init__(self, request: Request, resolve: Resolve) -> None:
        self.request, self.resolve = request, resolve
        self.resolution = resolve(request)
        #: The night that it would have had alone, if it gave that up.
        self.own_night: date | None = None

    @property
    def chooses_its_night(self) -> bool:
        finder = self.resolution.graph.finder
        is_kept = any(
            finder.night(f) and f.name in self.request.preferred for f in self.resolution.files
        )
        return self.resolution.night is not None and not is_kept and not finder.request.anchor


def align(siblings: Sequence[Sibling]) -> None:
    """Move each target back to what the others can have too. Pins that are kept never move."""
    free = [sibling for sibling in siblings if sibling.chooses_its_night]
    for group in _by_lag(free):
        _share_night(group)
    _share_versions(siblings)


def _by_lag(siblings: Sequence[Sibling]) -> list[list[Sibling]]:
    """Group the targets that should wait for each other."""

    def night(sibling: Sibling) -> date:
        return sibling.resolution.night or date.min

    def stack_index(sibling: Sibling) -> object:
        return sibling.request.target.index, sibling.request.target.rocm

    groups: list[list[Sibling]] = []
    for sibling in sorted(siblings, key=night, reverse=True):
        for group in groups:
            is_near = night(group[0]) - night(sibling) <= _MOST_LAG_BETWEEN_INDEXES
            if is_near or stack_index(sibling) in map(stack_index, group):
                group.append(sibling)
                break
        else:
            groups.append([sibling])
    return groups


def _share_night(group: Sequence[Sibling]) -> None:
    """Give the targets the newest night that is complete for all. Leave them if there is none."""
    trial = {sibling: (sibling.request, sibling.resolution) for sibling in group}
    for _ in range(_MOST_NIGHTS_TRIED):
        nights = {resolution.night or date.min for _, resolution in trial.values()}
        if len(nights) == 1:
            for sibling, (request, resolution) in trial.items():
                if resolution is not sibling.resolution:
                    sibling.own_night = sibling.resolution.night
                sibling.request, sibling.resolution = request, resolution
            return
        for sibling, (_, resolution) in trial.items():
            if resolution.night != min(nights):
                request = replace(sibling.request, night=min(nights), rescue=False)
                try:
                    trial[sibling] = request, sibling.resolve(request)
                except Blocker:
                    return


def _share_versions(siblings: Sequence[Sibling]) -> None:
    """Have each target try the lowest version that any of them chose, for each ordinary package."""
    chosen = [_ordinary_versions(sibling.resolution) for sibling in siblings]
    lowest: dict[str, Version] = {}
    for versions in chosen:
        for name, version in versions.items():
            lowest[name] = min(version, lowest.get(name, version))
    for sibling, versions in zip(siblings, chosen, strict=True):
        kept = sibling.request.preferred
        if any(lowest[name] != version != kept.get(name) for name, version in versions.items()):
            request = replace(sibling.request, shared=lowest)
            try:
                resolution = sibling.resolve(request)
            except Blocker:  # an older version may need a build that fails here
                continue
            if _stack_of(resolution) == _stack_of(sibling.resolution):
                sibling.request, sibling.resolution = request, resolution


def _ordinary_versions(resolution: Resolution) -> dict[str, Version]:
    in_stack = resolution.graph.finder.in_stack
    return {f.name: f.version for f in resolution.files if not in_stack(f) and f.origin != "direct"}


def _stack_of(resolution: Resolution) -> list[str]:
    return [file.filename for file in resolution.files if resolution.graph.finder.in_stack(file)]
