"""`init --from`: settings from a Dockerfile, shell script, requirements file or project."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk
from rocmlock.accelerators import packages
from rocmlock.errors import UsageError
from rocmlock.importer import advice, hints, selection
from rocmlock.importer.analyzer import analyze_dockerfile
from rocmlock.importer.builtins import positional_variables
from rocmlock.importer.commands import CommandReader
from rocmlock.importer.file_kinds import FileKind, kind_of, unsupported
from rocmlock.importer.image_files import ImageFiles, Placement
from rocmlock.importer.indexes import choose_index
from rocmlock.importer.projects import analyze_project
from rocmlock.importer.requirement_lines import LineReader, RequirementsFile
from rocmlock.importer.result import Fact, ImportResult, Install, Step
from rocmlock.importer.script import Script
from rocmlock.importer.settings_lines import settings_lines

_SECRET = re.compile(r"TOKEN|SECRET|PASSW|(^|_)(KEY|PAT)$", re.I)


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


def adopt(
    path: Path,
    project_root: Path,
    arguments: Mapping[str, str],
    stage: str | None,
    rocm: str | None,
    requirements: Sequence[str] = (),
) -> ImportedSettings:
    """Read settings from an install file. Nothing is run, and nothing is downloaded.

    `arguments`, `stage` and `rocm` are the values of --build-arg, --stage and --rocm.
    `requirements` are those that `init` was given, which may name a project's extra.
    """
    shown, path = str(path), Path(os.path.normpath(project_root / path))
    kind = kind_of(path, shown)
    # The settings are committed, and can take a secret from a variable of the same name.
    arguments = {k: f"${{{k}}}" if v and _SECRET.search(k) else v for k, v in arguments.items()}
    if kind is FileKind.DOCKERFILE:
        result = analyze_dockerfile(path, project_root, arguments, stage, rocm)
    elif stage or (arguments and kind is not FileKind.SCRIPT):
        flag = "--stage" if stage else "--build-arg"
        raise UsageError(f"{shown} has no FROM, so {flag} does not apply", hint="leave it out")
    elif kind is FileKind.SCRIPT:
        result = _analyze_script(path, project_root, arguments, rocm)
    elif kind is FileKind.PROJECT:
        result = analyze_project(path, project_root, rocm, requirements)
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
        raise unsupported(result.shown(path))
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
    found = settings_lines(result, index.url)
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
    notes = list(advice.about_runs(result)) if kind is FileKind.DOCKERFILE else []
    if kind is not FileKind.PROJECT:
        notes += advice.about_torch(result, found["provided"])
    return ImportedSettings(
        is_project=kind is FileKind.PROJECT,
        found={key: facts for key, facts in found.items() if facts},
        skipped=list(dict.fromkeys(result.skipped)),
        warnings=advice.rocm_conflicts(result),
        advice=list(dict.fromkeys([*notes, *result.notes])),
        needs_index=index.is_in_doubt,
        index_candidates=index.candidates,
        uses_default_index=lacks_index,
    )
