import click

from rocmlock.cli import options
from rocmlock.cli.output import print_json
from rocmlock.operations.sbom import sbom


@click.command("sbom")
@options.target
@click.option(
    "--group",
    "groups",
    metavar="NAME",
    multiple=True,
    help="Include this dependency group.  [default: none, as in an image]",
)
@options.offline
@options.mirror
def command(target: str | None, groups: tuple[str, ...], offline: bool, mirror: str | None) -> None:
    """Print a lock's bill of materials as CycloneDX JSON."""
    app = options.open_app(mirror, offline)
    chosen = app.image_target(target)
    print_json(sbom(app.project(), chosen, options.locked_groups(chosen, groups), app.locked_files))
