"""`init --from`: settings from a Dockerfile, shell script, requirements file or project."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from rocmlock import disk
from rocmlock.accelerators import packages
from rocmlock.accelerators.stamps import release, stamp_of
from rocmlock.errors import UsageError
from rocmlock.importer import hints, selection
from rocmlock.importer.commands import CommandReader
from rocmlock.importer.dockerfile import analyze_dockerfile, parse_instructions
from rocmlock.importer.hints import choose_index
from rocmlock.importer.image_files import ImageFiles, Placement
from rocmlock.importer.projects import analyze_project
from rocmlock.importer.requirement_lines import LineReader, RequirementsFile
from rocmlock.importer.result import Fact, ImportOptions, ImportResult, Install, Step
from rocmlock.importer.shell_words import PIP_INSTALL, Script, positional_variables
from rocmlock.project import uv
from rocmlock.project.base_image import BASE_IMAGE
from rocmlock.project.document import PYPROJECT

_SECRET = re.compile(r"TOKEN|SECRET|PASSW|(^|_)(KEY|PAT)$", re.I)

_OTHER_SUFFIXES = re.compile(r"\.(ya?ml|json|toml|lock|cfg|ini|md|rst|py|ipynb|bat|cmd|ps1|def)")
_YAML_KEY = re.compile(r"^(jobs|steps|stages|services|dependencies|channels):\s*$", re.M)


@dataclass(frozen=True, kw_only=True)
class ImportedSettings:
    """The settings found in a file, and what to tell the user about them."""

    #: The file stands for the project in this folder.
    is_project: bool
    #: The values for each settings key.
    found: dict[str, list[Fact]]
    skipped: list[Fact]
    warnings: list[str]
    advice: list[str]
    #: The file means some ROCm index, but not one that could be told.
    needs_index: bool
    #: The indexes that it may mean then.
    index_candidates: tuple[str, ...]
    #: ROCm packages are required, and the file names no index for them.
    uses_default_index: bool


class FileKind(Enum):
    DOCKERFILE = "Dockerfile"
    SCRIPT = "shell script"
    REQUIREMENTS = "requirements file"
    PROJECT = "project"


def adopt(path: Path, project_root: Path, options: ImportOptions) -> ImportedSettings:
    """Read settings from an install file. Nothing is run, and nothing is downloaded."""
    shown, path = str(path), Path(os.path.normpath(project_root / path))
    kind, stage, rocm = _kind_of(path, shown), options.stage, options.rocm
    # The settings are committed, and can take a secret from a variable of the same name.
    arguments = {
        k: f"${{{k}}}" if v and _SECRET.search(k) else v for k, v in options.arguments.items()
    }
    if kind is FileKind.DOCKERFILE:
        result = analyze_dockerfile(path, project_root, replace(options, arguments=arguments))
    elif stage or (arguments and kind is not FileKind.SCRIPT):
        flag = "--stage" if stage else "--build-arg"
        raise UsageError(f"{shown} has no FROM, so {flag} does not apply", hint="leave it out")
    elif kind is FileKind.SCRIPT:
        result = _analyze_script(path, project_root, arguments, rocm)
    elif kind is FileKind.PROJECT:
        result = analyze_project(path, project_root, rocm, options.requirements)
    else:
        result = _analyze_requirements(path, project_root)
    return _settings_from(result, kind, rocm)


def _local_files(*folders: Path) -> ImageFiles:
    """Return these folders' files for an install without an image, where each path is itself."""
    placements = [Placement(str(folder), folder) for folder in folders]
    return ImageFiles(folders[0], placements, not_found="is not among this project's files")


def _analyze_script(
    path: Path, root: Path, variables: Mapping[str, str], rocm: str | None
) -> ImportResult:
    """Read a script as if it were run in `root`, with no arguments and these variables."""
    result, text = ImportResult(root), disk.read_text(path, any_unicode=True)
    reader = CommandReader(result, _local_files(root, path.parent), text)
    reader.rocm = rocm
    own = dict.fromkeys(("0", "BASH_SOURCE", "BASH_SOURCE[0]"), str(path))
    reader.read_step(
        Step(result.shown(path)),
        Script.of_file(text, result.shown(path)),
        {**variables, **own, **positional_variables([]), "PWD": str(root)},
    )
    return result


def _analyze_requirements(path: Path, root: Path) -> ImportResult:
    result, listed = ImportResult(root), RequirementsFile(root)
    listed.add_file(path, "--from")
    # Any single word is a valid requirement, so a file of another kind has a few good lines too.
    tolerated = len(listed.lines) - 1 if path.suffix in (".txt", ".in") else 0
    if len([f for f in listed.failures if "is not a requirement" in f.value]) > max(tolerated, 0):
        raise _unsupported(result.shown(path))
    install = Install(step=Step(result.shown(path)), place=result.shown(path))
    result.installs.append(install)
    files, folders = _local_files(Path(root.anchor)), [str(root), str(path.parent)]
    LineReader(result=result, install=install, files=files, folders=folders).add_listed(
        listed, None
    )
    return result


def _settings_from(result: ImportResult, kind: FileKind, rocm: str | None) -> ImportedSettings:
    """Choose each setting from what was collected."""
    selection.drop_superseded(result)
    excluded = selection.drop_unlockable(result)
    for line in [*(entry.line for entry in result.entries), *result.declared]:
        hints.read_requirement(result, line)
    index = choose_index(result, rocm)
    selection.drop_from_other_indexes(result, index.url)
    provided = selection.drop_provided(result, has_own_index=index.is_for_torch)
    selection.drop_without_their_query(result)
    found = selection.settings_lines(result, index.url)
    if kind is FileKind.PROJECT:
        found |= {key: result.facts.get(key, []) for key in ("requirements", "groups")}
    for key in ("index", "find-links", "rocm", "arch", "python"):
        found[key] = [best] if (best := result.best(key)) else []
    names = {entry.name for entry in result.entries if not entry.is_constraint}
    names |= {line.root.name for line in result.declared}
    names -= {fact.value.partition("==")[0] for fact in provided}
    lacks_index = any(map(packages.is_rocm_only, names)) and not (
        found["index"] or found["find-links"]
    )
    if lacks_index and provided and result.index_of_image and not index.is_in_doubt:
        found["index"], lacks_index = [result.index_of_image], False
    found["provided"] = provided
    found["exclude"] = list({e.name: Fact(e.name, e.place) for e in excluded}.values())
    notes = list(_advice_about_runs(result)) if kind is FileKind.DOCKERFILE else []
    if kind is not FileKind.PROJECT:
        notes += _advice_about_torch(result, found["provided"])
    if base := result.best(BASE_IMAGE):
        notes.append(f'to lock and mirror the base image too, add {BASE_IMAGE} = "{base.value}"')
    return ImportedSettings(
        is_project=kind is FileKind.PROJECT,
        found={key: facts for key, facts in found.items() if facts},
        skipped=list(dict.fromkeys(result.skipped)),
        warnings=_rocm_conflicts(result),
        advice=list(dict.fromkeys([*notes, *result.notes])),
        needs_index=index.is_in_doubt,
        index_candidates=index.candidates,
        uses_default_index=lacks_index,
    )


def _kind_of(path: Path, shown: str) -> FileKind:
    """Return a file's kind, by its name and content, or refuse it."""
    if path.name in (PYPROJECT, uv.LOCK):
        return FileKind.PROJECT
    text = disk.read_text(path, any_unicode=True)
    if _OTHER_SUFFIXES.fullmatch(path.suffix.lower()) or path.name.lower() == "makefile":
        raise _unsupported(shown)
    if path.suffix in (".sh", ".bash"):
        return FileKind.SCRIPT
    first = next(parse_instructions(text), None)
    if first and first.keyword in ("FROM", "ARG") and re.match(r"[^=<>]", first.text):
        return FileKind.DOCKERFILE
    if re.match(r"#!.*sh\b", text):
        return FileKind.SCRIPT
    if text.startswith("#!") or _YAML_KEY.search(text):
        raise _unsupported(shown)
    if re.search(r"^\s*FROM\s+[^\s=<>]", text, re.M):
        return FileKind.DOCKERFILE
    if PIP_INSTALL.search(re.sub(r"(?m)(^|\s)#.*", "", text)) and path.suffix not in (
        ".txt",
        ".in",
    ):
        return FileKind.SCRIPT
    return FileKind.REQUIREMENTS


def _unsupported(shown: str) -> UsageError:
    """Return the error for a file of no kind that can be read."""
    return UsageError(
        f"{shown} is not a Dockerfile, shell script, requirements file, {PYPROJECT} or {uv.LOCK}",
        hint="put its pip commands into a .sh file, and give that to --from",
    )


def _advice_about_runs(result: ImportResult) -> Iterator[str]:
    """Name every RUN that the lock replaces, and every one that could undo its work."""
    locked = {entry.install.step for entry in result.entries if not entry.is_constraint}
    for step in result.steps:
        run = f"the RUN at {step.place}"
        if step in locked:
            replaced = f"the pip commands of {run}" if step.has_other_commands else run
            exception = ", except for what was skipped" if step.installs_more else ""
            yield f"the lines of `rocmlock dockerfile` replace {replaced}{exception}"
        elif step.installs_more:
            yield f"{run} installs outside the lock, and may clash with its pins"
        elif step.uninstalls:
            yield f"{run} uninstalls packages; after the lock's lines, it may remove locked ones"
        elif step.has_dropped_entries:
            yield f"{run} installs what the lock leaves out or replaces; remove its pip commands"
    if any(entry.is_folder for entry in result.entries):
        yield "those lines install no folder; add `pip install --no-deps FOLDER` after its COPY"


def _advice_about_torch(result: ImportResult, provided: list[Fact]) -> Iterator[str]:
    """Say where torch will come from, where the settings do not make that plain."""
    lines = [entry.line for entry in result.entries if packages.is_rocm_only(entry.name)]
    if any((pin := hints.version_of(li)) and stamp_of(li.root.name, pin).night for li in lines):
        yield "the nightly pins can go after the first `rocmlock lock`: the lock keeps them"
    declared = [line for line in result.declared if line.root.name == packages.TORCH]
    if provided:
        yield (
            f"torch comes from the base image ({provided[0].place}), so it is `provided`, not "
            "locked; list the image's other packages there too"
        )
    elif declared and result.facts.get("provided"):
        yield f"{declared[0].root.place} requires torch, so the lock replaces the base image's"
    elif result.entries and not lines and not declared:
        yield (
            "nothing that was taken names torch; the lock adds it if a package needs it, "
            "unless you list it under `provided`"
        )


def _rocm_conflicts(result: ImportResult) -> list[str]:
    """Return a warning for each place that names another ROCm version than the chosen one."""
    best = result.best("rocm")
    return [
        f"{fact.place} says ROCm {fact.value}, but {best.place} says {best.value}"
        for fact in dict.fromkeys(result.facts.get("rocm", []))
        if best and (*release(fact.value), 0)[:3] != (*release(best.value), 0)[:3]
    ]
