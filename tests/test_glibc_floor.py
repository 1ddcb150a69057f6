"""The glibc that a lock needs, and the `platform` key that limits it."""

import tomllib

import pytest

from tests.support.builds import tag
from tests.support.projects import project
from tests.support.wheels import wheel


def for_glibc(name, version, minor, requires=()):
    return wheel(name, version, requires, tag=tag(platform=f"manylinux_2_{minor}_x86_64"))


def floor(user):
    lock = tomllib.loads((user.lock_folder() / "pylock.toml").read_text())
    return lock["tool"]["rocmlock"]["platform"]


@pytest.fixture
def guidance(upstream):
    upstream.pypi.add(
        for_glibc("guidance", "1.0", 17),
        for_glibc("guidance", "1.7.6", 31),
        for_glibc("guidance", "1.7.6", 34),
        wheel("guidance", "1.7.6", tag=tag(platform="macosx_11_0_arm64")),
        wheel("guidance", "1.7.6", tag=tag(platform="manylinux_2_29_aarch64")),
    )


def test_the_floor_rises_only_as_far_and_as_long_as_needed(user, guidance):
    stderr = user.settings(["guidance==1.7.6"])("lock").stderr
    assert "the lock needs glibc 2.31, because of guidance 1.7.6" in stderr
    assert floor(user) == "manylinux_2_31_x86_64"
    user("lock", "--check")
    assert "platform" in user.settings(["guidance==1.7.6"], platform="rhel8").fails(
        "lock", "--check"
    )
    user.settings(["guidance<1.7"])("lock")
    assert floor(user) == "manylinux_2_28_x86_64"


def test_a_set_platform_is_a_limit_and_the_error_names_the_lowest_linux_tag(user, guidance):
    error = user.settings(["guidance==1.7.6"], platform="manylinux_2_28_x86_64").fails("lock")
    assert 'set platform = "manylinux_2_31_x86_64"' in error and "macosx" not in error
    user.settings(["guidance==1.7.6"], platform="manylinux_2_31_x86_64")
    assert user.lock() == {"guidance": "1.7.6"}


def test_a_version_that_the_floor_holds_back_is_named(user, guidance):
    stderr = user.settings(["guidance"])("lock").stderr
    assert user.pins() == {"guidance": "1.0"}
    assert "took guidance 1.0, since 1.7.6" in stderr and "manylinux_2_31_x86_64" in stderr


def test_distributions_stand_for_their_glibc(user, upstream):
    minors = {"rhel8": 28, "rhel9": 34, "ubuntu22.04": 35, "debian12": 36, "ubuntu24.04": 39}
    upstream.pypi.add(*(for_glibc("probe", str(minor), minor) for minor in range(27, 41)))
    # Without the lower bounds, all targets would share the version that rhel8 can have.
    targets = [
        {"name": name, "platform": name, "constraints": [f"probe>={minor}"]}
        for name, minor in minors.items()
    ]
    user.settings(["probe"], target=targets)("lock")
    assert {name: int(user.pins(name)["probe"]) for name in minors} == minors
    assert "ubuntu22.04" in user.settings(["probe"], platform="arch").fails("lock", status=2)


def test_sync_checks_this_machine_for_what_it_installs(user, upstream):
    upstream.pypi.add(wheel("numpy", "2.1"), for_glibc("future", "1", 99))
    user.write_all(project("app", more='[dependency-groups]\ndev = ["future"]'))
    user.settings(["numpy"], groups=["dev"])("lock")
    assert "the locked future needs glibc 2.99" in user.fails("sync")
    assert user.installed("--no-groups") == {"numpy"}


def test_the_image_is_checked(user, upstream, guidance, buildah):
    upstream.pypi.add(for_glibc("future", "1", 99))
    user.settings(["guidance==1.7.6"])("lock")
    assert "got 1.7.6" in user.build(
        after="RUN python3 -c \"import guidance; print('got', guidance.__version__)\""
    )
    user.settings(["future"])("lock")
    assert "the locked future needs glibc 2.99, but the image has 2." in user.build(status=1)
