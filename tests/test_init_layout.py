"""`init` leaves every line of a file where it is, and each comment with its table."""

import tomllib
from itertools import pairwise

import pytest

from tests.support.dockerfiles import TARGET_FLAGS
from tests.support.in_process import InProcessUser

BUILD = '# Why this backend.\n# Two lines.\n[build-system]\nrequires = ["x"]\n'
OURS = '[tool.rocmlock]\nrocm = "6.2"\n'
LAYOUTS = {
    "after a tool": f"[tool.ruff]\nfix = true\n\n{BUILD}",
    "no blank line": f"[tool.ruff]\nfix = true\n{BUILD}",
    "between tools": f"[tool.a]\nx = 1\n\n{BUILD}\n# About b.\n[tool.b]\nx = 1\n# x = 2\n",
    "split array": f"[[tool.a.b]]\nx = 1\n\n{BUILD}\n[[tool.a.b]]\nx = 2\n",
    "bare tool table": f"[tool]\na.x = 1\n\n{BUILD}",
    "dotted key": f"tool.a.x = 1\n\n{BUILD}",
    "no last newline": BUILD.rstrip(),
    "bom and crlf": "\ufeff" + f"[tool.a]\nx = 1\n\n{BUILD}".replace("\n", "\r\n"),
    "our table": f"{OURS}\n{BUILD}",
    "our table, no blank line": f"{OURS}{BUILD}",
    "our table between tools": f"[tool.a]\n\n{BUILD}\n{OURS}\n# About b.\n[tool.b]\n",
    "our subtable": f'{OURS}\n# Private.\n[tool.rocmlock.sources]\na = "pypi"\n\n{BUILD}',
    "only our subtable": f'# Private.\n[tool.rocmlock.sources]\na = "pypi"\n\n{BUILD}',
    "our dotted keys": f'[tool]\nrocmlock.rocm = "6.2"\n\n{BUILD}',
}


@pytest.fixture
def quick(tmp_path, upstream):
    return InProcessUser(tmp_path, upstream)


def assert_only_added_to(before, after):
    """Every old line is there in order, and each comment above a table still has it below."""
    old, new = before.splitlines(), after.splitlines()
    rest = iter(new)
    assert all(line in rest for line in old), after
    for comment, below in pairwise(old):
        if comment.startswith("#") and below:
            assert new[new.index(comment) + 1] == below, after


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_a_comment_stays_with_its_table(quick, text):
    path = quick.write("pyproject.toml", text)
    quick("init", "six", *TARGET_FLAGS)
    after = path.read_bytes().decode()
    assert_only_added_to(text, after)
    assert after.count("\r\n") == (after.count("\n") if "\r" in text else 0)
    settings = tomllib.loads(after.removeprefix("\ufeff"))["tool"]["rocmlock"]
    assert (settings["requirements"], settings["python"]) == (["six"], "3.11")


@pytest.mark.parametrize("top", ["", "# Ours.\n\n", 'rocm = "6.2"\n', 'rocm = "6.2"\n\n'])
def test_a_comment_stays_with_its_table_in_our_own_file(quick, top):
    text = f'{top}# Private.\n[sources]\na = "pypi"\n'
    quick.write("rocmlock.toml", text)
    quick("init", "six", *TARGET_FLAGS)
    assert_only_added_to(text, quick.read("rocmlock.toml"))
    assert tomllib.loads(quick.read("rocmlock.toml"))["python"] == "3.11"
