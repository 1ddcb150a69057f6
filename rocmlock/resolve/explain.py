"""The few lines that matter, in place of the solver's proof."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from rocmlock.errors import Error
from rocmlock.resolve import needs
from rocmlock.resolve.graph import Conflict, Graph
from rocmlock.resolve.needs import Need
from rocmlock.resolve.shelf import OTHER_ROCM, OTHER_TAGS, SOURCE_ONLY, TOO_NEW, YANKED, Shelf
from rocmlock.rocm import presets, routing
from rocmlock.rocm.stamps import age_order, stamp_of
from rocmlock.target import PYPI, Source, exact_pin
from rocmlock.wheel.files import Link

_MOST_LINES = 8
_OTHER_VERSION = "change `python`, or ask for another version"


class Unsatisfiable(Error):
    pass


def conflict_error(conflict: Conflict) -> Unsatisfiable:
    error = _explain(conflict)
    return Unsatisfiable(error.cause, *error.facts, hint=error.hint)


def _explain(conflict: Conflict) -> Error:
    graph, shelf = conflict.graph, conflict.graph.shelf
    dead = [n for n in conflict.involved if all(link in graph.flaws for link in graph.matches(n))]
    # What the user asked for comes first, then what the newest versions ask for.
    dead.sort(key=lambda need: _rank(shelf, need.asker))
    fixed = [
        link
        for need in conflict.involved
        for link in shelf.candidates(need.slot)
        if link.found == "provided" or link is shelf.request.held.get(routing.TORCH)
    ]
    dated = nights_by_package(shelf, {need.slot for need in conflict.involved})
    if dead and (isinstance(dead[0].asker, str) or _has_nothing(graph, dead[0])):
        return _unmet(graph, dead[0])
    if fixed:
        return _clash_with_fixed(conflict, fixed[0])
    if len(dated) > 1 and all(need.slot in dated for need in conflict.involved):
        return Error(
            f"no night has a matching set of {', '.join(dated)}",
            *_night_table(dated),
            *_chains(conflict)[:3],
            hint="drop a package or a pin, or try another ROCm version or Python",
        )
    if dead and len({need.slot for need in dead}) == 1 and len(conflict.involved) <= len(dead) + 1:
        return _unmet(graph, dead[0])
    return Error(
        "the requirements conflict",
        *_chains(conflict),
        hint="loosen one of these, or replace what a package asks for with `overrides`",
    )


def _rank(shelf: Shelf, asker: Link | str) -> int:
    return (
        -1 if isinstance(asker, str) else shelf.candidates(needs.slot_of(asker.name)).index(asker)
    )


def _has_nothing(graph: Graph, need: Need) -> bool:
    return all(link in graph.flaws for link in graph.shelf.candidates(need.slot)) or (
        not graph.flaws.keys().isdisjoint(graph.matches(need))
    )


def _clash_with_fixed(conflict: Conflict, link: Link) -> Error:
    if link.found == "provided":
        return Error(
            f"the lock would conflict with {link}, which is listed under `provided`",
            *_chains(conflict),
            hint=f"loosen these, or name {link.name} in `requirements` to replace the image's",
        )
    return Error(
        f"the requirements cannot be met with the locked {link}",
        *_chains(conflict),
        hint="let it move with `rocmlock lock --upgrade-package torch`",
    )


def _chains(conflict: Conflict) -> list[str]:
    """One line per pair of packages, for the newest version that asks."""
    shelf, groups = conflict.graph.shelf, defaultdict(list)
    for need in sorted(conflict.involved, key=lambda need: (_rank(shelf, need.asker), str(need))):
        if isinstance(need.asker, str) and not need.requirement.specifier:
            continue  # that the user asks for it is no news
        groups[need.asker.name if isinstance(need.asker, Link) else need, need.name].append(need)
    lines = []
    for first, *others in groups.values():
        line = str(first)
        if not conflict.graph.matches(first) and first.name not in shelf.request.held:
            line += ", which is not available"
        lines.append(line + (f" (and {len(others)} older)" if others else ""))
    slots = {need.slot for need in conflict.involved}
    for wanted in shelf.target.constraints + shelf.target.overrides:
        if needs.slot_of(wanted.name) in slots:
            lines.append(f"{wanted.place} sets {wanted.requirement}")
    lines += [f"{link} {flaw}" for link, flaw in list(conflict.graph.flaws.items())[:1]]
    lines += ["ROCm packages must all come from one build"] * conflict.mixes_builds
    return lines[:_MOST_LINES] + [f"and {len(lines) - _MOST_LINES} more"] * (
        len(lines) > _MOST_LINES
    )


def nights_by_package(shelf: Shelf, slots: Iterable[str]) -> dict[str, set[date]]:
    nights = {s: {n for c in shelf.candidates(s) if (n := shelf.night(c))} for s in sorted(slots)}
    return {slot: found for slot, found in nights.items() if found}


def _night_table(dated: dict[str, set[date]]) -> list[str]:
    newest = {night for nights in dated.values() for night in sorted(nights)[-3:]}
    rows = ["night       " + "  ".join(dated)]
    for night in sorted(newest, reverse=True)[:_MOST_LINES]:
        cells = (("yes" if night in dated[name] else "-").ljust(len(name)) for name in dated)
        rows.append(f"{night}  {'  '.join(cells)}".rstrip())
    return rows


def _unmet(graph: Graph, need: Need) -> Error:
    shelf, target = graph.shelf, graph.shelf.target
    asked = str(need)
    source = shelf.source(need.name)
    if source is None:
        cause = f'{need.name} comes only from a ROCm index, and `index` is "none"'
        return Error(cause, asked, hint=f"choose an index, or list {need.name} under `provided`")
    if flawed := graph.matches(need):
        flaw = graph.flaws[flawed[0]]
        hint = "choose another arch or index" if "device" in flaw else _OTHER_VERSION
        return Error(f"{flawed[0]} {flaw}", asked, hint=hint)
    files = sorted(shelf.files(need.name), key=lambda f: age_order(f.name, f.version), reverse=True)
    if not files:
        return _no_project(shelf, need, source, asked)
    admitted = [link for link in files if need.admits(link)]
    if any(shelf.obstacle(link) is None for link in admitted):
        limits = [w for w in target.constraints if needs.slot_of(w.name) == need.slot]
        facts = [f"{wanted.place} sets {wanted.requirement}" for wanted in limits]
        cause = f"{need.text} conflicts with {'a constraint' if limits else 'what is fixed'}"
        facts = facts or [f"{link} is fixed" for link in shelf.candidates(need.slot)[:1]]
        return Error(cause, asked, *facts, hint="loosen one of these")
    ours = [link for link in admitted if shelf.obstacle(link) != OTHER_ROCM]
    if ours:
        return _unusable(shelf, ours, asked)
    usable = [link for link in files if shelf.obstacle(link) in (None, TOO_NEW)]
    if admitted and (not usable or source.layout == "file"):
        stamps = {link.stamp.rocm for link in files if link.stamp.rocm}
        has = ", ".join(".".join(map(str, rocm)) for rocm in sorted(stamps)) or "none"
        cause = f"{_name_of(shelf, source)} has no {need.name} for ROCm {target.rocm}"
        return Error(cause, f"the ROCm versions that it has: {has}", hint="set `rocm` to one")
    return _no_version(shelf, need, source, usable or files, asked)


def _name_of(shelf: Shelf, source: Source) -> str:
    if shelf.catalogue.offline:
        return "the mirror"
    return "the general index" if source.label == PYPI else source.label


def _no_project(shelf: Shelf, need: Need, source: Source, asked: str) -> Error:
    cause = f"{_name_of(shelf, source)} has no {need.name}"
    if source.layout == "file":
        cause = f"{source.label.removeprefix('path:')} does not exist and is not in the mirror"
        return Error(cause, asked, hint="check the path, or name the mirror with --mirror")
    if shelf.catalogue.offline:
        return Error(cause, asked, hint="lock without --offline, or import a bundle that has it")
    if source.label == PYPI:
        return Error(cause, asked, hint="check its spelling, or name its index under `sources`")
    hint = f"check that there is an index for ROCm {shelf.target.rocm}, and that you may read it"
    if source.layout == "simple" and shelf.catalogue.root_links(source):
        hint = "that page is a flat list of files: give it as `find-links`, not as `index`"
    elif channel := presets.channel_of(source.url or ""):
        if versions := shelf.catalogue.rocm_versions(channel):
            hint = f"set `rocm` to a version that has an index: {', '.join(versions)}"
    return Error(cause, asked, hint=hint)


def _unusable(shelf: Shelf, files: Sequence[Link], asked: str) -> Error:
    """Say what is wrong with the newest version, through its file that comes nearest to fitting."""
    target, newest = shelf.target, files[0]
    if in_time := [link for link in files if shelf.obstacle(link) != TOO_NEW]:
        newest = in_time[0]
    else:
        cause = f"there is no {newest.name} on or before {shelf.request.night}"
        return Error(cause, _on_offer(files), hint="see `rocmlock nights` for the choices")
    same = [link for link in in_time if link.version == newest.version]
    obstacles = {shelf.obstacle(link) or "" for link in same}
    if other := sorted(obstacles - {OTHER_TAGS, SOURCE_ONLY}):
        hint = "pin it exactly to take it anyway" if other[0] == YANKED else _OTHER_VERSION
        return Error(f"{newest} {other[0]}", asked, hint=hint)
    entry = ["[[tool.rocmlock.build]]", f'name = "{newest.name}"']
    if OTHER_TAGS not in obstacles:
        hint = "a lock holds wheels only; add the entry above to build one"
        return Error(f"{newest} {SOURCE_ONLY}", asked, *entry, hint=hint)
    pythons = {(tag.interpreter, tag.abi) for tag in target.tag_ranks}
    tags = {tag for link in same for tag in link.tags}
    linux = {t for t in tags if t.platform.endswith(target.machine) and "musl" not in t.platform}
    if near := sorted(t.platform for t in linux if (t.interpreter, t.abi) in pythons):
        facts = [f"it has {', '.join(near)}, and the target is {target.platform}"]
        hint = f'if the image\'s glibc is that new, set platform = "{near[0]}"'
    else:
        has = sorted({t.interpreter for t in linux} or {t.platform for t in tags})
        facts = [f"it has {', '.join(has[:_MOST_LINES])}"]
        hint = "change `python` or `platform`, or choose another version"
    if SOURCE_ONLY in obstacles:
        facts, hint = facts + entry, hint + "; or add the entry above to build its sdist"
    cause = f"{newest} has no wheel for Python {target.python} on {target.platform}"
    return Error(cause, asked, *facts, hint=hint)


def _no_version(shelf: Shelf, need: Need, source: Source, files: list[Link], asked: str) -> Error:
    pin, name = exact_pin(need.requirement), need.name
    nights = sorted({night for link in files if (night := shelf.night(link))})
    stamp = stamp_of(name, pin) if pin and nights else None
    if stamp and not stamp.fits(shelf.target.rocm, exactly=source.rocm is not None):
        cause = f"{name} {pin} is not a build for ROCm {shelf.target.rocm}"
        return Error(cause, asked, hint="change `rocm`, or drop the pin")
    if stamp and stamp.night and stamp.night <= nights[-1] and stamp.night not in nights:
        following = next(night for night in nights if night > stamp.night)
        return Error(
            f"{name} {pin} is no longer on the index and is not in the mirror",
            _on_offer(files),
            hint=f"name the mirror that holds it with --mirror, or drop the pin ({need.asker})\n"
            f"and run `rocmlock lock --night {following}`",
        )
    hint = "ask for one of those"
    if routing.is_rocm_only(name):
        hint += f"; {name} is never taken from PyPI, whose build is not for ROCm"
    cause = f"{_name_of(shelf, source)} has no {need.text}"
    versions = list(dict.fromkeys(str(link.version) for link in files))
    shown = ", ".join(versions[:3]) + (f" and {len(versions) - 3} more" * (len(versions) > 3))
    return Error(cause, asked, f"it has {shown}", *[_on_offer(files)] * bool(nights), hint=hint)


def _on_offer(files: Iterable[Link]) -> str:
    nights: dict[str, set[date]] = defaultdict(set)
    for link in files:
        if link.stamp.night:
            place = "the index lists" if link.found == "index" else "the mirror has"
            nights[place].add(link.stamp.night)
    return "; ".join(f"{place} {spans(found)}" for place, found in sorted(nights.items()))


def spans(nights: Iterable[date]) -> str:
    runs: list[list[date]] = []
    for night in sorted(nights):
        if runs and night - runs[-1][-1] == timedelta(days=1):
            runs[-1].append(night)
        else:
            runs.append([night])
    if len(runs) > 3:
        return f"{runs[0][0]} to {runs[-1][-1]}, with gaps"
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else f"{run[0]}" for run in runs)
