"""What `lock` says about versions that it did not take, and while it works."""

import pytest

from tests.support.projects import publish
from tests.support.wheels import wheel


def lines_about(name, stderr):
    return [line for line in stderr.splitlines() if f"took {name} " in line]


def test_a_library_whose_releases_cap_torch(user, upstream, nightly):
    upstream.pypi.add(wheel("library", "1.0", ["torch"]))
    upstream.pypi.add(*(wheel("library", f"1.{n}", ["torch<2.5"]) for n in range(1, 9)))
    [line] = lines_about("library", user.settings(["torch", "library"])("lock").stderr)
    assert user.pins()["library"] == "1.0"
    assert line.startswith("warning: took library 1.0, since library 1.8 requires torch<2.5")


def test_a_cap_is_a_warning_only_if_it_costs_a_major_version(user, upstream):
    publish(upstream, "far 1.0", "far 2.0", "near 1.0", "near 1.1", "mine 1.0", "mine 2.0")
    publish(upstream, "newest 1.0", "newest 2.0a1")
    upstream.pypi.add(wheel("parent", "1", ["far<2", "near<1.1"]))
    stderr = user.settings(["parent", "mine<2", "newest"])("lock").stderr
    assert lines_about("far", stderr) == [
        "warning: took far 1.0, not 2.0, since parent 1 requires far<2"
    ]
    assert lines_about("near", stderr) == [
        "took near 1.0, not 1.1, since parent 1 requires near<1.1"
    ]
    assert lines_about("mine", stderr) == lines_about("newest", stderr) == []


def test_a_version_for_a_newer_python_is_named(user, upstream):
    upstream.pypi.add(wheel("modern", "1.0"))
    upstream.pypi.add(wheel("modern", "2.0", python=">=3.12"))
    [line] = lines_about("modern", user.settings(["modern"])("lock").stderr)
    assert "took modern 1.0, since" in line and "2.0 requires Python >=3.12" in line


@pytest.mark.slow
def test_only_long_resolving_says_where_it_is(new_user, upstream):
    publish(upstream, "base 2.0")
    upstream.pypi.add(wheel("slow", "1"), *(wheel("slow", str(n), ["base<2"]) for n in range(2, 9)))

    def lock(seconds_a_request):
        user = new_user().settings(["base", "slow"])
        clock = user.write("clock", "")

        def tick(request):
            with clock.open("a") as file:
                file.write("." * seconds_a_request)

        upstream.hook = tick
        return user("lock", env={"TEST_CLOCK_FILE": str(clock)}).stderr

    assert "resolving: at " not in lock(0)
    assert "resolving: at " in lock(5)


def test_an_old_beta_without_a_cap_is_not_taken_to_keep_the_newest_numpy(user, upstream):
    publish(upstream, "numpy 2.5", "numpy 2.6", "needed 1.0", "needed 2.0rc1")
    upstream.pypi.add(wheel("numba", "0.68", ["numpy<2.6"]), wheel("numba", "0.63b1", ["numpy"]))
    upstream.pypi.add(wheel("app", "1", ["numba"]), wheel("app", "2", ["numba", "needed>=2.0rc1"]))
    expected = {"app": "2", "needed": "2.0rc1", "numba": "0.68", "numpy": "2.5"}
    assert user.settings(["numpy"]).lock() == {"numpy": "2.6"}
    assert user.settings(["numpy", "app"]).lock() == user.lock("--upgrade") == expected
