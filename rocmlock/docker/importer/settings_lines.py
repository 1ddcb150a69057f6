"""Writing entries as the lines of `requirements` and `constraints`."""

from dataclasses import replace

from packaging.requirements import Requirement

from rocmlock.docker.importer.result import (
    Entry,
    Fact,
    FileReference,
    ImportResult,
    without_secrets,
)
from rocmlock.project.lines import Line


def settings_lines(result: ImportResult) -> dict[str, list[Fact]]:
    """Return both lists, with one line for each file that can stay as it is and each package."""
    with_requirements = {entry.file for entry in result.entries if not entry.is_constraint}
    lists: dict[str, dict[object, Line | FileReference]] = {"requirements": {}, "constraints": {}}
    for entry in result.entries:
        if entry.file and not entry.file.why_copied:
            key = "requirements" if entry.file in with_requirements else "constraints"
            lists[key].setdefault(entry.file.path, entry.file)
            continue
        if entry.file:
            result.notes.append(
                f"the lines of {entry.file.path} are copied and will not follow it, because "
                f"{entry.file.why_copied}"
            )
        lines = lists["constraints" if entry.is_constraint else "requirements"]
        earlier = lines.get(identity := _identity(entry))
        lines[identity] = _merged(earlier, entry.line) if isinstance(earlier, Line) else entry.line
    return {
        key: [_as_fact(item, result) for item in lines.values()] for key, lines in lists.items()
    }


def _identity(entry: Entry) -> tuple[str, str]:
    located, marker = entry.line.located, str(entry.line.root.requirement.marker)
    return located.where if located and entry.is_folder else entry.name, marker


def _merged(earlier: Line, later: Line) -> Line:
    """Combine two requirements on one package that can both hold."""
    old, new = earlier.root.requirement, Requirement(str(later.root.requirement))
    says_more = later.located or (new.specifier and not earlier.located)
    kept = later if says_more else earlier
    new.extras |= old.extras
    new.specifier &= old.specifier
    return replace(kept, root=replace(kept.root, requirement=new))


def _as_fact(item: Line | FileReference, result: ImportResult) -> Fact:
    """Return an item as the settings hold it, with no login."""
    if isinstance(item, FileReference):
        return Fact(f"-r {item.path}", item.place)
    requirement, located, place = item.root.requirement, item.located, item.root.place
    if not located:
        return Fact(str(requirement), place)
    where = without_secrets(located.where)
    if where != located.where:
        result.skip(f"the login in {where} was left out; put it in ~/.netrc", place)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if located.layout == "folder":
        text = f"{'-e ' if located.install == 'editable' else ''}{where}{extras}"
    elif located.is_named:
        text = f"{requirement.name}{extras} @ {where}"
    else:
        text = f"{where}{extras}"
    return Fact(f"{text} ; {requirement.marker}" if requirement.marker else text, place)
