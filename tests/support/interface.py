"""What a `rocmlock` offers, found through its command line: flags, settings and JSON keys."""

import json
import re

from tests.support.releases import NEW_NIGHT, OLD_NIGHT
from tests.support.user import flip_byte


def offered(user, command):
    """The subcommands, flags and flag choices in a command's help, each as its full command line."""
    text = user(*command.split(), "--help").stdout
    options, _, subcommands = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    words = re.findall(r"^  (\S+)", subcommands, re.M)
    for spelling in re.findall(r"^  (-\S+(?: \S+)*)", options, re.M):
        flags = re.findall(r"(?<![\w-])--?[\w-]+", spelling)
        choices = re.findall(r"[\[|](\w+)(?=[\w|]*\])", spelling)
        words += flags + [f"{flags[-1]}={choice}" for choice in choices]
    return {f"{command} {word}".strip() for word in words}


def command_lines(user, command=""):
    """All that `offered` finds, from the top command down."""
    lines = offered(user, command)
    commands = [line for line in lines if not line.split()[-1].startswith("-")]
    return lines.union(*(command_lines(user, command) for command in commands))


def accepted_settings(user):
    """The keys of each table, as the hint for an unknown key lists them."""
    unknown, keys = {"zzzz": "1"}, set()
    for table in ("", "target", "build"):
        error = user.settings(**{table: [unknown]} if table else unknown).fails("lock", status=2)
        listed = error.partition("choose from ")[2]
        keys |= {f"{table}.{key}".lstrip(".") for key in re.findall(r"[\w-]+", listed)}
    return keys


def key_paths(value, path):
    """Every key at any depth, as in `status.targets[].night`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")


def json_keys(user, commands):
    """The keys that each of these commands prints, from the end of the scene `team` on.

    The state is such that no list of objects is empty.
    """
    keys = set()

    def ask(command, *arguments):
        if f"{command} --json" in commands:
            keys.update(key_paths(user.json(*command.split(), *arguments), command))

    ask("inspect", user.mirrored(f"torch-*{OLD_NIGHT}*"))
    ask("lock", "--night", "latest")
    for command in ("diff", "status", "nights", "history", "mirror list"):
        ask(command)
    ask("mirror gc", "--keep-days", "0")
    judge = "--", "python", "-c", f"import torch; exit('{NEW_NIGHT}' in torch.__version__)"
    done = user("bisect", "--json", "--good", OLD_NIGHT, "--bad", NEW_NIGHT, *judge)
    keys.update(key_paths(json.loads(done.stdout), "bisect"))
    ask("add", "backend"), ask("remove", "backend")
    ask("lock", "--night", OLD_NIGHT), ask("rollback")
    flip_byte(user.mirrored("numpy-*"))
    ask("mirror verify")
    return keys
