"""Turning one install's arguments and `-r` files into entries whose paths start at the project."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocmlock import urls
from rocmlock.accelerators import packages
from rocmlock.errors import UsageError
from rocmlock.importer.image_files import ImageFiles
from rocmlock.importer.result import Entry, Fact, FileReference, ImportResult, Install
from rocmlock.importer.shell_words import absolute
from rocmlock.project.folders import Expansion
from rocmlock.project.lines import Line, Located, parse_line
from rocmlock.project.requirements import Requirements
from rocmlock.project.values import local_path


@dataclass
class RequirementsFile(Requirements):
    """Unlike its base class, it records a line that it cannot use in `failures` and goes on."""

    failures: list[Fact] = field(default_factory=list)

    def add(self, text: str, place: str, base: Path, *, constraint: bool = False) -> None:
        try:
            super().add(text, place, base, constraint=constraint)
        except UsageError as failure:
            self.failures.append(Fact(failure.cause.removeprefix(f"{place}: "), place))


@dataclass(frozen=True, kw_only=True)
class LineReader:
    """Adds the requirements of one install to `result`, or says why it leaves one out."""

    result: ImportResult
    install: Install
    files: ImageFiles
    #: Where a relative path may start, likeliest first.
    folders: Sequence[str | None]
    #: How this install differs from a lock's, as in "with --no-deps". A package that is named
    #: for itself is then better left to its own command.
    peculiarity: str | None = None

    def leave_out(self, why: str, place: str) -> None:
        """Record that this install brings something which the settings will not hold."""
        self.install.step.installs_more = True
        self.result.skip(why, place)

    def add_argument(self, text: str, place: str, *, editable: bool) -> None:
        """Take a requirement from the command line."""
        if empty := re.fullmatch(r"([\w.\[\],-]+?)\s*[=<>~]=?=?(\+\S*)?", text):
            self.result.skip(f"the version of {empty[1]} is empty; pass it with --build-arg", place)
            text = empty[1]
        if re.fullmatch(r"[^:@=<>~;]*[*?][^:@=<>~;]*", text):
            self.leave_out(f"which files {text} matches cannot be known", place)
            return
        try:
            line = self._located(parse_line(text, place, self.result.root, editable=editable))
        except UsageError as failure:
            self.leave_out(failure.cause.removeprefix(f"{place}: "), place)
            return
        if line and self.peculiarity and not packages.is_rocm_only(line.root.name):
            self.leave_out(f"{text} is installed {self.peculiarity}", place)
        elif line:
            self._add(Entry(line=line, install=self.install))

    def add_image_file(self, path: str, place: str, *, constraint: bool) -> None:
        """Take the `-r` or `-c` file at a path in the image."""
        inside = absolute(path, {"PWD": self.folders[0]})
        if "://" in path:
            self.leave_out(f"{path} is not read, because that needs the network", place)
        elif not (file := self.files.find(inside)):
            self.leave_out(f"{path} {self.files.why_missing(inside)}", place)
        else:
            listed = RequirementsFile(self.result.root)
            listed.add(f"{'-c' if constraint else '-r'} {file.name}", place, file.parent)
            self.add_listed(listed, FileReference(self.result.shown(file), place))
            if not (listed.lines or listed.constraints or listed.options or listed.failures):
                self.result.skip(f"{path} names no package", place)
            elif self.peculiarity and not constraint:
                self.result.notes.append(f"{place} installs {path} {self.peculiarity}")

    def add_listed(self, listed: RequirementsFile, file: FileReference | None) -> None:
        """Take the lines of a requirements file. Without a `file` to refer to, they are copied."""
        self.install.index_options += listed.index_options
        self.install.file_options |= dict.fromkeys(listed.options, file)
        reasons_to_copy = []
        for failure in listed.failures:
            self.leave_out(failure.value, failure.place)
            reasons_to_copy.append(f"{failure.place} is skipped")
        for lines, is_constraint in ((listed.lines, False), (listed.constraints, True)):
            for written in lines:
                if not (line := self._located(written)):
                    reasons_to_copy.append(f"{written.root.place} is skipped")
                    continue
                if not self._means_the_same(written, line):
                    reasons_to_copy.append(f"{written.root.place} has a path in the image")
                entry = Entry(line=line, install=self.install, file=file)
                if not self._add(replace(entry, is_constraint=is_constraint)):
                    reasons_to_copy.append(f"{written.root.place} is skipped")
        if file and reasons_to_copy:
            file.why_copied = reasons_to_copy[0]

    def _add(self, entry: Entry) -> bool:
        """Add an entry, unless it is a folder that the settings would refuse."""
        if entry.is_folder:
            expansion = Expansion(self.result.root)
            try:
                expansion.add(entry.line)
            except UsageError as failure:
                self.leave_out(failure.cause.removeprefix(f"{entry.place}: "), entry.place)
                return False
            self.result.declared += expansion.lines
        self.result.entries.append(entry)
        return True

    def _located(self, line: Line) -> Line | None:
        """Return a line with its path in the project, or None if only the image has it."""
        located = line.located
        if located and located.layout == "git" and located.where.startswith("git+file:"):
            self.leave_out(f"{located.where} is a repository in the image", line.root.place)
            return None
        if not located or not _is_path(located):
            return line
        typed = str(urls.local_path(located.where) or located.where.partition("#")[0])
        inside = [absolute(typed, {"PWD": folder}) for folder in self.folders]
        find = self.files.find_project if located.layout == "folder" else self.files.find
        found = next(filter(None, map(find, inside)), None)
        if not found:
            what = f"the project in `{typed}`" if located.layout == "folder" else typed
            self.leave_out(f"{what} {self.files.why_missing(inside[0])}", line.root.place)
            return None
        where = self.result.shown(found)
        where = where if re.match(r"\.\.?(/|$)", where) else f"./{where}"
        return replace(line, located=replace(located, where=where, base=self.result.root))

    def _means_the_same(self, written: Line, line: Line) -> bool:
        """Return whether the settings would find a file's path where the build finds it."""
        if not (written.located and line.located and _is_path(written.located)):
            return True
        base = self.result.root if written.located.layout == "folder" else written.located.base
        in_settings = local_path(written.located.where, base)
        return str(in_settings) == os.path.normpath(self.result.root / line.located.where)


def _is_path(located: Located) -> bool:
    return "://" not in located.where or located.where.startswith("file:")
