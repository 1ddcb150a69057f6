"""The Dockerfile lines that install a lock. They name nothing that changes when it is bumped.

They use no heredoc, `COPY --link` or `RUN --network`, which some builders lack.
"""

import re
import shlex
from dataclasses import dataclass, replace

from rocmlock import urls
from rocmlock.errors import UsageError
from rocmlock.project.target import Target

BEGIN = "# rocmlock:begin"
END = "# rocmlock:end"
_CONTEXT = "rocmlock-wheels"
_LOCK = "/opt/rocmlock"
_HASH_OF_LOCK = "$(tr -d '\\r' < pylock.toml | sha256sum | cut -c-64)"


@dataclass(frozen=True, kw_only=True)
class _Edition:
    """The parts of the lines that differ between releases."""

    constraint_variables: tuple[str, ...]
    #: Shell steps that set `id` to the lock's id.
    find_id: tuple[str, ...]
    secret_options: str


_CURRENT = _Edition(
    # PIP_BUILD_CONSTRAINT is left out: while it is set, pip refuses `--no-build-isolation`.
    constraint_variables=("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"),
    # From format 2 on, requirements.txt states the id.
    find_id=(
        "id=$(sed -n 's/^# lock: //p' requirements.txt | cut -c-64)",
        f"id=${{id:-{_HASH_OF_LOCK}}}",
    ),
    # By default only root may read a secret, and the step may run under another USER.
    secret_options="required=true,mode=0444",
)
_FIRST_RELEASE = _Edition(
    constraint_variables=(
        "PIP_CONSTRAINT",
        "UV_CONSTRAINT",
        "PIP_BUILD_CONSTRAINT",
        "UV_BUILD_CONSTRAINT",
    ),
    find_id=(f"id={_HASH_OF_LOCK}",),
    secret_options="required=true",
)


@dataclass(frozen=True, kw_only=True)
class Style:
    installer: str = "pip"
    mirror_url: str | None = None
    netrc: bool = False
    constraints: bool = True
    #: Let the build argument ROCMLOCK_TARGET select the target.
    matrix: bool = False
    #: pip's arguments for the folders that the lines leave out.
    folders: tuple[str, ...] = ()

    def __post_init__(self) -> None:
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


def folder_arguments(target: Target) -> tuple[str, ...]:
    """Return pip's arguments for the folders that a target installs without any group."""
    arguments = []
    for name in sorted({root.name for root in target.requirements if not root.group}):
        source = target.sources.get(name)
        if source and source.layout == "folder" and source.install != "none":
            path = source.label.partition(":")[2]
            if source.install == "editable":
                arguments.append("-e")
            arguments.append(path if path.startswith(".") else f"./{path}")
    return tuple(arguments)


def install_lines(target: str, style: Style) -> list[str]:
    """Return the block for a target, markers included."""
    return _block(target, style, _CURRENT)


def first_release_lines(target: str, style: Style) -> list[str]:
    """Return the block as the first release wrote it, which `--check` still accepts."""
    return _block(target, replace(style, folders=()), _FIRST_RELEASE)


def _block(target: str, style: Style, edition: _Edition) -> list[str]:
    folder = "${ROCMLOCK_TARGET}" if style.matrix else target
    lines = [BEGIN, *_how_to_build(target, style)]
    if style.matrix:
        lines.append(f"ARG ROCMLOCK_TARGET={target}")
    if style.mirror_url:
        lines.append(f"ARG ROCMLOCK_MIRROR_URL={style.mirror_url.rstrip('/')}")
    lines += [f"COPY locks/{folder}/ {_LOCK}/", *_run(style, edition)]
    if style.constraints:
        settings = [f"{name}={_LOCK}/constraints.txt" for name in edition.constraint_variables]
        lines += ("ENV " + " \\\n    ".join(settings)).splitlines()
    if style.folders:
        pip = "python3 -m pip install" if style.installer == "pip" else "uv pip install --system"
        lines.append("# These lines install no folder. Further down, COPY the project and add:")
        lines.append(f"#   RUN {pip} --no-deps {shlex.join(style.folders)}")
    return [*lines, END]


def _how_to_build(target: str, style: Style) -> list[str]:
    options = []
    if style.matrix:
        options.append(f"--build-arg ROCMLOCK_TARGET={target}")
    if style.netrc:
        options.append("--secret id=netrc,src=$HOME/.netrc")
    if not style.mirror_url:
        options.append(f"--build-context {_CONTEXT}=.rocmlock/{target}/wheels")
    fetch = [] if style.mirror_url else [f"#   rocmlock fetch {target}"]
    build = " ".join(["#   docker build", *options, "."])
    return ["# Written by `rocmlock dockerfile`. Build with:", *fetch, build]


def _run(style: Style, edition: _Edition) -> list[str]:
    mounts, wheels = [], ""
    steps = [
        f"cd {_LOCK}",
        # An empty value would not override the image's pip.conf.
        "export PIP_CONSTRAINT=/dev/null UV_CONSTRAINT=/dev/null",
    ]
    if style.mirror_url:
        links = '"${ROCMLOCK_MIRROR_URL%/}/pages/$id.html"'
        steps += edition.find_id
        if style.installer == "pip":
            # pip skips a plain-HTTP host unless told otherwise. The hashes guard the bytes.
            host = '$(echo "$ROCMLOCK_MIRROR_URL" | cut -d/ -f3)'
            steps.append(f'case "$ROCMLOCK_MIRROR_URL" in http://*) \\\n'
                         f"      export PIP_TRUSTED_HOST={host};; esac")  # fmt: skip
    else:
        links = wheels = f"/{_CONTEXT}"
        mounts.append(f"--mount=type=bind,from={_CONTEXT},target={wheels}")
    if style.netrc:
        mounts.append(f"--mount=type=secret,id=netrc,{edition.secret_options}")
        steps.append("export NETRC=/run/secrets/netrc")
    if style.installer == "pip":
        steps.append("export PIP_BREAK_SYSTEM_PACKAGES=1")
        pip, yes, flags = "python3 -m pip", " -y", "--ignore-installed --no-cache-dir"
    else:
        steps.append('export UV_BREAK_SYSTEM_PACKAGES=1 UV_PYTHON="$(command -v python3)"')
        pip, yes, flags = "uv pip", "", "--reinstall --no-cache"
    steps += [
        f"old=$(python3 preflight.py requirements.txt remove.txt {wheels}".rstrip() + ")",
        f'if [ -n "$old" ]; then {pip} uninstall{yes} $old; fi',
        f"{pip} install --require-hashes --no-index --no-deps \\\n"
        f"      {flags} \\\n"
        f"      --find-links {links} -r requirements.txt",
    ]
    return ("RUN " + " \\\n    ".join([*mounts, " \\\n && ".join(steps)])).splitlines()
