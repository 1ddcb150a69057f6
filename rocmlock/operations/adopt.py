"""`init --from`: settings from a Dockerfile or a requirements file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk
from rocmlock.docker.findings import Fact, Findings
from rocmlock.docker.survey import survey_dockerfile
from rocmlock.errors import UsageError
from rocmlock.rocm import routing
from rocmlock.rocm.stamps import stamp_of
from rocmlock.target import exact_pin


@dataclass(frozen=True, kw_only=True)
class Adoption:
    found: dict[str, list[Fact]]
    skipped: list[Fact]
    warnings: list[str]
    advice: list[str]
    needs_index: bool


def adopt(
    path: Path, arguments: Mapping[str, str], stage: str | None, rocm: str | None
) -> Adoption:
    root = Path.cwd()
    if re.search(r"^\s*FROM\s+[^\s=<>]", disk.read_text(path), re.I | re.M):
        findings = survey_dockerfile(path.absolute(), root, arguments, stage, rocm)
    elif arguments or stage:
        cause = f"{path} has no FROM, so --build-arg and --stage do not apply"
        raise UsageError(cause, hint="leave them out for a requirements file")
    else:
        findings = Findings(root)
        findings.add_file(path.absolute(), "--from")
    found = findings.conclude()
    wanted = [line.wanted for line in findings.lines if routing.is_rocm_only(line.wanted.name)]
    advice = [
        f"the lines of `rocmlock dockerfile` replace the RUN at {run}"
        for run in findings.replaced_runs
    ]
    if any((pin := exact_pin(w.requirement)) and stamp_of(w.name, pin).night for w in wanted):
        advice.append(
            "the nightly pins can go after the first `rocmlock lock`: the lock keeps them"
        )
    for fact in found.get("provided", [])[:1]:
        advice.append(
            f"torch comes from the base image ({fact.place}), so it is `provided`, not locked; "
            "list the image's other packages there too"
        )
    return Adoption(
        found=found,
        skipped=list(dict.fromkeys(findings.skipped)),
        warnings=findings.disagreements(),
        advice=advice,
        needs_index=bool(wanted) and found.keys().isdisjoint({"index", "find-links"}),
    )
