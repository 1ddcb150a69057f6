"""From settings tables to targets."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rocmlock import limits, urls
from rocmlock.accelerators import presets
from rocmlock.accelerators.accelerator import TWIN_INDEX_KEYS, Accelerator, accelerator_for
from rocmlock.errors import UsageError
from rocmlock.index.source import PYPI, Source
from rocmlock.project import templates, values
from rocmlock.project.base_image import BASE_IMAGE, ImageName, parse_image_name
from rocmlock.project.document import PYPROJECT, Table
from rocmlock.project.folders import Expansion
from rocmlock.project.interpreter import INTERPRETER, interpreter_source
from rocmlock.project.lines import checked_revision, checked_subdirectory, parse_line
from rocmlock.project.options import Option
from rocmlock.project.other_tools import projects_read, with_their_lines, with_their_settings
from rocmlock.project.patches import Patch, read_patches
from rocmlock.project.platform import Platform
from rocmlock.project.requirements import Requirements
from rocmlock.project.roots import Lists, applies, with_roots
from rocmlock.project.target import BuildEntry, Target
from rocmlock.project.values import Cutoff, expand, invalid

_AXES = ("rocm", "arch", "python")
TARGET_KEYS = (
    "requirements",
    "groups",
    *_AXES,
    INTERPRETER,
    "platform",
    BASE_IMAGE,
    "name",
    "index",
    "find-links",
    *TWIN_INDEX_KEYS,
    "skip-nights",
    "pypi",
    "sources",
    "constraints",
    "overrides",
    "exclude",
    "exclude-newer",
    "provided",
    "allow-missing-arch",
    "allow-missing-libraries",
    "all-devices",
    "no-build",
    "ignore",
    "prune",
    "venv",
    "env",
    "build",
    "patch",
)
BUILD_KEYS = (
    "name",
    "git",
    "rev",
    "subdirectory",
    "requires",
    "env",
    "arch",
    "toolchain",
    "network",
    "readable",
    "writable",
)


class Matrix:
    """The top table, or one [[target]] table with the top one behind it."""

    def __init__(self, own: Table, top: Table, environ: Mapping[str, str]) -> None:
        self._own, self._top, self._environ = own, top, environ
        self._root = top.path.parent
        #: Warnings about what has no effect. `targets` fills it.
        self.notices: list[str] = []
        #: The requirements files and the projects' folders that were read. `targets` fills them.
        self.files: set[Path] = set()
        self.folders: set[Path] = set()

    @property
    def missing_keys(self) -> list[str]:
        return [key for key in ("requirements", *_AXES) if not self._table(key).data.get(key)]

    @property
    def size(self) -> int:
        return math.prod(len(self._texts(axis)) for axis in _AXES)

    def targets(self) -> Iterator[Target]:
        """Yield a target for every combination of ROCm version, GPUs and Python."""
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
            all_devices = self._table("all-devices").flag("all-devices")
            accelerator = accelerator_for(rocm, archs, all_devices=all_devices)
            target = self._bare_target(accelerator, python)
            builds = build_entries(self._table("build").tables("build"), target, self._environ)
            target = replace(target, sources=self._sources(target), builds=builds)
            target = replace(target, patches=self._patches_of(target))
            lists = self._lists_of(target)
            target, notices = with_roots(target, lists)
            self.notices += notices
            if target.interpreter and target.provided:
                cause = (
                    f"{target.name} has `interpreter`, whose Python lacks the `provided` packages"
                )
                hint = 'lock those packages too, or give that [[target]] interpreter = "system"'
                raise invalid(self._table(INTERPRETER).place(INTERPRETER), cause, hint)
            yield with_their_settings(target, lists.requirements)

    def _lists_of(self, target: Target) -> Lists:
        lists = self._lists
        if self._is_inherited_by(target.accelerator, "provided"):
            lists = replace(lists, provided=())  # a twin does not run in that image
        is_exception = "exclude" in self._own.data and "requirements" not in self._own.data
        return replace(lists, exclude_wins=is_exception)

    @cached_property
    def patches(self) -> tuple[Patch, ...]:
        return read_patches(self._table("patch"))

    def _patches_of(self, target: Target) -> tuple[Patch, ...]:
        """Return a target's patches. A twin has other builds of the stack, and inherits none."""
        if not self._is_inherited_by(target.accelerator, "patch"):
            return self.patches
        shared = (patch for patch in self.patches if not target.stack.may_include(patch.name))
        return tuple(replace(patch, is_inherited=True) for patch in shared)

    def _table(self, key: str) -> Table:
        return self._own if key in self._own.data else self._top

    def _is_inherited_by(self, twin: Accelerator, key: str) -> bool:
        """Whether an accelerator is a twin, and the table that sets a key has another arch too."""
        texts = list(self._table(key).texts("arch")) or self._top.texts("arch")
        return twin.is_twin and {values.archs(*text) for text in texts} != {twin.archs}

    def _texts(self, key: str) -> list[tuple[str, str]]:
        return list(self._table(key).texts(key))

    def _one(self, key: str) -> tuple[str, str] | None:
        return self._table(key).one(key)

    def _names(self, key: str) -> frozenset[str]:
        return frozenset(values.package_name(*text) for text in self._texts(key))

    def _list(self, key: str) -> Requirements:
        listed = Requirements(self._root, self._environ)
        for text, place in self._texts(key):
            listed.add(text, place, self._root, constraint=key == "constraints")
        self.files |= listed.files
        return listed

    @cached_property
    def _lists(self) -> Lists:
        keys = ("requirements", "constraints", "overrides", "provided")
        required, constraints, overrides, provided = every = list(map(self._list, keys))
        if not (required.lines or _remote_files(required)):
            place = self._table("requirements").place("requirements")
            raise invalid(place, "`requirements` names no package", "is a `-r` file empty?")
        expansion = Expansion(self._root, self._environ)
        own_places = {place for _, place in self._texts("requirements")}
        for line in required.lines:
            root = replace(line.root, is_own=line.root.place in own_places)
            expansion.add(replace(line, root=root))
        for text, place in self._texts("groups"):
            expansion.add_group(values.package_name(text, place), place)
        for remote in _remote_files(overrides) + _remote_files(provided):
            cause = "`overrides` and `provided` take no file from the web"
            raise invalid(remote.place, cause, "copy the file into the project")
        self.folders.update(project.folder for project in projects_read(expansion))
        lists = Lists(
            requirements=expansion,
            constraints=constraints.constraints
            + [line for one in (required, overrides, provided) for line in one.constraints],
            overrides=overrides.lines,
            provided=provided.lines,
            options=[option for one in every for option in one.options],
        )
        return with_their_lines(lists)

    def _bare_target(self, accelerator: Accelerator, python: str) -> Target:
        archs, platform = "+".join(accelerator.archs), self._platform(accelerator)
        name = f"rocm{accelerator.rocm}-{archs}-py{python}"
        if given := self._one("name"):
            is_shared = self._is_inherited_by(accelerator, "name")
            name = values.target_name(*given) + (f"-{archs}" if is_shared else "")
        return Target(
            name=name,
            accelerator=accelerator,
            python=python,
            interpreter=self._interpreter_of(accelerator, name),
            platform=platform or Platform.named(accelerator.default_platform),
            platform_is_set=platform is not None,
            base_image=self._base_image(accelerator, python),
            index=self._index(accelerator),
            is_from_pypi=self._is_from_pypi(accelerator),
            pypi=self._pypi,
            requirements=(),
            groups=tuple(sorted(self._names("groups"))),
            exclude_newer=Cutoff.parse(*cutoff) if (cutoff := self._one("exclude-newer")) else None,
            skip_nights=frozenset(values.night(*text) for text in self._texts("skip-nights")),
            no_build=self._table("no-build").flag("no-build"),
            ignored=frozenset(text.strip() for text, _ in self._texts("ignore")),
            prune=self._table("prune").flag("prune", default=True),
            venv=templates.read_venv(self._table("venv")),
            env=templates.read_env(self._table("env")),
            key_prefix="tool.rocmlock." if self._top.path.name == PYPROJECT else "",
            exclude=self._excluded(accelerator),
            allow_missing_libraries=frozenset(
                text.strip() for text, _ in self._texts("allow-missing-libraries")
            ).union(accelerator.driver_libraries),
            allow_missing_arch=self._names("allow-missing-arch"),
        )

    def _base_image(self, accelerator: Accelerator, python: str) -> ImageName | None:
        """Return a target's base. A twin does not run in its sibling's, and inherits none."""
        if not (given := self._one(BASE_IMAGE)) or self._is_inherited_by(accelerator, BASE_IMAGE):
            return None
        text, place = given
        if not (platform := Platform.named(accelerator.default_platform)).has_images:
            raise invalid(place, f"no image runs {platform.family}", "remove it from this target")
        text = text.replace("{rocm}", accelerator.rocm).replace("{python}", python)
        return parse_image_name(text, place)

    def _platform(self, accelerator: Accelerator) -> Platform | None:
        """Return the `platform` key, unless it is there for the targets of another system."""
        if not (given := self._one("platform")):
            return None
        default = Platform.named(accelerator.default_platform)
        platform = values.platform(*given, like=default)
        if platform.family == default.family:
            return platform
        if self._is_inherited_by(accelerator, "platform") and platform.has_images:
            return None
        cause = (
            f"`{given[0]}` is for {platform.family}, and {accelerator.name} needs {default.family}"
        )
        raise invalid(given[1], cause, "move it to the [[target]] that it is meant for")

    def _excluded(self, accelerator: Accelerator) -> frozenset[str]:
        """Return the `exclude` key. What keeps CUDA out of a ROCm target is not for that twin."""
        names = self._names("exclude")
        if not self._is_inherited_by(accelerator, "exclude"):
            return names
        return frozenset(name for name in names if not accelerator.is_needed(name))

    def _is_from_pypi(self, accelerator: Accelerator) -> bool:
        given = self._one(accelerator.index_key) if accelerator.is_twin else None
        return given is not None and given[0].strip().lower() == PYPI

    def _index(self, accelerator: Accelerator) -> Source | None:
        table = self._own if {"index", "find-links"} & self._own.data.keys() else self._top
        index, flat = table.one("index"), table.one("find-links")
        if index and flat:
            raise invalid(flat[1], "`index` and `find-links` both name the ROCm index", "keep one")
        text, place = flat or index or (presets.DEFAULT, table.path.name)
        if accelerator.is_twin:
            return self._twin_index(accelerator, text.strip(), place)
        return self._address(text, place, accelerator, flat=flat is not None)

    def _twin_index(self, twin: Accelerator, rocm_index: str, place: str) -> Source | None:
        """Return the source that a twin's own key names, or else the one beside the ROCm index."""
        if self._is_from_pypi(twin):
            return None
        if given := self._one(twin.index_key):
            text, place = given[0].strip(), given[1]
            address = text if values.is_address(text) else twin.index_beside(text) or text
        elif rocm_index.lower() == presets.NONE:
            return None
        elif not (address := twin.index_beside(rocm_index) or ""):
            raise invalid(
                place,
                f"this index does not tell where the {twin.name} builds are",
                f'set {twin.index_key} to their address, or to "pytorch-nightly", '
                '"pytorch-stable" or "pypi"',
            )
        return self._address(address, place, twin)

    def _address(
        self, text: str, place: str, accelerator: Accelerator, *, flat: bool = False
    ) -> Source | None:
        rocm, archs = accelerator.rocm, accelerator.archs
        return values.rocm_index(text, flat, rocm, archs, place, self._root, self._environ)

    def _interpreter_of(self, accelerator: Accelerator, name: str) -> Source | None:
        """Return a target's `interpreter`. Only a Python for Linux can be locked."""
        platform = Platform.named(accelerator.default_platform)
        if not self._interpreter or platform.has_elf:
            return self._interpreter
        if not self._is_inherited_by(accelerator, INTERPRETER):
            cause = f"no Python can be locked for {platform.family}"
            hint = "remove it, and `sync` takes the machine's Python"
            raise invalid(self._table(INTERPRETER).place(INTERPRETER), cause, hint)
        self.notices.append(
            f"{name} takes the machine's Python, since `interpreter` is for Linux; "
            'to silence this, give its [[target]] interpreter = "system"'
        )
        return None

    @cached_property
    def _interpreter(self) -> Source | None:
        given = self._one(INTERPRETER)
        return interpreter_source(*given, self._root, self._environ) if given else None

    @cached_property
    def _pypi(self) -> Source:
        if not (given := self._one("pypi")):
            return Source(label=PYPI, url=None)
        text, place = given
        address = expand(text, self._environ)
        return replace(values.source(address, "simple", place, self._root, self._root), label=PYPI)

    def _sources(self, target: Target) -> dict[str, Source]:
        table, sources = self._table("sources"), {}
        for key, text in table.pairs("sources").items():
            place = table.place(key)
            name, word = values.package_name(key, place), text.strip().lower()
            if word == "rocm" and target.is_from_pypi:
                continue  # it does not vouch for PyPI's package, which may be a namesake
            if word == PYPI and target.stack.is_exclusive(name) and not target.is_from_pypi:
                cause = f"{name} on PyPI is a CUDA build or a placeholder"
                hint = "give the URL of an index that has a ROCm build"
                if target.accelerator.is_twin:
                    hint = f'for the twin, set {target.accelerator.index_key} = "pypi" instead'
                raise invalid(place, cause, hint)
            if word == PYPI:
                sources[name] = target.pypi
            elif word == "rocm" and target.index:
                sources[name] = target.index
            elif values.is_address(text) and (
                index := self._address(text, place, target.accelerator)
            ):
                sources[name] = replace(index, may_be_flat=True)
            else:
                hint = 'use "pypi", an index URL, or "rocm" if `index` is not "none"'
                raise invalid(place, f"`{text}` is not a source", hint)
        return sources


def _remote_files(listed: Requirements) -> list[Option]:
    return [option for option in listed.options if option.is_include]


def build_entries(
    tables: Iterable[Table], target: Target, environ: Mapping[str, str]
) -> dict[str, BuildEntry]:
    """Return a target's entries, by package."""
    entries = {}
    for table in tables:
        entry = _entry(table, target, environ)
        if entry.name in entries:
            raise invalid(table.place("name"), f"{entry.name} has two entries", "keep one")
        entries[entry.name] = entry
    return entries


def _entry(table: Table, target: Target, environ: Mapping[str, str]) -> BuildEntry:
    table.check_keys(BUILD_KEYS)
    name, git, rev, subdirectory = map(table.one, ("name", "git", "rev", "subdirectory"))
    if not name or bool(git) != bool(rev) or (subdirectory and not git):
        cause = "a [[build]] entry needs `name`, and `git` and `rev` only together"
        raise invalid(table.place("name"), cause, 'as in name = "x", git = "URL", rev = "v1"')
    named = {arch for text in table.texts("arch") for arch in values.archs(*text)}
    gpus = target.accelerator.gpus
    archs = tuple(arch for arch in gpus if arch in named or not named)
    if gpus and not archs:
        cause = f"{name[0]} is built for none of the GPUs of {target.name}"
        raise invalid(table.place("arch"), cause, "give that [[target]] its own `build` list")
    requires = [parse_line(*text, table.path.parent) for text in table.texts("requires")]
    for line in requires:
        if line.located:
            hint = f"write plain `{line.root.name}` here, and put its address in `constraints`"
            raise invalid(line.root.place, "`requires` takes no address", hint)
    toolchain = table.one("toolchain")
    written = checked_revision(*git).removeprefix("git+") if git else None
    return BuildEntry(
        name=values.package_name(*name),
        place=name[1],
        git=expand(written, environ) if written else None,
        recorded=(urls.public_repository(written), rev[0]) if written and rev else None,
        rev=checked_revision(*rev) if rev else None,
        subdirectory=checked_subdirectory(*subdirectory) if subdirectory else "",
        requires=tuple(line.root for line in requires if applies(target, line)),
        env={k: v.replace("{archs}", ";".join(archs)) for k, v in table.pairs("env").items()},
        archs=archs,
        toolchain=toolchain[0] if toolchain else None,
        network=table.flag("network"),
        readable=tuple(_granted_path(table, *text) for text in table.texts("readable")),
        writable=tuple(_granted_path(table, *text) for text in table.texts("writable")),
    )


def _granted_path(table: Table, text: str, place: str) -> str:
    """Return a path of `readable` or `writable`. Its `~` is left for the machine that builds."""
    text = text.strip()
    if not text or "$" in text or (text.startswith("~") and text.partition("/")[0] != "~"):
        hint = 'give a path without variables, like "/data/sdk" or "~/.cache/ccache"'
        raise invalid(place, f"`{text}` is not a path that a build can be given", hint)
    return os.path.normpath(text if text.startswith("~") else table.path.parent / text)
