"""What `mirror gc` keeps and what it deletes."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import releases
from tests.support.builds import fat
from tests.support.storage import Folder, without_checksums
from tests.support.user import TARGET, days_ago, flip_byte

GC = "mirror", "gc", "--keep-days"


def nights_in(mirror):
    return sorted(path.name[19:23] for path in mirror.glob("files/*/torch-*"))


@pytest.mark.slow
def test_gc_keeps_what_it_promises(user, new_user, nightly, snapshot):
    def lock(who, day, age):
        days_ago(who, age)("lock", "--night", f"202411{day}")

    user.settings(project="ours")
    lock(user, 11, 99)
    lock(user, 12, 98), user.commit("v1")
    lock(user, 13, 97), user("mirror", "pin")
    lock(user, 14, 96), user.commit(), user.sh("git", "branch", "side")
    lock(user, 15, 95), user.commit()
    lock(user, 16, 94), user.commit()
    lock(user, 17, 5), user.commit()  # 16 is old, but was current until five days ago
    lock(user, 18, 4)
    days_ago(user, 0)
    other = new_user().settings(project="theirs")
    other.env["ROCMLOCK_MIRROR"] = str(user.mirror)
    lock(other, 19, 92)

    snapshot("mirror-list", user("mirror", "list").stdout)
    assert "--keep-days" in user.fails("mirror", "gc", "--delete", status=2)
    snapshot("mirror-gc", user(*GC, "30").stdout)
    assert len(nights_in(user.mirror)) == 9
    user(*GC, "30", "--delete")
    assert nights_in(user.mirror) == ["1112", "1113", "1114", "1116", "1117", "1118", "1119"]
    [pinned] = [lock["id"] for lock in user.json("mirror", "list")["locks"] if lock["pinned"]]
    user("mirror", "pin", "--remove", "--id", pinned[:8])
    user(*GC, "0", "--delete", "--project", "theirs")
    assert nights_in(user.mirror) == ["1112", "1114", "1117", "1118"]
    user("mirror", "verify", "--offline")


def test_gc_keeps_a_tag_from_before_the_project_moved(user, nightly):
    user.settings(project="p")("lock", "--night", "20241111")
    user.commit("v1")
    user.sh("sh", "-c", "mkdir app && git mv locks rocmlock.toml app")
    user.commit()
    user.root /= "app"
    user("lock", "--night", "20241112")
    user("lock", "--night", "20241113")
    user(*GC, "0", "--delete")
    assert nights_in(user.mirror) == ["1111", "1113"]


def test_gc_refuses_without_the_whole_history(user, new_user, nightly):
    user.settings(["numpy"])("lock")
    assert "needs the project's git repository" in user.fails(*GC, "1")
    user.commit(), user.commit()
    for flag, said in (
        ("--depth=1", "shallow clone"),
        ("--single-branch", "leaves out some branches"),
    ):
        clone = new_user()
        clone.sh("git", "clone", "-q", flag, user.root.as_uri(), ".")
        assert said in clone.fails(*GC, "1", "--mirror", user.mirror)


def change_rocm(user):
    user.settings(project="p", rocm="6.3")("lock")
    shutil.rmtree(user.root / "locks" / TARGET)


def rename_the_target(user):
    user.settings(project="p", name="renamed")("lock", "--night", "20241113")
    shutil.rmtree(user.root / "locks" / TARGET)


def remove_the_folder_first(user):
    shutil.rmtree(user.root / "locks")
    user.settings(project="p", rocm="6.3")("lock")


def import_a_bundle(user):
    user("bundle", "import", user.home / "bump.tar")


@pytest.mark.slow
@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.parametrize(
    "replace", [change_rocm, rename_the_target, remove_the_folder_first, import_a_bundle]
)
def test_a_lock_is_aged_from_when_it_stopped_being_current(
    user, new_user, nightly, upstream, replace, committed
):
    fat(upstream, ["20250301"], "6.3")
    outside = new_user().settings()
    outside("lock"), outside("bundle", "create", user.home / "bump.tar")
    days_ago(user, 200).commit()
    user.settings(project="p")("lock", "--night", "20241111")
    if committed:
        user.commit()
    replace(days_ago(user, 1))
    user.commit()

    for age in (0, -88):
        days_ago(user, age)(*GC, "90", "--delete")
        assert "1111" in nights_in(user.mirror)
    days_ago(user, -91)(*GC, "90", "--delete")
    assert "1111" not in nights_in(user.mirror)


def test_a_lock_stays_current_until_its_bump_is_merged(user, nightly):
    days_ago(user.settings(project="p"), 200)("lock", "--night", "20241111")
    user.commit()
    user.sh("git", "switch", "-qc", "bump")
    user("lock", "--night", "20241112"), user.commit()
    user.sh("git", "switch", "-q", "main")
    days_ago(user, 1).sh("git", "merge", "--ff-only", "bump")
    days_ago(user, 0)(*GC, "90", "--delete")
    assert nights_in(user.mirror) == ["1111", "1112"]
    days_ago(user, -90)(*GC, "90", "--delete")
    assert nights_in(user.mirror) == ["1112"]


def test_a_lock_that_git_restored_counts_as_current_again(user, new_user, nightly):
    days_ago(user.settings(project="p"), 200)("lock", "--night", "20241111")
    user.commit()
    user("lock", "--night", "20241112")
    user.sh("git", "checkout", "HEAD", "--", "locks")
    days_ago(user, 1).sh("git", "rm", "-rq", "locks")
    user.commit()
    clone = new_user()
    clone.sh("git", "clone", "-q", user.root, ".")
    clone(*GC, "90", "--delete", "--mirror", user.mirror)
    assert "1111" in nights_in(user.mirror)


@pytest.mark.slow
@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("damage", [flip_byte, Path.unlink])
def test_another_projects_damaged_lock_stays_a_fault_and_stops_gc(
    user, new_user, nightly, damage, pinned
):
    owner = new_user().settings(project="theirs")
    owner.env["ROCMLOCK_MIRROR"] = str(user.mirror)
    owner("lock", "--night", "20241111")
    if pinned:
        owner("mirror", "pin")
    [copy] = user.mirror.glob("locks/*/pylock.toml")
    user.settings(project="ours")("lock")
    user.commit()
    user("mirror", "copy", user.mirror, "spare")

    for repair in (
        lambda: owner("mirror", "verify"),
        lambda: user("mirror", "verify", "--from", "spare"),
    ):
        damage(copy)
        for _ in range(2):
            [fault] = user.json("mirror", "verify", status=1)["faults"]
            assert user.mirror / fault["key"] == copy
        assert "`rocmlock mirror verify`" in user.fails(*GC, "0", "--delete")
        assert nights_in(user.mirror) == ["1111", "1122"]
        assert len(list(user.mirror.glob("pins/*"))) == pinned

        assert "repaired" in repair().stdout
        assert "nothing to delete" in user(*GC, "0", "--delete").stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fetch", "sync"])
def test_files_that_only_a_fetch_mirrored_are_kept(user, new_user, nightly, command):
    user.settings(project="ours")("lock"), user.commit()
    other = new_user().settings(project="theirs")
    other("lock", "--night", "20241111")
    other(command, "--mirror", user.mirror)
    days_ago(user, -200)(*GC, "90", "--delete")
    assert nights_in(user.mirror) == ["1111", "1122"]


@pytest.mark.slow
def test_a_lock_that_two_projects_have_left_is_collected_by_the_second(user, new_user, nightly):
    other = new_user()
    other.env["ROCMLOCK_MIRROR"] = str(user.mirror)
    for who, name in ((user, "ours"), (other, "theirs")):
        days_ago(who.settings(project=name), 200)("lock", "--night", "20241111")
        who("lock", "--night", "20241112"), who.commit(), days_ago(who, 0)
    user(*GC, "90", "--delete")
    assert nights_in(user.mirror) == ["1111", "1112"]
    other(*GC, "90", "--delete")
    assert nights_in(user.mirror) == ["1112"]


@pytest.mark.slow
def test_what_an_earlier_release_left_in_a_shared_mirror_is_unharmed(
    user, new_user, nightly, release
):
    old = releases.inherit(new_user(), release, "shared")
    user.mirror, user.env["ROCMLOCK_MIRROR"] = old.mirror, str(old.mirror)
    user.settings(project="new")("lock", "--night", "20241113"), user("mirror", "pin")
    user("lock", "--night", "20241114")
    old.commit(), user.commit()

    def contents():
        sections = ("files", "records", "pages", "locks", "pins")
        paths = (path for name in sections for path in (user.mirror / name).rglob("*"))
        return {path: path.read_bytes() for path in paths if path.is_file()}

    unverified = contents()
    assert user.json("mirror", "verify")["faults"] == []
    before = contents()
    # Only the earlier release's records change, by gaining a checksum.
    assert before.keys() == unverified.keys()
    assert all("records" in path.parts for path in before if before[path] != unverified[path])
    user(*GC, "0", "--delete")
    assert contents() == before
    old("fetch", "--offline"), user("fetch", "--offline")


def test_a_dead_writers_unfinished_file_is_reported_when_it_goes(user, nightly):
    user.settings()("lock"), user.commit()
    leftover = user.mirror / "incoming" / f"{'0' * 32}.part"
    leftover.write_bytes(b"PK")
    os.utime(leftover, (0, 0))
    assert "would delete 1 leftover;" in user(*GC, "1").stdout and leftover.exists()
    assert "deleted 1 leftover" in user(*GC, "1", "--delete").stdout and not leftover.exists()
    assert "nothing to delete" in user(*GC, "1").stdout


@pytest.fixture
def worktree(user, new_user, nightly):
    """Another worktree, which locked the 11th long ago and never committed it. Ours has the 12th."""
    days_ago(user, 200).write(".gitignore", ".rocmlock\n")
    user.sh("git", "init", "-q", "-b", "main")
    top, user.root = user.root, user.root / "app"
    user.settings(project="p")("lock", "--night", "20241112")
    user.sh("sh", "-c", "git add -A .. && git commit -qm locks")
    other = days_ago(new_user(), 200)
    other.env["ROCMLOCK_MIRROR"], other.root = str(user.mirror), top.with_name("other tree") / "app"
    user.sh("git", "worktree", "add", "-q", "-b", "side", other.root.parent)
    other("lock", "--night", "20241111")
    return other


def collect_twice(user):
    """The first gc notices that a lock has gone, and the second comes after its days."""
    for age in (100, 0):
        days_ago(user, age)(*GC, "30", "--delete")
    return nights_in(user.mirror)


def test_an_uncommitted_lock_in_another_worktree_is_kept(user, worktree):
    days_ago(user, 100)(*GC, "30", "--delete")
    days_ago(worktree, 0)("fetch")
    days_ago(user, 0)(*GC, "30", "--delete")
    assert nights_in(user.mirror) == ["1111", "1112"]
    user(*GC, "0", "--delete")
    assert nights_in(user.mirror) == ["1111", "1112"]
    shutil.rmtree(worktree.root.parent)
    user(*GC, "0", "--delete")
    assert nights_in(user.mirror) == ["1112"]


def test_a_lock_in_any_stash_is_kept(user, worktree):
    worktree.sh("git", "stash")
    worktree.write("notes", "later")
    worktree.sh("git", "stash", "--include-untracked")
    assert collect_twice(user) == ["1111", "1112"]


def test_a_worktree_that_gc_cannot_read_stops_it(user, worktree):
    (worktree.lock_folder() / "pylock.toml").write_text("<<<<<<<")
    assert str(worktree.root.parent) in user.fails_cleanly(*GC, "0", "--delete")
    shutil.rmtree(worktree.lock_folder())
    user(*GC, "0")

    user.sh("git", "worktree", "lock", worktree.root.parent)
    shutil.rmtree(worktree.root.parent)
    assert "`git worktree unlock`" in user.fails_cleanly(*GC, "0", "--delete")
    user.sh("git", "worktree", "unlock", worktree.root.parent)
    user(*GC, "0", "--delete")


def test_a_claim_that_another_clone_renewed_starts_its_days_again(user, new_user, nightly):
    days_ago(user.settings(project="p"), 200).commit()
    user("lock", "--night", "20241111")
    clone = new_user().checks_out(user)
    user("lock", "--night", "20241112")
    clone("lock", "--mirror", user.mirror)
    days_ago(user, 0)(*GC, "30", "--delete")
    assert nights_in(user.mirror) == ["1111", "1112"]


@pytest.mark.slow
@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_claim_whose_time_has_rotted_costs_no_lock(user, nightly, has_checksum):
    user.settings(project="p").commit()
    user("lock", "--night", "20241111"), user("lock", "--night", "20241112")
    if not has_checksum:
        without_checksums(Folder(user.mirror))
    for claim in user.mirror.glob("locks/*/*.json"):
        claim.write_bytes(re.sub(rb'"mirrored":\d\d', b'"mirrored":10', claim.read_bytes()))
    if has_checksum:
        assert "`rocmlock mirror verify`" in user.fails(*GC, "30", "--delete")
        assert "damaged, repaired: locks/" in user("mirror", "verify").stdout
    user(*GC, "30", "--delete")
    assert nights_in(user.mirror) == ["1111", "1112"]
