"""Which torch a companion belongs to, where its metadata does not say.

The table of release lines is the weakest evidence. It rules a pair out only if the companion puts
no bound on torch, and only if one of the two is a release that the table was written for.
Everything else here is a preference, which gives way to what the user asks for.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from packaging.version import Version

from rocmlock.accelerators.packages import FRAMEWORKS, TORCH
from rocmlock.accelerators.stamps import is_labelled, own_date, stamp_of
from rocmlock.index.candidate import Candidate

#: A version's major and minor number.
Line = tuple[int, int]


class _Lockstep(NamedTuple):
    """The first lines of a companion and of torch that the table says nothing about.

    Before those, each minor version of the companion went with exactly one of torch.
    """

    companion: Line
    torch: Line


_LOCKSTEP_ENDS = {
    # From these lines on, the two use torch's stable ABI.
    "torchvision": _Lockstep((0, 29), (2, 14)),
    "torchaudio": _Lockstep((2, 11), (2, 11)),
    # These are the first that had not been seen.
    "apex": _Lockstep((1, 17), (2, 17)),
}


def lines_match(name: str, version: Version, torch: Version) -> bool | None:
    """Whether a companion's release line goes with this torch, or None if the table cannot say."""
    end = _LOCKSTEP_ENDS.get(name)
    if not end or (_line(version) >= end.companion and _line(torch) >= end.torch):
        return None
    minor = torch.minor + end.companion[1] - end.torch[1]
    return torch.major == end.torch[0] and _line(version) == (end.companion[0], minor)


def are_prereleases_of_one_build(companion: Candidate, torch: Candidate) -> bool:
    """Whether AMD built both from their main branches together. Such numbers can lag."""
    build = stamp_of(companion.name, companion.version).build
    are_prereleases = companion.version.is_prerelease and torch.version.is_prerelease
    return are_prereleases and build is not None and build == stamp_of(TORCH, torch.version).build


class Pairing:
    """Judges each torch for one companion. `usable` returns a package's files for the target."""

    def __init__(self, companion: Candidate, usable: Callable[[str], Sequence[Candidate]]) -> None:
        self._companion, self._usable = companion, usable
        self._name, self._version = companion.name, companion.version
        self._stamp = stamp_of(companion.name, companion.version)
        self._built_along = cache(self._find_built_along)

    def accepts(self, torch: Candidate) -> bool:
        """Whether the two may work together, for a companion that puts no bound on torch."""
        if self._is_beyond_judging(torch):
            return True
        if self._are_nightlies(torch):  # whose numbers follow no table
            if own_date(torch.version) == self._stamp.night:
                return True
            if self._is_in_lockstep:
                return self._name not in FRAMEWORKS or not self._has_torch_of_its_night
            return self._lines_match(torch) is not False
        return self._lines_match(torch) is not False or self._are_only_set(torch)

    def prefers(self, torch: Candidate) -> bool:
        """Whether nothing suggests that one of the two has a better partner on offer."""
        if self._is_beyond_judging(torch):
            return True
        if self._are_nightlies(torch):
            # A nightly torchaudio that is past the lockstep rests for weeks, and holds nobody back.
            if self._name != "torchvision" or not self._has_torch_of_its_night:
                return True
            return own_date(torch.version) == self._stamp.night
        if (match := self._lines_match(torch)) is not None:
            others = self._built_along(self._name)
            return match or not any(lines_match(self._name, v, torch.version) for v in others)
        return self._is_as_recent(torch)

    def _is_beyond_judging(self, torch: Candidate) -> bool:
        """Whether the pair is locked already, or the companion is numbered as someone saw fit."""
        if self._name not in _LOCKSTEP_ENDS or self._companion.origin == torch.origin == "lock":
            return True
        if not self._version.local:  # as PyPI's builds are, and PyTorch's on some platforms
            return self._name not in FRAMEWORKS or self._companion.origin == "direct"
        return not (self._stamp.rocm or self._stamp.build or is_labelled(self._version))

    def _are_nightlies(self, torch: Candidate) -> bool:
        return bool(own_date(self._version) and own_date(torch.version))

    def _lines_match(self, torch: Candidate) -> bool | None:
        return lines_match(self._name, self._version, torch.version)

    @property
    def _is_in_lockstep(self) -> bool:
        return _line(self._version) < _LOCKSTEP_ENDS[self._name].companion

    def _are_only_set(self, torch: Candidate) -> bool:
        """Whether both were built together, and neither has a partner of its own line there."""
        name, version = self._name, self._version
        if not self._is_in_lockstep or not are_prereleases_of_one_build(self._companion, torch):
            return False
        if any(lines_match(name, v, torch.version) is not False for v in self._built_along(name)):
            return False
        torches = self._built_along(TORCH)
        return torch.version in torches and not any(lines_match(name, version, t) for t in torches)

    def _is_as_recent(self, torch: Candidate) -> bool:
        """Whether the two lie equally many lines behind the newest that were built with them.

        AMD builds several lines side by side, and records nowhere which went with which.
        Releases are counted apart from pre-releases.
        """
        if not self._stamp.build or stamp_of(TORCH, torch.version).build != self._stamp.build:
            return True
        name, is_prerelease = self._name, torch.version.is_prerelease
        torches = [v for v in self._built_along(TORCH) if v.is_prerelease == is_prerelease]
        behind = len({_line(v) for v in torches if _line(v) > _line(torch.version)})
        later = [v for v in self._built_along(name) if lines_match(name, v, torch.version) is None]
        alike = [v for v in later if v.is_prerelease == is_prerelease] or later
        lines = sorted(set(map(_line, alike)), reverse=True)
        return not lines or _line(self._version) == lines[min(behind, len(lines) - 1)]

    def _find_built_along(self, name: str) -> list[Version]:
        """Return a package's versions that have the companion's build id, or like it have none."""
        versions = (file.version for file in self._usable(name))
        return [v for v in versions if stamp_of(name, v).build == self._stamp.build]

    @cached_property
    def _has_torch_of_its_night(self) -> bool:
        return any(own_date(file.version) == self._stamp.night for file in self._usable(TORCH))


def _line(version: Version) -> Line:
    return version.major, version.minor
