"""`why`: what requires a package, from the lock and the mirror alone."""

from collections.abc import Iterator

from rocmlock.errors import Error, suggest
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock, Package, PatchInputs
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.records import FileId
from rocmlock.progress import plural
from rocmlock.project.project import Project
from rocmlock.project.target import Target
from rocmlock.resolver.explain.dependents import Dependents, Edge, Node
from rocmlock.store.locks import LockStore
from rocmlock.threads import gather
from rocmlock.wheel.metadata import Metadata, parse_metadata


def why(project: Project, target: Target, name: str, store: LockStore) -> list[str]:
    """Return the lines of a tree from a package up to the settings."""
    lock = current_lock(project, target)
    if not _heading(target, lock, name):
        raise _not_locked_error(project, lock, name)
    tree = _Tree(target, lock, Dependents(target, lock, _recorded_metadata(lock, store)))
    lines = list(tree.lines(name))
    if (package := lock.package(name)) and package.alias_of:
        lines += tree.lines(package.alias_of)
    if tree.has_repeats:
        lines.append("(*) its dependents are shown above")
    return lines


def _recorded_metadata(lock: Lock, store: LockStore) -> dict[str, Metadata]:
    """Return the metadata that the mirror has of a lock's wheels, and warn if it lacks any."""

    def headers_of(package: Package) -> str | None:
        mirror, file = store.mirror, package.file
        record = mirror.record(file.source, package.name, FileId.of(file))
        return record.metadata if record else mirror.headers_in(file)

    try:
        found = gather(headers_of, lock.packages)
    except Error as failure:
        store.reporter.warn(f"dependencies are shown by name only: {failure.cause}")
        return {}
    if missing := found.count(None):
        store.reporter.warn(
            f"the mirror has no record of {plural(missing, 'package')}, whose dependencies are "
            "shown by name only; `rocmlock lock` fills it"
        )
    pairs = zip(lock.packages, found, strict=True)
    return {package.name: parse_metadata(headers) for package, headers in pairs if headers}


def _not_locked_error(project: Project, lock: Lock, name: str) -> Error:
    """Return the error for a name that a lock does not know."""
    cause = f"{name} is not in the lock of {lock.target}"
    for target in project.targets:
        other = folder.read_lock(project.locks / target.name)
        if other and name in _names(other):
            return Error(cause, hint=f"try `rocmlock why {name} {target.name}`")
    return Error(cause, hint=suggest(name, _names(lock), f"`rocmlock add {name}` adds it"))


def _names(lock: Lock) -> list[str]:
    return [package.name for package in lock.packages] + [one.name for one in lock.folders]


def _heading(target: Target, lock: Lock, name: str) -> str | None:
    """Say what a name is to this target, or return None if it is nothing."""
    package = lock.package(name)
    folder = next((one for one in lock.folders if one.name == name), None)
    if package:
        heading, groups = str(package.file), package.groups
        if package.alias_of:
            heading += f", generated to stand for {package.alias_of}"
        if package.patched:
            heading += ", patched"
    elif folder:
        kind = "editable folder" if folder.editable else "folder"
        heading, groups = f"{name}, the {kind} {folder.path}", folder.groups
    elif name in target.exclude:
        return f"{name} is excluded by the settings"
    elif name in target.provided:
        version = target.provided[name]
        return f"{name}{f' {version}' if version else ''} is provided by the image"
    elif target.stack.comes_with_image(name):
        return f"{name} comes with the image's {target.stack.core}"
    else:
        return None
    if groups:
        heading += f", only in group{'s' if groups[1:] else ''} {', '.join(groups)}"
    return heading


class _Tree:
    """Draws inverted trees, in which each package's dependents stand once."""

    def __init__(self, target: Target, lock: Lock, dependents: Dependents) -> None:
        self._target, self._lock, self._dependents = target, lock, dependents
        self._drawn: set[Node] = set()
        self.has_repeats = False

    def lines(self, name: str) -> Iterator[str]:
        """Yield a package's heading, its dependents, and the settings that bear on it."""
        yield _heading(self._target, self._lock, name) or name
        yield from self._branches(Node(name), "")
        for verb, roots in (
            ("constrains it to", self._target.constraints),
            ("overrides it with", self._target.overrides),
        ):
            yield from (f"{r.place} {verb} {r.requirement}" for r in roots if r.name == name)
        if (package := self._lock.package(name)) and package.patched:
            for patch in self._target.patches:
                if patch.name == name:
                    yield from (f"{patch.place} {step}" for step in PatchInputs.of(patch).steps)

    def _branches(self, node: Node, indent: str) -> Iterator[str]:
        self._drawn.add(node)
        edges = self._dependents.of(node)
        for edge in edges:
            branch, below = ("└─ ", "   ") if edge is edges[-1] else ("├─ ", "│  ")
            line, parent = indent + branch + self._describe(edge), edge.parent
            if isinstance(parent, str) or not self._dependents.of(parent):
                yield line
            elif parent in self._drawn:
                self.has_repeats = True
                yield f"{line} (*)"
            else:
                yield line
                yield from self._branches(parent, indent + below)

    def _describe(self, edge: Edge) -> str:
        parent, wanted = edge.parent, edge.dependency.text
        if any(override.name == edge.dependency.name for override in self._target.overrides):
            wanted += " (overridden)"
        if isinstance(parent, str):
            return f"{parent} asks for {wanted}"
        name = f"{parent.name}[{parent.extra}]" if parent.extra else parent.name
        if not (package := self._lock.package(parent.name)):
            return f"{name} (folder) requires {wanted}"
        if package.alias_of:
            return f"{name} {package.file.version} (generated) stands for it"
        return f"{name} {package.file.version} requires {wanted}"
