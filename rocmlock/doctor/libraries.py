"""The shared libraries that the GPU packages need: which are missing, too old or shadowed.

GPU wheels are full of plugins that load only if their library happens to be there, for FFmpeg, CUDA
or another ROCm. So the walk starts only from the binaries that a package cannot do without, and
follows what they link to.
"""

import posixpath
import re
import shlex
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from rocmlock.accelerators import packages, shared_libraries
from rocmlock.accelerators.gpu_code.evidence import is_for_other_version
from rocmlock.doctor.finding import Finding, some
from rocmlock.doctor.loader import Binary, Files, Loader
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.progress import plural
from rocmlock.project.platform import DEFAULT_PLATFORM, Platform

_LIBRARY = re.compile(r"\.so(\.\d[\w.]*)?$")
_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3t?)\.so$")


@dataclass(frozen=True, kw_only=True)
class Installation:
    """A lock's packages in a file system, and how their Python is started."""

    files: Files
    lock: Lock
    python: str
    #: The absolute paths of each installed package's files.
    contents: Mapping[str, Collection[str]]
    environ: Mapping[str, str]


class Shadow(NamedTuple):
    """A library of a locked wheel, which a variable offers too."""

    library: str
    variable: str
    #: The entry of that variable.
    entry: str
    #: False if a package may load the locked one first, by its path.
    is_certain: bool


@dataclass
class Survey:
    """What loading the GPU packages would run into."""

    #: The paths of the binaries that would be loaded.
    loaded: set[str] = field(default_factory=set)
    #: The libraries that each package needs, and that are nowhere.
    missing: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: For each package, the wheels' libraries that it needs, and has no way to find.
    out_of_reach: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: The symbol versions that the library at each path should define, and does not.
    too_old: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    shadows: set[Shadow] = field(default_factory=set)


class Surveyor:
    """Loads each GPU package on paper. `allowed` holds patterns of libraries that may be absent."""

    def __init__(self, installation: Installation, allowed: Collection[str]) -> None:
        self._installation, self._allowed = installation, allowed
        self._files, self._lock = installation.files, installation.lock

    def survey(self) -> Survey:
        survey = Survey()
        torch = self._lock.package(packages.TORCH)
        with_torch = self._load(torch, {}, survey) if torch else {}
        for package in self._gpu_packages:
            # The SDK is a shelf of libraries and tools. What the others take from it counts.
            if package is not torch and not packages.is_sdk(package.name):
                self._load(package, with_torch if _may_use_torch(package.name) else {}, survey)
        return survey

    def _load(
        self, package: Package, earlier: Mapping[str, Binary], survey: Survey
    ) -> dict[str, Binary]:
        """Load a package into a process that has these libraries. Return all that it then has."""
        loaded, in_wheels = dict(earlier), self._offered_by(self._preloadable_for(package.name))
        for binary in self._loader.preloaded(self._python[0]) if self._python else ():
            name = binary.linking.soname or posixpath.basename(binary.path)
            loaded[name] = binary
            if name in in_wheels and self._is_rival(name, binary):
                survey.shadows.add(Shadow(name, "LD_PRELOAD", binary.path, is_certain=False))
        absent: set[str] = set()
        seen = {binary.path for binary in earlier.values()}
        for root in self._roots(package):
            queue = deque([(root, *self._python)])
            while queue:
                chain = queue.popleft()
                if (binary := chain[0]).path in seen:
                    continue
                seen.add(binary.path)
                if binary.linking.soname:
                    loaded.setdefault(binary.linking.soname, binary)
                for name, versions in binary.linking.needed.items():
                    library = loaded.get(name) or self._find(name, chain, in_wheels, survey)
                    if not library:
                        absent.add(name)
                        continue
                    loaded[name] = library
                    queue.append((library, *chain))
                    # The linker lets a library pass that has no versions at all.
                    if library.linking.versions and not versions <= library.linking.versions:
                        if not self._is_allowed(name):
                            survey.too_old[library.path] |= versions - library.linking.versions
        survey.loaded |= seen
        # The order of a package's imports is not known, so a library counts if any part finds it.
        for name in absent - loaded.keys():
            if self._is_allowed(name):
                continue
            if path := self._in_gpu_wheels.get(name):
                survey.out_of_reach[package.name].add(path)
            else:
                survey.missing[package.name].add(name)
        return loaded

    def _find(
        self, name: str, chain: Sequence[Binary], in_wheels: Mapping[str, str], survey: Survey
    ) -> Binary | None:
        """Return the library that a binary gets: the linker's, or one that is preloaded."""
        found = self._loader.find(name, chain)
        if name not in in_wheels or (found and not self._is_rival(name, found.binary)):
            return found.binary if found else None
        locked = self._loader.open(in_wheels[name])
        if found and found.through and locked:
            is_certain = self._owners.get(locked.path) == self._owners.get(chain[0].path)
            survey.shadows.add(Shadow(name, "LD_LIBRARY_PATH", found.through, is_certain))
        return locked

    def _is_rival(self, name: str, binary: Binary) -> bool:
        """Whether a library is part of a ROCm or a torch from outside the environment."""
        is_of_stack = shared_libraries.is_rocm(name) or shared_libraries.is_torch(name)
        return is_of_stack and binary.path not in self._owners

    def _roots(self, package: Package) -> list[Binary]:
        """Return the binaries that a package cannot do without, with its modules first.

        They are its extension modules, and what has GPU code or links to ROCm.
        """
        paths, roots = self._libraries.get(package.name, []), []
        for path in sorted(paths, key=lambda path: not _MODULE.search(path)):
            binary = self._loader.open(path)
            if not binary or any(map(shared_libraries.marks_plugin, binary.linking.needed)):
                continue
            if is_for_other_version(package.file, path, paths, self._lock.inputs.rocm):
                continue
            links_to_rocm = any(map(shared_libraries.is_rocm, binary.linking.needed))
            if _MODULE.search(path) or links_to_rocm or self._files.has_gpu_code(path):
                roots.append(binary)
        return roots

    def _preloadable_for(self, name: str) -> list[str]:
        """Return the packages whose libraries a package may load by their paths, nearest first."""
        names = [name, packages.TORCH] if _may_use_torch(name) else [name]
        for each in names:
            if package := self._lock.package(each):
                names += [needed for needed in package.dependencies if needed not in names]
        return names + list(self._lock.inputs.provided)

    def _offered_by(self, names: Iterable[str]) -> dict[str, str]:
        """Return the path of each library in these packages, by the names that it answers to."""
        offered: dict[str, str] = {}
        for name in names:
            for path in self._libraries.get(name, ()):
                offered.setdefault(posixpath.basename(path), path)
                # A wheel has no links, so libamdhip64.so may be the only libamdhip64.so.7.
                if shared_libraries.is_rocm(posixpath.basename(path)):
                    linking = self._files.linking(path)
                    if linking and linking.soname:
                        offered.setdefault(linking.soname, path)
        return offered

    def _is_allowed(self, name: str) -> bool:
        return any(fnmatchcase(name, p) or name.startswith(f"{p}.") for p in self._allowed)

    @cached_property
    def _loader(self) -> Loader:
        platform = Platform.of_tag(self._lock.inputs.platform) or DEFAULT_PLATFORM
        return Loader(self._files, self._installation.environ, platform.machine)

    @cached_property
    def _python(self) -> tuple[Binary, ...]:
        """The program, if it can be read. Its RPATH serves every module, as conda's does."""
        binary = self._loader.open(self._files.real_path(self._installation.python))
        return (binary,) if binary else ()

    @cached_property
    def _gpu_packages(self) -> list[Package]:
        return [
            package
            for package in self._lock.packages
            if package.rocm or package.archs or packages.is_named_for_rocm(package.name)
        ]

    @cached_property
    def _libraries(self) -> dict[str, list[str]]:
        """The paths of each package's shared libraries."""
        contents = self._installation.contents.items()
        return {name: sorted(filter(_LIBRARY.search, paths)) for name, paths in contents}

    @cached_property
    def _owners(self) -> dict[str, str]:
        """The package of each library, by its real path."""
        libraries = self._libraries.items()
        return {self._files.real_path(path): name for name, paths in libraries for path in paths}

    @cached_property
    def _in_gpu_wheels(self) -> dict[str, str]:
        offered = self._offered_by(package.name for package in self._gpu_packages)
        return {name: path for name, path in offered.items() if self._files.linking(path)}


def _may_use_torch(name: str) -> bool:
    """Whether torch may be loaded before a package. Extensions often do not declare it."""
    return packages.framework_module(name) in (None, packages.TORCH)


def check_libraries(survey: Survey, installation: Installation) -> Finding:
    """Check that every library that the GPU packages need is there, and new enough."""
    if survey.missing:
        return _explain_missing(survey, installation)
    if survey.too_old:
        summary = f"too old for the GPU packages: {some(map(posixpath.basename, survey.too_old))}"
        hint = "use a newer system or a newer build of it; if it is conda's or a module's, update "
        return Finding("failed", summary, _too_old(survey), hint + "that, or use another Python")
    if survey.out_of_reach:
        paths = set[str]().union(*survey.out_of_reach.values())
        return Finding(
            "warning",
            f"{some(survey.out_of_reach)} may not find what another wheel has",
            [some(map(posixpath.basename, paths))],
            "import that wheel's package first, or show the linker its folder",
            [_add_to_path(sorted(set(map(posixpath.dirname, paths))))],
        )
    if not survey.loaded:
        return Finding("skipped", "no GPU package has any")
    return Finding("ok", f"the GPU packages load {len(survey.loaded)}, and none is missing")


def _explain_missing(survey: Survey, installation: Installation) -> Finding:
    files, rocm = installation.files, installation.lock.inputs.rocm
    missing = sorted(set[str]().union(*survey.missing.values()))
    facts = [
        f"{package} needs {', '.join(sorted(names))}" for package, names in survey.missing.items()
    ]
    roots = (installation.environ.get("ROCM_PATH"), "/opt/rocm", "/opt/rocm/core")
    folders = [f"{root}/lib" for root in (*roots, f"/opt/rocm-{rocm}.0") if root]
    hints, commands, rest = [], [], missing
    for folder in folders:
        if there := [name for name in rest if files.linking(f"{folder}/{name}")]:
            hints.append(f"{folder} has {len(there)} of them, but the linker does not look there")
            commands.append(_add_to_path([folder]))
            rest = [name for name in rest if name not in there]
    if any(map(shared_libraries.is_rocm, rest)):
        if other := re.match(rb"\d+\.\d+", files.read("/opt/rocm/.info/version")):
            facts.append(f"/opt/rocm holds ROCm {other[0].decode()}")
        hints.append(f"install ROCm {rocm} from AMD's repository")
    if not all(map(shared_libraries.is_rocm, rest)):
        hints.append("install the system's libraries")
    if manager := package_manager(files):
        known = {shared_libraries.package_with(name, manager, rocm) for name in rest}
        if names := sorted(filter(None, known)):
            commands.append(f"sudo {manager} install {' '.join(names)}")
    hints.append("list in `allow-missing-libraries` any that you can do without")
    summary = f"{len(missing)} {'is' if len(missing) == 1 else 'are'} "
    summary += "in no locked wheel, and not found on the system"
    return Finding("failed", summary, facts + _too_old(survey), "; ".join(hints), commands)


def _too_old(survey: Survey) -> list[str]:
    return [f"{path} lacks {some(names, 3)}" for path, names in sorted(survey.too_old.items())]


def _add_to_path(folders: Sequence[str]) -> str:
    # A colon with nothing after it would add the working folder.
    rest = "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    return f"export LD_LIBRARY_PATH={shlex.quote(':'.join(folders))}{rest}"


def package_manager(files: Files) -> shared_libraries.PackageManager | None:
    """Return the distribution's package manager, if it is one whose packages are known."""
    text = (files.read("/etc/os-release") or files.read("/usr/lib/os-release")).decode("latin-1")
    family = " ".join(re.findall(r"^ID(?:_LIKE)?=(.*)", text, re.M))
    if re.search("debian|ubuntu", family):
        return "apt"
    return "dnf" if re.search("rhel|fedora|centos", family) else None


def check_shadowing(survey: Survey, environ: Mapping[str, str]) -> Finding:
    """Check that no variable puts another ROCm or torch in the place of the locked one."""
    if not survey.shadows:
        return Finding("ok", "no other ROCm comes before the locked libraries")
    by_entry = defaultdict(set)
    for shadow in sorted(survey.shadows):
        by_entry[shadow.entry].add(shadow.library)
    variables = sorted({shadow.variable for shadow in survey.shadows})
    commands = []
    for variable in variables:
        kept = [e for e in re.split("[:;]", environ[variable]) if e and e not in by_entry]
        is_needed = kept and variable == "LD_LIBRARY_PATH"
        value = shlex.quote(":".join(kept))
        commands.append(f"export {variable}={value}" if is_needed else f"unset {variable}")
    is_certain = any(shadow.is_certain for shadow in survey.shadows)
    count = plural(len({shadow.library for shadow in survey.shadows}), "file")
    verb = "replaces" if is_certain else "may replace"
    return Finding(
        "failed" if is_certain else "warning",
        f"{' with '.join(variables)} {verb} {count} of the locked wheels",
        [f"{entry} has {some(names)}" for entry, names in by_entry.items()],
        "the wheels bring their own ROCm, so leave that one out, or unload its module",
        commands,
    )
