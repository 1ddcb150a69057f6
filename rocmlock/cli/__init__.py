"""The command line. Data goes to stdout and progress to stderr."""

import gc
import importlib
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from rocmlock.cli import verbosity
from rocmlock.cli.terminal import explain_os_error, show_error
from rocmlock.errors import Error, UsageError, suggest
from rocmlock.logins import without_secrets

#: Each group of `--help`: its heading, its module, and its commands. There, the command `lock` is
#: the function `lock_`. A module is imported only when one of its commands is run.
_GROUPS = (
    ("Lock a project", "locking", ("init", "lock", "add", "remove", "list", "why")),
    ("Work in its environment", "environments", ("sync", "run")),
    ("Check a machine", "doctor", ("doctor",)),
    ("Build an image", "images", ("dockerfile", "fetch", "image")),
    (
        "Follow the nightlies",
        "nightlies",
        ("status", "nights", "diff", "history", "rollback", "bisect"),
    ),
    ("Keep and carry the wheels", "mirrors", ("mirror", "bundle")),
    ("Audit", "audit", ("sbom", "inspect")),
    ("Set up a shell", "shell", ("completion",)),
)
_MODULES = {name: module for _, module, names in _GROUPS for name in names}
_COMMANDS = list(_MODULES)
#: What does the job here, by the words that other tools have for it.
_INSTEAD = {
    "install": "`rocmlock sync` installs the lock, and `rocmlock add NAME` adds to it",
    "update upgrade bump": "use `rocmlock lock --upgrade`, or `rocmlock lock --night latest`",
    "tree show freeze ls": "`rocmlock list` shows the lock, and `rocmlock why NAME` the paths",
    "uninstall rm": "use `rocmlock remove NAME`",
    "compile resolve": "use `rocmlock lock`",
    "shell activate exec": "use `rocmlock run -- bash`",
    "venv env": "`rocmlock sync` makes the environment, and prints its folder",
    "export": "`rocmlock lock` writes locks/TARGET/requirements.txt and pylock.toml",
    "download": "use `rocmlock fetch`",
    "build push": "use `rocmlock image`, or `rocmlock dockerfile` with your own builder",
    "check": "use `rocmlock lock --check`, `rocmlock sync --check` or `rocmlock doctor`",
    "clean prune gc": "use `rocmlock mirror gc`",
    "help": "see `rocmlock --help`",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            return _command(cmd_name)
        if ctx.resilient_parsing:
            return None
        known = (hint for words, hint in _INSTEAD.items() if cmd_name.lower() in words.split())
        hint = next(known, None) or suggest(cmd_name, _COMMANDS, "see `rocmlock --help`")
        raise UsageError(f"no command `{cmd_name}`", hint=hint)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        formatter.write("\nCommands:")
        for heading, _, names in _GROUPS:
            formatter.write(f"\n {heading}\n")
            for name in names:
                summary = _command(name).get_short_help_str(formatter.width - width - 4)
                formatter.write(f"  {name:{width}}  {summary}\n")


def _command(name: str) -> click.Command:
    module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    command: click.Command = getattr(module, f"{name}_")
    return verbosity.add_flags(command)


@verbosity.add_flags
@click.group("rocmlock", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rocmlock")
def group() -> None:
    """Lock a ROCm project by hash, and mirror its wheels to outlast upstream's pruning.

    Start with `rocmlock init`, then `rocmlock lock`.
    """


def main() -> NoReturn:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = group.main(prog_name="rocmlock", standalone_mode=False) or 0
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as usage:
        usage.show()
        status = usage.exit_code
    except click.UsageError as usage:
        path = usage.ctx.command_path if usage.ctx else "rocmlock"
        status = show_error(Error(usage.format_message(), hint=f"see `{path} --help`"), 2)
    except Error as error:
        status = show_error(error, error.exit_code)
    except OSError as failure:
        status = show_error(explain_os_error(failure), 1)
    except (click.Abort, KeyboardInterrupt):
        status = show_error(Error("interrupted", hint="run the command again to carry on"), 130)
    except Exception:
        import traceback

        sys.stderr.write(without_secrets(traceback.format_exc()))
        status = 1
    with suppress(OSError):  # an error has been shown already
        sys.stdout.flush()
    sys.stderr.flush()
    # All is cleaned up by now. A normal exit would wait for threads that are stuck in a read.
    os._exit(status)
