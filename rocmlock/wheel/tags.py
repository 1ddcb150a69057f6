"""Which wheels a Python on a platform can install."""

import re
from functools import cache

from packaging import tags

LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


class TagTable:
    """The tags of one CPython on one glibc and CPU. Get it from `tag_table`."""

    def __init__(self, python: str, glibc: int, machine: str) -> None:
        self._glibc, self._machine = glibc, machine
        self._glibc_by_tags: dict[frozenset[tags.Tag], int | None] = {}
        platforms = []
        for minor in range(glibc, 4, -1):
            platforms.append(f"manylinux_2_{minor}_{machine}")
            if minor in LEGACY_MANYLINUX:
                platforms.append(f"{LEGACY_MANYLINUX[minor]}_{machine}")
        platforms.append(f"linux_{machine}")
        version = tuple(map(int, python.removesuffix("t").split(".")[:2]))
        interpreter = f"cp{version[0]}{version[1]}"
        abi = f"{interpreter}t" if python.endswith("t") else interpreter
        ordered = [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        ]
        #: Every tag that it can install; lower is better.
        self.ranks = {tag: rank for rank, tag in enumerate(dict.fromkeys(ordered))}

    def glibc_for(self, wheel_tags: frozenset[tags.Tag]) -> int | None:
        """Return the lowest glibc, from the platform's up, on which a wheel can be used."""
        if wheel_tags not in self._glibc_by_tags:
            needs = filter(None, map(self._glibc_for_tag, wheel_tags))
            self._glibc_by_tags[wheel_tags] = min(needs, default=None)
        return self._glibc_by_tags[wheel_tags]

    def fits_some_glibc(self, wheel_tags: frozenset[tags.Tag]) -> bool:
        return self.glibc_for(wheel_tags) is not None

    def _glibc_for_tag(self, tag: tags.Tag) -> int | None:
        if tag in self.ranks:
            return self._glibc
        newer = re.fullmatch(rf"manylinux_2_(\d+)_{self._machine}", tag.platform)
        on_any_linux = tags.Tag(tag.interpreter, tag.abi, f"linux_{self._machine}")
        return int(newer[1]) if newer and on_any_linux in self.ranks else None


@cache
def tag_table(python: str, glibc: int, machine: str) -> TagTable:
    """Return the table, which all targets with this Python and platform share."""
    return TagTable(python, glibc, machine)
