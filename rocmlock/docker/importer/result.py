"""What an existing Dockerfile or requirements file asks for, each fact with its place."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from rocmlock import urls
from rocmlock.errors import UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.project.requirements import IndexOption, Line, Requirements
from rocmlock.project.target import RootRequirement
from rocmlock.rocm import gpus, packages, presets
from rocmlock.rocm.stamps import release, stamp_of
from rocmlock.wheel.metadata import exact_pin

# How far a clue is trusted. The index says which wheels were installed; an image's tag does not.
CERTAIN, LIKELY, HINTED = range(3)


@dataclass(frozen=True)
class Fact:
    value: str
    place: str
    trust: int = CERTAIN


@dataclass
class ImportResult(Requirements):
    """Reads requirement lines like the settings do, but notes what it cannot use and goes on."""

    clues: dict[str, list[Fact]] = field(default_factory=dict)
    skipped: list[Fact] = field(default_factory=list)
    #: Where the RUN instructions that install torch are.
    replaced_runs: list[str] = field(default_factory=list)

    def add(self, text: str, place: str, base: Path, *, constraint: bool = False) -> None:
        try:
            super().add(text, place, base, constraint=constraint)
        except UsageError as failure:
            self.skip(failure.cause.removeprefix(f"{place}: "), place)

    def add_project(self, extras: set[str], place: str) -> None:
        self.skip('installs the project itself; to lock its dependencies, require "."', place)

    def skip(self, why: str, place: str) -> None:
        self.skipped.append(Fact(why, place))

    def note(self, key: str, value: str, place: str, trust: int = CERTAIN) -> None:
        self.clues.setdefault(key, []).append(Fact(value, place, trust))

    def best(self, key: str) -> Fact | None:
        """The most trusted clue, and of equals the last."""
        return min(reversed(self.clues.get(key, [])), key=lambda fact: fact.trust, default=None)

    def conclude(self) -> dict[str, list[Fact]]:
        """The settings keys that could be filled. Call it once, when all has been read."""
        for option in self.index_options:
            self._read_index(option)
        indexes = [
            (key, fact) for key in ("find-links", "index") for fact in self.clues.get(key, [])
        ]
        self.lines = [line for line in self.lines if indexes or not self._is_in_image(line)]
        found = {
            "requirements": self._usable(self.lines),
            "constraints": self._usable(self.constraints),
        }
        for key in ("index", "find-links", "rocm", "arch", "python"):
            found[key] = list(filter(None, [self.best(key)]))
        if found["index"] and found["find-links"]:
            found[max(("find-links", "index"), key=lambda key: found[key][0].trust)] = []
        for key, fact in indexes:
            if fact.value not in {chosen.value for chosen in found[key]}:
                self.skip(f"{fact.value} is a second ROCm index; see the `sources` key", fact.place)
        names = {line.root.name for line in self.lines}
        if packages.TORCH not in names:
            found["provided"] = [f for f in self.clues.get("provided", []) if f.value not in names]
        return {key: facts for key, facts in found.items() if facts}

    def _is_in_image(self, line: Line) -> bool:
        """pip leaves the image's own alone for a loose requirement."""
        provided = {fact.value for fact in self.clues.get("provided", [])}
        is_loose = not (line.located or exact_pin(line.root.requirement))
        return is_loose and line.root.name in provided

    def disagreements(self) -> list[str]:
        best = self.best("rocm")
        return [
            f"{fact.place} says ROCm {fact.value}, but {best.place} says {best.value}"
            for fact in dict.fromkeys(self.clues.get("rocm", []))
            if best and (*release(fact.value), 0)[:3] != (*release(best.value), 0)[:3]
        ]

    def _read_index(self, option: IndexOption, trust: int = CERTAIN) -> None:
        url, place = urls.public(option.value), option.place
        if not urls.is_web(url) or not re.search("rocm|gfx", url, re.I):
            self.skip(f"{url} is not a ROCm index; see the `pypi` and `sources` keys", place)
            return
        if url != option.value:
            self.skip(f"the login in {url} was left out; put it in ~/.netrc", place)
        preset, is_flat = presets.preset_of(url), option.option == "--find-links"
        trust = trust if preset else max(trust, LIKELY)
        self.note("find-links" if is_flat and not preset else "index", preset or url, place, trust)
        if rocm := presets.version_in(url):
            self.note("rocm", rocm, place, trust)
        if family := re.search(r"/(gfx[\w-]+)", url):
            archs = gpus.archs_of_family(family[1]) or re.findall(gpus.ARCH, family[1])
            if archs:
                self.note("arch", "+".join(archs), place, LIKELY)

    def _usable(self, lines: list[Line]) -> list[Fact]:
        merged: dict[tuple[str, str], Line] = {}
        for line in lines:
            root, requirement = line.root, line.root.requirement
            if line.located and line.located.where.startswith("git+"):
                self.skip(f"{root.name} comes from git; give it a [[build]] entry", root.place)
            elif packages.is_cuda(root.name) or root.name == "pip":
                self.skip(f"{root.name} does not belong in a ROCm lock", root.place)
            else:
                self._read_clues(line)
                key = root.name, str(requirement.marker)
                merged[key] = self._merge(merged[key], line) if key in merged else line
        return [Fact(self._spelled(line), line.root.place) for line in merged.values()]

    def _merge(self, earlier: Line, later: Line) -> Line:
        """Both hold where they can. Where they cannot, the later install wins, as with pip."""
        old, new = earlier.root.requirement, Requirement(str(later.root.requirement))
        new.extras |= old.extras
        if later.located or (old.specifier & new.specifier).is_unsatisfiable():
            self.skip(f"{old} is replaced by {later.root.place}", earlier.root.place)
        else:
            new.specifier &= old.specifier
        kept = later if later.located or later.root.requirement.specifier else earlier
        return Line(RootRequirement(new, kept.root.place), kept.located)

    def _spelled(self, line: Line) -> str:
        if not line.located:
            return str(line.root.requirement)
        name, semicolon, marker = str(line.root.requirement).partition(";")
        where = line.located.where
        if "://" not in where:
            where = os.path.relpath(line.located.base / where, self.root)
        elif (plain := urls.public(where)) != where.partition("#")[0]:
            self.skip(f"the login in {plain} was left out; put it in ~/.netrc", line.root.place)
            where = plain
        return f"{name} @ {where} {semicolon}{marker}".strip()

    def _read_clues(self, line: Line) -> None:
        root, place = line.root, line.root.place
        version = exact_pin(root.requirement)
        if line.located and (candidate := Candidate.parse(urls.last_part(line.located.where), "")):
            version = candidate.version
            for tag in candidate.tags:
                if python := re.fullmatch(r"cp3(\d+)", tag.abi):
                    self.note("python", f"3.{python[1]}", place)
            if presets.preset_of(folder := line.located.where.rpartition("/")[0]):
                self._read_index(IndexOption("--index-url", folder, place), LIKELY)
        if version and packages.is_rocm_only(root.name):
            stamp = stamp_of(root.name, version)
            if stamp.rocm:
                rocm = stamp.rocm[:2] if stamp.night and stamp.build else stamp.rocm
                self.note("rocm", ".".join(map(str, rocm)), place, LIKELY)
            if stamp.rocm and stamp.night and not stamp.build:
                self.note("index", presets.DEFAULT, place, HINTED)
        if archs := re.findall(f"device-({gpus.ARCH})", " ".join(sorted(root.requirement.extras))):
            self.note("arch", "+".join(archs), place)
