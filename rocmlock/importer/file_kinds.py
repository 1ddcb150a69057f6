"""Telling what kind of install file `--from` was given."""

import re
from enum import Enum
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import UsageError
from rocmlock.importer.instructions import parse_instructions
from rocmlock.importer.script import PIP_INSTALL
from rocmlock.project import uv
from rocmlock.project.document import PYPROJECT

_OTHER_SUFFIXES = re.compile(r"\.(ya?ml|json|toml|lock|cfg|ini|md|rst|py|ipynb|bat|cmd|ps1|def)")
_YAML_KEY = re.compile(r"^(jobs|steps|stages|services|dependencies|channels):\s*$", re.M)


class FileKind(Enum):
    DOCKERFILE = "Dockerfile"
    SCRIPT = "shell script"
    REQUIREMENTS = "requirements file"
    PROJECT = "project"


def kind_of(path: Path, shown: str) -> FileKind:
    """Return a file's kind, by its name and content, or refuse it."""
    if path.name in (PYPROJECT, uv.LOCK):
        return FileKind.PROJECT
    text = disk.read_text(path, any_unicode=True)
    if _OTHER_SUFFIXES.fullmatch(path.suffix.lower()) or path.name.lower() == "makefile":
        raise unsupported(shown)
    if path.suffix in (".sh", ".bash"):
        return FileKind.SCRIPT
    first = next(parse_instructions(text), None)
    if first and first.keyword in ("FROM", "ARG") and re.match(r"[^=<>]", first.text):
        return FileKind.DOCKERFILE
    if re.match(r"#!.*sh\b", text):
        return FileKind.SCRIPT
    if text.startswith("#!") or _YAML_KEY.search(text):
        raise unsupported(shown)
    if re.search(r"^\s*FROM\s+[^\s=<>]", text, re.M):
        return FileKind.DOCKERFILE
    if PIP_INSTALL.search(re.sub(r"(?m)(^|\s)#.*", "", text)) and path.suffix not in (
        ".txt",
        ".in",
    ):
        return FileKind.SCRIPT
    return FileKind.REQUIREMENTS


def unsupported(shown: str) -> UsageError:
    """Return the error for a file of no kind that can be read."""
    return UsageError(
        f"{shown} is not a Dockerfile, shell script, requirements file, {PYPROJECT} or {uv.LOCK}",
        hint="put its pip commands into a .sh file, and give that to --from",
    )
