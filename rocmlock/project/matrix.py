"""From settings tables to targets."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.version import Version

from rocmlock import limits, urls
from rocmlock.errors import UsageError
from rocmlock.index.source import PYPI, Source
from rocmlock.project import values
from rocmlock.project.document import PYPROJECT, Table
from rocmlock.project.requirements import Line, Requirements, git_build_entry, parse_line
from rocmlock.project.target import DEFAULT_PLATFORM, BuildEntry, RootRequirement, Target
from rocmlock.project.values import invalid
from rocmlock.rocm import packages, presets
from rocmlock.wheel.metadata import exact_pin

_AXES = ("rocm", "arch", "python")
TARGET_KEYS = (
    "requirements",
    *_AXES,
    "platform",
    "name",
    "index",
    "find-links",
    "pypi",
    "sources",
    "constraints",
    "overrides",
    "exclude",
    "provided",
    "allow-missing-arch",
    "all-devices",
    "build",
)
_BUILD_KEYS = ("name", "git", "rev", "requires", "env", "arch", "toolchain")


class Matrix:
    """The top table, or one [[target]] table with the top one behind it."""

    def __init__(self, own: Table, top: Table) -> None:
        self._own, self._top = own, top
        self._root = top.path.parent
        self._lists: dict[str, Requirements] = {}

    @property
    def missing_keys(self) -> list[str]:
        return [key for key in ("requirements", *_AXES) if not self._table(key).data.get(key)]

    @property
    def size(self) -> int:
        return math.prod(len(self._texts(axis)) for axis in _AXES)

    @property
    def notices(self) -> list[str]:
        return [
            f"{found.place}: {found.option} has no effect; the settings choose the indexes"
            for listed in self._lists.values()
            for found in listed.index_options
        ]

    def targets(self) -> Iterator[Target]:
        if missing := self.missing_keys:
            raise UsageError(
                f"{self._top.path.name}: `{missing[0]}` is missing or empty",
                hint="every target needs `requirements`, `rocm`, `arch` and `python`",
            )
        limits.TARGETS.check(self.size, "the target matrix", UsageError)
        for rocm, archs, python in itertools.product(
            dict.fromkeys(values.rocm_version(*text) for text in self._texts("rocm")),
            dict.fromkeys(values.archs(*text) for text in self._texts("arch")),
            dict.fromkeys(values.python_version(*text) for text in self._texts("python")),
        ):
            yield self._with_packages(self._bare_target(rocm, archs, python))

    def _table(self, key: str) -> Table:
        return self._own if key in self._own.data else self._top

    def _texts(self, key: str) -> list[tuple[str, str]]:
        return list(self._table(key).texts(key))

    def _one(self, key: str) -> tuple[str, str] | None:
        return self._table(key).one(key)

    def _names(self, key: str) -> frozenset[str]:
        return frozenset(values.package_name(*text) for text in self._texts(key))

    def _list(self, key: str) -> Requirements:
        if key not in self._lists:
            self._lists[key] = Requirements(self._root)
            for text, place in self._texts(key):
                self._lists[key].add(text, place, self._root)
        return self._lists[key]

    def _bare_target(self, rocm: str, archs: tuple[str, ...], python: str) -> Target:
        name, platform = self._one("name"), self._one("platform")
        return Target(
            name=values.target_name(*name) if name else f"rocm{rocm}-{'+'.join(archs)}-py{python}",
            rocm=rocm,
            archs=archs,
            python=python,
            platform=values.platform(*platform) if platform else DEFAULT_PLATFORM,
            index=self._index(rocm, archs),
            pypi=self._pypi,
            requirements=(),
            exclude=self._names("exclude"),
            allow_missing_arch=self._names("allow-missing-arch"),
            all_devices=self._table("all-devices").flag("all-devices"),
        )

    def _index(self, rocm: str, archs: tuple[str, ...]) -> Source | None:
        table = self._own if {"index", "find-links"} & self._own.data.keys() else self._top
        index, flat = table.one("index"), table.one("find-links")
        if index and flat:
            raise invalid(flat[1], "`index` and `find-links` both name the ROCm index", "keep one")
        text, place = flat or index or (presets.DEFAULT, table.path.name)
        return values.rocm_index(text, flat is not None, rocm, archs, place, self._root)

    @cached_property
    def _pypi(self) -> Source:
        if not (given := self._one("pypi")):
            return Source(label=PYPI, url=None)
        text, place = given
        return replace(values.source(text, "simple", place, self._root, self._root), label=PYPI)

    def _with_packages(self, target: Target) -> Target:
        builds = self._builds(target)
        sources = self._sources(target)

        def for_target(lines: list[Line]) -> tuple[RootRequirement, ...]:
            applying = [line for line in lines if _applies(target, line.root)]
            for line in applying:
                name, place, located = line.root.name, line.root.place, line.located
                if located and not located.where.startswith("git+"):
                    found = values.source(located.where, "file", place, located.base, self._root)
                    if sources.setdefault(name, found) != found:
                        raise invalid(place, f"{name} is given two sources", "keep one")
                elif located and name not in builds:
                    raise self._needs_build_entry(name, located.where, place)
            return tuple(line.root for line in applying)

        listed, constraints = self._list("requirements"), self._list("constraints")
        if not listed.lines:
            place = self._table("requirements").place("requirements")
            raise invalid(place, "`requirements` names no package", "is a `-r` file empty?")
        requirements = for_target(listed.lines)
        for root in requirements:
            if root.name in target.exclude:
                raise invalid(root.place, f"{root.name} is required and excluded", "drop one")
        return replace(
            target,
            requirements=requirements,
            constraints=for_target(
                constraints.lines + constraints.constraints + listed.constraints
            ),
            overrides=for_target(self._list("overrides").lines),
            provided=self._provided(target, {root.name for root in requirements}),
            sources=sources,
            builds=builds,
        )

    def _needs_build_entry(self, name: str, url: str, place: str) -> UsageError:
        entry = git_build_entry(name, url)
        if self._top.path.name != PYPROJECT:
            entry[0] = "[[build]]"
        return UsageError(
            f"{place}: a lock holds wheels only, and {name} is a git repository",
            *entry,
            hint=f'require plain "{name}", add the entry above, and run `rocmlock lock --build`',
        )

    def _sources(self, target: Target) -> dict[str, Source]:
        table, sources = self._table("sources"), {}
        for key, text in table.pairs("sources").items():
            place = table.place(key)
            name, word = values.package_name(key, place), text.strip().lower()
            if word == PYPI and packages.is_rocm_only(name):
                cause = f"{name} on PyPI is a CUDA build or a placeholder"
                raise invalid(place, cause, "give the URL of an index that has a ROCm build")
            if word == PYPI:
                sources[name] = target.pypi
            elif word == "rocm" and target.index:
                sources[name] = target.index
            elif "/" in text and (
                index := values.rocm_index(
                    text, False, target.rocm, target.archs, place, self._root
                )
            ):
                sources[name] = index
            else:
                hint = 'use "pypi", an index URL, or "rocm" if `index` is not "none"'
                raise invalid(place, f"`{text}` is not a source", hint)
        return sources

    def _provided(self, target: Target, required: set[str]) -> dict[str, Version | None]:
        provided = {}
        for line in self._list("provided").lines:
            root = line.root
            pin = exact_pin(root.requirement)
            # pip lists a version that is not PEP 440, as some of Debian's are, with `===`.
            if pin is None and any(s.operator != "===" for s in root.requirement.specifier):
                cause = f"`provided` takes names and exact pins, not `{root.requirement}`"
                raise invalid(root.place, cause, "use `pip list --format=freeze` in the image")
            if root.name not in required and _applies(target, root):
                provided[root.name] = pin
        return provided

    def _builds(self, target: Target) -> dict[str, BuildEntry]:
        builds = {}
        for table in self._table("build").tables("build"):
            entry = self._build_entry(table, target)
            if entry.name in builds:
                raise invalid(table.place("name"), f"{entry.name} has two entries", "keep one")
            builds[entry.name] = entry
        return builds

    def _build_entry(self, table: Table, target: Target) -> BuildEntry:
        table.check_keys(_BUILD_KEYS)
        name, git, rev, toolchain = map(table.one, ("name", "git", "rev", "toolchain"))
        if not name or bool(git) != bool(rev):
            cause = "a [[build]] entry needs `name`, and `git` and `rev` only together"
            raise invalid(table.place("name"), cause, 'as in name = "x", git = "URL", rev = "v1"')
        for text, place in filter(None, (git, rev)):
            if not re.fullmatch(r"[^-\s].*", text):
                raise invalid(place, f"git cannot use `{urls.public(text)}`", "correct it")
        named = {arch for text in table.texts("arch") for arch in values.archs(*text)}
        archs = tuple(arch for arch in target.archs if arch in named or not named)
        if not archs:
            cause = f"{name[0]} is built for none of the GPUs of {target.name}"
            raise invalid(table.place("arch"), cause, "give that [[target]] its own `build` list")
        requires = [parse_line(*text, self._root).root for text in table.texts("requires")]
        return BuildEntry(
            name=values.package_name(*name),
            git=git[0].removeprefix("git+") if git else None,
            rev=rev[0] if rev else None,
            requires=tuple(root for root in requires if _applies(target, root)),
            env={k: v.replace("{archs}", ";".join(archs)) for k, v in table.pairs("env").items()},
            archs=archs,
            toolchain=toolchain[0] if toolchain else None,
        )


def _applies(target: Target, root: RootRequirement) -> bool:
    try:
        return target.applies(root.requirement)
    except (UndefinedComparison, UndefinedEnvironmentName) as failure:
        raise invalid(root.place, f"cannot evaluate the marker: {failure}", "correct it") from None
