"""Writing entries as the lines of `requirements` and `constraints`."""

import shlex
from dataclasses import replace

from packaging.requirements import Requirement

from rocmlock.importer.indexes import address_of, is_custom_index, is_general_index
from rocmlock.importer.result import Entry, Fact, FileReference, ImportResult, without_secrets
from rocmlock.project.lines import Line
from rocmlock.project.options import ALL
from rocmlock.project.requirements import INDEX_OPTIONS


def settings_lines(result: ImportResult, rocm_index: str | None) -> dict[str, list[Fact]]:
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
    found = {
        key: [_as_fact(item, result) for item in lines.values()] for key, lines in lists.items()
    }
    if found["requirements"]:
        found["requirements"][:0] = _option_lines(result, rocm_index)
    return found


def _option_lines(result: ImportResult, rocm_index: str | None) -> list[Fact]:
    """Return the options that the requirements need, but for those in a file that stays.

    Without its private index, a name would be looked up where anyone can take it. The first index
    that has a name serves it, so, as in uv, the extra ones come first.
    """
    staying = {entry.file for entry in result.entries if entry.file and not entry.file.why_copied}
    options = [
        option
        for install in result.installs
        for option in (*install.index_options, *install.file_options)
        if install.file_options.get(option) not in staying
        if option.option not in INDEX_OPTIONS
        or (is_custom_index(option) and address_of(option) != rocm_index)
    ]
    lines: dict[str, Fact] = {}
    for option in sorted(options, key=lambda o: (o.option == "--index-url", is_general_index(o))):
        if (option.option, option.value) == ("--all-releases", ALL):
            why = "a specifier such as >=2.0a1 admits one package's pre-releases"
            result.skip(f"--pre is not copied, since nightlies need none; {why}", option.place)
            continue
        # One install's index must not take the general one away from the others.
        name = "--extra-index-url" if option.option == "--index-url" else option.option
        value = _without_secrets(option.value, option.place, result)
        if option.base and name in INDEX_OPTIONS and (option.base / value).exists():
            value = value if value.startswith("/") else f"./{result.shown(option.base / value)}"
        text = f"{name} {value}".strip()
        lines.setdefault(text, Fact(text, option.place))
    return list(lines.values())


def _without_secrets(address: str, place: str, result: ImportResult) -> str:
    if (public := without_secrets(address)) != address:
        result.skip(f"the login in {public} was left out; put it in ~/.netrc", place)
    return public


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
    if item.root.hashes:
        file = place.rpartition(", line ")[0]
        result.skip(f'its hashes are not copied; to have them checked, require "-r {file}"', file)
    options = "".join(f" --config-settings={shlex.quote(s)}" for s in item.root.config_settings)
    if not located:
        return Fact(f"{requirement}{options}", place)
    where = _without_secrets(located.where, place, result)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if located.layout == "folder":
        text = f"{'-e ' if located.install == 'editable' else ''}{where}{extras}"
    elif located.is_named:
        text = f"{requirement.name}{extras} @ {where}"
    else:
        text = f"{where}{extras}"
    marker = f" ; {requirement.marker}" if requirement.marker else ""
    return Fact(f"{text}{marker}{options}", place)
