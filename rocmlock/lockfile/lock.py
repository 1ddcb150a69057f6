"""A lock as a value, whatever its format on disk."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any

import msgspec

from rocmlock import urls
from rocmlock.project.target import BuildEntry, RootRequirement, Target
from rocmlock.rocm.gpu_code.evidence import Verdict
from rocmlock.wheel.artifact import Artifact, Name, Sha256, VersionText

#: The version of a provided package for which none was given.
ANY = "any"
TargetName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][\w.+-]*\Z")]


class _Value(msgspec.Struct, frozen=True, omit_defaults=True, rename="kebab"):
    pass


class LockInputs(_Value, frozen=True, kw_only=True):
    """The settings that a lock was made from, normalised. It is current while they stand."""

    rocm: Annotated[str, msgspec.Meta(pattern=r"\A\d+(\.\d+)+\Z")]
    archs: tuple[str, ...]
    python: Annotated[str, msgspec.Meta(pattern=r"\A3\.\d+(\.\d+)?\Z")]
    platform: Annotated[str, msgspec.Meta(pattern=r"\Amanylinux_2_\d+_\w+\Z")]
    index: str | None = None
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    exclude: tuple[Name, ...] = ()
    sources: dict[Name, str] = {}
    provided: dict[Name, Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9.+!]+\Z")]] = {}
    allow_missing_arch: tuple[Name, ...] = ()
    all_devices: bool = False
    builds: dict[Name, dict[str, Any]] = {}

    @classmethod
    def of(cls, target: Target) -> "LockInputs":
        return cls(
            rocm=target.rocm,
            archs=target.archs,
            python=target.python,
            platform=target.platform,
            index=target.index.label if target.index else None,
            requirements=_normalised(target.requirements),
            constraints=_normalised(target.constraints),
            overrides=_normalised(target.overrides),
            exclude=tuple(sorted(target.exclude)),
            sources={name: target.sources[name].label for name in sorted(target.sources)},
            provided={name: str(target.provided[name] or ANY) for name in sorted(target.provided)},
            allow_missing_arch=tuple(sorted(target.allow_missing_arch)),
            all_devices=target.all_devices,
            builds={name: normalised_entry(target.builds[name]) for name in sorted(target.builds)},
        )

    def differences(self, other: "LockInputs") -> list[str]:
        """Return the names of the settings that differ."""
        fields = msgspec.structs.fields(self)
        return [f.encode_name for f in fields if getattr(self, f.name) != getattr(other, f.name)]

    @property
    def provided_pins(self) -> dict[str, str]:
        """The provided packages whose version is known."""
        return {name: version for name, version in self.provided.items() if version != ANY}


def _normalised(roots: Iterable[RootRequirement]) -> tuple[str, ...]:
    def spell(root: RootRequirement) -> str:
        extras = ",".join(sorted(extra.lower() for extra in root.requirement.extras))
        return f"{root.name}{f'[{extras}]' if extras else ''}{root.requirement.specifier}"

    return tuple(sorted(set(map(spell, roots))))


def normalised_entry(entry: BuildEntry) -> dict[str, Any]:
    """Return a [[build]] entry as a lock records it, without logins or absolute paths."""
    git = entry.git
    if git and urls.is_web(git):
        git = urls.public(git)
    elif git and git.startswith(("/", "file:")):
        git = f"local:{urls.last_part(git.rstrip('/'))}"
    keys = {
        "git": git,
        "rev": entry.rev,
        "requires": list(_normalised(entry.requires)),
        "env": dict(sorted(entry.env.items())),
        "archs": list(entry.archs),
        "toolchain": entry.toolchain,
    }
    return {key: value for key, value in keys.items() if value}


class BuildInputs(_Value, frozen=True, kw_only=True):
    """What a wheel was built from."""

    #: The hash of all that decides the result. The mirror maps it to the wheel.
    key: Sha256
    source: Artifact
    tools: tuple[Artifact, ...] = ()
    env: dict[str, str] = {}
    #: The GPUs that it was built for; for `rocm`, those that `device-all` was narrowed to.
    archs: tuple[str, ...] = ()
    commit: str | None = None
    #: These two describe the machine that compiled it. They are not part of the key.
    compiler: str | None = None
    glibc: str | None = None


class Package(_Value, frozen=True, kw_only=True):
    """One locked wheel."""

    file: Artifact
    #: It is part of the ROCm stack, and moves with the nights.
    rocm: bool = False
    #: The user named it.
    direct: bool = False
    dependencies: tuple[Name, ...] = ()
    #: Whether it has code for each of the target's GPUs.
    archs: dict[str, Verdict] = {}
    build: BuildInputs | None = None
    #: The Triton that this generated wheel stands for.
    alias_of: Name | None = None
    #: For a wheel compiled elsewhere, the torch that it was first locked with.
    torch: VersionText | None = None

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def upstream_file(self) -> Artifact:
        """The source archive of a wheel that was built, or else the wheel."""
        return self.build.source if self.build else self.file


class Lock(_Value, frozen=True, kw_only=True):
    """The exact wheels of one target.

    Everything in a lock's files is a field here. Nothing is derived from the tables in `rocm/` at
    the time of writing, because those change between releases and a lock's text must not.
    """

    format: int
    target: TargetName
    inputs: LockInputs
    packages: tuple[Package, ...]
    night: date | None = None
    #: Packages that a later install must not replace.
    pinned: tuple[Name, ...] = ()
    #: Packages that a later install must not add.
    barred: tuple[Name, ...] = ()
    #: Packages to uninstall from an image first.
    remove: tuple[Name, ...] = ()

    def package(self, name: str) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)

    @property
    def wheels(self) -> list[Artifact]:
        return [package.file for package in self.packages]

    @property
    def files(self) -> list[Artifact]:
        """Everything that the mirror holds for this lock: the wheels and their build inputs."""
        builds = [package.build for package in self.packages if package.build]
        inputs = [file for build in builds for file in (build.source, *build.tools)]
        return list({(f.sha256, f.filename, f.source): f for f in inputs + self.wheels}.values())
