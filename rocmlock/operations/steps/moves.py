"""What the user allows a lock to change."""

from dataclasses import dataclass
from datetime import date

from rocmlock.rocm.stamps import spell_night


@dataclass(frozen=True, kw_only=True)
class Moves:
    upgrade_all: bool = False
    upgraded: frozenset[str] = frozenset()
    #: `date.max` stands for the latest.
    night: date | None = None
    may_compile: bool = False

    @property
    def flags(self) -> list[str]:
        """The same, as `rocmlock lock` takes it."""
        flags = ["--upgrade"] * self.upgrade_all
        flags += [f"--upgrade-package {name}" for name in sorted(self.upgraded)]
        if self.night:
            flags.append(f"--night {spell_night(self.night)}")
        return flags + ["--build"] * self.may_compile
