"""Describing which nights are on offer, for messages."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta

from rocmlock.index.candidate import Candidate
from rocmlock.resolver.finder import CandidateFinder

_MOST_ROWS = 8
_MOST_SPANS = 3


def nights_by_package(finder: CandidateFinder, identifiers: Iterable[str]) -> dict[str, set[date]]:
    """Return the usable nights of each of these packages that has any."""
    found = {}
    for identifier in sorted(identifiers):
        if nights := set(filter(None, map(finder.night, finder.candidates(identifier)))):
            found[identifier] = nights
    return found


def night_table(dated: dict[str, set[date]]) -> list[str]:
    """Return a table of which packages have a build on their newest nights."""
    newest = {night for nights in dated.values() for night in sorted(nights)[-3:]}
    rows = ["night       " + "  ".join(dated)]
    for night in sorted(newest, reverse=True)[:_MOST_ROWS]:
        cells = (("yes" if night in dated[name] else "-").ljust(len(name)) for name in dated)
        rows.append(f"{night}  {'  '.join(cells)}".rstrip())
    return rows


def nights_on_offer(finder: CandidateFinder, files: Iterable[Candidate]) -> str:
    """Say which nights of these files the index lists, and which the mirror has."""
    nights: dict[str, set[date]] = defaultdict(set)
    for file in files:
        if night := finder.night(file):
            nights["the index lists" if file.origin == "index" else "the mirror has"].add(night)
    return "; ".join(f"{place} {_spans(found)}" for place, found in sorted(nights.items()))


def _spans(nights: Iterable[date]) -> str:
    runs: list[list[date]] = []
    for night in sorted(nights):
        if runs and night - runs[-1][-1] == timedelta(days=1):
            runs[-1].append(night)
        else:
            runs.append([night])
    if len(runs) > _MOST_SPANS:
        return f"{runs[0][0]} to {runs[-1][-1]}, with gaps"
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else f"{run[0]}" for run in runs)
