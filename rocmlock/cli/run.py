import os
import signal
from typing import Any

import click

from rocmlock.cli import options
from rocmlock.cli.sync import synced
from rocmlock.errors import Error


@click.command("run", cls=options.WithCommand)
@options.target
@options.environment
@options.offline
@options.mirror
def command(
    target: str | None, command: list[str], offline: bool, mirror: str | None, **flags: Any
) -> None:
    """Sync, then run a command in the environment."""
    app = options.open_app(mirror, offline)
    environment, lock = synced(app, target, always_claim=False, **flags)
    environment.require_visible(lock, app.environ)
    app.close()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    try:
        os.execvpe(command[0], command, environment.activated(app.environ))
    except OSError as failure:
        cause = f"cannot run {command[0]}: {failure.strerror}"
        raise Error(cause, hint="check the command after `--`") from None
