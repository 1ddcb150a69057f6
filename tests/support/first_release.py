"""The first release of rocmlock, which `tests/install-tools` installs beside the working tree."""

from contextlib import contextmanager

from tests.support import tools

COMMIT = "e5543c7"
VENV = tools.TOOLS / f"rocmlock-{COMMIT}"


def program():
    """The path of its `rocmlock` command."""
    tools.need((VENV / "installed").exists(), f"commit {COMMIT}, installed from the git history")
    return str(VENV / "bin/rocmlock")


@contextmanager
def used_by(user):
    """Within the block, `user(...)` runs the first release. After it, the user has upgraded."""
    current, user.program = user.program, program()
    try:
        yield user
    finally:
        user.program = current
