"""Resolving one target and mirroring the winners. Nothing here touches `locks/`."""

from datetime import date

from packaging.version import Version

from rocmlock.build.alias import write_alias
from rocmlock.errors import Error, UsageError
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.session import Session
from rocmlock.operations.steps import compose
from rocmlock.operations.steps.builds import Builder, Made
from rocmlock.operations.steps.catalogue import Catalogue
from rocmlock.operations.steps.moves import Moves
from rocmlock.operations.steps.workshop import Workshop, scratch_folder
from rocmlock.resolve import remarks
from rocmlock.resolve.check import check, refuse_unlockable
from rocmlock.resolve.request import Request
from rocmlock.resolve.resolver import Solution, resolve
from rocmlock.rocm import routing
from rocmlock.target import Target
from rocmlock.threads import gather
from rocmlock.wheel.files import Link

_MOST_ROUNDS = 20


def relock(session: Session, target: Target, base: Lock | None, moves: Moves) -> Lock:
    """`base` is the target's old lock, or the nearest one for a new target."""
    catalogue = Catalogue(session, target)
    request = _request(target, base, moves)
    builder = Builder(session=session, target=target, previous=base, moves=moves)
    for _ in range(_MOST_ROUNDS):
        solution = resolve(request, catalogue)
        if moves.night and not solution.night:
            cause = f"{target.name} has no nightly package for --night to move"
            raise UsageError(cause, hint="use --upgrade or --upgrade-package instead")
        refuse_unlockable(target, {f: catalogue.metadata(f) for f in solution.chosen.values()})
        if (wheels := _realise(solution, catalogue, builder)) is not None:
            break
    else:
        cause = "wheels keep differing from the metadata that their index gave for them"
        raise Error(cause, hint="the index may be in the middle of an upload; try again later")

    final = {link: wheels[link.name].record.file.link("lock") for link in solution.links}
    closure = check(
        target, {final.get(f, f): catalogue.metadata(f) for f in solution.chosen.values()}
    )
    if real := _needs_alias(target, solution):
        with scratch_folder() as scratch:
            path = write_alias(real.name, real.version, scratch)
            wheels[routing.TRITON] = Made(Workshop(session, target).add_made(path, routing.TRITON))
        closure.edges[routing.TRITON].add(real.name)
    lock = compose.compose(target, wheels, closure.edges, base)
    for warning in (
        *closure.warnings,
        *remarks.surprises(solution),
        *compose.wheel_warnings(wheels),
    ):
        session.reporter.warn(warning)
    _tell_about_nights(session, request, solution)
    return lock


def _request(target: Target, base: Lock | None, moves: Moves) -> Request:
    index = target.index.label if target.index else None
    same_builds = base is not None and (base.asked.rocm, base.asked.index) == (target.rocm, index)
    packages = [
        package
        for package in (base.packages if base else ())
        if not package.alias_of and not (package.build and package.build.commit)
        if same_builds or not package.rocm
    ]
    locked = {p.name: (p.build.source if p.build else p.file).link("lock") for p in packages}
    rocm = {package.name for package in packages if package.rocm}
    # Changing a requirement so that it rules out the locked version is a way of asking too.
    released = moves.upgraded | {
        wanted.name
        for wanted in target.all_wanted
        if wanted.name in locked
        and not wanted.requirement.specifier.contains(locked[wanted.name].version, prereleases=True)
    }
    torch_moves = moves.upgrade_all or moves.night is not None or routing.TORCH in released
    preferred: dict[str, Version] = {
        name: link.version
        for name, link in locked.items()
        if not (moves.upgrade_all or name in released or (torch_moves and name in rocm))
    }
    return Request(
        target=target,
        locked=locked,
        preferred=preferred,
        upgraded=released | ({routing.TORCH} if torch_moves else set()),
        keep_torch=base is not None and base.target == target.name and rocm.isdisjoint(released),
        night=moves.night,
        use_mirror=moves.night is not None,
        prefer_mirrored=moves.night not in (None, date.max),
        rescue=True,
    )


def _realise(solution: Solution, catalogue: Catalogue, builder: Builder) -> dict[str, Made] | None:
    """None as soon as a wheel's METADATA is not what the solution rests on."""
    entries = builder.target.builds

    def stage(link: Link) -> int:
        entry = entries.get(link.name)
        return (
            0 if not entry else 1 + entry.is_native + any(w.name in entries for w in entry.requires)
        )

    def take(link: Link) -> Made:
        return Made(builder.session.intake.take(link))

    # The small `rocm` decides which gigabytes are needed, and compiling needs all the rest.
    sources = sorted((link for link in solution.links if not link.is_wheel), key=stage)
    batches = [[link] for link in sources]
    downloads = [link for link in solution.links if link.is_wheel]
    batches.insert(sum(stage(link) == 0 for link in sources), downloads)
    wheels: dict[str, Made] = {}
    for batch in batches:
        made = gather(take, batch) if batch is downloads else [builder.make(batch[0], wheels)]
        pairs = list(zip(batch, made, strict=True))
        surprises = [catalogue.learn(link, wheel.record.metadata) for link, wheel in pairs]
        if any(surprises):
            return None
        wheels |= {link.name: wheel for link, wheel in pairs}
    return wheels


def _needs_alias(target: Target, solution: Solution) -> Link | None:
    real = solution.chosen.get(routing.TRITON)
    if not real or real.name == routing.TRITON or real.found == "provided":
        return None
    return None if routing.TRITON in target.exclude else real


def _tell_about_nights(session: Session, request: Request, solution: Solution) -> None:
    shelf, night = solution.graph.shelf, solution.night
    kept, torch = request.preferred.get(routing.TORCH), solution.chosen.get(routing.TORCH)
    if kept and torch and torch.version != kept and not request.upgraded:
        session.reporter.warn(f"took {torch}: {kept} cannot be had for this target; see --night")
    was_free = not any(shelf.is_rocm(f) and f.name in request.preferred for f in solution.links)
    if night and was_free and not shelf.request.anchor:
        reasons = remarks.held_back(solution)
        if not reasons and request.night not in (None, night, date.max):
            reasons = [f"neither index nor mirror has {request.night}; took {night}"]
        for reason in reasons:
            session.reporter.say(reason)
