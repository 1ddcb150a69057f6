"""`nights`: which nights exist, and where. No wheel is downloaded."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from packaging.requirements import Requirement

from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.session import Session
from rocmlock.operations.steps.catalogue import Catalogue, NeedsDownload
from rocmlock.resolve.request import Request
from rocmlock.resolve.resolver import dated_pins, solvable
from rocmlock.resolve.shelf import Shelf
from rocmlock.rocm import routing
from rocmlock.target import Target, Wanted
from rocmlock.threads import gather
from rocmlock.wheel.files import Link

Place = Literal["index", "mirror", "both"]


@dataclass(frozen=True, kw_only=True)
class Night:
    night: date
    packages: dict[str, Place | None]
    #: `lock --night` would find a set for this very night.
    complete: bool
    locked: bool
    mirrored: bool
    only_in_mirror: bool


def nights(
    session: Session,
    target: Target,
    lock: Lock | None,
    since: date = date.min,
    until: date = date.max,
) -> list[Night]:
    """Newest first."""
    target = _unpinned(target, lock)
    catalogue = Catalogue(session, target, may_download=False)
    request = Request(target=target, use_mirror=True, rocm_only=True)
    shelf = Shelf(request, catalogue, [])
    columns: dict[str, list[Link]] = {}
    for name in dict.fromkeys(wanted.name for wanted in target.requirements):
        if (source := shelf.source(name)) and target.is_rocm(name, source.label):
            if files := [f for f in shelf.files(name) if f.stamp.night and not shelf.obstacle(f)]:
                columns[name] = files
    if not columns:
        hint = "check `rocm`, `python` and `index`; only nightly indexes have nights"
        raise Error(f"there are no nightly builds for {target.name}", hint=hint)

    def is_mirrored(link: Link) -> bool:
        source = shelf.source(link.name)
        held = catalogue.mirrored(source, link.name) if source else ()
        return any(link.filename == other.filename for other in held)

    def describe(night: date) -> Night:
        found = {n: [f for f in files if f.stamp.night == night] for n, files in columns.items()}
        try:
            solution = solvable(replace(request, night=night), catalogue)
            links = solution.links if solution and solution.night == night else []
        except NeedsDownload:  # the listing is all there is to go by
            links = [files[0] for files in found.values()] if all(found.values()) else []
        return Night(
            night=night,
            packages={name: _place(files) for name, files in found.items()},
            complete=bool(links),
            locked=lock is not None and lock.night == night,
            mirrored=bool(links) and all(map(is_mirrored, links)),
            only_in_mirror=any(link.found == "mirror" for link in links),
        )

    dates = {night for files in columns.values() for f in files if (night := f.stamp.night)}
    return gather(describe, sorted((d for d in dates if since <= d <= until), reverse=True))


def _place(files: list[Link]) -> Place | None:
    found = {link.found for link in files}
    if "index" in found:
        return "both" if "mirror" in found else "index"
    return "mirror" if found else None


def _unpinned(target: Target, lock: Lock | None) -> Target:
    """Without pins to a night, and with the frameworks that only other packages ask for."""
    pinned = [wanted for wanted, _ in dated_pins(target)]
    names = [wanted.name for wanted in pinned if wanted in target.requirements]
    names += [
        package.name
        for package in (lock.packages if lock else ())
        if package.rocm and (package.name == routing.TORCH or routing.follows_torch(package.name))
    ]
    bare = [Wanted(Requirement(name), "the lock") for name in names]
    return replace(
        target,
        requirements=(*(w for w in target.requirements if w not in pinned), *bare),
        constraints=tuple(wanted for wanted in target.constraints if wanted not in pinned),
        overrides=tuple(wanted for wanted in target.overrides if wanted not in pinned),
    )
