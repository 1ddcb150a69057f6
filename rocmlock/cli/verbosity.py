"""`-q` and `-v`, which every command takes, before or after its name."""

from typing import TypeVar

import click

from rocmlock import urls
from rocmlock.progress import Reporter

Command = TypeVar("Command", bound=click.Command)
_KEY = "rocmlock.verbosity"
_FLAGS = (
    (["-q", "--quiet"], "Show only results, warnings and errors."),
    (["-v", "--verbose"], "Also show each request, file, installer and build log."),
)


def add_flags(command: Command) -> Command:
    """Give both flags to a command and to those under it, and return it."""
    if not any(parameter.name == "quiet" for parameter in command.params):
        command.params += [
            click.Option(names, is_flag=True, expose_value=False, callback=_keep, help=text)
            for names, text in _FLAGS
        ]
    for below in command.commands.values() if isinstance(command, click.Group) else ():
        add_flags(below)
    return command


def _keep(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    if is_given:
        context.meta[_KEY] = -1 if parameter.name == "quiet" else 1


def level(context: click.Context) -> int:
    """Return -1 for -q, 1 for -v, and else 0."""
    return int(context.meta.get(_KEY, 0))


def show_requests(reporter: Reporter) -> None:
    """Relay httpx's note of each request, without any login or query in its address."""
    import logging

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if isinstance(record.args, tuple):
                method, url, _, status, *_ = record.args
                reporter.relay(f"{method} {urls.public(str(url))} {status}", is_detail=True)

    logging.getLogger("httpx").addHandler(Relay())
    logging.getLogger("httpx").setLevel(logging.INFO)
