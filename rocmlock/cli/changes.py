"""Lock differences as a table, Markdown or JSON."""

import re
from collections.abc import Sequence

import click

from rocmlock.cli.output import WIDTH, print_json, print_table
from rocmlock.lockfile.diff import Change, Diff
from rocmlock.lockfile.lock import Lock
from rocmlock.progress import format_size, plural
from rocmlock.wheel.artifact import Artifact


def _groups(lock: Lock) -> dict[str, tuple[str, ...]]:
    return {package.name: package.groups for package in lock.packages}


def _headline(diff: Diff) -> str:
    old, new = diff.old, diff.new
    if new is None:
        return "removed"
    size = format_size(sum(wheel.size for wheel in new.wheels))
    parts = [f"was {diff.renamed_from}"] if diff.renamed_from else []
    if old is None:
        parts += ["new", plural(len(new.packages), "package"), size]
    elif diff.changes:
        parts.append(plural(len(diff.changes), "change"))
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


def _growth(change: Change) -> str:
    return ("+" if change.growth > 0 else "") + format_size(change.growth)


def _details(change: Change) -> list[str]:
    """Describe what changed besides the version: the source, then the hash."""
    old, new = change.old, change.new
    if not old or not new:
        return []
    details = []
    if change.source_changed:
        details.append(f"source {old.source} -> {new.source}")
    if change.kind == "hash":
        details.append(f"sha256 {old.sha256[:12]} -> {new.sha256[:12]}")
    return details


def print_changes(diffs: Sequence[Diff]) -> None:
    """Print each target's headline and a table of its changes.

    Each version gets a line to itself, because two nightly versions do not fit side by side.
    """
    for diff in diffs:
        headline = f"{diff.target}: {_headline(diff)}"
        if len(headline) > WIDTH:
            headline = headline.replace(", night", ",\n  night")
        click.echo(headline)
        changes = diff.changes if diff.new else []
        print_table((row for change in changes for row in _rows(change)), right=[1], indent="  ")
        _print_source_changes(diff.changes)


def _print_source_changes(changes: Sequence[Change]) -> None:
    """Print each change of source once, with all the packages that it applies to."""
    names: dict[tuple[str, str], list[str]] = {}
    for change in changes:
        if change.old and change.new and change.old.source != change.new.source:
            names.setdefault((change.old.source, change.new.source), []).append(change.name)
    for (old, new), moved in names.items():
        click.echo(f"  source of {', '.join(moved)}:\n    - {old}\n    + {new}")


def _rows(change: Change) -> list[list[str]]:
    rows = []
    if change.kind in ("hash", "source"):
        rows.append([f"~ {change.new}", _growth(change)])
        if change.kind == "hash":
            rows.append([f"    {_details(change)[-1]}", ""])
        return rows
    if change.old:
        rows.append([f"- {change.old}", "" if change.new else _growth(change)])
    if change.new:
        rows.append([f"+ {change.new}", _growth(change)])
    return rows


def print_markdown(diffs: Sequence[Diff]) -> None:
    """Print each target's changes as a Markdown section with a table."""

    def code(text: str) -> str:
        return "`" + re.sub(r"[`|\s]", " ", text) + "`"

    for diff in diffs:
        click.echo(f"### {code(diff.target)}\n\n{_headline(diff)}\n")
        if diff.new and diff.changes:
            click.echo("| Package | Old | New | Size | Also |\n|---|---|---|--:|---|")
            for change in diff.changes:
                old, new = (code(f.version) if f else "" for f in (change.old, change.new))
                also = ", ".join(map(code, _details(change)))
                click.echo(f"| {change.name} | {old} | {new} | {_growth(change)} | {also} |")
            click.echo()


def print_changes_json(diffs: Sequence[Diff]) -> None:
    def side(file: Artifact | None) -> dict[str, object] | None:
        keys = ("version", "filename", "sha256", "size", "source")
        if not file:
            return None
        # A dry run does not know the hash of a file that its index gives none for.
        return {key: getattr(file, key) for key in keys} | {"sha256": file.sha256 or None}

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
                    "old": side(change.old),
                    "new": side(change.new),
                    "size_change": change.growth,
                }
                for change in diff.changes
            ],
        }
        for diff in diffs
    ]
    print_json({"targets": targets})
