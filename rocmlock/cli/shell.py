"""Set up a shell: `completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion_(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    For bash, add `eval "$(rocmlock completion bash)"` to ~/.bashrc.
    """
    root = context.find_root().command
    click.echo(_SHELLS[shell](root, {}, "rocmlock", "_ROCMLOCK_COMPLETE").source())
