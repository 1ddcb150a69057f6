"""`dockerfile --update`: keep the lines between the markers current."""

import difflib
import re
from pathlib import Path

from rocmlock import disk
from rocmlock.docker.lines import BEGIN, END
from rocmlock.docker.markers import replace_block
from rocmlock.errors import Error


def update(path: Path, lines: list[str], *, check: bool) -> bool:
    """True if the file changed. With `check`, a change is an error instead."""
    old = path.read_bytes()
    new = replace_block(old, lines, str(path))
    if new is None:
        raise Error(
            f"{path} has no markers",
            f"put these two lines {_where_markers_belong(path)}:",
            BEGIN,
            END,
            hint="then run this command again",
        )
    if new != old and check:
        before, after = (data.decode("utf-8", "replace").splitlines() for data in (old, new))
        changes = [line for line in difflib.ndiff(before, after) if re.match("[-+] ", line)]
        raise Error(f"{path} is out of date", *changes, hint="run this command without --check")
    if new != old:
        disk.write_atomically(path, new)
    return new != old


def _where_markers_belong(path: Path) -> str:
    from rocmlock.docker.survey import survey_dockerfile

    survey = survey_dockerfile(path, Path.cwd(), {}, None, None)
    if survey.replaced_runs:
        return f"in place of the RUN at {survey.replaced_runs[0]}, which installs torch"
    return "in the stage that runs your code, after Python and pip are installed"
