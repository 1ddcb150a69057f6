"""A lock as a value."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any

import msgspec

from rocmlock import urls
from rocmlock.rocm.stamps import night_of
from rocmlock.target import BuildEntry, Target, Wanted
from rocmlock.wheel.evidence import Verdict
from rocmlock.wheel.files import Artifact, Name, Sha256, VersionText

#: The version of a provided package for which none was given.
ANY = "any"
TargetName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][\w.+-]*\Z")]


class _Value(msgspec.Struct, frozen=True, omit_defaults=True, rename="kebab"):
    pass


class Asked(_Value, frozen=True, kw_only=True):
    """The settings that a lock answers, in one spelling. The lock is current while they stand."""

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
    def of(cls, target: Target) -> "Asked":
        return cls(
            rocm=target.rocm,
            archs=target.archs,
            python=target.python,
            platform=target.platform,
            index=target.index.label if target.index else None,
            requirements=_spelled(target.requirements),
            constraints=_spelled(target.constraints),
            overrides=_spelled(target.overrides),
            exclude=tuple(sorted(target.exclude)),
            sources={name: target.sources[name].label for name in sorted(target.sources)},
            provided={name: str(target.provided[name] or ANY) for name in sorted(target.provided)},
            allow_missing_arch=tuple(sorted(target.allow_missing_arch)),
            all_devices=target.all_devices,
            builds={name: spelled_entry(target.builds[name]) for name in sorted(target.builds)},
        )

    def differences(self, other: "Asked") -> list[str]:
        fields = msgspec.structs.fields(self)
        return [f.encode_name for f in fields if getattr(self, f.name) != getattr(other, f.name)]


def _spelled(wanted: Iterable[Wanted]) -> tuple[str, ...]:
    def spell(one: Wanted) -> str:
        extras = ",".join(sorted(extra.lower() for extra in one.requirement.extras))
        return f"{one.name}{f'[{extras}]' if extras else ''}{one.requirement.specifier}"

    return tuple(sorted(set(map(spell, wanted))))


def spelled_entry(entry: BuildEntry) -> dict[str, Any]:
    git = entry.git
    if git and (urls.is_web(git) or git.startswith(("/", "file:"))):
        git = urls.public(git) if urls.is_web(git) else f"local:{urls.last_part(git.rstrip('/'))}"
    spelled = {
        "git": git,
        "rev": entry.rev,
        "requires": list(_spelled(entry.requires)),
        "env": dict(sorted(entry.env.items())),
        "archs": list(entry.archs),
        "toolchain": entry.toolchain,
    }
    return {key: value for key, value in spelled.items() if value}


class Build(_Value, frozen=True, kw_only=True):
    """How a wheel was made from source."""

    key: Sha256
    source: Artifact
    tools: tuple[Artifact, ...] = ()
    env: dict[str, str] = {}
    #: The GPUs that it was built for; for `rocm`, those that `device-all` was narrowed to.
    archs: tuple[str, ...] = ()
    commit: str | None = None
    compiler: str | None = None
    glibc: str | None = None


class Package(_Value, frozen=True, kw_only=True):
    file: Artifact
    #: It comes from the ROCm index and moves with the nights.
    rocm: bool = False
    #: The user named it.
    direct: bool = False
    dependencies: tuple[Name, ...] = ()
    archs: dict[str, Verdict] = {}
    build: Build | None = None
    #: The Triton that this generated wheel stands for.
    alias_of: Name | None = None
    #: For a wheel compiled elsewhere, the torch that it was first locked with.
    torch: VersionText | None = None

    @property
    def name(self) -> str:
        return self.file.name


class Lock(_Value, frozen=True, kw_only=True):
    target: TargetName
    asked: Asked
    packages: tuple[Package, ...]
    # These three are stored, not derived, so that a lock's files outlast changes to our tables.
    pinned: tuple[Name, ...] = ()
    barred: tuple[Name, ...] = ()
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

    @property
    def night(self) -> date | None:
        return night_of({p.name: p.file.night for p in self.packages if p.rocm})
