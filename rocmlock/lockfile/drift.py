"""Where the locks of one project's targets differ from each other."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rocmlock.lockfile.lock import Lock

#: Stands in the place of a package's name. No package can be called this.
NIGHT = "the night"


@dataclass(frozen=True)
class Drift:
    """The night, or an ordinary package, with the targets that have each value of it."""

    name: str
    targets: dict[str, list[str]]

    def __str__(self) -> str:
        values = (f"{value} for {', '.join(names)}" for value, names in self.targets.items())
        return f"the targets differ in {self.name}: {'; '.join(values)}"


def drift(locks: Iterable[Lock]) -> list[Drift]:
    """Return each thing that these locks could share and do not."""
    values: dict[str, dict[str, list[str]]] = {NIGHT: defaultdict(list)}
    for lock in locks:
        if lock.night:
            values[NIGHT][str(lock.night)].append(lock.target)
        for package in lock.packages:
            if not package.rocm:
                versions = values.setdefault(package.name, defaultdict(list))
                versions[package.file.version].append(lock.target)
    return [Drift(name, dict(targets)) for name, targets in values.items() if len(targets) > 1]
