"""Fixing a build's inputs, and finding or making the wheel that their key maps to."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from rocmlock.build import checkout, frontend, repack, selector
from rocmlock.errors import Error
from rocmlock.lockfile.lock import Build, Lock, spelled_entry
from rocmlock.mirror import layout
from rocmlock.mirror.layout import Built, Record
from rocmlock.operations.session import Session
from rocmlock.operations.steps.catalogue import Catalogue
from rocmlock.operations.steps.moves import Moves
from rocmlock.operations.steps.workshop import Workshop, scratch_folder
from rocmlock.resolve.request import Request
from rocmlock.resolve.resolver import resolve
from rocmlock.rocm import routing
from rocmlock.target import BuildEntry, Target, Wanted
from rocmlock.threads import gather
from rocmlock.wheel import evidence
from rocmlock.wheel.files import Artifact, Link

# Any Python that runs rocmlock can run tools chosen for this one, so `rocm` has one key everywhere.
_OLDEST_HOST_PYTHON = "3.11"


@dataclass(frozen=True)
class Made:
    """A wheel in the mirror, and its build if it had one."""

    record: Record
    build: Build | None = None


@dataclass(frozen=True, kw_only=True)
class Builder:
    session: Session
    target: Target
    previous: Lock | None
    moves: Moves

    def make(self, link: Link, others: Mapping[str, Made]) -> Made:
        """`others` are the lock's wheels so far."""
        entry = self.target.builds.get(link.name)
        package = self.previous.package(link.name) if self.previous else None
        old = package.build if package else None
        source = (
            self._git_source(entry, old) if entry and entry.git else self.session.intake.take(link)
        )
        build = self._recipe(entry, source, self._tools(entry, source, old, others))
        mirror = self.session.mirror
        if package and old and old.key == build.key and not mirror.lacks([package.file]):
            built = Built(wheel=package.file, compiler=old.compiler, glibc=old.glibc)
        else:
            built = mirror.built(build.key) or self._build(entry, build, old)
        build = msgspec.structs.replace(build, compiler=built.compiler, glibc=built.glibc)
        return Made(self.session.intake.take(built.wheel.link("lock")), build)

    def _git_source(self, entry: BuildEntry, old: Build | None) -> Record:
        workshop = Workshop(self.session, self.target)
        asked = self.previous.asked.builds.get(entry.name, {}) if self.previous else {}
        same = all(asked.get(key) == spelled_entry(entry)[key] for key in ("git", "rev"))
        rev = entry.rev or "HEAD"
        if (
            old
            and old.commit
            and same
            and not (self.moves.upgrade_all or entry.name in self.moves.upgraded)
        ):
            if record := self.session.intake.recorded(old.source.link("lock")):
                return record
            rev = old.commit
        with scratch_folder() as scratch:
            return workshop.add_made(workshop.archive_git(entry.name, rev, scratch), entry.name)

    def _tools(
        self,
        entry: BuildEntry | None,
        source: Record,
        old: Build | None,
        others: Mapping[str, Made],
    ) -> list[Artifact]:
        """Tools keep their pins. Only ROCm packages and the entry's `requires` follow the lock."""
        named = entry.requires if entry else ()
        place = f"the build of {source.file.name}"
        try:
            wanted = [Wanted(Requirement(text), place) for text in source.build_requires]
        except InvalidRequirement as failure:
            raise Error(f"{place} asks for {failure}", hint="correct its pyproject.toml") from None
        target = replace(self.target, constraints=(), overrides=(), builds={})
        if not entry:
            target = replace(target, python=_OLDEST_HOST_PYTHON, provided={}, exclude=frozenset())
        roots = [w for w in (*wanted, *named) if target.applies(w.requirement)]
        from_image = any(wanted.name in target.provided for wanted in named)
        provided = target.provided if from_image else {}
        target = replace(
            target,
            provided=provided,
            requirements=tuple(w for w in roots if w.name not in provided),
        )
        ours = {name: made.record.file.link("lock") for name, made in others.items() if entry}
        pinned = {tool.name: tool.link("lock") for tool in old.tools} if old else {}
        locked = ours if self.moves.upgrade_all else ours | pinned
        held = {
            name: link
            for name, link in ours.items()
            if target.is_rocm(name, link.source) or name in {wanted.name for wanted in named}
        }
        preferred = {name: link.version for name, link in locked.items()}
        request = Request(target=target, locked=locked, preferred=preferred, held=held)
        links = resolve(request, Catalogue(self.session, target)).links
        return [record.file for record in gather(self.session.intake.take, links)]

    def _recipe(self, entry: BuildEntry | None, source: Record, tools: list[Artifact]) -> Build:
        target = self.target
        if entry:
            env, archs = dict(sorted(entry.env.items())), entry.archs if entry.is_native else ()
            provided = {w.name: str(target.provided.get(w.name)) for w in entry.requires}
            machine = [
                target.python_version.release[:2],
                target.platform,
                entry.toolchain,
                provided,
            ]
        else:
            env = {selector.FAMILY_VARIABLE: selector.family(target)}
            archs, machine = selector.kept_archs(target), []
        # A git archive's hash covers the commit's submodules, and its name the commit.
        files = [[file.filename, file.sha256] for file in (source.file, *tools)]
        inputs = json.dumps([repack.RECIPE, files, env, archs, machine], sort_keys=True)
        return Build(
            key=hashlib.sha256(inputs.encode()).hexdigest(),
            source=source.file,
            tools=tuple(tools),
            env=env,
            archs=archs,
            commit=checkout.commit_of(source.file.filename) if entry and entry.git else None,
        )

    def _build(self, entry: BuildEntry | None, build: Build, old: Build | None) -> Built:
        name, target = build.source.name, self.target
        if entry and entry.is_native and not self.moves.may_compile:
            flags = " ".join(replace(self.moves, may_compile=True).flags)
            raise Error(
                f"{name} has to be compiled for {target.name}; the lock is left as it was",
                _what_changed(build, old),
                hint=f"where the compiler is, run `rocmlock lock {target.name} {flags}`",
            )
        self.session.mirror.begin_writing()
        workshop = Workshop(self.session, target)
        with scratch_folder() as scratch:
            record = workshop.add_made(workshop.build(name, build, scratch), name)
        self._check(record, build)
        is_pure = record.file.link("lock").is_pure
        compiler, glibc = (None, None) if is_pure else frontend.toolchain(build.env)
        built = Built(wheel=record.file, compiler=compiler, glibc=glibc)
        return self.session.mirror.add_build(build.key, built)

    def _check(self, record: Record, build: Build) -> None:
        """A bad result must not take the key, which its first writer keeps."""
        file, target = record.file, self.target
        if file.link("lock").tags.isdisjoint(target.tag_ranks):
            cause = f"the build made {file.filename}, which {target.name} cannot install"
            raise Error(cause, hint=f"build on {target.machine} Linux with Python {target.python}")
        for arch in () if file.name in target.allow_missing_arch else build.archs:
            if evidence.verdict(record.libraries, arch) == "missing":
                raise Error(
                    f"the build of {file} has no code for {arch}",
                    f"it has {', '.join(evidence.archs_in(record.libraries))}",
                    f"the wheel is kept in the mirror as {layout.FileId.of(file).key}",
                    hint='pass the archs to the build, as in env = { GPU_ARCHS = "{archs}" }',
                )


def _what_changed(build: Build, old: Build | None) -> str:
    if old is None or old.key == build.key:
        return "the mirror has no build of it for these inputs"
    before = {tool.sha256 for tool in old.tools}
    moved = [tool for tool in build.tools if tool.sha256 not in before]
    moved.sort(key=lambda tool: tool.name != routing.TORCH)
    changes = [f"{tool.name} is now {tool.version}" for tool in moved[:1]]
    parts = ("source", "env", "archs")
    changes += [
        f"its {part} changed" for part in parts if getattr(old, part) != getattr(build, part)
    ]
    return "; ".join(changes) or "its Python, platform or toolchain changed"
