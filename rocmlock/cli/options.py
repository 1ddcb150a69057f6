"""Flags and arguments that mean the same on every command."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import click

from rocmlock.accelerators.stamps import parse_night
from rocmlock.cli import verbosity
from rocmlock.cli.app import App
from rocmlock.cli.terminal import Terminal
from rocmlock.errors import Error, UsageError, suggest
from rocmlock.project.target import Target
from rocmlock.project.values import package_name

Command = TypeVar("Command", bound=Callable[..., Any])


def open_app(
    mirror: str | None = None,
    offline: bool = False,
    *,
    is_dry_run: bool = False,
    is_frozen: bool = False,
) -> App:
    """Return an App that closes when the command ends, however that happens."""
    context = click.get_current_context()
    terminal = Terminal(verbosity.level(context))
    if verbosity.level(context) > 0:
        verbosity.show_requests(terminal)
    app = App(terminal, mirror, offline, is_dry_run=is_dry_run, is_frozen=is_frozen)
    context.call_on_close(terminal.close)
    context.call_on_close(app.close)
    return app


def _complete_target(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    with suppress(Error):
        return [t.name for t in App(Terminal()).project.targets if t.name.startswith(start)]
    return []


targets = click.argument(
    "targets", metavar="[TARGET]...", nargs=-1, shell_complete=_complete_target
)
target = click.argument("target", required=False, shell_complete=_complete_target)
mirror = click.option(
    "--mirror", metavar="LOCATION", help="A folder, s3://bucket/prefix or http(s) address."
)
offline = click.option("--offline", is_flag=True, help="Use the mirror and no index.")
frozen = click.option(
    "--frozen", is_flag=True, help="Use the lock as it is, whatever the settings now say."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)


def environment(command: Command) -> Command:
    """Add the flags that `sync` and `run` share."""
    for option in (
        click.option("--no-groups", is_flag=True, help="Install no dependency group."),
        click.option(
            "--group",
            "groups",
            metavar="NAME",
            multiple=True,
            help="Install only this dependency group.  [default: all]",
        ),
        click.option(
            "--prune/--no-prune",
            default=None,
            help="Remove or keep unlocked packages, whatever the `prune` setting says.",
        ),
        click.option(
            "--compile-bytecode/--no-compile-bytecode",
            envvar="UV_COMPILE_BYTECODE",
            help="Compile the Python files now, and not at their first import.",
        ),
        click.option("--reinstall", is_flag=True, help="Install every package afresh."),
        click.option(
            "--installer",
            type=click.Choice(["uv", "pip"]),
            default="uv",
            show_default=True,
            help="What installs the wheels.",
        ),
        click.option(
            "--venv",
            type=click.Path(file_okay=False, path_type=Path),
            help="The environment.  [default: the `venv` key, or .rocmlock/TARGET/venv]",
        ),
    ):
        command = option(command)
    return command


def night(context: click.Context, parameter: click.Parameter, text: str | None) -> date | None:
    """Parse a date option. `latest` is `date.max`."""
    if text is None:
        return None
    if found := date.max if text.lower() == "latest" else parse_night(text):
        return found
    raise click.BadParameter(f"`{text}` is not `latest` or a date like 2024-11-13 or 20241113")


class WithCommand(click.Command):
    """A command whose arguments end in `-- COMMAND`, which it gets as `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if not args[cut + 1 :] and not {"-h", "--help"} & {*args} and not ctx.resilient_parsing:
            raise click.UsageError("give the command to run after `--`", ctx)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = args[cut + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


def locked_groups(target: Target, words: Sequence[str]) -> tuple[str, ...]:
    """Return the groups that `--group` names, in a fixed order. The target must have them."""
    names = sorted({package_name(word, "--group") for word in words})
    for name in names:
        if name not in target.groups:
            hint = suggest(name, target.groups) if target.groups else "add it to the `groups` key"
            raise UsageError(f"{target.name} has no locked group `{name}`", hint=hint)
    return tuple(names)
