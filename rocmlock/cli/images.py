"""Build an image: `dockerfile`, `fetch` and `image`."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rocmlock.cli import options
from rocmlock.cli.app import App
from rocmlock.cli.output import shown
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import UsageError
from rocmlock.image.files import ignores_work_folder, is_from_locked_base
from rocmlock.image.lines import BASE_ARGUMENT, Style, folder_arguments
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.operations import dockerfile
from rocmlock.operations.base_archive import fetch_base
from rocmlock.progress import format_size, plural
from rocmlock.project.image_reference import Reference
from rocmlock.project.project import WORK

if TYPE_CHECKING:
    from rocmlock.image.destinations import Destination


@click.command("dockerfile")
@options.target
@click.option(
    "--matrix", is_flag=True, help="Let the build argument ROCMLOCK_TARGET select the target."
)
@click.option(
    "--group", "groups", multiple=True, metavar="NAME", help="Also install this dependency group."
)
@click.option("--mirror-url", metavar="URL", help="Install from a web mirror, with no mount.")
@click.option("--netrc", is_flag=True, help="Log in to --mirror-url with the build secret `netrc`.")
@click.option(
    "--installer",
    type=click.Choice(["pip", "uv"]),
    default="pip",
    show_default=True,
    help="What installs the wheels in the image.",
)
@click.option("--no-constraints", is_flag=True, help="Leave later install steps unconstrained.")
@click.option(
    "--update",
    "file",
    type=options.existing_file,
    help="Keep the lines in this file, between its markers.",
)
@click.option("--check", is_flag=True, help="With --update: only fail if the file is out of date.")
def dockerfile_(
    target: str | None,
    matrix: bool,
    groups: tuple[str, ...],
    mirror_url: str | None,
    netrc: bool,
    installer: str,
    no_constraints: bool,
    file: Path | None,
    check: bool,
) -> None:
    """Print the Dockerfile lines that install a lock."""
    if check and not file:
        raise click.UsageError("--check needs --update FILE")
    app = options.open_app()
    project = app.project
    in_matrix = project.image_targets if matrix else []
    chosen = in_matrix[0] if in_matrix and not target else app.image_target(target)
    for each in in_matrix or [chosen]:
        groups = options.locked_groups(each, groups)
        if each.env != chosen.env:
            cause = f"{each.name} and {chosen.name} differ in `env`, and cannot share these lines"
            raise UsageError(cause, hint="give them the same `env`, or leave out --matrix")
        if bool(each.interpreter) != bool(chosen.interpreter):
            cause = f"only one of {each.name} and {chosen.name} has `interpreter`"
            raise UsageError(cause, hint="give it to both, or leave out --matrix")
    style = Style(
        installer=installer,
        mirror_url=mirror_url,
        netrc=netrc,
        constraints=not no_constraints,
        matrix=matrix,
        groups=groups,
        has_python=bool(chosen.interpreter),
        env=chosen.env,
        folders=folder_arguments(chosen, groups),
        has_base=chosen.base_image is not None,
    )
    lines = dockerfile.install_lines(project, chosen.name, style)
    if not file:
        click.echo("\n".join(lines))
    elif check:
        dockerfile.check(file, app.cwd, lines)
        app.reporter.say(f"{file} is up to date")
    else:
        changed = dockerfile.update(file, app.cwd, lines)
        app.reporter.say(f"updated {file}" if changed else f"{file} is up to date")
    if file and style.has_base and not is_from_locked_base(file.read_bytes()):
        app.reporter.warn(
            f"{file} does not use the locked base image; start it with "
            f"`ARG {BASE_ARGUMENT}` and `FROM ${BASE_ARGUMENT}`"
        )
    if not ignores_work_folder(project.root):
        app.reporter.warn(
            f"`COPY . .` would put every wheel in the image; add the line {WORK} to .dockerignore"
        )


@click.command("fetch")
@options.targets
@options.frozen
@options.offline
@options.mirror
def fetch_(targets: tuple[str, ...], frozen: bool, offline: bool, mirror: str | None) -> None:
    """Fill the wheel folders for a Docker build.

    Prints each folder. Wheels come from the mirror, else from upstream. With `base-image`, it
    also writes that image to base.tar, beside the folder.
    """
    app = options.open_app(mirror, offline, is_frozen=frozen)
    project, syncer = app.project, app.syncer()
    for target in project.select(targets):
        lock = app.lock_of(target)
        wheels = syncer.fetch(lock, project.work_folder(target))
        if written := fetch_base(lock, project.work_folder(target), app.store):
            app.reporter.say(f"wrote {shown(written)}, for `docker load`")
        app.store.renew_claim(lock, project.name, wheels)
        click.echo(shown(wheels.path))


@click.command("image")
@options.target
@click.option("--push", metavar="REF", help="Push it, as in ghcr.io/team/app:nightly.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write one archive, for docker load, buildah, skopeo or apptainer.",
)
@click.option(
    "--group", "groups", multiple=True, metavar="NAME", help="Also install this dependency group."
)
@click.option(
    "--compile-bytecode/--no-compile-bytecode",
    default=True,
    help="Whether it holds bytecode, which makes imports quick.  [default: it does]",
)
@options.offline
@options.mirror
def image_(
    target: str | None,
    push: str | None,
    output: Path | None,
    groups: tuple[str, ...],
    compile_bytecode: bool,
    offline: bool,
    mirror: str | None,
) -> None:
    """Make a container image of a lock, without Docker.

    It needs the `base-image` setting. Prints the image's digest.
    """
    if bool(push) == bool(output):
        raise click.UsageError("choose --push REF or --output FILE")
    app = options.open_app(mirror, offline)
    chosen = app.image_target(target)
    lock, groups = app.lock_of(chosen), options.locked_groups(chosen, groups)
    destination, name = _archive(app, output, lock) if output else _registry(app, push or "")
    image = app.image_maker(chosen, lock, groups, with_bytecode=compile_bytecode).make(destination)
    app.store.renew_claim(lock, app.project.name, WheelFolder(app.project.work_folder(chosen)))
    size = format_size(sum(layer.size for layer in image.layers))
    done = f"wrote {output}, which loads as {name}" if output else f"pushed {name}"
    app.reporter.say(f"{done} ({plural(len(image.layers), 'layer')}, {size})")
    if folders := folder_arguments(chosen, groups):
        command = f"pip install --no-index --no-deps {shlex.join(folders)}"
        steps = f"FROM it, COPY the project to a WORKDIR, and `RUN {command}`"
        app.reporter.say(f"it holds no folder: {steps}")
    click.echo(image.digest)


def _registry(app: App, text: str) -> tuple["Destination", str]:
    reference = Reference.parse(text, "--push")
    if reference.digest:
        raise UsageError(
            "--push takes a tag, since the digest follows from the image", hint="leave out `@…`"
        )
    return app.endpoints.registry(reference), str(reference)


def _archive(app: App, path: Path, lock: Lock) -> tuple["Destination", str]:
    from rocmlock.image.destinations import Archive  # slow to import, and `fetch` needs none

    words = "-".join(re.findall("[a-z0-9.]*[a-z0-9]", lock.target.lower()))
    name = f"localhost/{re.sub('[.-]{2,}', '-', words)}:{formats.id_of(lock)[:8]}"
    archive = Archive(path, name, app.reporter)
    archive.require_writable()
    return archive, name
