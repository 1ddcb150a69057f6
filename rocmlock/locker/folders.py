"""Locking a folder: its dependencies and build tools, and none of its contents."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmlock import urls
from rocmlock.build.environment import BuildFailed, SourceTree
from rocmlock.build.tools import ToolsRequest, build_requirements
from rocmlock.errors import Blocker
from rocmlock.index.source import Source
from rocmlock.locker.builder import WheelBuilder
from rocmlock.project.lines import parse_line
from rocmlock.project.pyproject import PyProject
from rocmlock.project.target import Target
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.metadata import Metadata, identity_in, name_of, parse_metadata


class FolderFacts(NamedTuple):
    name: str
    #: None where only a backend knows it.
    version: Version | None
    metadata: Metadata
    tools: tuple[Artifact, ...] = ()


class Folder:
    """A project in the working tree that a target requires."""

    def __init__(self, name: str, source: Source, builder: WheelBuilder) -> None:
        self._name, self._source, self._builder = name, source, builder
        self._target, self._path = builder.target, source.label.partition(":")[2]
        self._project = PyProject.read(urls.local_path(source.url or "") or Path(), self._path)
        self._declared = build_requirements(name, self._project.build_system.requires)

    @property
    def stack_tools(self) -> list[Requirement]:
        """Its build requirements on torch and the like, which only the lock can meet."""
        roots = (root for root in self._declared if self._target.applies(root.requirement))
        return [root.requirement for root in roots if self._target.stack.is_exclusive(root.name)]

    def declared_facts(self) -> FolderFacts:
        """Return what pyproject.toml tells, with no code run."""
        project, requires = self._project, self.stack_tools
        for extra, texts in {"": project.dependencies("", project.shown), **project.extras}.items():
            for text in texts:
                root = parse_line(text, project.shown, project.folder).root
                requires.append(_as_metadata(root.requirement, extra, self._target))
        metadata = Metadata(requires=tuple(requires), extras=frozenset(project.extras))
        return FolderFacts(self._name, project.version, metadata)

    def inspect(self, against: Mapping[str, Artifact]) -> FolderFacts:
        """Ask the folder's backend for its tools, and for its metadata if that is dynamic."""
        builder, name, host = self._builder, self._name, self._builder.resources.host
        if not self._target.may_build(name):
            cause = f"installing the folder {self._path} runs its code, and `no-build` is set"
            hint = 'require "." for only the dependencies of this project, or add the entry above'
            raise Blocker(cause, *self._target.entry_to_paste(name), hint=hint).of(name)
        host.reporter.note(f"asking the build backend of {os.path.join(self._path, '')}")
        request = ToolsRequest(
            name=name,
            python=self._target.python,
            requirements=self._declared,
            pinned=self._pinned_tools(),
            against=against,
        )
        is_editable = self._source.install == "editable"
        tree = SourceTree(
            name=name, root=self._project.folder, is_folder=True, editable=is_editable
        )
        try:
            declared_tools = builder.resolve_tools(request)
            with host.scratch.folder() as scratch:
                environment = builder.environment(tree, scratch)
                tools = builder.equip(environment, request, declared_tools)
                headers = None if self._project.is_static else environment.metadata()
        except BuildFailed as failure:
            hint = f"correct that, or [build-system] in {self._project.shown}"
            raise Blocker(failure.cause, *failure.facts, hint=hint).of(name) from None
        except Blocker as blocker:
            raise blocker.of(name) from None
        builder.store.commit(tools)
        facts = self.declared_facts() if headers is None else self._facts_in(headers)
        return facts._replace(tools=tools)

    def _facts_in(self, headers: str) -> FolderFacts:
        name, version = identity_in(headers) or (self._name, None)
        if self._source.is_named and name != self._name:
            cause = f"the folder {self._path} is {name}, not {self._name}"
            raise Blocker(cause, hint="correct the name").of(self._name)
        metadata = parse_metadata(headers)
        # As for a static project, `requires-python` is a matter for `sync`, not for the resolver.
        requires = (*metadata.requires, *self.stack_tools)
        return FolderFacts(
            name, version, replace(metadata, requires=requires, requires_python=None)
        )

    def _pinned_tools(self) -> Sequence[Artifact]:
        previous = self._builder.previous
        if previous is None or self._builder.upgrades.upgrade_all:
            return ()
        return next((old.tools for old in previous.folders if old.path == self._path), ())


def _as_metadata(declared: Requirement, extra: str, target: Target) -> Requirement:
    """Return a requirement from pyproject.toml as a wheel's METADATA would have it."""
    requirement = Requirement(str(declared))
    source = target.sources.get(name_of(requirement))
    if source and source.layout not in ("simple", "flat"):
        requirement.specifier = SpecifierSet()  # as in uv, its source decides the version
    if extra:
        condition = f"({requirement.marker}) and " if requirement.marker else ""
        requirement.marker = Marker(f"{condition}extra == '{extra}'")
    return requirement
