"""Finding the values that `init` writes: in its flags, in a file to take over, or by asking."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from rocmlock.accelerators import gpus, packages, presets
from rocmlock.cli.app import App
from rocmlock.cli.output import print_wrapped, shown
from rocmlock.cli.terminal import show_error
from rocmlock.errors import UsageError
from rocmlock.operations.init import (
    existing_keys,
    ignore_work_folder,
    init,
    settings_file,
    storable,
)
from rocmlock.progress import Reporter
from rocmlock.project import uv
from rocmlock.project import values as parse
from rocmlock.project.document import OWN_FILE
from rocmlock.project.pyproject import PyProject

if TYPE_CHECKING:
    from rocmlock.importer.importer import ImportedSettings

_EXAMPLES = {"rocm": "7.2", "arch": "gfx942", "python": "3.12"}
_LISTS = ("requirements", "constraints", "provided", "exclude", "groups")


class Adopted(NamedTuple):
    """The file that `--from` names, and how to read it."""

    file: Path
    build_args: Sequence[str]
    stage: str | None


def write_settings(
    flags: Mapping[str, Sequence[str | None]],
    source: Adopted | None,
    settings_name: str | None,
    app: App,
) -> None:
    """Complete the values of the flags, write them to the settings, and print the targets."""
    folder, reporter = app.cwd, app.reporter
    path, existing = settings_file(folder, settings_name), existing_keys(folder)
    values = _complete(flags, source, app)
    values = {k: [storable(text, reporter) for text in v] for k, v in values.items()}
    settings = {k: v if k in _LISTS or len(v) > 1 else v[0] for k, v in values.items()}
    project = init(path, settings, os.environ)
    # Naming rocmlock.toml is how one leaves someone else's checkout as it is.
    ignore_work_folder(project.root, may_edit=settings_name != OWN_FILE)
    for unlisted in {
        a for target in project.targets for a in target.accelerator.gpus if not gpus.is_listed(a)
    }:
        reporter.warn(f"{unlisted} is not a GPU that rocmlock knows; check its spelling")
    for notice in project.notices:
        reporter.warn(notice)
    if replaced := sorted(existing & values.keys()):
        reporter.warn(f"replaced the old value of {', '.join(replaced)}")
    click.echo(f"wrote {shown(project.settings)}, with these targets:")
    for target in project.targets:
        click.echo(f"  {target.name}")
    click.echo("next: rocmlock lock")


def _complete(
    flags: Mapping[str, Sequence[str | None]],
    source: Adopted | None,
    app: App,
) -> dict[str, list[str]]:
    folder, reporter = app.cwd, app.reporter
    given = {key: [_tidy(key, text) for text in texts if text] for key, texts in flags.items()}
    values = {key: texts for key, texts in given.items() if texts}
    needed, examples = ["rocm", "arch", "python"], dict(_EXAMPLES)
    existing = existing_keys(folder)
    is_for_this_folder = True
    if source:
        imported = _adopt(source, values)
        found = _shown_values(imported, values, reporter)
        is_for_this_folder = imported.is_project
        if imported.is_project and "requirements" not in values:
            _mention_uv_lock(folder, reporter)
        values = found | values
        if {"index", "find-links"}.isdisjoint(existing | values.keys()):
            if imported.needs_index:
                needed.append("index")
                examples["index"] = next(iter(imported.index_candidates), presets.DEFAULT)
            elif imported.uses_default_index:
                reporter.say(f"using the default index, {presets.DEFAULT}; --index overrides it")
    known = existing | values.keys()
    if "target" in known:  # its tables may hold what the top level lacks
        known |= {"requirements", *needed}
    if source and not is_for_this_folder and "requirements" not in known:
        hint = "name them as arguments, or choose another stage with --stage"
        raise UsageError(f"found no requirements in {source.file}", hint=hint)
    if "requirements" not in known:
        values = _from_project(folder, reporter) | values
    missing = [key for key in needed if key not in known]
    if "rocm" in missing and {"index", "find-links"}.isdisjoint({*known, *missing}):
        from rocmlock.operations.nightly_versions import versions_with_nightlies  # slow to import

        if versions := versions_with_nightlies(app.endpoints_without_project.index):
            reporter.say(f"PyTorch has nightlies for ROCm {', '.join(versions)}")
            examples["rocm"] = versions[-1]
    values |= _ask({key: examples[key] for key in missing}, reporter, use_host=is_for_this_folder)
    return values


def _from_project(folder: Path, reporter: Reporter) -> dict[str, list[str]]:
    """Return the settings that lock the project in a folder, or the torch trio if there is none."""
    project = PyProject.read(folder)
    if not (own := project.own_requirement):
        return {"requirements": list(packages.FRAMEWORKS)}
    reporter.say(f'requiring "{own}", the project in this folder')
    _mention_uv_lock(folder, reporter)
    groups = {"groups": project.group_names} if project.group_names else {}
    return {"requirements": [own], **groups}


def _mention_uv_lock(folder: Path, reporter: Reporter) -> None:
    if (folder / uv.LOCK).is_file():
        reporter.say(f"the first lock will keep the versions in {uv.LOCK}, where they fit")


def _tidy(key: str, text: str) -> str:
    if key == "arch":
        return "+".join(parse.archs(text, "--arch"))
    parsers = {"rocm": parse.rocm_version, "python": parse.python_version}
    return parsers[key](text, f"--{key}") if key in parsers else text


def _adopt(source: Adopted, given: dict[str, list[str]]) -> "ImportedSettings":
    from rocmlock.importer.importer import adopt
    from rocmlock.importer.result import ImportOptions

    pairs = (argument.partition("=") for argument in source.build_args)
    arguments = {
        k: v if equals else os.environ[k] for k, equals, v in pairs if equals or k in os.environ
    }
    rocm = next(iter(given.get("rocm", ())), None)
    requirements = given.get("requirements", ())
    asked = ImportOptions(
        arguments=arguments, stage=source.stage, rocm=rocm, requirements=requirements
    )
    return adopt(source.file, Path.cwd(), asked)


def _shown_values(
    imported: "ImportedSettings", given: dict[str, list[str]], reporter: Reporter
) -> dict[str, list[str]]:
    """Print what was found and skipped, and return the values that no flag overrides."""
    overridden = set(given)
    for key, dependent in (("index", "find-links"), ("requirements", "exclude")):
        if key in given:
            overridden.add(dependent)
    found = {key: facts for key, facts in imported.found.items() if key not in overridden}
    for key, facts in found.items():
        if key == "groups":  # all of them, but for those that are listed as skipped
            continue
        click.echo(f"{key}:")
        for fact in facts:
            print_wrapped(f"{fact.value}  ({fact.place})", "  ")
    if imported.skipped:
        click.echo("skipped:")
    for fact in imported.skipped:
        print_wrapped(f"{fact.place}: {fact.value}", "  ")
    for advice in imported.advice:
        print_wrapped(f"note: {advice}")
    for warning in imported.warnings if "rocm" not in given else ():
        reporter.warn(warning)
    return {key: [fact.value for fact in facts] for key, facts in found.items()}


def _ask(keys: dict[str, str], reporter: Reporter, *, use_host: bool) -> dict[str, list[str]]:
    """Find a value for each key, from the user or this machine. `keys` holds an example of each."""
    offers = {
        "rocm": gpus.host_rocm(),
        "arch": "+".join(gpus.for_computing(gpus.host_archs())),
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
    }
    offers = {key: offer for key, offer in offers.items() if offer and use_host}
    if sys.stdin.isatty() and sys.stderr.isatty():
        return {key: [_prompt(key, keys[key], offers.get(key))] for key in keys}
    if unknown := [key for key in keys if key not in offers]:
        raise UsageError(
            f"cannot tell what to use for {' and '.join(unknown)}",
            hint="add "
            + " ".join(f"--{key} {shlex.quote(keys[key])}" for key in unknown)
            + ", or your own",
        )
    for key in keys:
        reporter.say(f"using this machine's {key}, {offers[key]}; --{key} overrides it")
    return {key: [offers[key] or ""] for key in keys}


def _prompt(key: str, example: str, offer: str | None) -> str:
    while True:
        try:
            return _tidy(key, click.prompt(f"--{key} (like {example})", offer, err=True))
        except UsageError as mistake:
            show_error(mistake, mistake.exit_code)
