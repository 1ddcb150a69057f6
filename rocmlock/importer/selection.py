"""From a build's entries to the lines of `requirements` and `constraints`.

The `drop_` steps leave those that end up installed and that a lock can hold, and `settings_lines`
writes them.
"""

import shlex
from dataclasses import replace

from packaging.requirements import Requirement

from rocmlock.accelerators import packages
from rocmlock.accelerators.stamps import is_for_other_accelerator
from rocmlock.importer.hints import address_of, is_custom_index, is_general_index, version_of
from rocmlock.importer.result import Entry, Fact, FileReference, ImportResult, without_secrets
from rocmlock.project.lines import Line
from rocmlock.project.options import ALL
from rocmlock.project.requirements import INDEX_OPTIONS


def drop_superseded(result: ImportResult) -> None:
    """Drop what a later command uninstalls, or replaces with another version."""
    entries = [entry for entry in result.entries if not (entry.is_constraint or entry.is_folder)]
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        by_name.setdefault(entry.name, []).append(entry)
    for entry in entries:
        namesakes = by_name[entry.name]
        later = [e for e in namesakes[namesakes.index(entry) + 1 :] if not e.uninstalled_at]
        requirement = entry.line.root.requirement
        # A file's bare name does no harm if the package comes back, and the file can then stay.
        is_harmless = entry.file and later and not (requirement.specifier or entry.line.located)
        if entry.uninstalled_at and not is_harmless:
            result.drop(entry, f"{requirement} is uninstalled at {entry.uninstalled_at}")
        elif successor := next((other for other in later if _replaces(other, entry)), None):
            result.drop(entry, f"{requirement} is replaced by {successor.place}")


def _replaces(later: Entry, earlier: Entry) -> bool:
    old, new = earlier.line.root.requirement, later.line.root.requirement
    if old.marker != new.marker or not (old.specifier or earlier.line.located):
        return False
    if later.line.located:
        version = version_of(later.line)
        if earlier.line.located:
            return earlier.line.located.where != later.line.located.where
        return not (version and old.specifier.contains(version, prereleases=True))
    if earlier.line.located:
        version = version_of(earlier.line)
        return version is not None and not new.specifier.contains(version, prereleases=True)
    if later.install is not earlier.install and later.install.upgrades and not new.specifier:
        return any(clause.operator not in (">", ">=", "!=") for clause in old.specifier)
    return (old.specifier & new.specifier).is_unsatisfiable()


def drop_unlockable(result: ImportResult) -> list[Entry]:
    """Drop pip itself and CUDA's packages. Return those that stay in a file, to be excluded."""
    excluded = []
    for entry in list(result.entries):
        version = version_of(entry.line)
        why = f"{entry.name} does not belong in a ROCm lock"
        if version and is_for_other_accelerator(version):
            result.drop(entry, f"{entry.name} {version} is not a ROCm build")
            entry.install.step.installs_more = True
        elif entry.file and packages.is_cuda(entry.name) and not entry.is_constraint:
            result.entries.remove(entry)
            result.skip(why, entry.place)
            excluded.append(entry)
        elif not entry.file and (packages.is_cuda(entry.name) or entry.name == "pip"):
            result.drop(entry, why)
    return excluded


def drop_from_other_indexes(result: ImportResult, rocm_index: str | None) -> None:
    """Drop the names that come from an unknown index, or a vendor's that the lock will not ask.

    The general index may have an unrelated package under such a name.
    """
    for entry in list(result.entries):
        if entry.line.located or entry.is_constraint or packages.is_rocm_only(entry.name):
            continue
        options = [o for o in entry.install.index_options if o.option == "--index-url"]
        if entry.install.has_unknown_index:
            address = "an index that cannot be known"
        elif options and not (is_general_index(last := options[-1]) or is_custom_index(last)):
            address = address_of(last)
        else:
            continue
        # The index that torch came from gives way to the ROCm index, which serves the same names.
        serves_torch = any(
            other.install is entry.install and packages.is_rocm_only(other.name)
            for other in result.entries
        )
        if address != rocm_index and not serves_torch:
            result.drop(entry, f"{entry.name} comes from {address}; see the `sources` key")
            entry.install.step.installs_more = True


def drop_provided(result: ImportResult, *, has_own_index: bool) -> list[Fact]:
    """Return the base image's packages that stay, and drop the entries that they satisfy.

    With `has_own_index`, torch is asked of a ROCm index, so the image's is not meant.
    """
    provided = {fact.value.partition("==")[0]: fact for fact in result.facts.get("provided", [])}
    entries = [entry for entry in result.entries if not entry.is_constraint]
    # Only `lock` can tell whether a project's marker holds, and it checks such a line itself.
    declared = [line for line in result.declared if not line.root.requirement.marker]
    for line in [*(entry.line for entry in entries), *declared]:
        fact = provided.get(line.root.name)
        if fact and not _is_satisfied(line, fact.value.partition("==")[2]):
            del provided[line.root.name]
    for entry in entries if has_own_index else ():
        provided.pop(entry.name, None)
    if packages.TORCH not in provided:
        return []
    for entry in entries:
        if entry.name in provided:
            result.drop(entry, f"{entry.name} is in the base image already")
    return list(provided.values())


def _is_satisfied(line: Line, installed: str) -> bool:
    """Return whether pip would keep an installed version, which is empty if it is unknown."""
    if line.located and line.located.layout not in ("simple", "flat"):
        return False
    if not installed:
        return not version_of(line)
    return line.root.requirement.specifier.contains(installed)


def drop_without_their_query(result: ImportResult) -> None:
    """Drop the archives whose address has a query, which may be a token or may choose the file.

    A wheel's name says what it is, so it only loses the query.
    """
    for entry in list(result.entries):
        located, is_copied = entry.line.located, not entry.file or entry.file.why_copied
        if located and located.layout != "file" and is_copied and "?" in located.where:
            why = "may hold a token, so the line is not copied; add it yourself"
            result.drop(entry, f"the query of {located.where} {why}")
            entry.install.step.installs_more = True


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
