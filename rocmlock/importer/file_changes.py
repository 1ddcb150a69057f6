"""The commands after which a path in the image no longer holds the build context's file."""

import posixpath
import re
from itertools import pairwise
from urllib.parse import unquote

from rocmlock.importer.expansion import absolute
from rocmlock.importer.image_files import ImageFiles, Placement
from rocmlock.importer.script import Command

_CLONE_OPTIONS_WITH_A_VALUE = ("-b", "--branch", "--depth", "-j", "--jobs", "-c", "-o", "--filter")


def record_file_changes(command: Command, files: ImageFiles) -> None:
    """Record the files that a command writes, edits, copies, clones or downloads."""
    operands = [text for text in command.texts[1:] if not text.startswith("-")]
    changed = list(command.writes)
    edits = any(re.match(r"-[a-zA-Z]*i|--in-place", text) for text in command.texts)
    if command.program == "tee" or (command.program in ("sed", "perl") and edits):
        changed += operands
    elif command.program in ("curl", "wget", "pip-compile", "uv", "poetry"):
        pairs = pairwise(command.texts)
        changed += [value for flag, value in pairs if re.fullmatch(r"-\w*[oO]|--output.*", flag)]
    elif command.program in ("cp", "mv") and len(operands) == 2:
        source, destination = (absolute(operand, command.variables) for operand in operands)
        file = files.find(source)
        if file and source and destination and not command.unreached:
            inside = posixpath.join(destination, posixpath.basename(source))
            files.placements += [Placement(destination, file), Placement(inside, file)]
        else:
            changed.append(operands[1])
    elif command.texts[:2] == ["git", "clone"]:
        _record_clone(command, files)
    for text in changed:
        # Only a file can be told apart: a folder keeps most of what it held.
        path = absolute(text, command.variables)
        if files.find(path) or text in command.writes:
            files.replace(path, f"is written by the command at {command.place}")
    if command.program in ("curl", "wget"):
        _record_downloads(command, files)


def _record_downloads(command: Command, files: ImageFiles) -> None:
    def value_of(option: str) -> str | None:
        pairs = pairwise(command.texts)
        return next((value for flag, value in pairs if re.fullmatch(option, flag)), None)

    for address in (text for text in command.texts if re.match(r"https?://", text)):
        name = posixpath.basename(address)
        if command.program == "wget":
            folder = value_of("-P|--directory-prefix") or "."
            saved = value_of(r"-\w*O|--output-document") or posixpath.join(folder, unquote(name))
        elif any(re.fullmatch(r"-\w*O\w*|--remote-name", text) for text in command.texts):
            saved = name
        else:
            saved = value_of(r"-\w*o|--output") or "-"
        # An address that ends in a slash names no file, and a dash is the standard output.
        if name and saved != "-":
            files.replace(absolute(saved, command.variables), f"is downloaded from {address}")


def _record_clone(command: Command, files: ImageFiles) -> None:
    texts = command.texts[1:]
    operands = [
        text
        for before, text in pairwise(texts)
        if not text.startswith("-") and before not in _CLONE_OPTIONS_WITH_A_VALUE
    ]
    if not operands:
        return
    name = posixpath.basename(operands[0].rstrip("/")).removesuffix(".git")
    folder = absolute(operands[1] if operands[1:] else name, command.variables)
    files.replace(folder, f"is in a clone of {operands[0]}")
