"""Keeping the targets of one project on the same night and the same ordinary versions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta

from packaging.version import Version

from rocmlock.errors import Blocker
from rocmlock.locker.draft import Draft
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution

#: An index that lags further behind another has stopped, and must not hold that one back.
_MOST_LAG_BETWEEN_INDEXES = timedelta(days=7)
_MOST_NIGHTS_TRIED = 10


def align(drafts: Sequence[Draft]) -> None:
    """Move each target back to what the others can have too. Pins that are kept never move."""
    free = [draft for draft in drafts if _chooses_its_night(draft)]
    for group in _by_lag(free):
        _share_night(group)
    _share_versions(drafts)


def _chooses_its_night(draft: Draft) -> bool:
    finder, files = draft.resolution.graph.finder, draft.resolution.files
    is_kept = any(finder.night(file) and file.name in draft.request.preferred for file in files)
    return draft.resolution.night is not None and not is_kept and not finder.request.anchor


def _by_lag(drafts: Sequence[Draft]) -> list[list[Draft]]:
    """Group the targets that should wait for each other."""

    def night(draft: Draft) -> date:
        return draft.resolution.night or date.min

    def stack_index(draft: Draft) -> object:
        return draft.request.target.index, draft.request.target.accelerator.rocm

    groups: list[list[Draft]] = []
    for draft in sorted(drafts, key=night, reverse=True):
        for group in groups:
            is_near = night(group[0]) - night(draft) <= _MOST_LAG_BETWEEN_INDEXES
            if is_near or stack_index(draft) in map(stack_index, group):
                group.append(draft)
                break
        else:
            groups.append([draft])
    return groups


def _share_night(group: Sequence[Draft]) -> None:
    """Give the targets the newest night that is complete for all. Leave them if there is none."""
    trial = {draft: (draft.request, draft.resolution) for draft in group}
    for _ in range(_MOST_NIGHTS_TRIED):
        nights = {resolution.night or date.min for _, resolution in trial.values()}
        if len(nights) == 1:
            for draft, (request, resolution) in trial.items():
                if resolution is not draft.resolution:
                    draft.own_night = draft.resolution.night
                draft.request, draft.resolution = request, resolution
            return
        for draft, (_, resolution) in trial.items():
            if resolution.night != min(nights):
                request = replace(draft.request, night=min(nights), rescue=False)
                try:
                    trial[draft] = request, draft.resolve(request)
                except Blocker:
                    return


def _share_versions(drafts: Sequence[Draft]) -> None:
    """Have each target try the lowest version that any of them chose, for each ordinary package.

    Where one of them lacks that version, all step back to one that they have in common.
    """
    chosen = _versions_by_name(draft.resolution for draft in drafts)
    _move_all(drafts, {name: min(versions) for name, versions in chosen.items()})

    chosen = _versions_by_name(draft.resolution for draft in drafts)
    common = {
        name: version
        for name, versions in chosen.items()
        if len(versions) > 1 and (version := _common_version(drafts, name, min(versions)))
    }
    # A target steps back only if the others can follow it.
    trial = _versions_by_name(_preferring(draft, common)[1] for draft in drafts)
    _move_all(drafts, {name: v for name, v in common.items() if trial.get(name) == {v}})


def _move_all(drafts: Sequence[Draft], wanted: Mapping[str, Version]) -> None:
    for draft in drafts:
        draft.request, draft.resolution = _preferring(draft, wanted)


def _versions_by_name(resolutions: Iterable[Resolution]) -> dict[str, set[Version]]:
    """Return the versions that these resolutions have of each ordinary package."""
    versions = defaultdict(set)
    for resolution in resolutions:
        for name, version in _ordinary_versions(resolution).items():
            versions[name].add(version)
    return versions


def _common_version(drafts: Sequence[Draft], name: str, lowest: Version) -> Version | None:
    """Return the newest release that each target could take, within the lowest's major version."""
    users = [draft for draft in drafts if name in _ordinary_versions(draft.resolution)]
    common = set.intersection(*(_versions_in_reach(draft, name) for draft in users))
    near = (v for v in common if v.major == lowest.major and v <= lowest and not v.is_prerelease)
    return max(near, default=None)


def _versions_in_reach(draft: Draft, name: str) -> set[Version]:
    """Return the versions that a target may move to. It gives up no kept pin, and no wheel."""
    chosen = draft.resolution.chosen[name]
    if draft.request.preferred.get(name) == chosen.version:
        return {chosen.version}
    candidates = draft.resolution.graph.finder.candidates(name)
    return {file.version for file in candidates if file.is_wheel or not chosen.is_wheel}


def _preferring(draft: Draft, wanted: Mapping[str, Version]) -> tuple[Request, Resolution]:
    """Resolve with these versions first. Return what the target has if that changes its stack."""
    unchanged = draft.request, draft.resolution
    own = _ordinary_versions(draft.resolution)
    # A package that the target lacks counts too, because an older version may bring it in.
    shared = {
        name: version
        for name, version in wanted.items()
        if own.get(name, version) == version or version in _versions_in_reach(draft, name)
    }
    if all(shared.get(name, version) == version for name, version in own.items()):
        return unchanged
    request = replace(draft.request, shared={**draft.request.shared, **shared})
    try:
        resolution = draft.resolve(request)
    except Blocker:  # an older version may need a build that fails here
        return unchanged
    if _stack_of(resolution) != _stack_of(draft.resolution):
        return unchanged
    return request, resolution


def _ordinary_versions(resolution: Resolution) -> dict[str, Version]:
    in_stack = resolution.graph.finder.in_stack
    return {f.name: f.version for f in resolution.files if not in_stack(f) and f.origin != "direct"}


def _stack_of(resolution: Resolution) -> list[str]:
    return [file.filename for file in resolution.files if resolution.graph.finder.in_stack(file)]
