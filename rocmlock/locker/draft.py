"""One target on its way to a lock."""

from dataclasses import dataclass, field
from datetime import date

from rocmlock.errors import UsageError
from rocmlock.locker.builder import WheelBuilder
from rocmlock.locker.direct import DirectSources
from rocmlock.locker.provider import IndexProvider
from rocmlock.lockfile.lock import Asset, Lock, LockInputs
from rocmlock.project.target import Target
from rocmlock.project.unhonoured import refuse
from rocmlock.resolver.explain.blockers import resolve_or_list_blockers
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution
from rocmlock.resolver.twins import Twin


@dataclass(kw_only=True, eq=False)
class Draft:
    """A target's request and its resolution so far, with what it takes to resolve again."""

    #: The settings as they were written, before direct sources added to them.
    inputs: LockInputs
    #: The lock that it starts from. Only here does that still have its derived wheels.
    base: Lock | None
    twin: Twin | None
    direct: DirectSources
    builder: WheelBuilder
    provider: IndexProvider
    request: Request
    #: In the order of their names. Their files are in the mirror, or staged for it.
    assets: tuple[Asset, ...] = ()
    resolution: Resolution = field(init=False)
    #: The night that it would have had alone, if it gave that up.
    own_night: date | None = None

    @property
    def target(self) -> Target:
        return self.direct.target

    def resolve(self, request: Request) -> Resolution:
        """Return the resolution of a request for this target, and leave the draft as it is."""
        target = self.target
        resolution = resolve_or_list_blockers(request, self.provider, self.direct.blockers)
        refuse(target.refused_settings({f.name: not f.is_wheel for f in resolution.files}))
        if self.builder.upgrades.night and not (resolution.night or self.twin):
            cause = f"{target.name} has no nightly package for --night to move"
            raise UsageError(cause, hint="use --upgrade or --upgrade-package instead")
        return resolution
