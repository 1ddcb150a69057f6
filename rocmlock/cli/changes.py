"""Lock differences as a table, Markdown or JSON."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import click

from rocmlock.cli.output import print_json, print_table
from rocmlock.cli.terminal import WIDTH
from rocmlock.lockfile.diff import Change, Diff
from rocmlock.lockfile.lock import Asset, Lock, Patched
from rocmlock.progress import format_size, plural
from rocmlock.wheel.artifact import Artifact


def _groups(lock: Lock) -> dict[str, tuple[str, ...]]:
    return {package.name: package.groups for package in lock.packages}


def _headline(diff: Diff) -> str:
    old, new = diff.old, diff.new
    if new is None:
        return "removed"
    size = format_size(sum(one.size for one in new.wheels) + sum(a.size for a in new.assets))
    parts = [f"was {diff.renamed_from}"] if diff.renamed_from else []
    if old is None:
        parts += ["new", plural(len(new.packages), "package"), size]
    elif diff.changes:
        parts.append(plural(len(diff.changes), "change"))
        had = {file.sha256 for file in old.files}
        files = [*new.wheels, *(file for asset in new.assets for file in asset.files)]
        if fresh := sum(file.size for file in files if file.sha256 not in had):
            parts.append(f"{format_size(fresh)} to download")
    elif old.folders != new.folders or _groups(old) != _groups(new):
        parts.append("same wheels, other folders or groups")
    else:
        parts.append("unchanged")
    if new.night:
        if old and old.night and old.night != new.night:
            parts.append(f"night {old.night} -> {new.night}")
        else:
            parts.append(f"night {new.night}")
    return ", ".join(parts)


def _details(change: Change) -> list[str]:
    """Describe what changed besides the version: the source, then the hash."""
    old, new = change.originals
    if not old or not new:
        return []
    details = []
    if change.source_changed:
        details.append(f"source {old.source} -> {new.source}")
    if change.kind == "hash":
        details.append(f"sha256 {old.sha256[:12]} -> {new.sha256[:12]}")
    return details


def _patch_notes(change: Change) -> list[str]:
    """Describe the patches that a package's new wheel has, and those that it has lost."""
    old, new = (one.steps if one else [] for one in (change.old_patched, change.new_patched))
    lost = [f"no longer {step}" for step in old if step not in new and change.new]
    return [*lost, *(step if step in old else f"now {step}" for step in new)]


@dataclass(frozen=True)
class _SharedChange:
    """A change that reads the same in one or more targets, though its files may differ."""

    change: Change
    #: What the new file costs to download, or what the old one frees.
    size: str
    #: The label of those targets. It is empty if they are all of them.
    targets: str


def _shared_changes(diffs: Sequence[Diff]) -> list[_SharedChange]:
    alike: dict[tuple[str, ...], dict[str, Change]] = {}
    for diff in diffs:
        for change in diff.changes if diff.new else ():
            words = change.name, *change.versions, *_details(change), *_patch_notes(change)
            alike.setdefault(words, {})[diff.target] = change
    shared, locks = [], _new_locks(diffs)
    for key in sorted(alike, key=lambda key: key[0]):
        changes = sorted(alike[key].values(), key=lambda change: -abs(_bytes(change)))
        size = format_size(_bytes(changes[0]))
        if any(format_size(_bytes(change)) != size for change in changes):
            size = f"up to {size}"
        shared.append(_SharedChange(changes[0], size, label(alike[key].keys(), locks)))
    return shared


def _bytes(change: Change) -> int:
    new = change.new_asset or change.new
    return new.size if new else change.growth


def _new_locks(diffs: Sequence[Diff]) -> dict[str, Lock]:
    return {diff.target: diff.new for diff in diffs if diff.new}


def _headlines(diffs: Sequence[Diff]) -> Iterator[tuple[str, str]]:
    """Yield each distinct headline after the label of its targets."""
    targets: dict[str, list[str]] = {}
    for diff in diffs:
        targets.setdefault(_headline(diff), []).append(diff.target)
    locks = _new_locks(diffs)
    for headline, names in targets.items():
        if len(names) == 1 or names[0] not in locks:
            yield from ((name, headline) for name in names)
        else:
            yield label(names, locks) or plural(len(names), "target"), headline


def print_changes(diffs: Sequence[Diff], *, as_json: bool = False) -> None:
    """Print the headlines, and one table of the changes in all targets.

    Each version gets a line to itself, because two nightly versions do not fit side by side.
    """
    if as_json:
        _print_json(diffs)
        return
    for targets, headline in _headlines(diffs):
        click.echo(_broken_at_commas(f"{targets}: {headline}"))
    shared = _shared_changes(diffs)
    print_table((row for one in shared for row in _rows(one)), right=[1], indent="  ")
    _print_source_changes([one.change for one in shared])
    _print_patches(shared)


def _broken_at_commas(text: str) -> str:
    """Wrap a text to WIDTH with a hanging indent, breaking it only after a comma."""
    first, *phrases = text.replace(", ", ",\n").split("\n")
    lines = [first]
    for phrase in phrases:
        if len(f"{lines[-1]} {phrase}") <= WIDTH:
            lines[-1] += f" {phrase}"
        else:
            lines.append(f"  {phrase}")
    return "\n".join(lines)


def _print_source_changes(changes: Sequence[Change]) -> None:
    """Print each change of source once, with all the packages that it applies to."""
    names: dict[tuple[str, str], set[str]] = {}
    for change in changes:
        before, after = change.originals
        if before and after and change.source_changed:
            names.setdefault((before.source, after.source), set()).add(change.name)
    for (old, new), moved in names.items():
        click.echo(f"  source of {', '.join(sorted(moved))}:\n    - {old}\n    + {new}")


def _print_patches(shared: Sequence[_SharedChange]) -> None:
    for one in shared:
        if notes := _patch_notes(one.change):
            where = f" in {one.targets}" if one.targets else ""
            click.echo("\n    ".join([f"  patch of {one.change.name}{where}:", *notes]))


def _rows(shared: _SharedChange) -> Iterator[list[str]]:
    change, last_cells = shared.change, [shared.size, shared.targets]
    old, new = change.shown
    if change.kind in ("hash", "source", "patch"):
        yield [f"~ {new}", *last_cells]
        if change.kind == "hash":
            yield [f"    {_details(change)[-1]}", "", ""]
    elif change.new:
        if change.old:
            yield [f"- {old}", "", ""]
        yield [f"+ {new}", *last_cells]
    else:
        yield [f"- {old}", *last_cells]


def print_markdown(diffs: Sequence[Diff], commits: Sequence[tuple[str, str]]) -> None:
    """Print the headlines, one table of the changes, and a link for each range of commits."""

    def code(text: str) -> str:
        return "`" + re.sub(r"[`|\s]", " ", text) + "`"

    def print_row(*cells: str) -> None:
        click.echo(f"| {' | '.join(cells if len(diffs) > 1 else cells[:-1])} |")

    if len(diffs) == 1:
        click.echo(f"### {code(diffs[0].target)}\n\n{_headline(diffs[0])}\n")
    elif diffs:
        click.echo("".join(f"- {code(names)}: {text}\n" for names, text in _headlines(diffs)))
    if not (shared := _shared_changes(diffs)):
        return
    print_row("Package", "Old", "New", "Size", "Also", "Targets")
    click.echo("|---|---|---|--:|---|" + ("---|" if len(diffs) > 1 else ""))
    for one in shared:
        change = one.change
        old, new = (code(version) if version else "" for version in change.versions)
        patches = (f"patch {note}" for note in _patch_notes(change))
        also = ", ".join(map(code, [*_details(change), *patches]))
        targets = code(one.targets) if one.targets else "all"
        print_row(change.name, old, new, one.size, also, targets)
    click.echo()
    for first, last in commits:
        address = f"https://github.com/pytorch/pytorch/compare/{first}...{last}"
        click.echo(f"PyTorch commits: [{first[:10]}..{last[:10]}]({address})\n")


def _print_json(diffs: Sequence[Diff]) -> None:
    def side(
        file: Artifact | None, patched: Patched | None = None, asset: Asset | None = None
    ) -> dict[str, object] | None:
        keys = ("version", "filename", "sha256", "size", "source")
        if not file:
            return None
        # A dry run does not know the hash of a file that its index gives none for.
        facts = {key: getattr(file, key) for key in keys} | {"sha256": file.sha256 or None}
        if asset:
            facts |= {"version": asset.label, "size": asset.size}
        if patched:
            facts["original"] = side(patched.original)
            facts["patches"] = [
                {"diff": patch.diff, "sha256": patch.sha256, "remove": patch.remove}
                for patch in patched.patches
            ]
        return facts

    def night(lock: Lock | None) -> object:
        return lock.night if lock else None

    def state(diff: Diff) -> str:
        if not diff.new:
            return "removed"
        return "kept" if diff.old else "added"

    targets = [
        {
            "target": diff.target,
            "state": state(diff),
            "renamed_from": diff.renamed_from,
            "old_night": night(diff.old),
            "new_night": night(diff.new),
            "changes": [
                {
                    "name": change.name,
                    "kind": change.kind,
                    "old": side(change.old, change.old_patched, change.old_asset),
                    "new": side(change.new, change.new_patched, change.new_asset),
                    "size_change": change.growth,
                }
                for change in diff.changes
            ],
        }
        for diff in diffs
    ]
    print_json({"targets": targets})


def label(targets: Collection[str], locks: Mapping[str, Lock]) -> str:
    """Return words that stand for exactly these targets among `locks`, or "" for all of them.

    They are short, such as `rocm6.2` or `gfx942-py3.12`.
    """
    wanted = set(targets)
    if wanted == locks.keys():
        return ""
    meanings: dict[str, set[str]] = {}
    for name, lock in locks.items():
        for word in (name, *_words(lock)):
            meanings.setdefault(word, set()).add(name)
    # A whole name means its own target, even where another target has the same settings.
    meanings |= {name: {name} for name in locks}
    usable = [word for word, names in meanings.items() if names <= wanted]
    words = []
    while wanted:
        words.append(max(usable, key=lambda word: (len(meanings[word] & wanted), -len(word))))
        wanted -= meanings[words[-1]]
    return ", ".join(words)


def _words(lock: Lock) -> Iterator[str]:
    """Yield each combination of a lock's ROCm version, one of its GPUs, and its Python."""
    inputs = lock.inputs
    axes = (f"rocm{inputs.rocm}", ""), (*inputs.archs, ""), (f"py{inputs.python}", "")
    for parts in itertools.product(*axes):
        if any(parts):
            yield "-".join(filter(None, parts))
