"""A lock as a value, whatever its format on disk."""

from collections.abc import Collection, Iterable, Mapping
from datetime import date
from typing import Annotated, Any, NamedTuple

import msgspec

from rocmlock import urls
from rocmlock.accelerators.gpu_code.evidence import Verdict
from rocmlock.logins import without_logins
from rocmlock.project.base_image import BASE_IMAGE
from rocmlock.project.interpreter import INTERPRETER
from rocmlock.project.options import ALL
from rocmlock.project.patches import Patch
from rocmlock.project.platform import Platform
from rocmlock.project.target import BuildEntry, RootRequirement, Target
from rocmlock.wheel.artifact import Artifact, Name, Sha256, VersionText

#: The version of a provided package for which none was given.
ANY = "any"
#: The source label of a derived wheel. No index has it, so no resolver meets such a wheel.
PATCHED = "patched"
PlatformTag = Annotated[
    str, msgspec.Meta(pattern=r"\A(manylinux_2_\d+_\w+|macosx_(1[1-9]|[2-9]\d)_0_arm64)\Z")
]
TargetName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][\w.+-]*\Z")]


class _Value(msgspec.Struct, frozen=True, omit_defaults=True, rename="kebab"):
    pass


class PatchInputs(_Value, frozen=True, kw_only=True):
    """A [[patch]] table as a lock records it."""

    name: Name
    #: The diff file's path, and the hash of its text.
    diff: str | None = None
    sha256: Sha256 | None = None
    remove: tuple[str, ...] = ()

    @classmethod
    def of(cls, patch: Patch) -> "PatchInputs":
        return cls(name=patch.name, diff=patch.diff, sha256=patch.sha256, remove=patch.remove)

    @property
    def steps(self) -> list[str]:
        """What it does, in words."""
        applied = [f"applies {self.diff} ({(self.sha256 or '')[:12]})"] if self.diff else []
        return applied + [f"removes {glob}" for glob in self.remove]


class LockInputs(_Value, frozen=True, kw_only=True):
    """The settings that a lock was made from, normalised. It is current while they stand."""

    rocm: Annotated[str, msgspec.Meta(pattern=r"\A\d+(\.\d+)+\Z")]
    archs: tuple[str, ...]
    python: Annotated[str, msgspec.Meta(pattern=r"\A3\.\d+(\.\d+)?t?\Z")]
    platform: PlatformTag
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
    #: The requirements of each dependency group.
    groups: dict[Name, tuple[str, ...]] = {}
    #: For each folder, a hash of what it declares.
    folders: dict[Name, str] = {}
    #: Only a fixed time. An age would outdate the lock by the minute.
    exclude_newer: str | None = None
    #: The indexes, remote files and other options of the project's files, as pip spells them.
    options: tuple[str, ...] = ()
    #: By package. Those of one package are in the order in which they apply.
    patches: tuple[PatchInputs, ...] = ()
    #: The value of each setting that asks for an `Asset`, by that setting's name.
    assets: dict[Name, str] = {}

    @classmethod
    def of(cls, target: Target) -> "LockInputs":
        def roots_of(group: str | None) -> tuple[str, ...]:
            return _normalised(root for root in target.requirements if root.group == group)

        sources = dict(sorted(target.sources.items()))
        return cls(
            rocm=target.accelerator.rocm,
            archs=target.accelerator.archs,
            python=target.python,
            platform=str(target.platform),
            index=target.index_label,
            requirements=roots_of(None),
            constraints=_normalised(target.constraints),
            overrides=_normalised(target.overrides),
            exclude=tuple(sorted(target.exclude)),
            sources={name: source.label for name, source in sources.items()},
            provided={name: str(target.provided[name] or ANY) for name in sorted(target.provided)},
            allow_missing_arch=tuple(sorted(target.allow_missing_arch)),
            all_devices=target.accelerator.all_devices,
            builds={name: normalised_entry(target.builds[name]) for name in sorted(target.builds)},
            groups={group: roots_of(group) for group in target.groups},
            folders={name: source.digest for name, source in sources.items() if source.digest},
            exclude_newer=target.exclude_newer.recorded if target.exclude_newer else None,
            options=_options_of(target),
            patches=tuple(map(PatchInputs.of, sorted(target.patches, key=lambda p: p.name))),
            assets=_assets_of(target),
        )

    def differences(self, other: "LockInputs") -> list[str]:
        """Return the names of the settings that differ."""
        fields = msgspec.structs.fields(self)
        names = [f.encode_name for f in fields if getattr(self, f.name) != getattr(other, f.name)]
        assets = {name for name, _ in self.assets.items() ^ other.assets.items()}
        return [name for name in names if name != "assets"] + sorted(assets)

    @property
    def provided_pins(self) -> dict[str, str]:
        """The provided packages whose version is known."""
        return {name: version for name, version in self.provided.items() if version != ANY}


def _normalised(roots: Iterable[RootRequirement]) -> tuple[str, ...]:
    def spell(root: RootRequirement) -> str:
        extras = ",".join(sorted(extra.lower() for extra in root.requirement.extras))
        return f"{root.name}{f'[{extras}]' if extras else ''}{root.requirement.specifier}"

    return tuple(sorted(set(map(spell, roots))))


def _assets_of(target: Target) -> dict[str, str]:
    assets = {BASE_IMAGE: str(target.base_image)} if target.base_image else {}
    return assets | ({INTERPRETER: target.interpreter.label} if target.interpreter else {})


def _options_of(target: Target) -> tuple[str, ...]:
    """Spell a target's options. A backend's settings may hold a secret, so they are hashed."""
    options = target.selection.spelled()
    for file in target.remote_files:
        address = file.written or file.value
        digest = urls.query_digest(address.partition("?")[2])
        options.append(f"{file.option} {urls.public(address)} {digest}".strip())
    names = {*target.selection.config_settings, *(root.name for root in target.all_roots)}
    for name in sorted(names):
        settings = target.config_settings(name)
        if settings and (name == ALL or settings != target.config_settings(ALL)):
            options.append(f"--config-settings {name} {urls.short_digest(repr(settings))}")
    return tuple(options)


def normalised_entry(entry: BuildEntry) -> dict[str, Any]:
    """Return a [[build]] entry as a lock records it, without logins or absolute paths."""
    git, rev = entry.recorded or (None, None)
    keys = {
        "git": git,
        "rev": rev,
        "subdirectory": entry.subdirectory,
        "requires": list(_normalised(entry.requires)),
        "env": entry.recorded_env,
        "archs": list(entry.archs),
        "toolchain": entry.toolchain and without_logins(entry.toolchain),
        "network": entry.network,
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
    #: The label of the repository or archive that a requirement named.
    origin: str | None = None
    #: Its entry gave it the network.
    network: bool = False
    #: Packages of the lock's stack that it was also built with, having no entry. The wheel is pure,
    #: so their versions are not part of the key.
    borrows: tuple[Name, ...] = ()
    #: These two describe the machine that compiled it. They are not part of the key.
    compiler: str | None = None
    glibc: str | None = None

    def __str__(self) -> str:
        return f"{self.source.name} from {self.origin or self.source.filename}"


class Patched(_Value, frozen=True, kw_only=True):
    """What a derived wheel was made from."""

    original: Artifact
    patches: tuple[PatchInputs, ...]

    @property
    def steps(self) -> list[str]:
        return [step for patch in self.patches for step in patch.steps]


class Package(_Value, frozen=True, kw_only=True):
    """One locked wheel."""

    file: Artifact
    #: It is part of the stack, and moves with the nights.
    rocm: bool = False
    #: The user named it.
    direct: bool = False
    dependencies: tuple[Name, ...] = ()
    #: Whether it has code for each of the target's GPUs.
    archs: dict[str, Verdict] = {}
    build: BuildInputs | None = None
    #: Set if `file` is a derived wheel. `build` then describes the original.
    patched: Patched | None = None
    #: The Triton that this generated wheel stands for.
    alias_of: Name | None = None
    #: For a wheel compiled elsewhere, the torch that it was first locked with.
    torch: VersionText | None = None
    #: The dependency groups that need it. Empty if it is needed without any.
    groups: tuple[Name, ...] = ()

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def original(self) -> Artifact:
        """The wheel before any patch."""
        return self.patched.original if self.patched else self.file

    @property
    def upstream_file(self) -> Artifact:
        """The source archive of a wheel that was built, or else the wheel before any patch."""
        return self.build.source if self.build else self.original


class FolderPackage(_Value, frozen=True, kw_only=True):
    """A project that is installed from the working tree. Its contents are not locked."""

    name: Name
    #: From the settings file's folder.
    path: str
    editable: bool
    dependencies: tuple[Name, ...] = ()
    groups: tuple[Name, ...] = ()
    #: What it is built with.
    tools: tuple[Artifact, ...] = ()


class Asset(_Value, frozen=True, kw_only=True):
    """Something locked that is not a package, such as the Python. The mirror holds its files."""

    #: The setting that asks for it. Its files have this name, and `--upgrade-package` takes it.
    name: Name
    #: That setting's value, as the lock's inputs spell it. It can stay for as long as this does.
    asked: str
    #: Which one it is, for people to read.
    label: str
    #: Each `is_asset`. The first one's hash stands for them all, and its version orders them.
    files: Annotated[tuple[Artifact, ...], msgspec.Meta(min_length=1)]
    #: What was read from it when it was locked.
    facts: dict[str, str] = {}

    @property
    def file(self) -> Artifact:
        return self.files[0]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def __str__(self) -> str:
        return f"{self.name} {self.label}"


class PlatformNeed(NamedTuple):
    platform: Platform
    package: str


class Lock(_Value, frozen=True, kw_only=True):
    """The exact wheels of one target.

    Everything in a lock's files is a field here. Nothing is derived from `accelerators/` at the
    time of writing, because its tables change between releases and a lock's text must not.
    """

    format: int
    target: TargetName
    inputs: LockInputs
    packages: tuple[Package, ...]
    folders: tuple[FolderPackage, ...] = ()
    #: In the order of their names. Formats 1 and 2 have none.
    assets: tuple[Asset, ...] = ()
    night: date | None = None
    #: The platform of the settings, or the newer one that a wheel needs. Format 1 has none.
    platform: PlatformTag | None = None
    #: Packages that a later install must not replace.
    pinned: tuple[Name, ...] = ()
    #: Packages that a later install must not add.
    barred: tuple[Name, ...] = ()
    #: Packages to uninstall from an image first.
    remove: tuple[Name, ...] = ()

    def package(self, name: str) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)

    def asset(self, name: str) -> Asset | None:
        return next((asset for asset in self.assets if asset.name == name), None)

    def with_assets(self, assets: Iterable[Asset]) -> "Lock":
        """Return this lock with these assets, each in the place of any that has its name."""
        named = {asset.name: asset for asset in (*self.assets, *assets)}
        return msgspec.structs.replace(self, assets=tuple(named[name] for name in sorted(named)))

    def closure(self, names: Iterable[str]) -> list[Artifact]:
        """Return the wheels of these packages, and of all that they depend on."""
        found: dict[str, Package] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in found and (package := self.package(name)):
                found[name] = package
                waiting += package.dependencies
        return [package.file for package in found.values()]

    def built_from(self, origin: str) -> Package | None:
        """Return the package that was built from the repository or archive with this label."""
        return next((p for p in self.packages if p.build and p.build.origin == origin), None)

    @property
    def names_by_origin(self) -> dict[str, str]:
        """The package that each repository, archive or folder gave, by the label of its source."""
        names = {p.build.origin: p.name for p in self.packages if p.build and p.build.origin}
        for folder in self.folders:
            names[f"{'editable' if folder.editable else 'copy'}:{folder.path}"] = folder.name
        return names

    @property
    def stack(self) -> list[Package]:
        """The packages that move with the nights, and those that were compiled against them."""
        return [p for p in self.packages if p.rocm or (p.build and p.archs)]

    def with_pins(
        self, packages: Iterable[Package], *, of: "Lock", without: Iterable[Package] = ()
    ) -> "Lock":
        """Return this lock with pins of another, as the base for resolving. It is no valid lock.

        It has the looser `exclude-newer` of the two, which is all that its pins are known to meet.
        """
        dropped = {package.name for package in without}
        pins = {p.name: p for p in self.packages if p.name not in dropped}
        pins |= {package.name: package for package in packages}
        ours, theirs = self.inputs.exclude_newer, of.inputs.exclude_newer
        cutoff = max(ours, theirs) if ours and theirs else None
        return msgspec.structs.replace(
            self,
            packages=tuple(pins[name] for name in sorted(pins)),
            inputs=msgspec.structs.replace(self.inputs, exclude_newer=cutoff),
        )

    def with_originals(self) -> "Lock":
        """Return this lock with the wheels before any patch, as the base for resolving."""
        replace = msgspec.structs.replace
        packages = (replace(p, file=p.original, patched=None) for p in self.packages)
        return replace(self, packages=tuple(packages))

    def with_labels(self, labels: Mapping[str, str]) -> "Lock":
        """Return this lock with some sources under new labels, and without their addresses."""
        replace = msgspec.structs.replace

        def relabelled(file: Artifact) -> Artifact:
            if file.source not in labels:
                return file
            return replace(file, source=labels[file.source], url=None)

        packages = []
        for package in self.packages:
            build = package.build and replace(
                package.build,
                source=relabelled(package.build.source),
                tools=tuple(map(relabelled, package.build.tools)),
                origin=labels.get(package.build.origin or "", package.build.origin),
            )
            packages.append(replace(package, file=relabelled(package.file), build=build))
        return replace(self, packages=tuple(packages))

    def select(self, groups: Collection[str]) -> "Lock":
        """Return the part of this lock that is installed with these dependency groups."""

        def is_selected(package: Package | FolderPackage) -> bool:
            return not package.groups or any(group in groups for group in package.groups)

        return msgspec.structs.replace(
            self,
            packages=tuple(filter(is_selected, self.packages)),
            folders=tuple(filter(is_selected, self.folders)),
        )

    @property
    def newest_platform(self) -> PlatformNeed | None:
        """The newest platform that a wheel's tags ask for, if any does."""
        own = Platform.named(self.inputs.platform)
        needs = (
            PlatformNeed(platform, wheel.name)
            for wheel in self.wheels
            if (platform := own.needed_by(wheel.filename))
        )
        return max(needs, key=lambda need: need.platform, default=None)

    @property
    def wheels(self) -> list[Artifact]:
        return [package.file for package in self.packages]

    @property
    def folder_tools(self) -> list[Artifact]:
        """The wheels that its folders are built with."""
        return list({t.filename: t for folder in self.folders for t in folder.tools}.values())

    @property
    def files(self) -> list[Artifact]:
        """Everything that the mirror holds for this lock: wheels, their inputs, and assets."""
        builds = [package.build for package in self.packages if package.build]
        inputs = [file for build in builds for file in (build.source, *build.tools)]
        inputs += [tool for folder in self.folders for tool in folder.tools]
        inputs += [package.original for package in self.packages if package.patched]
        inputs += [file for asset in self.assets for file in asset.files]
        return list({(f.sha256, f.filename, f.source): f for f in inputs + self.wheels}.values())
