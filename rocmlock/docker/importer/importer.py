"""`init --from`: settings from a Dockerfile or a requirements file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk
from rocmlock.docker.importer.analyzer import analyze_dockerfile
from rocmlock.docker.importer.result import Fact, ImportResult
from rocmlock.errors import UsageError
from rocmlock.rocm import packages
from rocmlock.rocm.stamps import stamp_of
from rocmlock.wheel.metadata import exact_pin


@dataclass(frozen=True, kw_only=True)
class ImportedSettings:
    """The settings found in a file, and what to tell the user about them."""

    #: The values for each settings key.
    found: dict[str, list[Fact]]
    skipped: list[Fact]
    warnings: list[str]
    advice: list[str]
    #: Whether ROCm packages are required but no index for them was found.
    needs_index: bool


def adopt(
    path: Path,
    project_root: Path,
    arguments: Mapping[str, str],
    stage: str | None,
    rocm: str | None,
) -> ImportedSettings:
    """Read settings from a Dockerfile or, if it has no FROM, a requirements file.

    `arguments`, `stage` and `rocm` are the values of --build-arg, --stage and --rocm.
    """
    if re.search(r"^\s*FROM\s+[^\s=<>]", disk.read_text(path), re.I | re.M):
        result = analyze_dockerfile(project_root / path, project_root, arguments, stage, rocm)
    elif arguments or stage:
        cause = f"{path} has no FROM, so --build-arg and --stage do not apply"
        raise UsageError(cause, hint="leave them out for a requirements file")
    else:
        result = ImportResult(project_root)
        result.add_file(project_root / path, "--from")
    found = result.choose_settings()
    rocm_roots = [line.root for line in result.lines if packages.is_rocm_only(line.root.name)]
    advice = [
        f"the lines of `rocmlock dockerfile` replace the RUN at {run}"
        for run in result.replaced_runs
    ]
    if any((pin := exact_pin(w.requirement)) and stamp_of(w.name, pin).night for w in rocm_roots):
        advice.append(
            "the nightly pins can go after the first `rocmlock lock`: the lock keeps them"
        )
    if provided := found.get("provided"):
        place = provided[0].place
        advice.append(
            f"torch comes from the base image ({place}), so it is `provided`, not locked; "
            "list the image's other packages there too"
        )
    return ImportedSettings(
        found=found,
        skipped=list(dict.fromkeys(result.skipped)),
        warnings=result.rocm_conflicts(),
        advice=advice,
        needs_index=bool(rocm_roots) and found.keys().isdisjoint({"index", "find-links"}),
    )
