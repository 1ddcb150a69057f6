"""What `lock` and `diff` print for many targets and many files."""

import re

import pytest

from tests.support.builds import fat
from tests.support.wheels import wheel


def merged(user, *arguments, **options):
    """stdout and stderr in the order in which a terminal shows them."""
    return user.sh("sh", "-c", '"$@" 2>&1', "-", user.program, *arguments, **options).stdout


@pytest.mark.slow
def test_twelve_targets_share_one_table(user, upstream, snapshot):
    pythons = ["3.11", "3.12"]
    for rocm in ("6.1", "6.2"):
        fat(upstream, ["20241113"], rocm, pythons=pythons)
    upstream.pypi.add(wheel("tool", "1"), wheel("extra", "1"))
    matrix = {"rocm": ["6.1", "6.2"], "arch": ["gfx90a", "gfx942", "gfx950"], "python": pythons}
    user.settings(["torch"], **matrix)("lock")
    user.commit()
    assert user("lock").stdout == "12 targets: unchanged, night 2024-11-13\n"

    for rocm in ("6.1", "6.2"):
        fat(upstream, ["20241114"], rocm, pythons=pythons)
    user.settings(["torch", "tool[absent]", "extra; python_version >= '3.12'"], **matrix)
    printed = merged(user, "lock", "--night", "latest")
    snapshot("lock-many", printed + user("diff", "--markdown").stdout)


def test_small_downloads_are_summed_up_and_warnings_precede_an_error(user, upstream):
    names = [f"small{number}" for number in range(30)]
    upstream.pypi.add(*(wheel(name, "1") for name in names), wheel("big", "1", padding=20_000_000))
    elsewhere = "-i https://download.pytorch.org/whl/cu128"
    user.write("requirements.txt", "\n".join([elsewhere, "big", *names]))
    lines = merged(user.settings(["-r requirements.txt"], index="none"), "lock").splitlines()
    assert [line for line in lines if ".whl (" in line] == [
        "downloading big-1-py3-none-any.whl (20.0 MB)"
    ]
    last = lines[lines.index("downloaded 31 files (20.0 MB)") + 1 :]
    assert re.fullmatch(r"warning: .*passed over.*(\n .*)*", "\n".join(last))
    user.write("requirements.txt", f"{elsewhere}\nabsent")
    assert re.match(r"resolving \S+\nwarning: .*(\n .*)*\nerror: ", merged(user, "lock", status=1))
