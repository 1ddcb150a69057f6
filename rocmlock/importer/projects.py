"""What a project's pyproject.toml says about its ROCm index and its torch."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from rocmlock import disk
from rocmlock.accelerators import packages, presets
from rocmlock.errors import UsageError
from rocmlock.importer.hints import is_rocm_build, is_rocm_index, version_of
from rocmlock.importer.result import ImportResult, Install, Step
from rocmlock.project import uv
from rocmlock.project.document import PYPROJECT, parse_toml
from rocmlock.project.lines import Line, Located, parse_line
from rocmlock.project.options import Option
from rocmlock.project.pyproject import PyProject


@dataclass(frozen=True, kw_only=True)
class Variant:
    """An extra or a dependency group that asks for torch."""

    name: str
    is_group: bool
    #: Its lines for torch and the rest of the stack, each with its source.
    lines: list[Line]

    @property
    def indexes(self) -> list[Option]:
        return _rocm_indexes(self.lines)

    @property
    def is_rocm(self) -> bool:
        return bool(self.indexes) or any(map(is_rocm_build, self.lines))

    @property
    def chooses_a_build(self) -> bool:
        """Whether it says which accelerator its torch is for, by a source or a local label."""
        return any(line.located or ((pin := version_of(line)) and pin.local) for line in self.lines)


def analyze_project(path: Path, root: Path, rocm: str | None, given: Sequence[str]) -> ImportResult:
    """Collect the ROCm indexes and torch pins of the project that a file belongs to.

    Its requirements are not copied, because the settings require the project itself, with the
    extra or group that brings a ROCm torch. `given` are the requirements that `init` was given.
    """
    result = ImportResult(root)
    project = _project_of(path, result)
    own = project.own_requirement or ("-e ." if "build-system" in project.data else ".")
    plain = _stack_lines(project, "")
    variants = list(_variants(project, plain))
    chosen = _choose(variants, own, rocm, given)
    if not (project.own_requirement or chosen):
        raise _nothing_to_require(f"{PYPROJECT} declares no dependencies")
    result.declared += [*plain, *(chosen.lines if chosen else ())]
    place = f"{PYPROJECT}, [tool.uv]"
    listed = [Option("--index", i.url, place) for i in uv.settings_of(project).index]
    listed += [*uv.index_options(project), *project.poetry.options()]
    options = [o for o in _rocm_indexes(result.declared) if o.option]
    options = options or [o for o in listed if is_rocm_index(o)]
    result.installs.append(Install(step=Step(place), place=place, index_options=options))

    if chosen and not chosen.is_group:
        result.add_fact(
            "requirements", f"{own}[{chosen.name}]", f"{PYPROJECT}, extra {chosen.name}"
        )
    else:
        result.add_fact("requirements", own, PYPROJECT)
    others = [variant for variant in variants if variant is not chosen]
    rivals = [other.name for other in others if chosen and other.is_group and other.chooses_a_build]
    for name in project.group_names:
        if name in rivals:
            result.skip("it asks for another build of torch", f"{PYPROJECT}, group {name}")
        elif not given:
            result.add_fact("groups", name, PYPROJECT)
    for extra in (other.name for other in others if not chosen and not other.is_group):
        result.notes.append(f'the extra {extra} has torch; to lock it, require "{own}[{extra}]"')
    return result


def _project_of(path: Path, result: ImportResult) -> PyProject:
    if path.parent != result.root:
        raise UsageError(
            f"{result.shown(path)} belongs to a project in another folder",
            hint=f"run `rocmlock init` in {result.shown(path.parent)}",
        )
    if path.name == uv.LOCK:
        parse_toml(disk.read_text(path), path.name)
    project = PyProject.read(result.root)
    if not project.exists:
        raise _nothing_to_require(f"{uv.LOCK} has no {PYPROJECT} beside it")
    return project


def _nothing_to_require(cause: str) -> UsageError:
    return UsageError(cause, hint="leave out --from, and name the requirements as arguments")


def _stack_lines(project: PyProject, section: str, *, is_group: bool = False) -> list[Line]:
    """Return what an extra, a group or else [project] itself asks of torch's stack."""
    texts = project.group(section, PYPROJECT) if is_group else project.dependencies(section, "")
    kind = "group" if is_group else "extra"
    place = f"{PYPROJECT}, {f'{kind} {section}' if section else '[project]'}"
    lines = []
    for line in (parse_line(text, place, project.folder) for text in texts):
        if packages.is_rocm_only(name := line.root.name):
            sources = uv.sources_of(project, name, section)
            located = [uv.locate(source, name, project, project, place) for source in sources]
            located += [
                Located(where=declared.index, base=project.folder, layout="simple")
                for declared in project.poetry.declarations_of(name, section)
                if declared.index
            ]
            lines += [replace(line, located=one) for one in located] or [line]
    return lines


def _variants(project: PyProject, plain: list[Line]) -> Iterator[Variant]:
    """Yield the extras and groups that ask for another torch than the project always has."""
    always = {(line.located, version_of(line)) for line in plain}
    always |= {(located, None) for located, _ in always}
    for is_group, names in ((False, project.extras), (True, project.group_names)):
        for name in names:
            lines = _stack_lines(project, name, is_group=is_group)
            torch = {(li.located, version_of(li)) for li in lines if li.root.name == packages.TORCH}
            if torch - always:
                yield Variant(name=name, is_group=is_group, lines=lines)


def _rocm_indexes(lines: list[Line]) -> list[Option]:
    """Return the ROCm addresses that these lines take their packages from."""
    options = []
    for line in lines:
        if located := line.located:
            kind = {"simple": "--index", "flat": "--find-links"}.get(located.layout, "")
            options.append(Option(kind, located.where, line.root.place))
    return list(filter(is_rocm_index, options))


def _choose(
    variants: list[Variant], own: str, rocm: str | None, given: Sequence[str]
) -> Variant | None:
    """Return the ROCm variant that `init`'s arguments, --rocm or its own name single out."""
    left = [variant for variant in variants if variant.is_rocm]
    if given:
        extras = re.findall(r"[\w.-]+", " ".join(re.findall(r"\[(.*?)\]", " ".join(given))))
        names: set[str] = set(map(canonicalize_name, extras))
        return next((variant for variant in left if variant.name in names), None)
    if rocm:
        left = [v for v in left if rocm in (presets.version_in(o.value) for o in v.indexes)] or left
    left = [variant for variant in left if re.search("rocm|amd", variant.name)] or left
    if len(left) > 1:
        extra = next((variant.name for variant in left if not variant.is_group), None)
        raise UsageError(
            f"{PYPROJECT} has several ROCm builds of torch: {', '.join(v.name for v in left)}",
            hint=f"choose one with --rocm, or add an argument such as -- '{own}[{extra}]'"
            if extra
            else "choose one with --rocm, or leave out --from and keep one in `groups`",
        )
    return next(iter(left), None)
