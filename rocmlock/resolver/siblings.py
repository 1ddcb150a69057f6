"""Keeping the targets of one project on the same night and the same ordinary versions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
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
        return sibling.request.target.index, sibling.request.target.accelerator.rocm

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
    """Have each target try the lowest version that any of them chose, for each ordinary package.

    Where one of them lacks that version, all step back to one that they have in common.
    """
    chosen = _versions_by_name(sibling.resolution for sibling in siblings)
    _move_all(siblings, {name: min(versions) for name, versions in chosen.items()})

    chosen = _versions_by_name(sibling.resolution for sibling in siblings)
    common = {
        name: version
        for name, versions in chosen.items()
        if len(versions) > 1 and (version := _common_version(siblings, name, min(versions)))
    }
    # A target steps back only if the others can follow it.
    trial = _versions_by_name(_preferring(sibling, common)[1] for sibling in siblings)
    _move_all(siblings, {name: v for name, v in common.items() if trial.get(name) == {v}})


def _move_all(siblings: Sequence[Sibling], wanted: Mapping[str, Version]) -> None:
    for sibling in siblings:
        sibling.request, sibling.resolution = _preferring(sibling, wanted)


def _versions_by_name(resolutions: Iterable[Resolution]) -> dict[str, set[Version]]:
    """Return the versions that these resolutions have of each ordinary package."""
    versions = defaultdict(set)
    for resolution in resolutions:
        for name, version in _ordinary_versions(resolution).items():
            versions[name].add(version)
    return versions


def _common_version(siblings: Sequence[Sibling], name: str, lowest: Version) -> Version | None:
    """Return the newest release that each target could take, within the lowest's major version."""
    users = [sibling for sibling in siblings if name in _ordinary_versions(sibling.resolution)]
    common = set.intersection(*(_versions_in_reach(sibling, name) for sibling in users))
    near = (v for v in common if v.major == lowest.major and v <= lowest and not v.is_prerelease)
    return max(near, default=None)


def _versions_in_reach(sibling: Sibling, name: str) -> set[Version]:
    """Return the versions that a target may move to. It gives up no kept pin, and no wheel."""
    chosen = sibling.resolution.chosen[name]
    if sibling.request.preferred.get(name) == chosen.version:
        return {chosen.version}
    candidates = sibling.resolution.graph.finder.candidates(name)
    return {file.version for file in candidates if file.is_wheel or not chosen.is_wheel}


def _preferring(sibling: Sibling, wanted: Mapping[str, Version]) -> tuple[Request, Resolution]:
    """Resolve with these versions first. Return what the target has if that changes its stack."""
    unchanged = sibling.request, sibling.resolution
    own = _ordinary_versions(sibling.resolution)
    # A package that the target lacks counts too, because an older version may bring it in.
    shared = {
        name: version
        for name, version in wanted.items()
        if own.get(name, version) == version or version in _versions_in_reach(sibling, name)
    }
    if all(shared.get(name, version) == version for name, version in own.items()):
        return unchanged
    request = replace(sibling.request, shared={**sibling.request.shared, **shared})
    try:
        resolution = sibling.resolve(request)
    except Blocker:  # an older version may need a build that fails here
        return unchanged
    if _stack_of(resolution) != _stack_of(sibling.resolution):
        return unchanged
    return request, resolution


def _ordinary_versions(resolution: Resolution) -> dict[str, Version]:
    in_stack = resolution.graph.finder.in_stack
    return {f.name: f.version for f in resolution.files if not in_stack(f) and f.origin != "direct"}


def _stack_of(resolution: Resolution) -> list[str]:
    return [file.filename for file in resolution.files if resolution.graph.finder.in_stack(file)]
