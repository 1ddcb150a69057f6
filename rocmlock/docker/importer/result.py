"""What an existing Dockerfile or requirements file asks for, each fact with its place."""

import os
import re
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from packaging.requirements import Requirement

from rocmlock import urls
from rocmlock.errors import UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.project.lines import Line
from rocmlock.project.requirements import IndexOption, Requirements
from rocmlock.project.target import RootRequirement
from rocmlock.rocm import gpus, packages, presets
from rocmlock.rocm.stamps import release, stamp_of
from rocmlock.wheel.metadata import exact_pin


class Confidence(IntEnum):
    """How far a fact can be relied on. Among facts for one setting, the highest wins.

    An index address is certain, because wheels were installed from it. The ROCm version in an
    image's tag is only a hint, because the wheels may be built for another.
    """

    HINTED = 0
    LIKELY = 1
    CERTAIN = 2


@dataclass(frozen=True)
class Fact:
    """A value, or the reason why something was skipped, with the file and line it is from."""

    value: str
    place: str
    confidence: Confidence = Confidence.CERTAIN


@dataclass
class ImportResult(Requirements):
    """Collects the requirements and settings found in a Dockerfile or requirements file.

    Unlike its base class, it records a line that it cannot use in `skipped` and goes on.
    """

    #: For each settings key, every value that the file suggests.
    facts: dict[str, list[Fact]] = field(default_factory=dict)
    skipped: list[Fact] = field(default_factory=list)
    #: Where the RUN instructions that install torch are.
    replaced_runs: list[str] = field(default_factory=list)

    def add(self, text: str, place: str, base: Path, *, constraint: bool = False) -> None:
        """Add a requirement line, or record why it cannot be used."""
        try:
            super().add(text, place, base, constraint=constraint)
        except UsageError as failure:
            self.skip(failure.cause.removeprefix(f"{place}: "), place)

    def add_line(self, line: Line, *, constraint: bool) -> None:
        """Add a requirement, unless it is a folder: that is a path in the image, not here."""
        if line.located and line.located.layout == "folder":
            if line.located.where.rstrip("/") == ".":
                why = 'installs the project itself; to lock its dependencies, require "."'
            else:
                why = f"installs the folder {line.located.where}; require it by its path here"
            self.skip(why, line.root.place)
        else:
            super().add_line(line, constraint=constraint)

    def skip(self, why: str, place: str) -> None:
        """Record something that was left out, to be shown to the user."""
        self.skipped.append(Fact(why, place))

    def add_fact(
        self, key: str, value: str, place: str, confidence: Confidence = Confidence.CERTAIN
    ) -> None:
        """Record a possible value for the setting `key`."""
        self.facts.setdefault(key, []).append(Fact(value, place, confidence))

    def best(self, key: str) -> Fact | None:
        """Return the fact for `key` with the highest confidence, and among equals the last."""
        return max(
            reversed(self.facts.get(key, [])), key=lambda fact: fact.confidence, default=None
        )

    def choose_settings(self) -> dict[str, list[Fact]]:
        """Return the chosen values for each setting that could be filled.

        Call it only once, after everything has been read: it adds to `facts` and `skipped`.
        """
        for option in self.index_options:
            self._read_index(option)
        indexes = [
            (key, fact) for key in ("find-links", "index") for fact in self.facts.get(key, [])
        ]
        if not indexes:
            self.lines = [line for line in self.lines if not self._is_in_image(line)]
        found = {
            "requirements": self._lockable(self.lines),
            "constraints": self._lockable(self.constraints),
        }
        for key in ("index", "find-links", "rocm", "arch", "python"):
            best = self.best(key)
            found[key] = [best] if best else []
        if found["index"] and found["find-links"]:
            if found["find-links"][0].confidence > found["index"][0].confidence:
                found["index"] = []
            else:
                found["find-links"] = []
        for key, fact in indexes:
            if fact.value not in {chosen.value for chosen in found[key]}:
                self.skip(f"{fact.value} is a second ROCm index; see the `sources` key", fact.place)
        names = {line.root.name for line in self.lines}
        if packages.TORCH not in names:
            found["provided"] = [f for f in self.facts.get("provided", []) if f.value not in names]
        return {key: facts for key, facts in found.items() if facts}

    def _is_in_image(self, line: Line) -> bool:
        """Return whether pip would keep the base image's copy, as for an unpinned `torch`."""
        provided = {fact.value for fact in self.facts.get("provided", [])}
        is_loose = not (line.located or exact_pin(line.root.requirement))
        return is_loose and line.root.name in provided

    def rocm_conflicts(self) -> list[str]:
        """Return a warning for each place that names another ROCm version than the chosen one."""
        best = self.best("rocm")
        return [
            f"{fact.place} says ROCm {fact.value}, but {best.place} says {best.value}"
            for fact in dict.fromkeys(self.facts.get("rocm", []))
            if best and (*release(fact.value), 0)[:3] != (*release(best.value), 0)[:3]
        ]

    def _read_index(self, option: IndexOption, confidence: Confidence = Confidence.CERTAIN) -> None:
        """Record the index, ROCm version and archs that an index option's address implies."""
        url, place = urls.public(option.value), option.place
        if not urls.is_web(url) or not re.search("rocm|gfx", url, re.I):
            self.skip(f"{url} is not a ROCm index; see the `pypi` and `sources` keys", place)
            return
        if url != option.value:
            self.skip(f"the login in {url} was left out; put it in ~/.netrc", place)
        preset, is_flat = presets.preset_of(url), option.option == "--find-links"
        if not preset:
            confidence = min(confidence, Confidence.LIKELY)
        key = "find-links" if is_flat and not preset else "index"
        self.add_fact(key, preset or url, place, confidence)
        if rocm := presets.version_in(url):
            self.add_fact("rocm", rocm, place, confidence)
        if family := re.search(r"/(gfx[\w-]+)", url):
            archs = gpus.archs_of_family(family[1]) or re.findall(gpus.ARCH, family[1])
            if archs:
                self.add_fact("arch", "+".join(archs), place, Confidence.LIKELY)

    def _lockable(self, lines: list[Line]) -> list[Fact]:
        """Return the lines that can be locked, merged to one per package and marker."""
        merged: dict[tuple[str, str], Line] = {}
        for line in lines:
            root, requirement = line.root, line.root.requirement
            if packages.is_cuda(root.name) or root.name == "pip":
                self.skip(f"{root.name} does not belong in a ROCm lock", root.place)
            else:
                self._infer_settings(line)
                key = root.name, str(requirement.marker)
                merged[key] = self._merge(merged[key], line) if key in merged else line
        return [Fact(self._format_line(line), line.root.place) for line in merged.values()]

    def _merge(self, earlier: Line, later: Line) -> Line:
        """Combine two requirements on one package. If they conflict the later wins, as in pip."""
        old, new = earlier.root.requirement, Requirement(str(later.root.requirement))
        new.extras |= old.extras
        if later.located or (old.specifier & new.specifier).is_unsatisfiable():
            self.skip(f"{old} is replaced by {later.root.place}", earlier.root.place)
        else:
            new.specifier &= old.specifier
        kept = later if later.located or later.root.requirement.specifier else earlier
        return Line(RootRequirement(new, kept.root.place), kept.located)

    def _format_line(self, line: Line) -> str:
        """Return the requirement as the settings hold it, with a relative path and no login."""
        if not line.located:
            return str(line.root.requirement)
        name, semicolon, marker = str(line.root.requirement).partition(";")
        where = line.located.where
        if "://" not in where:
            where = os.path.relpath(line.located.base / where, self.root)
        elif (plain := re.sub(r"(https?://)[^/]*@|\?[^#]*", r"\1", where)) != where:
            self.skip(f"the login in {plain} was left out; put it in ~/.netrc", line.root.place)
            where = plain
        if not line.located.is_named:
            return f"{where} {semicolon}{marker}".strip()
        return f"{name} @ {where} {semicolon}{marker}".strip()

    def _infer_settings(self, line: Line) -> None:
        """Record the Python, ROCm version, index and archs that a requirement implies."""
        root, place = line.root, line.root.place
        version = exact_pin(root.requirement)
        if line.located and (candidate := Candidate.parse(urls.last_part(line.located.where), "")):
            version = candidate.version
            for tag in candidate.tags:
                if python := re.fullmatch(r"cp3(\d+)", tag.abi):
                    self.add_fact("python", f"3.{python[1]}", place)
            if presets.preset_of(folder := line.located.where.rpartition("/")[0]):
                self._read_index(IndexOption("--index-url", folder, place), Confidence.LIKELY)
        if version and packages.is_rocm_only(root.name):
            stamp = stamp_of(root.name, version)
            if stamp.rocm:
                rocm = stamp.rocm[:2] if stamp.night and stamp.build else stamp.rocm
                self.add_fact("rocm", ".".join(map(str, rocm)), place, Confidence.LIKELY)
            if stamp.rocm and stamp.night and not stamp.build:
                self.add_fact("index", presets.DEFAULT, place, Confidence.HINTED)
        if archs := re.findall(f"device-({gpus.ARCH})", " ".join(sorted(root.requirement.extras))):
            self.add_fact("arch", "+".join(archs), place)
