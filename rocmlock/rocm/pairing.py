"""Which torch a companion belongs to, where its metadata does not say."""

from collections.abc import Callable, Sequence
from functools import cached_property

from packaging.version import Version

from rocmlock.index.candidate import Candidate
from rocmlock.rocm.packages import TORCH
from rocmlock.rocm.stamps import is_for_cpu, own_date, stamp_of

#: From this release on, torchaudio uses torch's stable ABI, and works with any later torch.
_STABLE_TORCHAUDIO = (2, 11)


def on_same_line(name: str, version: Version, torch: Version) -> bool:
    """Whether a companion's release line is the one that is built with this torch."""
    line, torch_line = version.release[:2], torch.release[:2]
    if torch.major != 2:
        return True
    if name == "torchvision":
        return line == (0, torch.minor + 15)
    if name == "torchaudio":
        return line == torch_line or (line == _STABLE_TORCHAUDIO and torch_line > line)
    if name == "apex":
        return line == (1, torch.minor)
    return True


def follows_release_lines(companion: Candidate) -> bool:
    """Whether `on_same_line` applies: nightlies with a date of their own follow no line."""
    stamp = stamp_of(companion.name, companion.version)
    is_labelled = bool(stamp.rocm or stamp.build) or is_for_cpu(companion.version)
    return is_labelled and not own_date(companion.version)


class Pairing:
    """Judges each torch for one companion. `usable` returns a package's files for the target."""

    def __init__(self, companion: Candidate, usable: Callable[[str], Sequence[Candidate]]) -> None:
        self._companion, self._usable = companion, usable
        self._stamp = stamp_of(companion.name, companion.version)

    def accepts(self, torch: Candidate) -> bool:
        companion = self._companion
        if companion.origin == torch.origin == "lock":
            return True
        if follows_release_lines(companion):
            lines_match = on_same_line(companion.name, companion.version, torch.version)
            return lines_match or self._are_only_set(torch)
        if self._needs_its_night:
            return own_date(torch.version) == self._stamp.night or not self._has_torch_of_its_night
        return True

    def _are_only_set(self, torch: Candidate) -> bool:
        """Whether both were built together, and neither has a partner of its own line there."""
        name, version = self._companion.name, self._companion.version
        if not self._stamp.build or stamp_of(TORCH, torch.version).build != self._stamp.build:
            return False
        if any(on_same_line(name, other, torch.version) for other in self._built_along(name)):
            return False
        torches = self._built_along(TORCH)
        return torch.version in torches and not any(on_same_line(name, version, t) for t in torches)

    def _built_along(self, name: str) -> list[Version]:
        versions = (file.version for file in self._usable(name))
        return [v for v in versions if stamp_of(name, v).build == self._stamp.build]

    @property
    def _needs_its_night(self) -> bool:
        name, version = self._companion.name, self._companion.version
        if name == "torchaudio":
            return bool(own_date(version)) and version.release[:2] < _STABLE_TORCHAUDIO
        return name == "torchvision" and bool(own_date(version))

    @cached_property
    def _has_torch_of_its_night(self) -> bool:
        return any(own_date(file.version) == self._stamp.night for file in self._usable(TORCH))
