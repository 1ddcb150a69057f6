"""Whether the locks still match the settings. This reads local files only."""

from msgspec.structs import replace
from packaging.version import Version

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.index.source import PYPI, Source
from rocmlock.lockfile import folder
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import Lock, LockInputs, Package
from rocmlock.project.base_image import ArchivePath
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target
from rocmlock.project.unhonoured import Unhonoured


def staleness(project: Project, target: Target, lock: Lock | None) -> str | None:
    """Say why a target's lock is out of date, or return None if it is current."""
    if lock is None:
        return "has no lock"
    if why := changed_settings(target, lock):
        return why
    if altered := folder.altered_files(project.locks / target.name, lock):
        return f"has missing or edited files: {', '.join(altered)}"
    return None


def changed_settings(target: Target, lock: Lock) -> str | None:
    """Say how a lock fails to match a target's settings, or return None if it matches."""
    changed = _inputs_to_compare(target, lock).differences(lock.inputs)
    if changed := changed or _broken_rules(target, lock):
        return f"was locked with other settings: {', '.join(changed)}"
    return f"was locked as {lock.target}" if lock.target != target.name else None


def predates_editables(target: Target, lock: Lock) -> str | None:
    """Return the project's name if a lock is from the first release, which read `-e .` as `.`.

    Such a lock stays valid. It does not install the project until `lock` has run again.
    """
    own = (name for name, source in target.sources.items() if source.label == "editable:.")
    return next(own, None) if lock.format == 1 else None


def is_worth_resolving(target: Target, lock: Lock, *, offline: bool) -> bool:
    """Whether `lock` has to resolve a target although its lock matches the settings.

    That is so if an input lies beyond the local files, or if the lock's format never recorded one.
    """
    if predates_editables(target, lock) or _refused_settings(target, lock):
        return True
    if _has_other_python(target, lock, reading=True) or isinstance(target.base_image, ArchivePath):
        return True
    if lock.format < 3 and relabelling(target):
        return True
    has_variables = any(source.has_variables for source in target.sources.values())
    has_unrecorded = lock.format < 3 and LockInputs.of(target) != lock.inputs
    return not offline and bool(target.remote_files or has_variables or has_unrecorded)


def relabelling(target: Target) -> dict[str, str]:
    """Return the label of each source with a variable, by the one that older formats gave it."""
    return {
        source.former_label: source.label
        for source in target.sources.values()
        if source.former_label and urls.VARIABLE.search(source.label.partition("#")[0])
    }


def _inputs_to_compare(target: Target, lock: Lock) -> LockInputs:
    """Return a target's inputs, as far as a lock's format would have recorded them."""
    inputs = LockInputs.of(target)
    if lock.format < 3:
        labels = {name: s.former_label or s.label for name, s in sorted(target.sources.items())}
        inputs = replace(inputs, options=(), sources=labels)
        if target.exclude_newer and target.exclude_newer.is_from_uv:
            inputs = replace(inputs, exclude_newer=None)
    if not (own := predates_editables(target, lock)):
        return inputs
    return replace(
        inputs,
        requirements=tuple(text for text in inputs.requirements if text.split("[")[0] != own),
        sources={name: label for name, label in inputs.sources.items() if name != own},
        folders={name: digest for name, digest in inputs.folders.items() if name != own},
    )


def _broken_rules(target: Target, lock: Lock) -> list[str]:
    """Return the settings that are not among a lock's inputs, and that it does not obey."""
    broken = []
    if target.platform_is_set and lock.platform not in (None, str(target.platform)):
        broken.append("platform")
    asked = {asset.name: asset.asked for asset in lock.assets}
    broken += sorted({name for name, _ in asked.items() ^ lock.inputs.assets.items()})
    if _has_other_python(target, lock, reading=False):
        broken.append("the archive of interpreter")
    built = [package.name for package in lock.packages if package.build]
    built += [package.name for package in lock.folders]
    if not all(map(target.may_build, built)):
        broken.append("no-build")
    for name in sorted({*target.sources, *target.hashes}):
        source = target.sources.get(name)
        if package := (source and _built_from(lock, source)) or lock.package(name):
            sha256 = package.upstream_file.sha256
            if source and source.wanted_sha256 not in (None, sha256):
                broken.append(f"the sha256 of {name}" if source.sha256 else f"the file of {name}")
            if not package.rocm and sha256 not in target.hashes.get(name, [sha256]):
                broken.append(f"the --hash of {name}")
    if lock.format < 3:
        for package in lock.packages:
            if option := _option_against(target, package):
                broken.append(f"{option} for {package.name}")
    return broken


def _has_other_python(target: Target, lock: Lock, *, reading: bool) -> bool:
    """Whether `interpreter` names other bytes than the locked ones, by a hash or a local file.

    Every `run` asks this, so without `reading` only the size of a local archive counts.
    """
    source, python = target.interpreter, LockedPython.of(lock)
    if not (source and python):
        return False
    if reading or source.sha256:
        return source.wanted_sha256 not in (None, python.file.sha256)
    path = urls.local_path(source.url or "")
    return bool(path and path.is_file() and path.stat().st_size != python.file.size)


def _built_from(lock: Lock, source: Source) -> Package | None:
    return lock.built_from(source.label) or lock.built_from(source.former_label or source.label)


def _option_against(target: Target, package: Package) -> str | None:
    """Return the option that rules out a locked package, if one does."""
    file = package.upstream_file
    if package.rocm or not target.is_chosen_by_options(package.name):
        return None
    is_wheel = file.filename.endswith(".whl")
    return target.selection.option_against(file.name, Version(file.version), is_wheel=is_wheel)


def _refused_settings(target: Target, lock: Lock) -> list[Unhonoured]:
    is_built = {package.name: package.build is not None for package in lock.packages}
    return target.refused_settings(is_built | {folder.name: True for folder in lock.folders})


def _unfit_to_keep(target: Target, lock: Lock) -> str | None:
    """Say why `lock` would not leave a lock as it is, although it can still be installed."""
    if refused := _refused_settings(target, lock):
        return f"does not honour {', '.join(sorted({one.key for one in refused}))}"
    if _has_other_python(target, lock, reading=True):
        return "was locked with another archive of interpreter"
    if lock.format >= 3:
        return None
    if relabelling(target):
        return "holds the value of a variable in an address"
    from_general = (p.name for p in lock.packages if p.upstream_file.source == PYPI)
    if target.pypi not in target.general_indexes and set(from_general) - target.sources.keys():
        return "has packages of the general index, which the project's files replace"
    return None


def orphans(project: Project) -> list[str]:
    """Return the lock folders that no target owns."""
    names = {target.name for target in project.targets}
    found = (path.name for path in project.locks.glob("[!.]*/") if path.is_dir())
    return sorted(name for name in found if name not in names)


def check(project: Project, targets: list[Target]) -> None:
    """Raise one Error that names every stale lock and, for the whole project, every orphan."""
    problems, hints = [], []
    for target in targets:
        lock = folder.read_lock(project.locks / target.name)
        if why := staleness(project, target, lock) or (lock and _unfit_to_keep(target, lock)):
            problems.append(f"{target.name} {why}")
    if problems:
        hints.append("run `rocmlock lock`")
    if len(targets) == len(project.targets) and (stray := orphans(project)):
        problems += [f"{LOCKS}/{name} has no target" for name in stray]
        hints.append("remove the folders that have no target")
    if problems:
        raise Error("the locks are out of date", *problems, hint=", then ".join(hints))


def current_lock(project: Project, target: Target) -> Lock:
    """Return a target's lock, or raise Error if it is missing or out of date."""
    lock = folder.read_lock(project.locks / target.name)
    why = staleness(project, target, lock)
    if why or lock is None:
        raise Error(f"{target.name} {why}", hint="run `rocmlock lock`")
    return lock
