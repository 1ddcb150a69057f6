"""What `add` and `remove` share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from rocmlock import disk
from rocmlock.cli.app import App
from rocmlock.errors import Error
from rocmlock.operations.edit import entry_reader, saved_unless_failed
from rocmlock.project.document import find_settings
from rocmlock.project.editor import Editor, EntryReader
from rocmlock.project.project import WORK
from rocmlock.project.values import package_name


def _group_name(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return None if text is None else package_name(text, "--group")


group = click.option(
    "--group", metavar="NAME", callback=_group_name, help="Edit this dependency group."
)
build = click.option(
    "--build", is_flag=True, help="Compile the native [[build]] entries that need it."
)


@contextmanager
def open_editor(app: App) -> Iterator[tuple[Editor, EntryReader]]:
    """Yield an editor, and keep other edits waiting. `app.project()` must wait for `saved`."""
    root = find_settings(app.cwd).path.parent
    app.reporter.hold_warnings()
    with disk.taking_turns(root / WORK / "editing", app.reporter):
        reader = entry_reader(root)
        yield Editor(find_settings(app.cwd), reader), reader


@contextmanager
def saved(app: App, editor: Editor, reader: EntryReader) -> Iterator[None]:
    """Save an edit while it is locked, and tell the user what became of it."""
    try:
        with saved_unless_failed(editor, reader.root, app.project, app.reporter):
            yield
    except Error as error:
        error.facts = (*error.facts, "the edit was undone")
        # `lock` would not see the edit, so a flag that the hint gives it belongs on this command.
        name = click.get_current_context().command.name
        flags = "--build|--upgrade-package" if name == "add" else "--build"
        with_lock = re.compile(rf"`rocmlock lock (?:\w[^\s`]* )*(?={flags})")
        instead = f"`rocmlock {name} … "
        error.hint = with_lock.sub(instead, error.hint)
        error.facts = tuple(with_lock.sub(instead, fact) for fact in error.facts)
        raise
    for line in editor.log:
        app.reporter.say(line)
