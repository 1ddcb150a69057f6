import click

from rocmlock.cli import changes, options
from rocmlock.operations.diff import diff


@click.command("diff")
@click.argument("ref", metavar="[GIT-REF]", default="HEAD")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@options.as_json
def command(ref: str, markdown: bool, as_json: bool) -> None:
    """Show how the locks differ from those at a git ref (HEAD).

    A..B and A...B compare two commits, as `git diff` does.
    """
    if markdown and as_json:
        raise click.UsageError("choose --markdown or --json")
    diffs = diff(options.open_app().project(), ref)
    if as_json:
        changes.print_changes_json(diffs)
    elif markdown:
        changes.print_markdown(diffs)
    else:
        changes.print_changes(diffs)
