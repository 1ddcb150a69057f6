"""What a project's pyproject.toml says about its ROCm index and its torch."""

from pathlib import Path

from rocmlock import disk
from rocmlock.docker.importer.indexes import is_rocm_index
from rocmlock.docker.importer.result import ImportResult, Install, Step
from rocmlock.errors import UsageError
from rocmlock.project import uv
from rocmlock.project.document import PYPROJECT, parse_toml
from rocmlock.project.lines import parse_line
from rocmlock.project.pyproject import PyProject
from rocmlock.project.requirements import IndexOption
from rocmlock.rocm import packages


def analyze_project(path: Path, root: Path) -> ImportResult:
    """Collect the ROCm indexes and torch pins of the project that a file belongs to.

    Its requirements are not copied, because the settings can require the project itself.
    """
    result = ImportResult(root)
    if path.parent != root:
        raise UsageError(
            f"{result.shown(path)} belongs to a project in another folder",
            hint=f"run `rocmlock init` in {result.shown(path.parent)}",
        )
    if path.name == uv.LOCK:
        parse_toml(disk.read_text(path), path.name)
    project = PyProject.read(root)
    if not project.own_requirement:
        cause = f"{PYPROJECT} declares no dependencies"
        if not project.exists:
            cause = f"{uv.LOCK} has no {PYPROJECT} beside it"
        raise UsageError(cause, hint="leave out --from, and name the requirements as arguments")
    place = f"{PYPROJECT}, [tool.uv]"
    options = [IndexOption("--index", i.url, place) for i in uv.settings_of(project).index]
    rocm_options = list(filter(is_rocm_index, options))
    result.installs.append(Install(step=Step(place), place=place, index_options=rocm_options))
    for text in project.project.dependencies:
        result.declared.append(parse_line(text, f"{PYPROJECT}, [project]", root))
    for extra, texts in project.extras.items():
        names = {parse_line(text, f"{PYPROJECT}, extra {extra}", root).root.name for text in texts}
        if packages.TORCH in names:
            line = f"{project.own_requirement}[{extra}]"
            result.notes.append(f'the extra {extra} has torch; to lock it, require "{line}"')
    return result
