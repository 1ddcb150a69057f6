"""Lock differences as a table, Markdown or JSON."""

import re
from collections.abc import Sequence

import click

from rocmlock.cli.output import WIDTH, print_json, print_table
from rocmlock.lockfile.diff import Change, Diff
from rocmlock.lockfile.lock import Lock
from rocmlock.progress import format_size, plural
from rocmlock.wheel.artifact import Artifact


def _headline(diff: Diff) -> str:
    old, new = diff.old, diff.new
    if new is None:
        return "removed"
    size = format_size(sum(wheel.size for wheel in new.wheels))
    parts = [f"was {diff.renamed_from}"] if diff.renamed_from else []
    if old is None:
        parts += ["new", plural(len(new.packages), "package"), size]
    else:
        parts.append(plural(len(diff.changes), "change") if diff.changes else "unchanged")
    if new.night:
        moved = old and old.night and old.night != new.night
        parts.append(f"night {old.night} -> {new.night}" if old and moved else f"night {new.night}")
    return ", ".join(parts)


def _growth(change: Change) -> str:
    return ("+" if change.growth > 0 else "") + format_size(change.growth)


def _remarks(change: Change) -> list[str]:
    old, new = change.old, change.new
    if not old or not new:
        return []
    source = [f"source {old.source} -> {new.source}"] * change.source_changed
    return source + [f"sha256 {old.sha256[:12]} -> {new.sha256[:12]}"] * (change.kind == "hash")


def print_changes(diffs: Sequence[Diff]) -> None:
    """A version gets a line to itself: two nightly versions do not fit side by side."""
    for diff in diffs:
        headline = f"{diff.target}: {_headline(diff)}"
        click.echo(
            headline if len(headline) <= WIDTH else headline.replace(", night", ",\n  night")
        )
        changes = diff.changes if diff.new else []
        print_table((row for change in changes for row in _rows(change)), right=[1], indent="  ")
        moves = [(c.old.source, c.new.source, c.name) for c in diff.changes if c.old and c.new]
        for old, new in dict.fromkeys((old, new) for old, new, _ in moves if old != new):
            names = ", ".join(name for *pair, name in moves if pair == [old, new])
            click.echo(f"  source of {names}:\n    - {old}\n    + {new}")


def _rows(change: Change) -> list[list[str]]:
    if change.kind in ("hash", "source"):
        hashes = [[f"    {_remarks(change)[-1]}", ""]] * (change.kind == "hash")
        return [[f"~ {change.new}", _growth(change)], *hashes]
    old = [[f"- {change.old}", "" if change.new else _growth(change)]] * bool(change.old)
    return old + [[f"+ {change.new}", _growth(change)]] * bool(change.new)


def print_markdown(diffs: Sequence[Diff]) -> None:
    def code(text: str) -> str:
        return "`" + re.sub(r"[`|\s]", " ", text) + "`"

    for diff in diffs:
        click.echo(f"### {code(diff.target)}\n\n{_headline(diff)}\n")
        if diff.new and diff.changes:
            click.echo("| Package | Old | New | Size | Also |\n|---|---|---|--:|---|")
            for change in diff.changes:
                old, new = (code(f.version) if f else "" for f in (change.old, change.new))
                also = ", ".join(map(code, _remarks(change)))
                click.echo(f"| {change.name} | {old} | {new} | {_growth(change)} | {also} |")
            click.echo()


def print_changes_json(diffs: Sequence[Diff]) -> None:
    def side(file: Artifact | None) -> dict[str, object] | None:
        keys = ("version", "filename", "sha256", "size", "source")
        return {key: getattr(file, key) for key in keys} if file else None

    def night(lock: Lock | None) -> object:
        return lock.night if lock else None

    targets = [
        {
            "target": diff.target,
            "state": "removed" if not diff.new else "kept" if diff.old else "added",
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
