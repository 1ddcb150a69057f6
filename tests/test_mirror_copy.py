"""What `mirror copy` does with holes, short files and claims."""

from pathlib import Path

import pytest

from tests.support.user import days_ago, flip_byte


def copy(user, **options):
    return user("mirror", "copy", user.mirror, user.home / "copy", **options)


@pytest.mark.parametrize("damage", [Path.unlink, flip_byte])
@pytest.mark.parametrize(
    "pattern", ["files/*/torch-*", "records/*/torch/*/*.json", "locks/*/pylock.toml"]
)
def test_a_hole_is_named_and_the_rest_is_copied(user, nightly, damage, pattern):
    user.settings()("lock")
    [victim] = user.mirror.glob(pattern)
    if damage is flip_byte and "records" in pattern:
        victim.write_text("{")
    else:
        damage(victim)
    for _ in range(2):
        error = copy(user, status=1).stderr
        assert str(victim.relative_to(user.mirror)) in error
        assert not list((user.home / "copy").glob(pattern))
        assert list((user.home / "copy").glob("files/*/torchvision-*"))
    user("mirror", "verify"), user("lock"), copy(user)
    assert "0 faults" in user("mirror", "verify", "--mirror", user.home / "copy").stdout


def test_a_short_file_in_the_destination_is_repaired(user, nightly):
    user.settings()("lock"), copy(user)
    [short] = (user.home / "copy").glob("files/*/torch-*")
    short.unlink(), short.write_bytes(b"PK")
    done = copy(user)
    assert "copied 1 file" in done.stdout and "copied 1 file" in done.stderr
    assert short.read_bytes() == user.mirrored("torch-*").read_bytes()


@pytest.mark.slow
def test_a_lock_that_was_renewed_and_then_copied_keeps_its_days(user, nightly):
    days_ago(user.settings(project="p"), 200).commit()
    user("lock", "--night", "20241111"), days_ago(user, 199)("lock", "--night", "20241112")
    copy(user)
    (
        days_ago(user, 5)("lock", "--night", "20241111"),
        days_ago(user, 4)("lock", "--night", "20241113"),
    )
    copy(user)
    for age, is_kept in ((0, True), (-87, False)):
        days_ago(user, age)("mirror", "gc", "--keep-days=90", "--delete", "--mirror=../copy")
        assert bool(list((user.home / "copy").glob("files/*/torch-*20241111*"))) == is_kept
