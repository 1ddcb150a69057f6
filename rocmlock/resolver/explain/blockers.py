"""Reporting everything that stands in a lock's way at once, rather than one thing a run."""

from collections.abc import Sequence
from dataclasses import replace

from rocmlock.errors import Blocker, Error
from rocmlock.resolver.check import unlockable
from rocmlock.resolver.explain.conflict import Unsatisfiable
from rocmlock.resolver.request import Provider, Request
from rocmlock.resolver.resolve import Resolution, resolve

_MOST_BLOCKERS = 20


def resolve_or_list_blockers(
    request: Request, provider: Provider, known: Sequence[Blocker] = ()
) -> Resolution:
    """Resolve, or raise one error with the `known` blockers and all that can be found behind them.

    After each blocker it resolves again as if nothing required that package.
    """
    errors: list[Error] = list(known)
    core = request.target.stack.core
    while len(errors) < _MOST_BLOCKERS:
        blocked = (error.package for error in errors if isinstance(error, Blocker))
        ignored = frozenset(filter(None, blocked))
        try:
            resolution = resolve(replace(request, ignored=ignored), provider)
        except Blocker as blocker:
            errors.append(blocker)
            # Without the core, each of its companions would fail for the same reason.
            if blocker.package in (None, core, *ignored):
                break
        else:
            files = {file: provider.metadata(file) for file in resolution.chosen.values()}
            errors += unlockable(request.target, files)
            if not errors:
                return resolution
            break
    raise combined(errors)


def combined(errors: Sequence[Error]) -> Error:
    """Return one error that shows each of these, with its own facts and hint."""
    errors = list({error.cause: error for error in errors}.values())
    if len(errors) == 1:
        return errors[0]
    lines = []
    for number, error in enumerate(errors, 1):
        hint = f"fix: {error.hint}".splitlines()
        lines += [f"{number}. {error.cause}", *(f"   {line}" for line in (*error.facts, *hint))]
    kind = Unsatisfiable if all(isinstance(error, Unsatisfiable) for error in errors) else Blocker
    whole = kind(f"{len(errors)} things block this lock", *lines, hint="apply each fix above")
    whole.droppable = [n for error in errors if isinstance(error, Blocker) for n in error.droppable]
    return whole
