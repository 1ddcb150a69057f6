"""The key under which the mirror keeps a build. A source is built again only if it changes.

It covers the source archive and subdirectory, the tools, the variables, the backend's settings, the
GPUs, the network and the way of repacking. By its `Scope` it also covers the Python, the platform,
the entry's `toolchain` and `provided` packages, and the ROCm version. Released locks store their
keys, so what an existing kind of build hashes must stay.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rocmlock.build import repack
from rocmlock.build.checkout import commit_of
from rocmlock.index.source import Source
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.project.target import Target
from rocmlock.wheel.artifact import Artifact


@dataclass(frozen=True, kw_only=True)
class SourceArchive:
    """An sdist, an archive by address, or the archive of a git revision."""

    file: Artifact
    #: The build requirements that its pyproject.toml declares.
    requires: Sequence[str]
    #: The repository or address that it came from. None for an sdist from an index.
    direct: Source | None = None

    @property
    def subdirectory(self) -> str:
        return self.direct.subdirectory if self.direct else ""

    @property
    def is_git(self) -> bool:
        return self.direct is not None and self.direct.layout == "git"


class Scope(Enum):
    """Which targets a wheel can serve, and so how much of the target its key covers."""

    ANY = auto()
    #: Those with the same Python and platform.
    MACHINE = auto()
    #: Those that also have the same ROCm or CUDA version. A build against torch needs no such
    #: scope, because torch's hash is in its key.
    ROCM = auto()


def build_inputs(
    target: Target, source: SourceArchive, tools: Sequence[Artifact], scope: Scope
) -> BuildInputs:
    """Return the inputs of a build, with their key."""
    name, entry = source.file.name, target.builds.get(source.file.name)
    env: dict[str, str] = {}
    archs: tuple[str, ...] = ()
    machine: list[object] = [target.python_version.release[:2], str(target.platform), None, {}]
    if entry:
        env, archs = entry.recorded_env, entry.archs if entry.is_native else ()
        provided = {root.name: str(target.provided.get(root.name)) for root in entry.requires}
        machine[2:] = entry.toolchain, provided
    elif target.accelerator.is_always_built(name):
        env, archs = target.accelerator.build_settings(target.index)
    if target.is_free_threaded:
        machine.append("t")
    if scope is Scope.ROCM:
        machine.append(target.accelerator.runtime)
    # A git archive's hash covers the commit's submodules, and its name the commit.
    files = [[file.filename, file.sha256] for file in (source.file, *tools)]
    keyed = [repack.RECIPE, files, env, archs, [] if scope is Scope.ANY else machine]
    if source.subdirectory:
        keyed.append(source.subdirectory)
    if settings := target.config_settings(name):
        keyed.append({"config-settings": settings})
    if network := bool(entry and entry.network):
        keyed.append("network")
    return BuildInputs(
        key=hashlib.sha256(json.dumps(keyed, sort_keys=True).encode()).hexdigest(),
        source=source.file,
        tools=tuple(tools),
        env=env,
        archs=archs,
        network=network,
        commit=commit_of(source.file.filename) if source.is_git else None,
        origin=source.direct.label if source.direct and not (entry and entry.git) else None,
    )


def what_changed(inputs: BuildInputs, old: BuildInputs | None, core: str) -> str:
    """Say why the last build no longer serves."""
    if old is None or old.key == inputs.key:
        return "the mirror has no build of it for these inputs"
    before = {tool.sha256 for tool in old.tools}
    moved = [tool for tool in inputs.tools if tool.sha256 not in before]
    moved.sort(key=lambda tool: tool.name != core)
    changes = [f"{tool.name} is now {tool.version}" for tool in moved[:1]]
    for part in ("source", "env", "archs", "network"):
        if getattr(old, part) != getattr(inputs, part):
            changes.append(f"its {part} changed")
    return (
        "; ".join(changes) or "its ROCm, Python, platform, `provided` packages or toolchain changed"
    )
