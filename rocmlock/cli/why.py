"""The `rocmlock why` command."""

from collections.abc import Iterator

import click

from rocmlock.cli import options
from rocmlock.cli.terminal import printable
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import current_lock
from rocmlock.operations.why import not_locked_error, recorded_metadata
from rocmlock.project.target import Target
from rocmlock.project.values import package_name
from rocmlock.resolver.explain.dependents import Dependents, Edge, Node


@click.command("why")
@click.argument("name")
@options.target
@options.mirror
def command(name: str, target: str | None, mirror: str | None) -> None:
    """Show what requires a package, up to the settings."""
    name = package_name(name, "why")
    app = options.open_app(mirror, offline=True)
    app.reporter.hold_warnings()
    chosen = app.target(target)
    lock = current_lock(app.project(), chosen)
    if not _heading(chosen, lock, name):
        raise not_locked_error(app.project(), lock, name)
    tree = _Tree(
        chosen, lock, Dependents(chosen, lock, recorded_metadata(lock, app.mirror, app.reporter))
    )
    lines = list(tree.lines(name))
    if (package := lock.package(name)) and package.alias_of:
        lines += tree.lines(package.alias_of)
    if tree.has_repeats:
        lines.append("(*) its dependents are shown above")
    click.echo("\n".join(map(printable, lines)))


def _heading(target: Target, lock: Lock, name: str) -> str | None:
    """Say what a name is to this target, or return None if it is nothing."""
    package = lock.package(name)
    folder = next((one for one in lock.folders if one.name == name), None)
    if package:
        heading, groups = str(package.file), package.groups
        if package.alias_of:
            heading += f", generated to stand for {package.alias_of}"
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
