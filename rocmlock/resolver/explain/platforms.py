"""Explaining why a version has no wheel for the target."""

from collections.abc import Sequence

from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.resolver.finder import CandidateFinder

_MOST_TAGS = 8


def no_wheel_error(finder: CandidateFinder, files: Sequence[Candidate], *facts: str) -> Blocker:
    """Return the error for these files of one version, none of which the target can install."""
    target, name = finder.target, files[0].name
    if needed := min(filter(None, map(finder.platform_of, files)), default=None):
        has = f"{needed}, and the target is {target.platform}"
        hint = f'{needed.if_newer}, set platform = "{needed}"'
        if (base := target.base_platform) and needed > base:
            has = f"{needed}, and the base image has only {base.system}"
            hint = f"use a `base-image` with {needed.system} or later"
    else:
        tags = {
            tag for file in (*files, *finder.provider.files_like(files[0])) for tag in file.tags
        }
        pythons = {tag.interpreter for tag in tags if target.platform.is_kind_of(tag.platform)}
        has = ", ".join(sorted(pythons or {tag.platform for tag in tags})[:_MOST_TAGS])
        hint = "change `python` or `platform`, or choose another version"
    lines = [*facts, f"it has {has}"]
    if not all(file.is_wheel for file in files):
        lines += target.entry_to_paste(name)
        hint += ";\nor add the entry above to compile its sdist"
        hint += f", or constrain it to `{name}<{files[0].version}`"
    cause = f"{files[0]} has no wheel for Python {target.python} on {target.platform}"
    return Blocker(cause, *lines, hint=hint)
