"""From requirement lines to one target's requirements, constraints, overrides and sources."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.version import Version

from rocmlock import urls
from rocmlock.index.source import PYPI, Source
from rocmlock.project.folders import Expansion
from rocmlock.project.lines import Line, fragment, source_of, split_git_url
from rocmlock.project.options import Option, is_for_other_cuda, is_same_place, selection_of
from rocmlock.project.target import BuildEntry, RootRequirement, Target
from rocmlock.project.unhonoured import Unhonoured
from rocmlock.project.values import invalid
from rocmlock.wheel.metadata import exact_pin


@dataclass(frozen=True, kw_only=True)
class Lists:
    """The lines of a settings table's lists, for all of its targets."""

    requirements: Expansion
    constraints: Sequence[Line]
    overrides: Sequence[Line] = ()
    provided: Sequence[Line] = ()
    exclude: Collection[str] = ()
    options: Sequence[Option] = ()
    #: The target's own `exclude` makes an exception to requirements that it only inherits.
    exclude_wins: bool = False


def applies(target: Target, line: Line) -> bool:
    """Whether a line's markers hold on a target."""
    try:
        return (
            target.applies(line.root.requirement)
            and all(map(target.satisfies, line.when))
            and not any(map(target.satisfies, line.unless))
        )
    except (UndefinedComparison, UndefinedEnvironmentName) as failure:
        cause = f"cannot evaluate the marker: {failure}"
        raise invalid(line.root.place, cause, "correct it") from None


def with_roots(target: Target, lists: Lists) -> tuple[Target, list[str]]:
    """Add to a target the lines that apply to it. Also return warnings about what has no effect."""
    expansion = lists.requirements
    constraints, overrides, exclude = [*lists.constraints], [*lists.overrides], set(target.exclude)
    # An override replaces every requirement on its package, even if its own marker is false.
    overridden = {line.root.name for line in overrides}
    overrides = [line for line in overrides if applies(target, line)]
    exclude |= {*lists.exclude} | (overridden - {line.root.name for line in overrides})
    constraints = [line for line in constraints if applies(target, line)]
    required = [line for line in expansion.lines if applies(target, line)]
    for root in (line.root for line in required):
        if root.is_own and root.name in target.exclude and not lists.exclude_wins:
            raise invalid(root.place, f"{root.name} is required and excluded", "drop one")
    required = [line for line in required if line.root.name not in exclude]
    possible = [line for line in required if not line.is_required]
    required = [line for line in required if line.is_required]
    provided = _provided(target, lists.provided, required)
    required = [line for line in required if provided.get(line.root.name, "") is not None]
    counted = [*required, *constraints, *overrides]
    target, notices = _with_sources(target, counted, expansion.root)
    settled = {*target.sources, *target.builds, *provided} - target.possible_sources
    possible = [line for line in possible if line.root.name not in {*target.sources, *provided}]
    target, more_notices = _with_sources(target, possible, expansion.root)
    options = (*target.options, *lists.options)
    selection, passed_over = selection_of(
        options, target.pypi, target.index, target.accelerator, expansion.root
    )
    target = replace(
        target,
        possible_sources=frozenset(target.sources.keys() - settled),
        requirements=_distinct(target.requirements, required),
        constraints=_distinct(target.constraints, constraints),
        overrides=_distinct(target.overrides, overrides),
        exclude=frozenset(exclude),
        provided=provided,
        options=options,
        selection=selection,
        unhonoured=(*target.unhonoured, *_unchecked_hashes(counted)),
    )
    return target, [*notices, *more_notices, *passed_over]


def _unchecked_hashes(lines: Sequence[Line]) -> Iterator[Unhonoured]:
    """Yield the hashes in addresses that pip would check. A lock knows only sha256."""
    for line in lines:
        for kind in ("md5", "sha1", "sha224", "sha384", "sha512"):
            if line.located and fragment(line.located.where, kind):
                yield Unhonoured(key=f"#{kind}=", place=line.root.place, instead="#sha256=")


def _distinct(
    roots: Sequence[RootRequirement], lines: Sequence[Line]
) -> tuple[RootRequirement, ...]:
    return tuple(dict.fromkeys([*roots, *(line.root for line in lines)]))


def _provided(
    target: Target, lines: Sequence[Line], required: Sequence[Line]
) -> dict[str, Version | None]:
    """Return the image's packages that stay, each with its version if that is known."""
    provided = dict(target.provided)
    for line in lines:
        root = line.root
        pin = exact_pin(root.requirement)
        # pip lists a version that is not PEP 440, as some of Debian's are, with `===`.
        if pin is None and any(s.operator != "===" for s in root.requirement.specifier):
            cause = f"`provided` takes names and exact pins, not `{root.requirement}`"
            raise invalid(root.place, cause, "use `pip list --format=freeze` in the image")
        if applies(target, line):
            provided[root.name] = pin
    for line in required:
        if (name := line.root.name) in provided and _replaces(target, line, provided[name]):
            del provided[name]
    return provided


def _replaces(target: Target, line: Line, in_image: Version | None) -> bool:
    """Whether a requirement asks for a package in place of the image's own.

    One that stands in the settings always does. One from a file or project was written without the
    image in mind, so it does only if the image's package will not do. Even then the stack stays,
    because the rest of the image was built for it, and the conflict is an error.
    """
    root = line.root
    if root.group:
        return False
    if root.is_own or (line.located and line.located.layout not in ("simple", "flat")):
        return True
    if target.stack.may_include(root.name):
        return in_image is None and exact_pin(root.requirement) is not None
    specifier = root.requirement.specifier
    return not specifier.contains(in_image, prereleases=True) if in_image else bool(specifier)


def _with_sources(target: Target, lines: Sequence[Line], root: Path) -> tuple[Target, list[str]]:
    """Add the lines' addresses to the target's sources, or to their [[build]] entries."""
    sources, builds, notices = dict(target.sources), dict(target.builds), []
    for line in lines:
        if not line.located:
            continue
        name, place = line.root.name, line.root.place
        is_general = line.located.where == PYPI and line.located.layout == "simple"
        source = target.pypi if is_general else source_of(line.located, place, root)
        if source.layout in ("simple", "flat"):  # an index, from uv's or Poetry's sources
            if name in target.sources or is_same_place(source, target.index):
                continue
            if source == target.pypi and target.is_from_pypi and target.stack.may_include(name):
                continue
            if target.stack.may_include(name) or is_for_other_cuda(source, target.accelerator):
                notices.append(f"{place}: passed over {source.label} for {name}; see `sources`")
                continue
        entry = builds.get(name)
        if entry and entry.git and source.layout != "simple":
            if (entry.git, entry.rev) != (source.url, source.rev or "HEAD"):
                notices.append(f"{place}: {name} comes from its [[build]] entry, not this address")
        if entry and source.layout == "git":
            builds[name] = entry if entry.git else _with_repository(entry, source)
        elif merged := _merged(sources.get(name, source), source):
            sources[name] = merged
        else:
            raise invalid(place, f"{name} is given two sources", "keep one")
    return replace(target, sources=sources, builds=builds), notices


def _with_repository(entry: BuildEntry, source: Source) -> BuildEntry:
    """Return an entry that builds the repository which a requirement names."""
    recorded = urls.public_repository(source.url or ""), source.rev or "HEAD"
    if source.has_variables:
        address, rev = split_git_url(source.label)
        recorded = address, f"{rev or 'HEAD'} {fragment(source.label, 'variant')}".strip()
    return replace(
        entry,
        git=source.url,
        rev=source.rev or "HEAD",
        subdirectory=source.subdirectory,
        recorded=recorded,
    )


def _merged(first: Source, second: Source) -> Source | None:
    """Return the source that two mentions of one package agree on, or None if they differ."""
    if first.layout == second.layout == "folder" and first.url == second.url:
        return max(first, second, key=lambda s: ("none", "copy", "editable").index(s.install))
    hashes = {first.sha256, second.sha256} - {None}
    if first.label != second.label or len(hashes) > 1:
        return None
    return first if first.sha256 else second
