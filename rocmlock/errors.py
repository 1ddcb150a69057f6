"""Failures that a user can act on: one line of cause, some facts, and a way forward."""

from collections.abc import Iterable, Sequence


class Error(Exception):
    """A failure that is shown without a traceback: its cause, lines of detail, and a hint."""

    exit_code = 1

    def __init__(self, cause: str, *facts: str, hint: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.facts = facts
        self.hint = hint


class UsageError(Error):
    """The command line or the settings are wrong."""

    exit_code = 2


class Blocker(Error):
    """Something that stops a lock. If `package` is set, the rest may be lockable without it."""

    package: str | None = None
    #: The packages without which it would not arise, as far as they are known.
    droppable: Sequence[str] = ()

    def of(self, package: str | None) -> "Blocker":
        """Name the package at fault, and return this error."""
        self.package, self.droppable = package, [package] if package else []
        return self


def abridged(lines: Sequence[str], most: int = 10) -> list[str]:
    """Return the first of an error's many facts, and the count of the others."""
    return [*lines[:most], f"and {len(lines) - most} more"] if lines[most:] else list(lines)


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Return a hint that names the choice nearest to a mistyped word, or else all of them.

    `otherwise` stands in for a list of choices that could be long.
    """
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean `{by_lower[near[0]]}`?"
    return otherwise or "choose from " + ", ".join(by_lower.values())
