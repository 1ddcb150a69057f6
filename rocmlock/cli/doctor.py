"""Check a machine: `doctor`."""

import re
import textwrap
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import click

from rocmlock.cli import options
from rocmlock.cli.app import App
from rocmlock.cli.output import print_json, print_wrapped
from rocmlock.cli.terminal import WIDTH, printable
from rocmlock.doctor.finding import Finding
from rocmlock.doctor.machine import Machine
from rocmlock.logins import SECRET_PARAMETER
from rocmlock.operations import doctor
from rocmlock.project.target import Target

_INDENT = " " * 9
#: A shorter value of a variable named like a secret is a switch, as in TOKENIZERS_PARALLELISM.
_SHORTEST_SECRET = 8


@click.command("doctor")
@options.target
@click.option(
    "--venv",
    type=click.Path(file_okay=False, path_type=Path),
    help="The environment.  [default: that of `sync`]",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400, min_open=True),
    default=120,
    help="How long a framework may take to compute.  [default: 120]",
)
@options.as_json
def doctor_(target: str | None, venv: Path | None, timeout: float, as_json: bool) -> int:
    """Say whether this machine can run the lock, and what to do if not.

    Changes nothing. The exit status is 1 if a check fails.
    """
    app = options.open_app()
    machine = Machine.here(app.environ)
    chosen = _target(app, target, machine)
    if not as_json:
        print_wrapped(f"rocmlock {version('rocmlock')} on {machine.description}")
    results = []
    examiner = doctor.Examiner(app.project, app.syncer(), machine, timeout, app.reporter)
    for check, found in examiner.examine(chosen, venv):
        results.append((check, finding := _for_strangers(found, app)))
        if not as_json:
            _print_finding(check, finding)
    failed = list(dict.fromkeys(check for check, finding in results if finding.has_failed))
    if as_json:
        checks = [{"check": check, **asdict(finding)} for check, finding in results]
        about = {"rocmlock": version("rocmlock"), "machine": machine.description}
        print_json({**about, "target": chosen.name, "ok": not failed, "checks": checks})
    elif failed:
        print_wrapped(f"This machine cannot run the lock. Mend first: {failed[0]}.")
    else:
        print_wrapped("Nothing that was checked keeps this machine from running the lock.")
    return 1 if failed else 0


def _target(app: App, word: str | None, machine: Machine) -> Target:
    """Return the target that `sync` would take, or else one whose checks say why it is unfit."""
    candidates = app.named_targets(word) or app.project.targets
    archs = [gpu.arch for gpu in machine.gpus]
    if any(target.suits_machine(archs) for target in candidates):
        return app.target(word)
    return doctor.nearest_target(candidates, machine)


def _for_strangers(finding: Finding, app: App) -> Finding:
    """Return a finding that is fit for a bug report: without secrets, or the user's folders."""
    secrets = [
        (line, f"${{{name}}}")
        for name, value in app.environ.items()
        if SECRET_PARAMETER.fullmatch(name) or name.upper().endswith(("_KEY", "_PASS", "_PAT"))
        for line in map(str.strip, value.splitlines())
        if len(line) >= _SHORTEST_SECRET
    ]
    home = app.environ.get("HOME", "").rstrip("/")

    def cleaned(text: str, folders: dict[str, str]) -> str:
        for value, written in sorted(secrets, key=lambda secret: -len(secret[0])):
            text = text.replace(value, written)
        for folder, short in folders.items():
            if folder.strip("/"):
                text = re.sub(rf"(?<![\w./~-]){re.escape(folder)}/", short, text)
        return printable(text.replace("\n", " "))

    in_prose = {str(app.cwd): "", home: "~/"}
    return replace(
        finding,
        summary=cleaned(finding.summary, in_prose),
        facts=[cleaned(fact, in_prose) for fact in finding.facts],
        hint=cleaned(finding.hint, in_prose),
        commands=[_shortened_command(cleaned(c, {}), app.cwd, home) for c in finding.commands],
    )


def _shortened_command(command: str, cwd: Path, home: str) -> str:
    """Name the user's folders by their variables, unless quotes would keep those from working."""
    for folder, variable in ((str(cwd), "$PWD"), (home, "$HOME")):
        if folder.strip("/") and "'" not in command:
            command = re.sub(rf"(?<=[\s=:]){re.escape(folder)}/", f"{variable}/", command)
    return command


def _print_finding(check: str, finding: Finding) -> None:
    status = finding.status.upper() if finding.has_failed else finding.status
    start = f"{status:9}{check:11}"
    lines = _wrapped(finding.summary, start, " " * len(start))
    for fact in finding.facts:
        lines += _wrapped(fact, _INDENT, _INDENT + "  ")
    if finding.hint:
        lines += _wrapped(finding.hint, _INDENT + "hint: ", _INDENT + " " * 6)
    lines += [f"{_INDENT}  {command}" for command in finding.commands]  # whole, to be pasted
    click.echo("\n".join(lines))


def _wrapped(text: str, first: str, later: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
