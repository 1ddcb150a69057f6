"""Settings of other tools that bear on the result, and that rocmlock cannot honour.

Each is refused by name where it would matter, until the `ignore` key says to go on without it.
"""

import json
from collections.abc import Mapping, Sequence

import msgspec

from rocmlock.errors import UsageError


class Unhonoured(msgspec.Struct, frozen=True, kw_only=True):
    """One such setting."""

    #: Its name in messages, and in the `ignore` key.
    key: str
    place: str
    #: What does that job here.
    instead: str
    #: It matters only for these packages. None stands for any.
    packages: frozenset[str] | None = None
    #: It matters only for a package that is built without a [[build]] entry.
    is_about_builds: bool = False

    def matters(self, is_built: Mapping[str, bool]) -> bool:
        """Whether it bears on a lock. `is_built` says of each package whether it is so built."""
        names = is_built.keys() & self.packages if self.packages is not None else is_built
        return any(is_built[name] or not self.is_about_builds for name in names)


def refuse(settings: Sequence[Unhonoured]) -> None:
    """Raise an error that names these settings, if there are any."""
    if keys := sorted({one.key for one in settings}):
        raise UsageError(
            f"rocmlock cannot honour {', '.join(keys)}",
            *dict.fromkeys(f"{one.place}: for {one.key}, use {one.instead}" for one in settings),
            hint=f"to lock without, add this line to the settings:\nignore = {json.dumps(keys)}",
        )
