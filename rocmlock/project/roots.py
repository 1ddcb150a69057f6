"""From requirement lines to one target's requirements, constraints, overrides and sources."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmlock import urls
from rocmlock.index.source import Source
from rocmlock.project import uv
from rocmlock.project.addresses import source_of
from rocmlock.project.folders import Expansion
from rocmlock.project.lines import Line, parse_line
from rocmlock.project.target import RootRequirement, Target
from rocmlock.project.values import invalid
from rocmlock.wheel.metadata import exact_pin


@dataclass(frozen=True, kw_only=True)
class Lists:
    """The lines of a settings table's lists, for all of its targets."""

    requirements: Expansion
    constraints: Sequence[Line]
    overrides: Sequence[Line]
    provided: Sequence[Line]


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
    """Return a target with the lines that apply to it, and warnings about what has no effect."""
    expansion = lists.requirements
    constraints, overrides, exclude = [*lists.constraints], [*lists.overrides], set(target.exclude)
    if top := expansion.projects.get(expansion.root):
        settings, place = uv.settings_of(top), f"{top.shown}, [tool.uv]"
        constraints += [parse_line(t, place, top.folder) for t in settings.constraint_dependencies]
        overrides += [parse_line(t, place, top.folder) for t in settings.override_dependencies]
        exclude.update(map(canonicalize_name, settings.exclude_dependencies))

    # An override replaces every requirement on its package, even if its own marker is false.
    overridden = {line.root.name for line in overrides}
    overrides = [line for line in overrides if applies(target, line)]
    exclude |= overridden - {line.root.name for line in overrides}
    constraints = [line for line in constraints if applies(target, line)]
    required = [line for line in expansion.lines if applies(target, line)]
    for root in (line.root for line in required):
        if root.is_own and root.name in target.exclude:
            raise invalid(root.place, f"{root.name} is required and excluded", "drop one")
    required = [line for line in required if line.root.name not in exclude]
    possible = [line for line in required if not line.is_required]
    required = [line for line in required if line.is_required]

    provided = _provided(target, lists.provided, required)
    required = [line for line in required if provided.get(line.root.name, "") is not None]
    target, notices = _with_sources(target, [*required, *constraints, *overrides], expansion.root)
    settled = {*target.sources, *target.builds, *provided}
    possible = [line for line in possible if line.root.name not in {*target.sources, *provided}]
    target, more_notices = _with_sources(target, possible, expansion.root)
    target = replace(
        target,
        possible_sources=frozenset(target.sources.keys() - settled),
        requirements=_distinct(required),
        constraints=_distinct(constraints),
        overrides=_distinct(overrides),
        exclude=frozenset(exclude),
        provided=provided,
        uv_lock=top.folder / uv.LOCK if top and (top.folder / uv.LOCK).is_file() else None,
    )
    return target, [*notices, *more_notices, *_project_notices(target, expansion)]


def _distinct(lines: Sequence[Line]) -> tuple[RootRequirement, ...]:
    return tuple(dict.fromkeys(line.root for line in lines))


def _provided(
    target: Target, lines: Sequence[Line], required: Sequence[Line]
) -> dict[str, Version | None]:
    """Return the image's packages that stay, each with its version if that is known."""
    provided = {}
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
        source = source_of(line.located, place, root)
        if source.layout in ("simple", "flat"):  # an index, from `tool.uv.sources`
            if name in target.sources or _is_same_index(source, target.index):
                continue
            if target.stack.may_include(name):
                notices.append(
                    f"{place}: uv takes {name} from {source.label}; here the `index` key decides"
                )
                continue
        if source.layout == "git" and name in builds:
            if not builds[name].git:
                builds[name] = replace(
                    builds[name],
                    git=source.url,
                    rev=source.rev or "HEAD",
                    subdirectory=source.subdirectory,
                )
        elif merged := _merged(sources.get(name, source), source):
            sources[name] = merged
        else:
            raise invalid(place, f"{name} is given two sources", "keep one")
    return replace(target, sources=sources, builds=builds), notices


def _is_same_index(source: Source, index: Source | None) -> bool:
    return index is not None and source.label.rstrip("/") == index.label.rstrip("/")


def _merged(first: Source, second: Source) -> Source | None:
    """Return the source that two mentions of one package agree on, or None if they differ."""
    if first.layout == second.layout == "folder" and first.url == second.url:
        return max(first, second, key=lambda s: ("none", "copy", "editable").index(s.install))
    hashes = {first.sha256, second.sha256} - {None}
    if first.label != second.label or len(hashes) > 1:
        return None
    return first if first.sha256 else second


def _project_notices(target: Target, expansion: Expansion) -> Iterator[str]:
    for project in expansion.projects.values():
        needed = project.project.requires_python or ""
        with suppress(InvalidSpecifier):  # installing the project will say so
            if not SpecifierSet(needed).contains(target.python_version, prereleases=True):
                yield f"{project.shown} requires Python {needed}, but a target has {target.python}"
    if top := expansion.projects.get(expansion.root):
        yield from uv.not_honoured(top)
        known = [source.url for source in (target.index, target.pypi) if source and source.url]
        for index in uv.settings_of(top).index:
            url = urls.public(index.url).rstrip("/")
            if not index.explicit and url not in (urls.public(u).rstrip("/") for u in known):
                yield (
                    f"{top.shown}: uv also searches {url}, which rocmlock does not; "
                    "see the `pypi`, `index` and `sources` keys"
                )
