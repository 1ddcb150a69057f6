"""In a git hook, git's variables aim at the user's repository, and must steer nothing of ours."""

import pytest

from rocmlock.git import without_repository
from tests.support import projects
from tests.support.projects import commit, project, publish

# As setuptools-scm and many a setup.py do.
ASKS_GIT = """
import subprocess
head = subprocess.run(["git", "log", "-1", "--format=%s"], capture_output=True, text=True).stdout
open("src/head.py", "w").write(f"SUBJECT = {head.strip()!r}")
"""


def commit_in_worktree(user, hook):
    """Move to a linked worktree, and commit there with a pre-commit hook."""
    user.commit()
    user.sh("git", "commit", "-q", "--amend", "-m", "the user's")
    user.sh("git", "worktree", "add", "-q", "-b", "topic", "../linked")
    user.write(".git/hooks/pre-commit", f"#!/bin/sh -e\n{hook}\n").chmod(0o755)
    user.root = user.home / "linked"
    user.write("staged.txt", "")
    user.sh("git", "add", "staged.txt")
    user.sh("git", "commit", "-m", "hooked")
    assert user.sh("git", "symbolic-ref", "--short", "HEAD").stdout == "topic\n"
    assert user.sh("git", "show", "--format=", "--name-only").stdout == "staged.txt\n"


@pytest.mark.slow
@pytest.mark.parametrize("has_entry", [False, True])
def test_a_git_source_is_locked_without_touching_the_users_worktree(
    user, new_user, upstream, has_entry
):
    publish(upstream)
    url = commit(new_user(), project("lib", build=ASKS_GIT))
    if has_entry:
        entry = {"name": "lib", "git": url.removeprefix("git+"), "rev": "main"}
        user.settings(["lib"], index="none", build=[entry])
    else:
        user.settings([f"lib @ {url}"], index="none")
    commit_in_worktree(user, "rocmlock lock --build")
    # An entry is built from the archive of its commit, which has no history.
    assert user.python("import head; print(head.SUBJECT)") == ("" if has_entry else "locks")


@pytest.mark.slow
def test_a_folder_that_is_another_repository_is_built_from_that(user, new_user, upstream):
    publish(upstream)
    commit(owner := new_user(), project("lib", build=ASKS_GIT))
    user.settings([f"../../{owner.home.name}/project"], index="none")
    commit_in_worktree(user, "rocmlock lock; rocmlock sync")
    assert user.python("import head; print(head.SUBJECT)") == "locks"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["count", "parameters"])
def test_settings_given_to_git_in_variables_still_reach_a_clone(user, new_user, upstream, way):
    publish(upstream)
    commit(owner := new_user(), project("lib"))
    url = projects.serve_repository(owner, "lib")
    projects.require_login(upstream, "me:secret")
    key, value = "http.extraHeader", "Authorization: Basic bWU6c2VjcmV0"
    user.settings([f"lib @ git+{url}"], index="none")
    assert "cannot clone" in user.fails("lock")
    variables = {
        "count": {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": key, "GIT_CONFIG_VALUE_0": value},
        "parameters": {"GIT_CONFIG_PARAMETERS": f"'{key}'='{value}'"},
    }
    assert user.lock(env=variables[way]) == {"lib": "1.0"}


def test_every_variable_that_git_calls_local_is_dropped_but_its_settings(user):
    local = dict.fromkeys(user.sh("git", "rev-parse", "--local-env-vars").stdout.split(), "")
    assert without_repository(local).keys() == {"GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"}


def claimants(user):
    return {name for lock in user.json("mirror", "list")["locks"] for name in lock["projects"]}


@pytest.mark.slow
def test_a_project_in_a_subfolder_keeps_its_name_and_history(user, upstream):
    publish(upstream, "a 1")
    user.commit()
    user.sh("git", "remote", "add", "origin", "git@example.invalid:team/all.git")
    top, user.root = user.root, user.root / "app"
    user.settings(["a"], index="none")("lock")
    user.root = top
    publish(upstream, "a 2")
    commit_in_worktree(user, "cd app; rocmlock lock --upgrade; rocmlock diff HEAD --json > ../said")
    assert '"1"' in user.read("said") and '"2"' in user.read("said")
    assert claimants(user) == {"example.invalid/team/all/app"}


def test_a_repository_that_only_the_variables_name_is_still_found(user, upstream):
    publish(upstream, "a 1")
    user.settings(["a"], index="none").commit()
    user.sh("git", "remote", "add", "origin", "git@example.invalid:team/all.git")
    elsewhere = (user.root / ".git").rename(user.home / "all.git")
    user("lock", env={"GIT_DIR": str(elsewhere), "GIT_WORK_TREE": str(user.root)})
    assert claimants(user) == {"example.invalid/team/all"}
