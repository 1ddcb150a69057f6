"""The Dockerfile lines that install a lock, in layers or in one step.

They use no heredoc, `COPY --link` or `RUN --network`, which some builders lack.
"""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rocmlock import urls
from rocmlock.errors import UsageError
from rocmlock.image.places import CONSTRAINTS, LOCK, PYTHON, VENV
from rocmlock.lockfile.base_image import LOADED_NAME
from rocmlock.lockfile.interpreter import LAYER, MARK
from rocmlock.logins import without_logins
from rocmlock.project.project import BASE_ARCHIVE, LAYERS, TOOLS
from rocmlock.project.target import Target
from rocmlock.project.templates import env_values

CONTEXT = "rocmlock-wheels"
#: The build argument that the user's FROM takes the locked base image from.
BASE_ARGUMENT = "ROCMLOCK_BASE"
_WHEELS = f"/{CONTEXT}"
_PREFIX_LINK, _SITE_LINK = f"{LOCK}/prefix", f"{LOCK}/site-packages"
_LINKS = "/tmp/rocmlock.html"
#: A locked Python's archive, on its way into the image.
_ARCHIVE = "/tmp/rocmlock-python.tar.gz"
_HASH_OF_LOCK = "$(tr -d '\\r' < pylock.toml | sha256sum | cut -c-64)"
_FIRST_COMMANDS = (
    f"cd {LOCK}",
    # An empty value would not override the image's pip.conf.
    "export PIP_CONSTRAINT=/dev/null UV_CONSTRAINT=/dev/null",
)
# By default only root may read a secret, and the step may run under another USER.
_SECRET = "--mount=type=secret,id=netrc,required=true,mode=0444"
# Bytecode then holds no time and no order that differs from run to run.
_REPRODUCIBLE = "export SOURCE_DATE_EPOCH=0 PYTHONHASHSEED=0 PYTHONDONTWRITEBYTECODE=1"
BEGIN = "# rocmlock:begin"
END = "# rocmlock:end"


@dataclass(frozen=True, kw_only=True)
class Style:
    """The flags of `rocmlock dockerfile`, checked."""

    installer: str = "pip"
    mirror_url: str | None = None
    netrc: bool = False
    constraints: bool = True
    #: Let the build argument ROCMLOCK_TARGET select the target.
    matrix: bool = False
    #: The dependency groups to install as well.
    groups: tuple[str, ...] = ()
    #: pip's arguments for the folders that the lines leave out.
    folders: tuple[str, ...] = ()
    #: The lock's folder has a list of their build tools, as it does from format 3 on.
    lock_lists_tools: bool = True
    #: The lock has a Python of its own, so the image needs none.
    has_python: bool = False
    #: The `env` setting.
    env: Mapping[str, str] = field(default_factory=dict)
    #: The target has a `base-image`.
    has_base: bool = False

    def __post_init__(self) -> None:
        refuse_logins(self.env)
        url = self.mirror_url
        if self.netrc and not url:
            raise UsageError(
                "--netrc is for a mirror that is read over HTTP", hint="add --mirror-url"
            )
        if url and urls.is_web(url) and urls.public(url) != url:
            cause = "--mirror-url holds a login or a query, which would stay in the image"
            raise UsageError(cause, hint="give the plain address, and add --netrc")
        if url is not None and not re.fullmatch(r"https?://[\w.:/%+~\[\]-]+", url, re.A):
            cause = "--mirror-url must be a plain http(s) address"
            raise UsageError(cause, hint="pip cannot sign S3 requests; see `rocmlock mirror serve`")


def refuse_logins(env: Mapping[str, str]) -> None:
    """Raise UsageError if the `env` setting would put a login into an image."""
    for name, value in env.items():
        if without_logins(value) != value:
            cause = f"{name} in `env` holds a login, which would stay in the image"
            raise UsageError(cause, hint="take it out, and pass it when the container starts")


def folder_arguments(target: Target, groups: Collection[str]) -> tuple[str, ...]:
    """Return pip's arguments for the folders that a target installs with these groups."""
    arguments = []
    for name in sorted({r.name for r in target.requirements if not r.group or r.group in groups}):
        source = target.sources.get(name)
        if source and source.layout == "folder" and source.install != "none":
            path = source.label.partition(":")[2]
            if source.install == "editable":
                arguments.append("-e")
            arguments.append(path if path.startswith(".") else f"./{path}")
    return tuple(arguments)


def in_layers(folder: str, style: Style) -> list[str]:
    """Return one COPY and one RUN for each layer. `folder` is the lock's, in the build context."""
    # Modes would follow the checkout's umask. A new parent folder gets this one too, hence the x.
    # The --mirror-url lines do without, because they are for builders that lack BuildKit.
    copy = "COPY" if style.mirror_url else "COPY --chmod=755"
    lines = []
    if style.has_python:
        lines += [f"{copy} {folder}/layer-{LAYER}.txt {LOCK}/", *_install_python(style)]
    lines.append(f"{copy} {folder}/preflight.py {LOCK}/")
    for layer in ("sdk", "torch", "rest", *(f"group-{group}" for group in style.groups)):
        lines += [f"{copy} {folder}/layer-{layer}.txt {LOCK}/", *_install_layer(layer, style)]
    return [*lines, f"{copy} {folder}/ {LOCK}/"]


def _install_python(style: Style) -> list[str]:
    """Return the lines that unpack the locked Python, and put a venv of it first on PATH."""
    # $1 is then the archive's hash, $2 its name, and $3 its path in a mirror.
    mounts, commands = [], [f"set -- $(grep -v '^#' {LOCK}/layer-{LAYER}.txt | tr -d '\\r')"]
    if style.mirror_url:
        archive, address = _ARCHIVE, '"${ROCMLOCK_MIRROR_URL%/}/$3"'
        curl, apt = "curl -fsSL --retry 3", "/usr/lib/apt/apt-helper download-file"
        if style.netrc:
            mounts.append(_SECRET)
            curl += " --netrc-file /run/secrets/netrc"
            apt += " -o Dir::Etc::netrc=/run/secrets/netrc"
        # An image of Debian or Ubuntu that has no Python seldom has curl.
        commands.append(
            f"if command -v curl >/dev/null; \\\n"
            f"      then {curl} -o {archive} {address}; \\\n"
            f"      else {apt} {address} {archive}; fi"
        )
    else:
        archive = f"{_WHEELS}/$2"
        mounts.append(f"--mount=type=bind,from={CONTEXT},source={LAYERS}/{LAYER},target={_WHEELS}")
        hint = "error: the wheel folder lacks $2; run rocmlock fetch"
        commands.append(f'{{ [ -f "{archive}" ] || ! echo "{hint}"; }}')
    commands += [
        f'echo "$1  {archive}" | sha256sum -c',
        f"rm -rf {PYTHON} {VENV} && umask 022",
        f'tar -xzf "{archive}" -C {LOCK} --no-same-owner --no-same-permissions',
        f'echo "$1" > {PYTHON}/{MARK}',
        _REPRODUCIBLE,
        f"{PYTHON}/bin/python3 -m venv {VENV}",
        *([f"rm {archive}"] if style.mirror_url else []),
    ]
    return [*_run(mounts, commands), f"ENV VIRTUAL_ENV={VENV} PATH={VENV}/bin:$PATH"]


def _install_layer(layer: str, style: Style) -> list[str]:
    listing = f"layer-{layer}.txt"
    mounts, commands = [], [*_FIRST_COMMANDS, _REPRODUCIBLE]
    if style.installer == "uv":
        # uv notes times in each package's uv_cache.json, and in its cache when it uninstalls.
        commands.append("export UV_NO_INSTALLER_METADATA=1 UV_NO_CACHE=1")
    if style.netrc:
        mounts.append(_SECRET)
        commands.append("export NETRC=/run/secrets/netrc")
    if style.mirror_url:
        # The mirror's own page is named by the lock's id, which any change would move.
        page = f'python3 preflight.py --links {listing} "$ROCMLOCK_MIRROR_URL"'
        commands.append(f"{page} > {_LINKS}")
        commands += [*_replace(f"--layer {listing}", listing, _LINKS, style), f"rm {_LINKS}"]
    else:
        mounts.append(f"--mount=type=bind,from={CONTEXT},source={LAYERS}/{layer},target={_WHEELS}")
        commands += _replace(f"--layer {listing} {_WHEELS}", listing, _WHEELS, style)
    return _run(mounts, commands)


def in_one_step(folder: str, style: Style) -> list[str]:
    """Return a COPY and a RUN that install a lock of any format."""
    mounts, commands = [], list(_FIRST_COMMANDS)
    preflight = "requirements.txt remove.txt"
    if style.mirror_url:
        links = '"${ROCMLOCK_MIRROR_URL%/}/pages/$id.html"'
        # From format 2 on, requirements.txt states the id.
        commands.append("id=$(sed -n 's/^# lock: //p' requirements.txt | cut -c-64)")
        commands.append(f"id=${{id:-{_HASH_OF_LOCK}}}")
        if style.installer == "pip":
            # pip skips a page on a plain-HTTP host unless told. The hashes guard the bytes.
            host = '$(echo "$ROCMLOCK_MIRROR_URL" | cut -d/ -f3)'
            commands.append(f'case "$ROCMLOCK_MIRROR_URL" in http://*) \\\n'
                            f"      export PIP_TRUSTED_HOST={host};; esac")  # fmt: skip
    else:
        links, preflight = _WHEELS, f"{preflight} {_WHEELS}"
        mounts.append(f"--mount=type=bind,from={CONTEXT},target={_WHEELS}")
    if style.netrc:
        mounts.append(_SECRET)
        commands.append("export NETRC=/run/secrets/netrc")
    commands += _replace(preflight, "requirements.txt", links, style)
    return [f"COPY {folder}/ {LOCK}/", *_run(mounts, commands)]


def _replace(preflight: str, listing: str, links: str, style: Style) -> list[str]:
    """Return the commands that uninstall what is in the way, and install a requirements file."""
    exactly = "install --require-hashes --no-index --no-deps \\\n     "
    if style.installer == "pip":
        export, uninstall = "export PIP_BREAK_SYSTEM_PACKAGES=1", "python3 -m pip uninstall -y"
        install = [
            f"python3 -m pip {exactly} --ignore-installed --no-cache-dir \\\n"
            f"      --find-links {links} -r {listing}"
        ]
    else:
        export = 'export UV_BREAK_SYSTEM_PACKAGES=1 UV_PYTHON="$(command -v python3)"'
        uninstall = "uv pip uninstall"
        # uv installs in parallel, so chance would decide a file that two wheels hold. It is given
        # one at a time instead, in pip's order: from the last name to the first.
        install = [
            f"pins=$(grep -o '^[a-z0-9][^ ]*' {listing} | tac)",
            f'for pin in $pins; do grep -A1 "^$pin " {listing} | \\\n'
            f"      uv pip {exactly} --reinstall --no-cache \\\n"
            f"      --find-links {links} -r - || exit; done",
        ]
    return [
        export,
        f"old=$(python3 preflight.py {preflight})",
        f'if [ -n "$old" ]; then {uninstall} $old; fi',
        *install,
    ]


def _run(mounts: Sequence[str], commands: Sequence[str]) -> list[str]:
    return ("RUN " + " \\\n    ".join([*mounts, " \\\n && ".join(commands)])).splitlines()


def layered_lines(target: str, style: Style) -> list[str]:
    """Return the block for a target, markers included."""
    return _block(target, style, in_layers(_folder(target, style), style))


def one_step_lines(target: str, style: Style) -> list[str]:
    """Return the block for a lock without layers. It installs any later lock too."""
    return _block(target, style, in_one_step(_folder(target, style), style))


def _folder(target: str, style: Style) -> str:
    return "locks/${ROCMLOCK_TARGET}" if style.matrix else f"locks/{target}"


def _block(target: str, style: Style, install: list[str]) -> list[str]:
    lines = [BEGIN, *_how_to_build(target, style)]
    if style.matrix:
        lines.append(f"ARG ROCMLOCK_TARGET={target}")
    if style.mirror_url:
        lines.append(f"ARG ROCMLOCK_MIRROR_URL={style.mirror_url.rstrip('/')}")
    lines += install
    if style.constraints:
        settings = [f"{name}={value}" for name, value in CONSTRAINTS.items()]
        lines += ("ENV " + " \\\n    ".join(settings)).splitlines()
    lines += _set_variables(style.env)
    # The lock's id and its night would make the lines change on every bump.
    lines.append(f'LABEL rocmlock.target="{"${ROCMLOCK_TARGET}" if style.matrix else target}"')
    if style.folders:
        lines.append("# These lines install no folder. Further down, COPY the project and add:")
        lines.append(f"#   RUN {_install_folders(style)}")
    return [*lines, END]


def _set_variables(env: Mapping[str, str]) -> list[str]:
    """Return the lines for the `env` setting. ENV cannot ask Python for a path, so links do."""
    values, lines = env_values(env, _PREFIX_LINK, _SITE_LINK), []
    if values != env:
        ask = "python3 -c 'import sysconfig; print(sysconfig.get_path(\"{}\"))'"
        links = {_PREFIX_LINK: ask.format("data"), _SITE_LINK: ask.format("platlib")}
        lines += _run([], [f'ln -sfn "$({place})" {link}' for link, place in links.items()])
    return lines + [f"ENV {name}={shlex.quote(value)}" for name, value in values.items()]


def _install_folders(style: Style) -> str:
    """Return the rest of a RUN line that builds the folders with their locked tools."""
    if style.installer == "pip":
        command = "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install"
    else:  # --system would skip a venv
        command = 'UV_BREAK_SYSTEM_PACKAGES=1 uv pip install --python "$(command -v python3)"'
    command += f" --no-deps {shlex.join(style.folders)}"
    if not style.mirror_url:
        mount = f"--mount=type=bind,from={CONTEXT},source={LAYERS}/{TOOLS},target={_WHEELS}"
        return f"{mount} {command} --no-index --find-links {_WHEELS}"
    if not style.lock_lists_tools:
        return command
    page = f'python3 {LOCK}/preflight.py --links {LOCK}/layer-{TOOLS}.txt "$ROCMLOCK_MIRROR_URL"'
    login = f"{_SECRET} export NETRC=/run/secrets/netrc && " if style.netrc else ""
    return f"{login}{page} > {_LINKS} && {command} --no-index --find-links {_LINKS}"


def _how_to_build(target: str, style: Style) -> list[str]:
    options = []
    if style.matrix:
        options.append(f"--build-arg ROCMLOCK_TARGET={target}")
    if style.netrc:
        options.append("--secret id=netrc,src=$HOME/.netrc")
    if not style.mirror_url:
        options.append(f"--build-context {CONTEXT}=.rocmlock/{target}/wheels")
    first = [f"rocmlock fetch {target}"] if style.has_base or not style.mirror_url else []
    last = []
    if style.has_base:
        # The tag comes from the committed lock, so that an old base.tar cannot be taken for it.
        first.append(f"docker load -i .rocmlock/{target}/{BASE_ARCHIVE}")
        first.append(f"base=$(grep -o '{LOADED_NAME}:[0-9a-f]*' locks/{target}/pylock.toml)")
        options.append(f"--build-arg {BASE_ARGUMENT}=$base")
        last.append(f"# This file must start with `ARG {BASE_ARGUMENT}`, and this stage with")
        last.append(f"# `FROM ${BASE_ARGUMENT}`.")
    commands = [*first, " ".join(["docker build", *options, "."])]
    header = "# Written by `rocmlock dockerfile`. Build with:"
    return [header, *(f"#   {command}" for command in commands), *last]
