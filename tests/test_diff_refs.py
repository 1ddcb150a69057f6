"""`diff` with ranges, and with refs that git does not have."""

from tests.support.projects import publish


def changes(user, ref):
    [target] = user.json("diff", ref)["targets"]
    return {change["name"]: change["kind"] for change in target["changes"]}


def test_ranges_compare_as_in_git(user, new_user, upstream):
    publish(upstream, "a 1", "b 1", "c 1")
    user.settings(["a"], index="none")("lock")
    user.sh("git", "init", "-q", "-b", "main")
    user.write(".gitignore", ".rocmlock\n")
    assert "no commit yet\nhint: commit the locks first" in user.fails("diff")
    user.commit()
    for branch, name in (("branch", "b"), ("main", "c")):
        user.sh("git", "checkout", "-qB", branch, "main")
        user("add", name)
        user.commit()
    assert changes(user, "main...branch") == changes(user, "...branch") == {"b": "added"}
    assert changes(user, "main..branch") == {"b": "added", "c": "removed"}
    error = user.fails("diff", "main...brunch")
    assert error.endswith("no commit, branch or tag `brunch`\nhint: did you mean `branch`?\n")

    runner = new_user()
    runner.sh("git", "clone", "-q", "--depth=1", "--no-single-branch", user.root.as_uri(), ".")
    assert "did you mean `origin/branch`?" in runner.fails("diff", "main...branch")
    assert "`git fetch --unshallow --tags`" in runner.fails("diff", "main...origin/branch")
    runner.sh("git", "fetch", "--unshallow", "--tags")
    assert changes(runner, "main...origin/branch") == {"b": "added"}
