"""From mirrored wheels to a lock: GPU evidence, provenance, and what later installs must keep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from rocmlock.accelerators.gpu_code import evidence
from rocmlock.accelerators.gpu_code.evidence import Library, Verdict, loaded_under, verdict_under
from rocmlock.errors import Error
from rocmlock.locker.draft import Draft
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import BuildInputs, FolderPackage, Lock, Package, Patched
from rocmlock.project.target import Target
from rocmlock.resolver.check import Closure
from rocmlock.wheel.artifact import Artifact


@dataclass(frozen=True, kw_only=True)
class MirroredWheel:
    """A wheel that is in the mirror, with what was read from it on the way."""

    file: Artifact
    #: The headers of its METADATA.
    metadata: str
    libraries: Sequence[Library]
    has_cuda: bool
    #: The CRC of each file that it installs.
    members: Mapping[str, int]
    build: BuildInputs | None = None
    alias_of: str | None = None
    patched: Patched | None = None

    @property
    def original(self) -> Artifact:
        """The wheel before any patch."""
        return self.patched.original if self.patched else self.file


def compose(
    draft: Draft,
    wheels: Mapping[str, MirroredWheel],
    folder_tools: Mapping[str, Sequence[Artifact]],
    closure: Closure,
) -> Lock:
    """Return the lock of these wheels and folders. Raise Error if a wheel lacks a GPU's code."""
    target, stack, previous = draft.target, draft.target.stack, draft.builder.previous
    libraries = evidence.join_kernel_packs({n: wheel.libraries for n, wheel in wheels.items()})
    installed = [name for name in sorted(folder_tools) if target.sources[name].install != "none"]

    def dependencies_of(name: str) -> tuple[str, ...]:
        return tuple(sorted(closure.edges.get(name, set()) & {*wheels, *installed}))

    # What a folder requires counts as the user's own.
    direct = {
        root.name
        for root in target.requirements
        if root.name in wheels and (not root.group or closure.groups_of(root.name))
    }
    direct.update(*(closure.edges.get(name, ()) for name in folder_tools))
    packages = []
    for name, wheel in sorted(wheels.items()):
        file, old = wheel.original, _with_same_bytes(previous, wheel.original)
        if old and (old.file.source, old.file.filename) == (file.source, file.filename):
            file = old.file  # keep its address, so that a move between hosts changes no lock
        in_stack = stack.includes(name, file.source)
        dependencies = dependencies_of(name)
        packages.append(
            Package(
                file=wheel.file if wheel.patched else file,
                patched=wheel.patched and replace(wheel.patched, original=file),
                rocm=in_stack,
                direct=name in direct,
                dependencies=dependencies,
                archs=_verdicts(target, file, libraries[name])
                if libraries[name] or in_stack
                else {},
                build=wheel.build,
                alias_of=wheel.alias_of,
                torch=(old and old.torch) or _compiled_against(target, file, wheels, dependencies),
                groups=closure.groups_of(name),
            )
        )
    folders = [
        FolderPackage(
            name=name,
            path=target.sources[name].label.partition(":")[2],
            editable=target.sources[name].install == "editable",
            dependencies=dependencies_of(name),
            groups=closure.groups_of(name),
            tools=tuple(folder_tools[name]),
        )
        for name in installed
    ]
    overridden = {override.name for override in target.overrides}
    nights = {p.name: stack.night(p.name, Version(p.file.version)) for p in packages if p.rocm}
    in_image, provided = [p.name for p in packages if not p.groups], target.provided.keys()
    lock = Lock(
        format=formats.NEWEST,
        target=target.name,
        inputs=draft.inputs,
        packages=tuple(packages),
        folders=tuple(folders),
        assets=draft.assets,
        night=stack.night_of_set(nights),
        platform=str(draft.resolution.platform),
        pinned=tuple(p.name for p in packages if _is_pinned(target, p) or p.name in overridden),
        barred=tuple(sorted((stack.rivals(wheels) | target.exclude) - wheels.keys() - provided)),
        remove=tuple(
            sorted((stack.rivals(in_image) | stack.stale_companions(in_image)) - provided)
        ),
    )
    return previous if previous and _says_the_same(previous, lock) else lock


def _is_pinned(target: Target, package: Package) -> bool:
    """Whether a later install could not get this package back from an index."""
    if package.rocm or package.archs or package.patched:
        return True
    build = package.build
    return build is not None and bool(build.origin or package.name in target.builds)


def _says_the_same(old: Lock, new: Lock) -> bool:
    """Whether only the format, and what it records, would change. That is no reason to rewrite."""
    if old.platform is None and new.platform == new.inputs.platform:
        new = replace(new, platform=None)
    if old.format < 3:
        new = replace(new, inputs=replace(new.inputs, options=()))
    return replace(new, format=old.format) == old


def _with_same_bytes(lock: Lock | None, file: Artifact) -> Package | None:
    package = lock.package(file.name) if lock else None
    return package if package and package.file.sha256 == file.sha256 else None


def _verdicts(target: Target, file: Artifact, libraries: list[Library]) -> dict[str, Verdict]:
    rocm, gpus = target.accelerator.rocm, target.accelerator.gpus
    verdicts = {arch: verdict_under(file, libraries, rocm, arch) for arch in gpus}
    entry = target.builds.get(file.name)
    for arch in entry.archs if entry else gpus:
        if verdicts[arch] == "missing" and file.name not in target.allow_missing_arch:
            loaded = loaded_under(file, libraries, rocm) or libraries
            raise Error(
                f"{file} has no code for {arch}",
                f"it has {', '.join(evidence.archs_in(loaded)) or 'no device wheel'}",
                hint="choose another index, version or --night, or, if that GPU will not run it,\n"
                f'add allow-missing-arch = ["{file.name}"]',
            )
    return verdicts


def _compiled_against(
    target: Target, file: Artifact, wheels: Mapping[str, MirroredWheel], dependencies: Sequence[str]
) -> str | None:
    """Return the locked torch's version, for a wheel by path or address that is tied to it."""
    stack, source = target.stack, target.sources.get(file.name)
    core = wheels.get(stack.core)
    if not source or source.layout != "file" or not core:
        return None
    if file.name == stack.core or file.name in stack.rivals(wheels):
        return None
    return core.file.version if stack.core in dependencies or not file.is_pure else None
