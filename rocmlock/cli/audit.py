"""Audit: `sbom` and `inspect`."""

from pathlib import Path

import click

from rocmlock.accelerators.gpu_code.evidence import Library, archs_in, verdict
from rocmlock.cli import options
from rocmlock.cli.output import print_json, print_wrapped
from rocmlock.operations.audit import inspect, sbom
from rocmlock.project.values import archs as parse_archs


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
def sbom_(target: str | None, groups: tuple[str, ...], offline: bool, mirror: str | None) -> None:
    """Print a lock's bill of materials as CycloneDX JSON."""
    app = options.open_app(mirror, offline)
    chosen = app.shipped_target(target)
    print_json(sbom(app.project, chosen, options.locked_groups(chosen, groups), app.store))


@click.command("inspect")
@click.argument("wheel", type=options.existing_file)
@click.option("--arch", metavar="GPU", multiple=True, help="Give a verdict for this GPU too.")
@options.as_json
def inspect_(wheel: Path, arch: tuple[str, ...], as_json: bool) -> None:
    """Show which GPUs a wheel has code for."""
    asked = [one for text in arch for one in parse_archs(text, "--arch")]
    libraries = inspect(wheel)
    archs = archs_in(libraries)
    verdicts = {one: verdict(libraries, one) for one in archs + asked}
    if as_json:
        rows = [{key: getattr(one, key) for key in Library.__struct_fields__} for one in libraries]
        for row, library in zip(rows, libraries, strict=True):
            row["archs"] = sorted(library.archs)
        print_json(
            {"wheel": wheel.name, "archs": sorted(archs), "verdicts": verdicts, "libraries": rows}
        )
        return
    for library in libraries:
        print_wrapped(library.path)
        print_wrapped(_describe(library), "  ")
    if not libraries:
        click.echo("unknown: it has no GPU code")
    for word in ("verified", "partial", "missing", "unknown"):
        if found := [one for one in verdicts if verdicts[one] == word]:
            print_wrapped(f"{word}: {' '.join(found)}")


def _describe(library: Library) -> str:
    if library.problem:
        return f"unknown: {library.problem}"
    if library.split:
        return "its code is in device wheels"
    return " ".join(library.archs) or "empty"
